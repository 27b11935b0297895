/* Names each system call that development tools use and that the kernel lacks. */
#include <errno.h>
#include <linux/landlock.h>
#include <stdio.h>
#include <sys/syscall.h>
#include <unistd.h>

static void require(const char *name, long result)
{
	if (result < 0 && errno != EPERM)
		printf("%s: %m\n", name);
}

int main(void)
{
	require("landlock", syscall(444, NULL, 0, LANDLOCK_CREATE_RULESET_VERSION));
	require("fanotify", syscall(SYS_fanotify_init, 0, 0));
	require("kcmp", syscall(SYS_kcmp, getpid(), getpid(), 0, 1, 1));
#ifdef __x86_64__
	long pid = 20; /* the 32-bit getpid */

	__asm__ volatile("int $0x80" : "+a"(pid) : : "r8", "r9", "r10", "r11", "memory");
	if (pid != getpid())
		puts("32-bit calls");
#endif
	return 0;
}
