/* Operations that add a name to a directory or remove one. */
#include <fcntl.h>

#include "services/fs/endpoints.h"
#include "services/fs/handles.h"
#include "services/fs/place.h"
#include "services/fs/request.h"
#include "services/fs/worktrees.h"

/* Returns the directory in which the guest may add or remove the request's name. */
static int open_for_change(struct fs_request *request, mode_t type)
{
	struct fs_place place;
	int result = fs_place_find(request->server, request->node, request->name, 0, &place)
			     ?: fs_place_check_change(&place, type);

	return result < 0 ? result : fs_place_open_parent(&place);
}

static int reply_made(struct fs_request *request, int dir_fd, int syscall_result)
{
	struct stat st;

	if (syscall_result < 0 || fstatat(dir_fd, request->name, &st, AT_SYMLINK_NOFOLLOW) < 0)
		return -errno;
	fs_endpoint_note_new(request->server, &st);
	return fs_reply_entry(request, &st);
}

int fs_op_mknod(struct fs_request *request)
{
	mode_t type = request->in.mknod.mode & S_IFMT;
	mode_t mode = type | fs_safe_mode(type, request->in.mknod.mode);
	AUTO_CLOSE int dir_fd = open_for_change(request, type);

	if (dir_fd < 0)
		return dir_fd;
	if (!S_ISREG(type) && !S_ISFIFO(type) && !S_ISSOCK(type))
		return -EPERM;
	return reply_made(request, dir_fd, mknodat(dir_fd, request->name, mode, 0));
}

int fs_op_mkdir(struct fs_request *request)
{
	mode_t mode = fs_safe_mode(S_IFDIR, request->in.mkdir.mode);
	AUTO_CLOSE int dir_fd = open_for_change(request, S_IFDIR);

	if (dir_fd < 0)
		return dir_fd;
	int result = reply_made(request, dir_fd, mkdirat(dir_fd, request->name, mode));
	struct fs_node *made = fs_node_child(&request->server->nodes, request->node, request->name);

	if (result == 0 && made)
		made->is_guests_own = true;
	return result;
}

int fs_op_symlink(struct fs_request *request)
{
	const char *target = reader_string(&request->rest);
	AUTO_CLOSE int dir_fd = request->rest.failed ? -EINVAL : open_for_change(request, S_IFLNK);

	if (dir_fd < 0)
		return dir_fd;
	return reply_made(request, dir_fd, symlinkat(target, dir_fd, request->name));
}

int fs_op_link(struct fs_request *request)
{
	struct fs_node *old = fs_find_node(request->server, request->in.link.oldnodeid);
	AUTO_CLOSE int old_dir_fd = -1;
	AUTO_CLOSE int dir_fd = -1;
	struct fs_place place;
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
	/* The new name would be a way to write to the old one. */
	result = fs_place_check_change(&place, st.st_mode);
	dir_fd = result < 0 ? result : open_for_change(request, st.st_mode);
	if (dir_fd < 0)
		return dir_fd;
	if (linkat(old_dir_fd, place.name, dir_fd, request->name, 0) < 0 ||
	    fstatat(dir_fd, request->name, &st, AT_SYMLINK_NOFOLLOW) < 0)
		return -errno;
	if (!fs_node_can_be(old, &st))
		return fs_reply_entry(request, &st);
	fs_endpoint_note_link(request->server, old, &st);
	return fs_reply_alias(request, old, &st);
}

int fs_op_remove(struct fs_request *request)
{
	struct fs_nodes *nodes = &request->server->nodes;
	AUTO_CLOSE int dir_fd = -1;
	struct fs_place place;
	struct fs_node *node;
	struct stat st;
	int result = fs_place_find(request->server, request->node, request->name, 0, &place);

	if (result < 0)
		return result;
	if (fs_place_is_hidden(&place))
		return -ENOENT;
	/* Only part of the way along a protected path does the type matter, and cost a look. */
	result = fs_place_check_change(&place, S_IFLNK);
	if (result == -EPERM)
		result = fs_place_stat(&place, &st) ?: fs_place_check_change(&place, st.st_mode);
	dir_fd = result < 0 ? result : fs_place_open_parent(&place);
	if (dir_fd < 0)
		return dir_fd;
	result = fs_result(unlinkat(dir_fd, place.name,
				    request->header.opcode == FUSE_RMDIR ? AT_REMOVEDIR : 0));
	if ((result == 0 || result == -ENOENT) && fs_worktree_lock_is_at(&place))
		request->node->is_guests_own = true;
	else if (result < 0)
		return result;
	node = fs_node_child(nodes, request->node, request->name);
	if (node)
		node->unlinked = true;
	fs_node_detach(nodes, node);
	return 0;
}
