/* Opens the shared directories, and starts tinyvm-fs on them. */
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>

#include "common/fs_proto.h"
#include "sandbox/keeper/keeper.h"
#include "sandbox/settings/share_links.h"

static struct child server;

static void add_literal_rule(struct buf *words, const char *option, const char *share,
			     const char *path)
{
	const char *rest = path_beneath(share, path);

	if (!rest || !*rest)
		return;
	buf_put_string(words, option);
	for (; *rest; rest++)
		buf_printf(words, strchr("*?[\\", *rest) ? "\\%c" : "%c", *rest);
	buf_put_u8(words, '\0');
}

static void guard_path(struct buf *words, const char *option, const char *share, const char *path)
{
	char place[2 * PATH_MAX];

	if (*path != '/')
		return;
	if (realpath(path, place))
		add_literal_rule(words, option, share, place);
	for (size_t done = 0; path_next_link(path, &done, place);)
		add_literal_rule(words, "--protect", share, place);
}

/* A guest that could change these, or a link to one, could choose what the next VM is given. */
static void guard_own_files(struct buf *words, const char *share)
{
	const struct spec *spec = &keeper.spec;
	char path[PATH_MAX];

	guard_path(words, "--hide", share, keeper.store.home);
	guard_path(words, "--protect", share, spec->image ? spec->image : "");
	guard_path(words, "--protect", share, spec->kernel);
	for (size_t i = 0; i < spec->disks.count; i++) {
		const char *disk = spec->disks.items[i];

		snprintf(path, sizeof(path), "%.*s", (int)disk_split(disk).path_length, disk);
		guard_path(words, "--protect", share, path);
	}
	for (size_t i = 0; i < spec->cas.count; i++)
		guard_path(words, "--protect", share, spec->cas.items[i]);
}

/* Returns the directory's descriptor. */
static int add_share(struct buf *words, const char *text, struct error *err)
{
	struct share share = share_split(text);
	char home[PATH_MAX], given[PATH_MAX], path[PATH_MAX];

	share_host_directory(text, given);
	AUTO_CLOSE int fd =
		realpath(given, path) ? open(path, O_PATH | O_DIRECTORY | O_CLOEXEC) : -1;

	if (fd < 0)
		return error_set(err, errno, "cannot share %s: %s; give a directory that exists",
				 given, strerror(errno));
	if (realpath(keeper.store.home, home) && path_beneath(home, path))
		return error_set(err, EINVAL, "%s is tinyvm's own, and cannot be shared", path);
	if (share_check_links(text, keeper.spec.shares, err) < 0)
		return -1;
	buf_put_string(words, share.read_only ? "--share-ro" : "--share");
	buf_put_string(words, path);
	guard_own_files(words, path);
	return take_fd(&fd);
}

int shares_attach(struct launch *launch, struct error *err)
{
	AUTO_BUF struct buf words = {0};
	int fds[1 + FS_MAX_SHARES], ends[2], result = 0;
	struct texts shares = keeper.spec.shares;
	size_t count = 1;

	launch->config.fs_fd = -1;
	if (keeper_is_bare() || !shares.count)
		return 0;
	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
		return error_sys(err, "cannot start " FS_PROGRAM);
	launch->config.fs_fd = launch_add_fd(launch, ends[0]);
	fds[0] = ends[1];
	/* The last rule wins, so none of these can lift those on tinyvm's own files. */
	put_pairs(&words, "--hide", keeper.spec.hide);
	put_pairs(&words, "--protect", keeper.spec.protect);
	put_pairs(&words, "--unprotect", keeper.spec.unprotect);
	while (!result && count < ARRAY_SIZE(fds) && count <= shares.count) {
		fds[count] = add_share(&words, shares.items[count - 1], err);
		result = fds[count++] < 0 ? -1 : 0;
	}
	if (!result)
		result = child_start(&server, FS_PROGRAM, &words, fds, count, err);
	while (count)
		close_fd(&fds[--count]);
	return result;
}

void shares_describe(struct buf *setup)
{
	for (size_t i = 0; i < keeper.spec.shares.count; i++) {
		struct share share = share_split(keeper.spec.shares.items[i]);

		buf_put_string(setup, "share");
		buf_printf(setup, "%s%.*s",
			   share.read_only ? "ro:" : "rw:", (int)share.guest_length, share.guest);
		buf_put_u8(setup, '\0');
	}
}
