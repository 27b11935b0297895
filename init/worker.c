/* Holds init's event loop, and starts children that are rid of it. */
#include <signal.h>
#include <sys/syscall.h>

#include "init/init.h"

struct loop init_loop;

void worker_close_from(int first_fd)
{
#ifndef SYS_close_range
#define SYS_close_range 436 /* on every architecture */
#endif
	if (syscall(SYS_close_range, first_fd, ~0U, 0) == 0)
		return;
	for (int fd = first_fd; (size_t)fd < init_loop.watch_count; fd++)
		close(fd);
}

void worker_reset_signals(void)
{
	sigset_t none;

	sigemptyset(&none);
	sigprocmask(SIG_SETMASK, &none, NULL);
}

pid_t fork_worker(int keep_fd)
{
	pid_t pid = fork();

	if (pid)
		return pid;
	dup2(keep_fd, CHILD_FD);
	worker_close_from(CHILD_FD + 1);
	worker_reset_signals();
	return 0;
}
