/* What the keeper adds for a user's project: checkpoints, shadows, and news of files and ports. */
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>

#include "common/dir.h"
#include "common/fs_proto.h"
#include "common/io.h"
#include "sandbox/keeper/keeper.h"
#include "sandbox/settings/share_links.h"
#include "sandbox/state/checkpoints.h"

#define MAX_EXCLUDES_BYTES (256 * KIB)
#define MAX_ANNOUNCED_PORTS 8

static int changes_fd = -1;

int project_open_shadows(struct error *err)
{
	int fd = dir_make_beneath(keeper.claim.dir_fd, STORE_SHADOWS, 0700);

	return fd < 0 ? error_sys(err, "cannot make a place for the sandbox's shadows") : fd;
}

int project_open_checkpoint(struct error *err)
{
	return checkpoints_begin(keeper.claim.dir_fd, keeper.spec.checkpoint_bytes,
				 keeper.start == START_RESUME, err);
}

static void on_host_changes(void *context, uint32_t events)
{
	char paths[FS_MAX_REPORT_BYTES];
	ssize_t got = recv(changes_fd, paths, sizeof(paths), 0);

	(void)context;
	(void)events;
	if (got > 0)
		link_send_host_changes(paths, (size_t)got);
	else if (!got)
		loop_close(&keeper.loop, &changes_fd);
}

int project_open_changes(struct error *err)
{
	int ends[2];

	if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0, ends) < 0 ||
	    loop_watch(&keeper.loop, ends[0], EPOLLIN, on_host_changes, NULL) < 0)
		return error_sys(err, "cannot start " FS_PROGRAM);
	changes_fd = ends[0];
	return ends[1];
}

void project_describe(struct buf *setup)
{
	const struct spec *spec = &keeper.spec;
	AUTO_BUF struct buf excludes = {0};
	char link[2 * PATH_MAX];

	put_pair(setup, "project", spec->project);
	/* A link in a share could lead to any file of the user's. */
	if (spec->git_excludes && !path_has_shared_link(spec->git_excludes, spec->shares, link) &&
	    io_read_file(AT_FDCWD, spec->git_excludes, MAX_EXCLUDES_BYTES, &excludes) == 0)
		put_pair(setup, "git-excludes", (const char *)buf_data(&excludes));
}

void project_announce_port(uint16_t port)
{
	static unsigned count;
	struct error news;

	if (!keeper.spec.project || ports_is_published(port) || count++ >= MAX_ANNOUNCED_PORTS)
		return;
	error_set(&news, EADDRNOTAVAIL, "the guest listens on port %u; publish it to reach it",
		  port);
	error_for_command(&news, "`tinyvm port %s %u` publishes it", keeper.store.name, port);
	events_warn(&news);
}
