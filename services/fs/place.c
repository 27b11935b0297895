/* Turns nodes into paths, and opens those beneath their share. */
#include "services/fs/place.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <stdio.h>
#include <string.h>
#include <sys/vfs.h>

#include "common/dir.h"
#include "services/fs/handles.h"
#include "services/fs/request.h"
#include "services/fs/shadows.h"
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

	*place = (struct fs_place){server, node->share, end, end,
				   .directory = name ? node : node->parent};
	if (!node->share)
		return -EROFS;
	if (name)
		prepend(place, limit, name);
	for (; node->parent; node = node->parent)
		if (!prepend(place, limit, node->name))
			return -ENAMETOOLONG;
	if (node != &place->share->top || (!name && fs_place_is_hidden(place)))
		return -ESTALE;
	fs_shadow_resolve(place);
	return 0;
}

char *fs_place_child(const struct fs_place *parent, const char *name, struct fs_place *child)
{
	*child = (struct fs_place){parent->server, parent->share, .is_shadow = parent->is_shadow};
	if (asprintf(&child->path, "%s%s%s", parent->path, *parent->path ? "/" : "", name) < 0)
		return NULL;
	child->name = basename(child->path);
	return child->path;
}

static int top_of(const struct fs_place *place)
{
	return place->is_shadow ? place->share->shadow_fd : place->share->fd;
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
	if (S_ISCHR(type) || S_ISBLK(type) || !fs_match_allows(&place->server->rules, &match, type))
		return -EPERM;
	return !place->is_shadow && fs_match_shadows(&place->server->rules, &match, type)
		       ? FS_NEEDS_SHADOW
		       : 0;
}

mode_t fs_place_mode(const struct fs_place *place, mode_t type, uint32_t mode)
{
	return fs_safe_mode(type, mode) & (place->is_shadow ? ~(mode_t)S_ISVTX : ~(mode_t)0);
}

/* Opens the part of a path that lies before `end`. */
static int open_part(int dir_fd, char *path, char *end, int flags, mode_t mode)
{
	char cut = *end;
	int fd;

	*end = '\0';
	fd = dir_open_beneath(dir_fd, path, flags, mode);
	*end = cut;
	if (fd >= 0)
		return fd;
	/* What the guest took for a directory is one no more, and it should look again. */
	return errno == ELOOP || errno == ENOTDIR ? -ESTALE : -errno;
}

static int open_beneath(const struct fs_place *place, char *end, int flags, mode_t mode)
{
	AUTO_CLOSE int midway = -1;
	int dir_fd = top_of(place);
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
	if (place->is_removed)
		return -ENOENT;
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
	if (place->name == place->path && !place->is_removed) {
		int flags = AT_SYMLINK_NOFOLLOW | AT_EMPTY_PATH;

		return fstatat(top_of(place), place->name, st, flags) < 0 ? -errno : 0;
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
