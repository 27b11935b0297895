/* Runs a command on a host where one system call always fails: failing_call CALL ERRNO COMMAND...
 */
#include <err.h>
#include <seccomp.h>
#include <stdlib.h>
#include <unistd.h>

int main(int argc, char **argv)
{
	scmp_filter_ctx filter = seccomp_init(SCMP_ACT_ALLOW);

	if (argc < 4 ||
	    seccomp_rule_add(filter, SCMP_ACT_ERRNO(strtoul(argv[2], NULL, 10)),
			     seccomp_syscall_resolve_name(argv[1]), 0) ||
	    seccomp_load(filter))
		errx(2, "usage: failing_call CALL ERRNO COMMAND...");
	execvp(argv[3], argv + 3);
	err(2, "%s", argv[3]);
}
