/* Finds and starts tinyvm's other programs. */
#include "sandbox/settings/install.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#ifndef TINYVM_PREFIX
#define TINYVM_PREFIX "/usr/local"
#endif
#define KEEPER_PATH "/libexec/tinyvm/tinyvm-keeper"
#define TRY_THE_LAB "to try tinyvm on an emulated host, run: tinyvm-lab -- tinyvm ..."

static bool has_keeper(const char *prefix)
{
	char path[PATH_MAX + sizeof(KEEPER_PATH)];

	snprintf(path, sizeof(path), "%s" KEEPER_PATH, prefix);
	return access(path, X_OK) == 0;
}

static bool cut_last_part(char *path)
{
	char *slash = strrchr(path, '/');

	if (slash)
		*slash = '\0';
	return slash;
}

/* From a file in PREFIX/bin or PREFIX/lib, or in PREFIX/libexec/tinyvm or PREFIX/lib/tinyvm. */
static bool cut_to_prefix(char *path)
{
	if (!cut_last_part(path))
		return false;
	bool may_be_deeper = !strcmp(basename(path), "tinyvm");

	return cut_last_part(path) &&
	       (has_keeper(path) || (may_be_deeper && cut_last_part(path) && has_keeper(path)));
}

int install_prefix(char prefix[PATH_MAX], struct error *err)
{
	static const char anchor;
	const char *chosen = secure_getenv("TINYVM_PREFIX");
	Dl_info library;

	if (chosen && *chosen) {
		if (realpath(chosen, prefix) && has_keeper(prefix))
			return 0;
		return error_set(err, ENOENT, "TINYVM_PREFIX is %s, which has no " KEEPER_PATH,
				 chosen);
	}
	if (dladdr(&anchor, &library) && library.dli_fname &&
	    strstr(library.dli_fname, "libtinyvm.so") && realpath(library.dli_fname, prefix) &&
	    cut_to_prefix(prefix))
		return 0;
	ssize_t length = readlink("/proc/self/exe", prefix, PATH_MAX - 1);

	prefix[MAX(length, 0)] = '\0';
	if (cut_to_prefix(prefix))
		return 0;
	snprintf(prefix, PATH_MAX, "%s", TINYVM_PREFIX);
	if (has_keeper(prefix))
		return 0;
	return error_set(
		err, ENOENT,
		"cannot find tinyvm-keeper; install tinyvm, or set TINYVM_PREFIX to where it is");
}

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

int kvm_open(struct error *err)
{
	int fd = open("/dev/kvm", O_RDWR | O_CLOEXEC), cause = errno;
	struct stat info;

	if (fd >= 0)
		return fd;
	if (cause == EACCES && stat("/dev/kvm", &info) == 0 && info.st_gid &&
	    info.st_mode & S_IWGRP)
		return error_set(
			err, ENODEV,
			"you may not open /dev/kvm; run `sudo usermod -aG $(stat -c %%G /dev/kvm) $USER` and log in again, or " TRY_THE_LAB);
	if (cause == EACCES || cause == EPERM)
		return error_set(
			err, ENODEV,
			"you may not open /dev/kvm; run `sudo setfacl -m u:$USER:rw /dev/kvm`, or " TRY_THE_LAB);
	if (cause == ENOENT || cause == ENODEV || cause == ENXIO)
		return error_set(
			err, ENODEV,
			"this machine has no /dev/kvm; turn on virtualization and run `sudo modprobe kvm_intel` or kvm_amd, or " TRY_THE_LAB);
	return error_set(err, cause, "cannot open /dev/kvm: %s", strerror(cause));
}
