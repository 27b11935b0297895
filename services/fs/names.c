/* Operations that add a name to a directory or remove one. */
#include <fcntl.h>

#include "services/fs/endpoints.h"
#include "services/fs/handles.h"
#include "services/fs/owners.h"
#include "services/fs/place.h"
#include "services/fs/recorder.h"
#include "services/fs/request.h"
#include "services/fs/shadows.h"
#include "services/fs/worktrees.h"

/* Returns the directory in which the guest may add the request's name. */
static int open_for_new(struct fs_request *request, mode_t type, struct fs_place *place,
			bool *is_there)
{
	int result = fs_place_find(request->server, request->node, request->name, 0, place)
			     ?: fs_shadow_prepare_new(place, type);

	if (is_there)
		*is_there = result > 0;
	if (result == 0)
		result = fs_record(place);
	return result < 0 ? result : fs_place_open_parent(place);
}

static int reply_made(struct fs_request *request, int dir_fd, int syscall_result)
{
	struct stat st;

	if (syscall_result < 0 || fstatat(dir_fd, request->name, &st, AT_SYMLINK_NOFOLLOW) < 0)
		return -errno;
	fs_endpoint_note_new(request->server, &st);
	return fs_owners_claim(request, &st) ?: fs_reply_entry(request, &st);
}

int fs_op_mknod(struct fs_request *request)
{
	mode_t type = request->in.mknod.mode & S_IFMT;
	struct fs_place place;
	AUTO_CLOSE int dir_fd = S_ISREG(type) || S_ISFIFO(type) || S_ISSOCK(type)
					? open_for_new(request, type, &place, NULL)
					: -EPERM;

	if (dir_fd < 0)
		return dir_fd;
	mode_t mode = type | fs_place_mode(&place, type, request->in.mknod.mode);

	return reply_made(request, dir_fd, mknodat(dir_fd, request->name, mode, 0));
}

int fs_op_mkdir(struct fs_request *request)
{
	struct fs_place place;
	bool is_there;
	AUTO_CLOSE int dir_fd = open_for_new(request, S_IFDIR, &place, &is_there);

	if (dir_fd < 0)
		return dir_fd;
	mode_t mode = fs_place_mode(&place, S_IFDIR, request->in.mkdir.mode);
	int result =
		reply_made(request, dir_fd, is_there ? 0 : mkdirat(dir_fd, request->name, mode));
	struct fs_node *made = fs_node_child(&request->server->nodes, request->node, request->name);

	if (result == 0 && made)
		made->is_guests_own = true;
	return result;
}

int fs_op_symlink(struct fs_request *request)
{
	const char *target = reader_string(&request->rest);
	struct fs_place place;
	AUTO_CLOSE int dir_fd =
		request->rest.failed ? -EINVAL : open_for_new(request, S_IFLNK, &place, NULL);

	if (dir_fd < 0)
		return dir_fd;
	return reply_made(request, dir_fd, symlinkat(target, dir_fd, request->name));
}

/* A hard link cannot join a shadow and a file of the host's. */
static int check_link(struct fs_request *request, const struct fs_place *old, mode_t type)
{
	struct fs_place new;
	/* The new name would be a way to write to the old one. */
	int result = fs_place_check_change(old, type);

	if (result < 0)
		return result == FS_NEEDS_SHADOW ? -EXDEV : result;
	result = fs_place_find(request->server, request->node, request->name, 0, &new);
	if (result < 0)
		return result;
	bool is_shadow = new.is_shadow || fs_place_check_change(&new, type) == FS_NEEDS_SHADOW;

	return is_shadow == old->is_shadow ? fs_record(old) : -EXDEV;
}

int fs_op_link(struct fs_request *request)
{
	struct fs_node *old = fs_find_node(request->server, request->in.link.oldnodeid);
	AUTO_CLOSE int old_dir_fd = -1;
	AUTO_CLOSE int dir_fd = -1;
	struct fs_place place, new;
	struct stat st;
	int result;

	if (!old)
		return -ESTALE;
	if (old->share != request->node->share)
		return -EXDEV;
	result = fs_place_find(request->server, old, NULL, 1, &place);
	if (result < 0)
		return result;
	old_dir_fd = fs_place_open_parent(&place);
	if (old_dir_fd < 0)
		return old_dir_fd;
	if (fstatat(old_dir_fd, place.name, &st, AT_SYMLINK_NOFOLLOW) < 0)
		return -errno;
	result = check_link(request, &place, st.st_mode);
	dir_fd = result < 0 ? result : open_for_new(request, st.st_mode, &new, NULL);
	if (dir_fd < 0)
		return dir_fd;
	if (new.is_shadow != place.is_shadow)
		return -EXDEV;
	if (linkat(old_dir_fd, place.name, dir_fd, request->name, 0) < 0 ||
	    fstatat(dir_fd, request->name, &st, AT_SYMLINK_NOFOLLOW) < 0)
		return -errno;
	if (!fs_node_can_be(old, &st))
		return fs_reply_entry(request, &st);
	fs_endpoint_note_link(request->server, old, &st);
	return fs_reply_alias(request, old, &st);
}

static int remove_on_host(struct fs_request *request, const struct fs_place *place, int flags)
{
	AUTO_CLOSE int dir_fd = fs_place_open_parent(place);
	int result = MIN(dir_fd, 0) ?: fs_record(place)
				    ?: fs_result(unlinkat(dir_fd, place->name, flags));

	if ((result < 0 && result != -ENOENT) || !fs_worktree_lock_is_at(place))
		return result;
	request->node->is_guests_own = true;
	return 0;
}

int fs_op_remove(struct fs_request *request)
{
	bool is_directory = request->header.opcode == FUSE_RMDIR;
	struct fs_nodes *nodes = &request->server->nodes;
	struct fs_place place;
	struct fs_node *node;
	struct stat st;
	int result = fs_place_find(request->server, request->node, request->name, 0, &place);

	if (result < 0)
		return result;
	if (fs_place_is_hidden(&place))
		return -ENOENT;
	/* Only part of the way along a guarded path does the type matter, and cost a look. */
	result = fs_place_check_change(&place, S_IFLNK);
	if (result == -EPERM || result == FS_NEEDS_SHADOW)
		result = fs_place_stat(&place, &st) ?: fs_place_check_change(&place, st.st_mode);
	/* Lifting it for the guest alone would let the guest prune the worktree for both. */
	if (result == FS_NEEDS_SHADOW && fs_worktree_lock_is_at(&place) && !st.st_nlink)
		return -EPERM;
	if (result == FS_NEEDS_SHADOW || (result == 0 && fs_shadow_has_entry(&place)))
		result = fs_shadow_remove(&place, is_directory);
	else if (result == 0)
		result = remove_on_host(request, &place, is_directory ? AT_REMOVEDIR : 0);
	if (result < 0)
		return result;
	node = fs_node_child(nodes, request->node, request->name);
	if (node)
		node->unlinked = true;
	fs_node_detach(nodes, node);
	return 0;
}
