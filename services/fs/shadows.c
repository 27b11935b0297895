/* Finds and changes entries in the tree of shadows. */
#include "services/fs/shadows.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>

#include "common/dir.h"
#include "common/io.h"
#include "services/fs/handles.h"
#include "services/fs/recorder.h"
#include "services/fs/request.h"

/* The guest cannot set the sticky bit in this tree, so that marks what is ours. */
#define TOMBSTONE_MODE (S_IFSOCK | S_ISVTX)
#define FRAME_MODE (S_ISVTX | S_IRWXU)
#define PASSING_NAME ".tinyvm-copy"

static struct fs_place on_side(const struct fs_place *place, bool is_shadow)
{
	struct fs_place moved = *place;

	moved.is_shadow = is_shadow;
	moved.is_removed = false;
	return moved;
}

static bool side_has(const struct fs_place *place, bool is_shadow, struct stat *st)
{
	struct fs_place moved = on_side(place, is_shadow);

	return (!is_shadow || place->share->shadow_fd >= 0) && fs_place_stat(&moved, st) == 0;
}

bool fs_shadow_has_entry(const struct fs_place *place)
{
	return side_has(place, true, &(struct stat){0});
}

void fs_shadow_open(const struct fs_server *server, struct fs_share *share)
{
	share->shadow_fd = server->shadows_fd < 0
				   ? -1
				   : dir_open_beneath(server->shadows_fd, share->host_path + 1,
						      O_PATH | O_DIRECTORY, 0);
}

/* Whether the guest has made the directory that holds this place, and the host has none. */
static bool is_in_own_directory(const struct fs_place *place, int dir_fd)
{
	struct fs_place host = on_side(place, false);
	struct stat st;

	if (fstat(dir_fd, &st) < 0 || st.st_mode & S_ISVTX)
		return false;
	AUTO_CLOSE int host_fd = fs_place_open_parent(&host);

	return host_fd < 0;
}

void fs_shadow_resolve(struct fs_place *place)
{
	struct fs_place shadow = on_side(place, true);
	struct stat ours, theirs;

	place->is_shadow = place->is_removed = false;
	if (place->share->shadow_fd < 0 || !*place->path)
		return;
	AUTO_CLOSE int dir_fd = fs_place_open_parent(&shadow);

	if (dir_fd < 0) {
		place->is_shadow = dir_fd != -ENOENT;
		return;
	}
	if (fstatat(dir_fd, place->name, &ours, AT_SYMLINK_NOFOLLOW) < 0) {
		place->is_shadow = is_in_own_directory(place, dir_fd);
		return;
	}
	bool host_has_it = side_has(place, false, &theirs);

	if (S_ISDIR(ours.st_mode) &&
	    (ours.st_mode & S_ISVTX || (host_has_it && S_ISDIR(theirs.st_mode))))
		return;
	if (host_has_it && timespec_ns(theirs.st_ctim) > timespec_ns(ours.st_ctim) &&
	    dir_delete(dir_fd, place->name) == 0)
		return;
	place->is_shadow = true;
	place->is_removed = ours.st_mode == TOMBSTONE_MODE;
}

struct children {
	struct fs_place side;
	fs_shadow_child_fn *each;
	void *context;
};

static int visit_child(void *context, int dir_fd, const char *name)
{
	const struct children *children = context;
	struct fs_place child;
	AUTO_FREE char *path = fs_place_child(&children->side, name, &child);

	(void)dir_fd;
	if (!path)
		return -ENOMEM;
	fs_shadow_resolve(&child);
	if (child.is_removed || child.is_shadow != children->side.is_shadow)
		return 0;
	return children->each(children->context, &child);
}

int fs_shadow_each_child(const struct fs_place *directory, fs_shadow_child_fn *each, void *context)
{
	for (int is_shadow = directory->is_shadow; is_shadow <= 1; is_shadow++) {
		struct children children = {on_side(directory, is_shadow), each, context};

		if (is_shadow && !fs_shadow_has_entry(directory))
			break;
		AUTO_CLOSE int fd = fs_place_open(&children.side, O_PATH | O_DIRECTORY, 0);
		int result = fd < 0 ? fd : dir_each(fd, ".", visit_child, &children);

		if (result)
			return result;
	}
	return 0;
}

/* Makes the frames that lead to a place, and returns the last. */
static int make_frames(const struct fs_place *place)
{
	struct fs_share *share = place->share;
	AUTO_FREE char *parent = strndup(place->path, (size_t)(place->name - place->path));
	size_t depth = 0;

	for (const char *each = place->path; *each; each++)
		depth += *each == '/';
	if (depth >= FS_MAX_SHADOW_DEPTH)
		return -ENAMETOOLONG;
	if (share->shadow_fd < 0)
		share->shadow_fd =
			dir_make_beneath(place->server->shadows_fd, share->host_path, FRAME_MODE);
	int fd = parent && share->shadow_fd >= 0
			 ? dir_make_beneath(share->shadow_fd, parent, FRAME_MODE)
			 : -1;

	return fd < 0 ? -errno : fd;
}

/* Deletes what the tree has at a place, and returns the directory for what is to come there. */
static int clear(const struct fs_place *place)
{
	struct fs_place shadow = on_side(place, true);
	AUTO_CLOSE int dir_fd = make_frames(place);
	int result = dir_fd < 0 ? dir_fd : fs_record_tree(&shadow, NULL);

	if (result == 0 && dir_delete(dir_fd, place->name) < 0 && errno != ENOENT)
		result = -errno;
	return result < 0 ? result : take_fd(&dir_fd);
}

static int bury(void *context, const struct fs_place *place)
{
	AUTO_CLOSE int dir_fd = clear(place);

	(void)context;
	return dir_fd < 0 ? dir_fd : fs_result(mknodat(dir_fd, place->name, TOMBSTONE_MODE, 0));
}

/* The guest makes a directory that it had removed, and must find it empty. */
static int uncover(const struct fs_place *place)
{
	struct fs_place host = on_side(place, false);
	AUTO_CLOSE int dir_fd = clear(place);

	if (dir_fd < 0)
		return dir_fd;
	return fs_result(mkdirat(dir_fd, place->name, FRAME_MODE))
		       ?: fs_shadow_each_child(&host, bury, NULL);
}

/* Moves a place to the side on which an entry of this type belongs. */
static int choose_side(struct fs_place *place, mode_t type)
{
	/* The host has since removed it too, so the tombstone hides nothing. */
	if (place->is_removed && !side_has(place, false, &(struct stat){0})) {
		AUTO_CLOSE int dir_fd = clear(place);

		fs_shadow_resolve(place);
	}
	int verdict = fs_place_check_change(place, type);

	place->is_shadow |= verdict == FS_NEEDS_SHADOW;
	return verdict == FS_NEEDS_SHADOW ? 0 : verdict;
}

int fs_shadow_prepare_new(struct fs_place *place, mode_t type)
{
	struct fs_place seen = *place;
	struct stat st;
	int result = choose_side(place, type);

	if (result < 0 || (!place->is_shadow && !S_ISDIR(type)))
		return result;
	if (!place->is_shadow && !fs_shadow_has_entry(place))
		return 0;
	if (!seen.is_removed && side_has(place, seen.is_shadow, &st))
		return -EEXIST;
	if (S_ISDIR(type) && side_has(place, false, &st) && S_ISDIR(st.st_mode)) {
		result = uncover(place);
		*place = on_side(place, false);
		return result ?: 1;
	}
	AUTO_CLOSE int dir_fd = clear(place);

	place->is_removed = false;
	return MIN(dir_fd, 0);
}

static int write_copy(const struct fs_place *from, int pinned, const struct stat *st, int dir_fd)
{
	const struct timespec times[] = {st->st_atim, st->st_mtim};
	char target[PATH_MAX] = "";

	if (S_ISLNK(st->st_mode))
		return fs_result(readlinkat(pinned, "", target, sizeof(target) - 1))
			       ?: fs_result(symlinkat(target, dir_fd, PASSING_NAME));
	AUTO_CLOSE int from_fd = fs_reopen(from->server, pinned, st, O_RDONLY);

	if (from_fd < 0)
		return from_fd;
	AUTO_CLOSE int fd = dir_open_beneath(dir_fd, PASSING_NAME, O_WRONLY | O_CREAT | O_EXCL,
					     st->st_mode & ACCESSPERMS);

	return fs_result(fd) ?: fs_result(io_copy(fd, from_fd, 0, (uint64_t)st->st_size))
			     ?: fs_result(futimens(fd, times));
}

/* The guest's open files follow it to the copy. */
static void reopen_handles(struct fs_node *node, const struct fs_place *place)
{
	AUTO_CLOSE int pinned = fs_place_open(place, O_PATH, 0);
	struct stat st;

	if (!node || fstat(pinned, &st) < 0)
		return;
	for (struct fs_handle *handle = node->handles; handle; handle = handle->next) {
		int fd = fs_reopen(place->server, pinned, &st,
				   fcntl(handle->fd, F_GETFL) & O_ACCMODE);

		handle->device = st.st_dev;
		handle->inode = st.st_ino;
		/* A write to the old file would be lost. */
		handle->change_verdict = MIN(fd, 0);
		if (fd >= 0) {
			close(handle->fd);
			handle->fd = fd;
		}
	}
}

/* Returns the directory in which a file may now be renamed onto the place. */
static int make_way(struct fs_place *to)
{
	struct stat st;

	to->is_removed = false;
	if (to->is_shadow && side_has(to, true, &st) && S_ISDIR(st.st_mode))
		return clear(to);
	AUTO_CLOSE int dir_fd = to->is_shadow ? make_frames(to) : fs_place_open_parent(to);
	int result = dir_fd < 0 ? dir_fd : fs_record(to);

	return result < 0 ? result : take_fd(&dir_fd);
}

/* Copies a file or a link. A failure leaves what was there. */
static int copy(const struct fs_place *from, struct fs_place *to, struct fs_node *node)
{
	AUTO_CLOSE int pinned = fs_place_open(from, O_PATH, 0);
	struct stat st;

	if (pinned < 0 || fstat(pinned, &st) < 0)
		return pinned < 0 ? pinned : -errno;
	AUTO_CLOSE int dir_fd = make_way(to);

	if (dir_fd < 0)
		return dir_fd;
	if (to->is_shadow)
		unlinkat(dir_fd, PASSING_NAME, 0);
	int result = write_copy(from, pinned, &st, dir_fd)
			     ?: fs_result(renameat(dir_fd, PASSING_NAME, dir_fd, to->name));

	if (result == 0)
		reopen_handles(node, to);
	else if (result != -EEXIST)
		unlinkat(dir_fd, PASSING_NAME, 0);
	return result;
}

int fs_shadow_copy_up(struct fs_place *place, struct fs_node *node)
{
	struct fs_place host = *place;

	place->is_shadow = true;
	return copy(&host, place, node);
}

/* Takes a place out of the guest's sight, and off the host too where the rules allow that. */
static int take_away(const struct fs_place *place)
{
	struct fs_place host = on_side(place, false);
	struct stat st;

	if (!side_has(place, false, &st)) {
		AUTO_CLOSE int dir_fd = clear(place);

		return MIN(dir_fd, 0);
	}
	if (place->is_shadow || fs_place_check_change(&host, st.st_mode) < 0)
		return bury(NULL, place);
	AUTO_CLOSE int dir_fd = fs_place_open_parent(&host);
	int result = MIN(dir_fd, 0) ?: fs_record(&host)
				    ?: fs_result(unlinkat(dir_fd, place->name,
							  S_ISDIR(st.st_mode) ? AT_REMOVEDIR : 0));

	/* All that the host's directory still holds is shadowed. */
	if (result == -ENOTEMPTY)
		return bury(NULL, place);
	AUTO_CLOSE int frame_fd = result == 0 && fs_shadow_has_entry(place) ? clear(place) : -1;

	return result;
}

static int refuse_child(void *context, const struct fs_place *child)
{
	(void)context;
	(void)child;
	return -ENOTEMPTY;
}

int fs_shadow_remove(const struct fs_place *place, bool is_directory)
{
	struct stat st;
	int result = fs_place_stat(place, &st);

	if (result == 0 && S_ISDIR(st.st_mode) != is_directory)
		return is_directory ? -ENOTDIR : -EISDIR;
	if (result == 0 && is_directory)
		result = fs_shadow_each_child(place, refuse_child, NULL);
	return result ?: take_away(place);
}

static int rename_in_tree(const struct fs_place *from, struct fs_place *to)
{
	AUTO_CLOSE int from_fd = fs_place_open_parent(from);
	AUTO_CLOSE int to_fd = from_fd < 0 ? from_fd : make_way(to);

	return MIN(to_fd, 0) ?: fs_record_tree(from, to)
			     ?: fs_result(renameat(from_fd, from->name, to_fd, to->name));
}

int fs_shadow_rename(const struct fs_place *from, struct fs_place *to, unsigned flags,
		     bool replaces_shadowed)
{
	struct fs_node *node = fs_node_child(&from->server->nodes, from->directory, from->name);
	struct stat moved, replaced;
	bool replaces = fs_place_stat(to, &replaced) == 0;
	int result = fs_place_stat(from, &moved) ?: choose_side(to, moved.st_mode);

	if (result < 0)
		return result;
	if (replaces && flags & RENAME_NOREPLACE)
		return -EEXIST;
	if (!strcmp(from->path, to->path))
		return 0;
	to->is_shadow |= replaces_shadowed;
	bool stays_in_tree = from->is_shadow && to->is_shadow;

	/* `mv` then copies, entry by entry. */
	if (flags & RENAME_EXCHANGE || (S_ISDIR(moved.st_mode) && (!stays_in_tree || replaces ||
								   side_has(to, false, &replaced))))
		return -EXDEV;
	if (replaces && S_ISDIR(replaced.st_mode))
		return -EISDIR;
	return (stays_in_tree ? rename_in_tree(from, to) : copy(from, to, node)) ?: take_away(from);
}
