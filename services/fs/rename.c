/*
 * Renames. Moving a directory removes every path in it and makes as many new ones, so each of them
 * has to be one that the guest could remove or make by itself.
 */
#include <dirent.h>
#include <fcntl.h>
#include <stdio.h>

#include "services/fs/place.h"
#include "services/fs/recorder.h"
#include "services/fs/request.h"
#include "services/fs/shadows.h"

/* What the rules say of an entry where it is, and where it would be. */
struct move {
	struct fs_match from, to;
};

struct walk {
	const struct fs_rules *rules;
	bool meets_shadows;
	unsigned depth;
	struct {
		DIR *dir;
		struct move move;
	} levels[FS_MAX_MOVE_DEPTH];
};

/* One side of a rename. */
struct side {
	struct fs_place place;
	int dir_fd;
};

/* Checks one entry, and steps into it if it is a directory. */
static int visit(struct walk *walk, int dir_fd, const char *name, mode_t type,
		 const struct move *move)
{
	AUTO_CLOSE int fd = -1;
	struct stat st;
	DIR *dir;

	if (!type) {
		if (fstatat(dir_fd, name, &st, AT_SYMLINK_NOFOLLOW) < 0)
			return -errno;
		type = st.st_mode;
	}
	if (!fs_match_allows(walk->rules, &move->from, type) ||
	    !fs_match_allows(walk->rules, &move->to, type))
		return -EPERM;
	walk->meets_shadows |= fs_match_shadows(walk->rules, &move->from, type) ||
			       fs_match_shadows(walk->rules, &move->to, type);
	if (!S_ISDIR(type))
		return 0;
	if (walk->depth == FS_MAX_MOVE_DEPTH)
		return -EXDEV;
	fd = openat(dir_fd, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
	dir = fd < 0 ? NULL : fdopendir(fd);
	if (!dir)
		return -errno;
	take_fd(&fd);
	walk->levels[walk->depth].dir = dir;
	walk->levels[walk->depth++].move = *move;
	return 0;
}

static int visit_next(struct walk *walk)
{
	DIR *dir = walk->levels[walk->depth - 1].dir;
	struct move move = walk->levels[walk->depth - 1].move;
	const struct dirent *entry;

	errno = 0;
	entry = readdir(dir);
	if (!entry && errno)
		return -errno;
	if (!entry)
		return fs_result(closedir(walk->levels[--walk->depth].dir));
	if (!strcmp(entry->d_name, ".") || !strcmp(entry->d_name, ".."))
		return 0;
	fs_match_descend(walk->rules, &move.from, entry->d_name);
	fs_match_descend(walk->rules, &move.to, entry->d_name);
	return visit(walk, dirfd(dir), entry->d_name, (mode_t)DTTOIF(entry->d_type), &move);
}

/* 1 if some of it is shadowed, where it is or where it would be. */
static int check_move(const struct side *from, const struct side *to)
{
	struct move move = {fs_place_match(&from->place), fs_place_match(&to->place)};
	struct walk walk = {.rules = &from->place.server->rules};
	int result = visit(&walk, from->dir_fd, from->place.name, 0, &move);

	for (unsigned seen = 0; result == 0 && walk.depth; seen++)
		result = seen < FS_MAX_MOVE_ENTRIES ? visit_next(&walk) : -EXDEV;
	while (walk.depth)
		closedir(walk.levels[--walk.depth].dir);
	return result ?: walk.meets_shadows;
}

/* What is replaced is a file or an empty directory, but may be a link that leads somewhere.
 * 1 if it is shadowed. */
static int check_replace(const struct side *to)
{
	struct stat st;

	if (fs_place_check_change(&to->place, S_IFLNK) == 0)
		return 0;
	int result =
		fs_place_stat(&to->place, &st) ?: fs_place_check_change(&to->place, st.st_mode);

	return result == -ENOENT ? 0 : result == FS_NEEDS_SHADOW ? 1 : result;
}

static int rename_on_host(const struct side *from, const struct side *to, unsigned flags)
{
	int result = fs_record_tree(&from->place, &to->place);

	if (result == 0 && flags & RENAME_EXCHANGE)
		result = fs_record_tree(&to->place, &from->place);
	return result
		       ?: fs_result(renameat2(from->dir_fd, from->place.name, to->dir_fd,
					      to->place.name, flags));
}

static int rename_places(struct side *from, struct side *to, unsigned flags)
{
	AUTO_CLOSE int from_fd = -1;
	AUTO_CLOSE int to_fd = -1;
	int there, back;

	if (from->place.share != to->place.share)
		return -EXDEV;
	if (fs_place_is_hidden(&from->place) || from->place.is_removed)
		return -ENOENT;
	there = fs_place_check_change(&to->place, S_IFREG);
	if (there < 0 && there != FS_NEEDS_SHADOW)
		return there;
	from->dir_fd = from_fd = fs_place_open_parent(&from->place);
	to->dir_fd = to_fd = fs_place_open_parent(&to->place);
	if (from_fd < 0 || to_fd < 0)
		return MIN(from_fd, to_fd);
	if ((there = check_move(from, to)) < 0)
		return there;
	if ((back = flags & RENAME_EXCHANGE ? check_move(to, from) : check_replace(to)) < 0)
		return back;
	if (there || back || to->place.is_shadow || fs_shadow_has_entry(&from->place) ||
	    fs_shadow_has_entry(&to->place))
		return fs_shadow_rename(&from->place, &to->place, flags, back);
	return rename_on_host(from, to, flags);
}

int fs_op_rename(struct fs_request *request)
{
	struct fs_server *server = request->server;
	struct fs_node *to_dir = fs_find_node(server, request->in.rename.newdir);
	unsigned flags = request->in.rename.flags;
	struct side from, to;
	const char *to_name;
	int result;

	/* RENAME_WHITEOUT would make a device node. */
	if (flags & ~(unsigned)(RENAME_NOREPLACE | RENAME_EXCHANGE))
		return -EINVAL;
	if (!to_dir)
		return -ESTALE;
	result = fs_take_name(request, &to_name);
	if (result == 0)
		result = fs_place_find(server, request->node, request->name, 0, &from.place);
	if (result == 0)
		result = fs_place_find(server, to_dir, to_name, 1, &to.place);
	if (result == 0)
		result = rename_places(&from, &to, flags);
	if (result == 0)
		fs_host_changes_ignore(server, to_dir, to_name);
	if (result == 0)
		fs_node_rename(&server->nodes, request->node, request->name, to_dir, to_name,
			       flags & RENAME_EXCHANGE);
	return result;
}
