/* Runs tinyvm-tar, so that neither an archive nor libarchive comes into the caller's process. */
#include <fcntl.h>
#include <sys/socket.h>

#include "common/spawn.h"
#include "contracts/tar_proto.h"
#include "sandbox/client/handle.h"
#include "sandbox/settings/install.h"

static int open_scratch(const tinyvm *vm, struct error *err)
{
	AUTO_CLOSE int dir_fd = store_open(&vm->store, err);

	return dir_fd < 0 ? -1 : store_open_scratch(&vm->store, dir_fd, err);
}

static int take_report(int fd, struct tree_copy *copy, struct error *err)
{
	struct tar_report report;
	ssize_t got;

	while ((got = recv(fd, &report, sizeof(report), 0)) < 0 && errno == EINTR)
		;
	if (got != sizeof(report))
		return error_set(err, EIO, "tinyvm-tar crashed or was killed");
	report.error[sizeof(report.error) - 1] = '\0';
	copy->skipped = report.skipped;
	copy->peer_failed = report.peer_failed;
	error_decode(err, report.error, EIO);
	return err->code ? -1 : 0;
}

int tar_run(tinyvm *vm, struct transfer *transfer, int archive_fd, const char *root_name,
	    struct error *err)
{
	const char *argv[] = {"tinyvm-tar", root_name ? "pack" : "unpack", root_name, NULL};
	AUTO_CLOSE int scratch_fd = root_name ? open_scratch(vm, err) : -1;
	char prefix[PATH_MAX];
	int ends[2];

	if ((root_name && scratch_fd < 0) || install_prefix(prefix, err) < 0)
		return -1;
	if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) < 0)
		return error_sys(err, "cannot start tinyvm-tar");
	AUTO_CLOSE int report_fd = ends[0];
	const int fds[] = {-1,
			   -1,
			   -1,
			   [TAR_REPORT_FD] = ends[1],
			   [TAR_ARCHIVE_FD] = archive_fd,
			   [TAR_AGENT_FD] = transfer->copy.fd,
			   [TAR_SCRATCH_FD] = scratch_fd};
	pid_t pid = spawn_helper(prefix, argv, fds, ARRAY_SIZE(fds), err);

	close(ends[1]);
	int result = pid < 0 ? -1 : take_report(report_fd, &transfer->copy, err);

	spawn_reap(pid);
	return result;
}
