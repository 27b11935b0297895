/* Turns nodes into paths, and opens those beneath their share. */
#include "services/fs/place.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <linux/openat2.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/vfs.h>

#include "services/fs/handles.h"
#include "services/fs/worktrees.h"

#define FD_NAME_BYTES 12

static bool prepend(struct fs_place *place, const char *limit, const char *name)
{
	size_t length = strlen(name);
	bool last = !*place->path;

	if ((size_t)(place->path - limit) < length + 1)
		return false;
	if (!last)
		*--place->path = '/';
	place->path -= length;
	memmove(place->path, name, length);
	if (last)
		place->name = place->path;
	return true;
}

int fs_place_find(struct fs_server *server, const struct fs_node *node, const char *name,
		  unsigned buffer, struct fs_place *place)
{
	char *limit = server->paths[buffer];
	char *end = limit + FS_MAX_PATH_BYTES - 1;

	*place = (struct fs_place){server, node->share, end, end, name ? node : node->parent};
	if (!node->share)
		return -EROFS;
	if (name)
		prepend(place, limit, name);
	for (; node->parent; node = node->parent)
		if (!prepend(place, limit, node->name))
			return -ENAMETOOLONG;
	if (node != &place->share->top || (!name && fs_place_is_hidden(place)))
		return -ESTALE;
	return 0;
}

struct fs_match fs_place_match(const struct fs_place *place)
{
	struct fs_match match = place->share->match;

	fs_match_descend(&place->server->rules, &match, place->path);
	return match;
}

bool fs_place_is_hidden(const struct fs_place *place)
{
	return place->server->rules.hides && fs_place_match(place).hidden;
}

int fs_place_check_change(const struct fs_place *place, mode_t type)
{
	struct fs_match match = fs_place_match(place);

	if (place->share->read_only)
		return -EROFS;
	if (S_ISCHR(type) || S_ISBLK(type))
		return -EPERM;
	return fs_match_allows(&place->server->rules, &match, type) ? 0 : -EPERM;
}

/* Opens the part of a path that lies before `end`. */
static int open_part(int dir_fd, char *path, char *end, int flags, mode_t mode)
{
	struct open_how how = {
		.flags = (unsigned)(flags | O_CLOEXEC),
		.mode = mode,
		.resolve = RESOLVE_BENEATH | RESOLVE_NO_SYMLINKS,
	};
	char cut = *end;
	int fd;

	*end = '\0';
	fd = (int)syscall(SYS_openat2, dir_fd, *path ? path : ".", &how, sizeof(how));
	*end = cut;
	if (fd >= 0)
		return fd;
	/* What the guest took for a directory is one no more, and it should look again. */
	return errno == ELOOP || errno == ENOTDIR ? -ESTALE : -errno;
}

static int open_beneath(const struct fs_place *place, char *end, int flags, mode_t mode)
{
	AUTO_CLOSE int midway = -1;
	int dir_fd = place->share->fd;
	char *path = place->path;

	while (end - path >= PATH_MAX) {
		char *slash = memrchr(path, '/', PATH_MAX);

		dir_fd = open_part(dir_fd, path, slash, O_PATH | O_DIRECTORY, 0);
		if (dir_fd < 0)
			return dir_fd;
		close_fd(&midway);
		midway = dir_fd;
		path = slash + 1;
	}
	return open_part(dir_fd, path, end, flags, mode);
}

int fs_place_open(const struct fs_place *place, int flags, mode_t mode)
{
	int fd = open_beneath(place, strchr(place->path, '\0'), flags | O_NOFOLLOW, mode);

	if (fd != -ENOENT || flags != O_PATH || !fs_worktree_lock_is_at(place))
		return fd;
	fd = fcntl(place->server->worktree_lock_fd, F_DUPFD_CLOEXEC, 0);
	return fd < 0 ? -errno : fd;
}

int fs_place_open_parent(const struct fs_place *place)
{
	ptrdiff_t length = MAX(place->name - place->path - 1, 0);

	return open_beneath(place, place->path + length, O_PATH | O_DIRECTORY, 0);
}

int fs_place_stat(const struct fs_place *place, struct stat *st)
{
	AUTO_CLOSE int fd = -1;

	/* One name needs no walk. */
	if (place->name == place->path) {
		int flags = AT_SYMLINK_NOFOLLOW | AT_EMPTY_PATH;

		return fstatat(place->share->fd, place->name, st, flags) < 0 ? -errno : 0;
	}
	fd = fs_place_open(place, O_PATH, 0);
	if (fd < 0)
		return fd;
	return fstat(fd, st) < 0 ? -errno : 0;
}

int fs_node_pin(struct fs_server *server, const struct fs_node *node, struct fs_place *place,
		struct stat *st)
{
	AUTO_CLOSE int fd = -1;
	int result = fs_place_find(server, node, NULL, 1, place);

	if (result < 0)
		return result;
	fd = fs_place_open(place, O_PATH, 0);
	if (fd < 0)
		return fd == -ENOENT ? -ESTALE : fd;
	if (fstat(fd, st) < 0 || !fs_node_can_be(node, st))
		return -ESTALE;
	return take_fd(&fd);
}

static const char *fd_name(int fd, char buffer[FD_NAME_BYTES])
{
	char *digit = buffer + FD_NAME_BYTES - 1;

	*digit = '\0';
	do
		*--digit = (char)('0' + fd % 10);
	while (fd /= 10);
	return digit;
}

/* A procfs mounted within a share would offer the guest this process's own memory. */
static bool is_in_procfs(const struct fs_server *server, int fd, const struct stat *st)
{
	struct statfs fs;

	if (st->st_dev == server->shares[0].device)
		return false;
	return fstatfs(fd, &fs) < 0 || fs.f_type == PROC_SUPER_MAGIC;
}

int fs_reopen(const struct fs_server *server, int fd, const struct stat *st, int flags)
{
	char buffer[FD_NAME_BYTES];

	if (!S_ISREG(st->st_mode) || is_in_procfs(server, fd, st))
		return S_ISDIR(st->st_mode) ? -EISDIR : -EPERM;
	fd = openat(server->own_fds, fd_name(fd, buffer), flags | O_CLOEXEC);
	return fd < 0 ? -errno : fd;
}

int fs_chmod(const struct fs_server *server, int fd, mode_t mode)
{
	char buffer[FD_NAME_BYTES];

	return fchmodat(server->own_fds, fd_name(fd, buffer), mode, 0) < 0 ? -errno : 0;
}
