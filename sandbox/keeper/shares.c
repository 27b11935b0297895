/* Opens the shared directories, and starts tinyvm-fs on them. */
#include <fcntl.h>
#include <string.h>
#include <sys/socket.h>

#include "common/fs_proto.h"
#include "sandbox/keeper/keeper.h"

static struct child server;

/*
 * Adds a pattern for one of tinyvm's own files if it lies in the share. A guest that could write
 * there could choose what the next VM is given.
 */
static int guard_own_file(struct buf *words, const char *share, const char *option,
			  const char *path, struct error *err)
{
	AUTO_FREE char *real = path && *path == '/' ? realpath(path, NULL) : NULL;
	size_t length = strcmp(share, "/") ? strlen(share) : 0;

	if (!real || strncmp(real, share, length) != 0 || (real[length] && real[length] != '/'))
		return 0;
	if (!real[length])
		return error_set(err, EINVAL, "%s is tinyvm's own, and cannot be shared", share);
	buf_put_string(words, option);
	for (const char *at = real + length; *at; at++)
		buf_printf(words, strchr("*?[", *at) ? "[%c]" : "%c", *at);
	buf_put_u8(words, '\0');
	return 0;
}

/* Returns the directory's descriptor. */
static int add_share(struct buf *words, const char *text, struct error *err)
{
	struct share share = share_split(text);
	AUTO_FREE char *given = strndup(text, share.host_length);
	AUTO_FREE char *path = given ? realpath(given, NULL) : NULL;
	AUTO_CLOSE int fd = path ? open(path, O_PATH | O_DIRECTORY | O_CLOEXEC) : -1;

	if (!path || fd < 0)
		return error_set(err, errno, "cannot share %s: %s; give a directory that exists",
				 given ? given : text, strerror(errno));
	buf_put_string(words, share.read_only ? "--share-ro" : "--share");
	buf_put_string(words, path);
	if (guard_own_file(words, path, "--hide", keeper.store.home, err) < 0 ||
	    guard_own_file(words, path, "--protect", config_text(&keeper.config, "image"), err) <
		    0 ||
	    guard_own_file(words, path, "--protect", config_text(&keeper.config, "kernel"), err) <
		    0)
		return -1;
	return take_fd(&fd);
}

int shares_attach(struct launch *launch, struct error *err)
{
	AUTO_BUF struct buf words = {0};
	int fds[1 + FS_MAX_SHARES], ends[2], result = 0;
	size_t count = 1;
	const char *text;

	launch->config.fs_fd = -1;
	if (keeper.bare || !config_text(&keeper.config, "share"))
		return 0;
	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
		return error_sys(err, "cannot start " FS_PROGRAM);
	launch->config.fs_fd = launch_add_fd(launch, ends[0]);
	fds[0] = ends[1];
	while (!result && count < ARRAY_SIZE(fds) &&
	       (text = tinyvm_config_get(&keeper.config, "share", count - 1)))
		result = MIN(fds[count++] = add_share(&words, text, err), 0);
	child_add_options(&words, "hide");
	child_add_options(&words, "protect");
	child_add_options(&words, "unprotect");
	if (!result)
		result = child_start(&server, FS_PROGRAM, &words, fds, count, err);
	while (count)
		close_fd(&fds[--count]);
	return result;
}

void shares_describe(struct buf *setup)
{
	const char *text;

	for (size_t i = 0; (text = tinyvm_config_get(&keeper.config, "share", i)); i++) {
		struct share share = share_split(text);

		buf_put_string(setup, "share");
		buf_printf(setup, "%s%.*s",
			   share.read_only ? "ro:" : "rw:", (int)share.guest_length, share.guest);
		buf_put_u8(setup, '\0');
	}
}
