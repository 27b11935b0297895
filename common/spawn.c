/* Starts tinyvm's other programs, with nothing inherited. */
#include "common/spawn.h"

#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/wait.h>

/* By way of numbers above them all, since a source may be another's destination. Returns an errno.
 */
static int plan_descriptors(posix_spawn_file_actions_t *actions, const int *fds, int count)
{
	int spare = count, failure = 0;

	for (int i = 0; i < count; i++)
		spare = MAX(spare, fds[i] + 1);
	for (int i = 0; i < count && !failure; i++) {
		if (fds[i] >= 0 && fds[i] < i)
			failure = posix_spawn_file_actions_adddup2(actions, fds[i], spare + i);
	}
	for (int i = 0; i < count && !failure; i++)
		failure = fds[i] < 0 ? posix_spawn_file_actions_addopen(actions, i, "/dev/null",
									O_RDWR, 0)
				     : posix_spawn_file_actions_adddup2(
					       actions, fds[i] < i ? spare + i : fds[i], i);
	if (!failure)
		failure = posix_spawn_file_actions_addclosefrom_np(actions, count);
	/* That is how these refuse a number that is over the limit on open files. */
	return failure == EBADF ? EMFILE : failure;
}

pid_t spawn_helper(const char *prefix, const char *const *argv, const int *fds, size_t fd_count,
		   struct error *err)
{
	char path[PATH_MAX + 64], *const no_environment[] = {NULL};
	posix_spawn_file_actions_t actions;
	posix_spawnattr_t attributes;
	sigset_t signals;
	pid_t pid = -1;

	snprintf(path, sizeof(path), "%s/libexec/tinyvm/%s", prefix, argv[0]);
	posix_spawnattr_init(&attributes);
	posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF);
	sigemptyset(&signals);
	posix_spawnattr_setsigmask(&attributes, &signals);
	sigaddset(&signals, SIGCHLD);
	posix_spawnattr_setsigdefault(&attributes, &signals);
	posix_spawn_file_actions_init(&actions);
	int failure = plan_descriptors(&actions, fds, (int)fd_count);

	if (!failure)
		failure = posix_spawn(&pid, path, &actions, &attributes, (char *const *)argv,
				      no_environment);
	posix_spawn_file_actions_destroy(&actions);
	posix_spawnattr_destroy(&attributes);
	errno = failure;
	return failure ? error_sys(err, "cannot start %s", path) : pid;
}

int spawn_reap(pid_t pid)
{
	int wait_status = 0;

	while (pid > 0 && waitpid(pid, &wait_status, 0) < 0 && errno == EINTR)
		;
	return wait_status;
}

/* By way of numbers above them all, as in plan_descriptors. */
static bool keep_only(int *const *fds, int count)
{
	for (int i = 0; i < count; i++)
		*fds[i] = fcntl(*fds[i], F_DUPFD, count);
	for (int i = 0; i < count; i++) {
		if ((*fds[i] = dup2(*fds[i], i)) < 0)
			return false;
	}
	closefrom(count);
	return true;
}

bool spawn_detached(const char *name, int *const *fds, size_t fd_count, void (*work)(void *context),
		    void *context)
{
	int was_subreaper = 0;
	sigset_t none;

	/* Otherwise the grandchild would become our child. */
	prctl(PR_GET_CHILD_SUBREAPER, &was_subreaper);
	prctl(PR_SET_CHILD_SUBREAPER, 0);
	pid_t pid = fork();

	if (!pid) {
		if (!keep_only(fds, (int)fd_count) || (pid = fork()))
			_exit(pid > 0 ? EXIT_SUCCESS : EXIT_FAILURE);
		prctl(PR_SET_NAME, name);
		sigemptyset(&none);
		sigprocmask(SIG_SETMASK, &none, NULL);
		work(context);
		_exit(EXIT_SUCCESS);
	}
	bool has_started = pid > 0 && spawn_reap(pid) == 0;

	prctl(PR_SET_CHILD_SUBREAPER, was_subreaper);
	return has_started;
}
