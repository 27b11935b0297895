/* Opens the shared directories, and starts tinyvm-fs on them. */
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include "common/fs_proto.h"
#include "sandbox/keeper/keeper.h"

static struct child server;

/* The rest of a resolved path after the directory: empty or from a slash on. NULL if outside. */
static const char *beneath(const char *directory, const char *path)
{
	size_t length = strcmp(directory, "/") ? strlen(directory) : 0;

	return !strncmp(path, directory, length) && strchr("/", path[length]) ? path + length
									      : NULL;
}

/* Finds where the next symbolic link along an absolute path lies, after the first `*done` bytes. */
static bool next_link(const char *path, size_t *done, char place[2 * PATH_MAX])
{
	while (path[*done]) {
		size_t slash = *done;
		char part[PATH_MAX];
		struct stat st;

		*done += 1 + strcspn(path + slash + 1, "/");
		snprintf(part, sizeof(part), "%.*s", (int)*done, path);
		if (*done >= sizeof(part) || lstat(part, &st) < 0 || !S_ISLNK(st.st_mode))
			continue;
		part[slash] = *place = '\0';
		if (!slash || realpath(part, place)) {
			snprintf(strchr(place, '\0'), PATH_MAX, "/%s", part + slash + 1);
			return true;
		}
	}
	return false;
}

static void add_literal_rule(struct buf *words, const char *option, const char *share,
			     const char *path)
{
	const char *rest = beneath(share, path);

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
	for (size_t done = 0; next_link(path, &done, place);)
		add_literal_rule(words, "--protect", share, place);
}

static void host_directory(const char *share, char path[PATH_MAX])
{
	snprintf(path, PATH_MAX, "%.*s", (int)share_split(share).host_length, share);
}

/* A guest that could change these, or a link to one, could choose what the next VM is given. */
static void guard_own_files(struct buf *words, const char *share)
{
	static const char *const keys[] = {"image", "kernel", "disk", "ca"};
	const char *text;

	guard_path(words, "--hide", share, keeper.store.home);
	for (size_t key = 0; key < ARRAY_SIZE(keys); key++) {
		for (size_t i = 0; (text = tinyvm_config_get(&keeper.config, keys[key], i)); i++) {
			const char *mode = strrchr(text, ':');
			bool has_mode = !strcmp(keys[key], "disk") && mode &&
					(!strcmp(mode, ":ro") || !strcmp(mode, ":rw"));
			char path[PATH_MAX];

			snprintf(path, sizeof(path), "%.*s",
				 (int)(has_mode ? (size_t)(mode - text) : strlen(text)), text);
			guard_path(words, "--protect", share, path);
		}
	}
}

/*
 * A directory that lies in a writable share cannot be protected without freezing what it holds, so
 * an earlier guest may have put a link to anywhere in its place.
 */
static int refuse_links_in(const char *writable, struct error *err)
{
	const char *text;

	for (size_t i = 0; (text = tinyvm_config_get(&keeper.config, "share", i)); i++) {
		char given[PATH_MAX], link[2 * PATH_MAX];

		host_directory(text, given);
		for (size_t done = 0; next_link(given, &done, link);) {
			if (beneath(writable, link))
				return error_set(
					err, ELOOP,
					"cannot share %s: %s is a link that a guest can change; name the directory itself",
					given, link);
		}
	}
	return 0;
}

/* Returns the directory's descriptor. */
static int add_share(struct buf *words, const char *text, struct error *err)
{
	struct share share = share_split(text);
	char home[PATH_MAX], given[PATH_MAX], path[PATH_MAX];

	host_directory(text, given);
	AUTO_CLOSE int fd =
		realpath(given, path) ? open(path, O_PATH | O_DIRECTORY | O_CLOEXEC) : -1;

	if (fd < 0)
		return error_set(err, errno, "cannot share %s: %s; give a directory that exists",
				 given, strerror(errno));
	if (realpath(keeper.store.home, home) && beneath(home, path))
		return error_set(err, EINVAL, "%s is tinyvm's own, and cannot be shared", path);
	if (!share.read_only && refuse_links_in(path, err) < 0)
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
	size_t count = 1;
	const char *text;

	launch->config.fs_fd = -1;
	if (keeper.bare || !config_text(&keeper.config, "share"))
		return 0;
	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
		return error_sys(err, "cannot start " FS_PROGRAM);
	launch->config.fs_fd = launch_add_fd(launch, ends[0]);
	fds[0] = ends[1];
	/* The last rule wins, so none of these can lift those on tinyvm's own files. */
	child_add_options(&words, "hide");
	child_add_options(&words, "protect");
	child_add_options(&words, "unprotect");
	while (!result && count < ARRAY_SIZE(fds) &&
	       (text = tinyvm_config_get(&keeper.config, "share", count - 1))) {
		fds[count] = add_share(&words, text, err);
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
	const char *text;

	for (size_t i = 0; (text = tinyvm_config_get(&keeper.config, "share", i)); i++) {
		struct share share = share_split(text);

		buf_put_string(setup, "share");
		buf_printf(setup, "%s%.*s",
			   share.read_only ? "ro:" : "rw:", (int)share.guest_length, share.guest);
		buf_put_u8(setup, '\0');
	}
}
