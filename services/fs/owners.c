#include "services/fs/owners.h"

#include <linux/limits.h>
#include <sys/xattr.h>

#include "services/fs/handles.h"
#include "services/fs/place.h"

/* It is made without set-ID bits, and gets them only once it is no longer root's. */
int fs_owners_claim(struct fs_request *request, struct stat *st)
{
	struct fs_place place;
	struct stat parent;
	uint32_t mode = request->header.opcode == FUSE_CREATE  ? request->in.create.mode
			: request->header.opcode == FUSE_MKNOD ? request->in.mknod.mode
							       : 0;

	if (!request->server->has_true_owners)
		return 0;
	AUTO_CLOSE int dir_fd = fs_node_pin(request->server, request->node, &place, &parent);

	if (dir_fd < 0)
		return dir_fd;
	AUTO_CLOSE int fd = openat(dir_fd, request->name, O_PATH | O_NOFOLLOW | O_CLOEXEC);
	gid_t gid = parent.st_mode & S_ISGID ? parent.st_gid : request->header.gid;

	if (fd < 0 || fchownat(fd, "", request->header.uid, gid, AT_EMPTY_PATH) < 0 ||
	    fstat(fd, st) < 0)
		return -errno;
	if (!S_ISREG(st->st_mode) || !(mode & (S_ISUID | S_ISGID)))
		return 0;
	return fs_chmod(request->server, fd, mode & ALLPERMS) ?: fs_result(fstat(fd, st));
}

int fs_owners_drop_set_id(struct fs_server *server, int fd)
{
	struct stat st;

	if (!server->has_true_owners)
		return 0;
	if (fstat(fd, &st) < 0)
		return -errno;
	/* Without the group's execute bit, set-group-ID grants nothing. */
	mode_t dropped = st.st_mode & (S_ISUID | (st.st_mode & S_IXGRP ? S_ISGID : 0));

	return S_ISREG(st.st_mode) && dropped
		       ? fs_chmod(server, fd, st.st_mode & ALLPERMS & ~dropped)
		       : 0;
}

int fs_owners_change(struct fs_request *request, int fd)
{
	const struct fuse_setattr_in *in = &request->in.setattr;

	if (request->server->has_true_owners && in->valid & (FATTR_UID | FATTR_GID))
		return fs_result(fchownat(fd, "", in->valid & FATTR_UID ? in->uid : (uid_t)-1,
					  in->valid & FATTR_GID ? in->gid : (gid_t)-1,
					  AT_EMPTY_PATH));
	return in->valid & FATTR_KILL_SUIDGID ? fs_owners_drop_set_id(request->server, fd) : 0;
}

/* The others would steer the host: its overlay file system, its security modules or its ACLs. */
static bool is_passed(const char *name)
{
	return !strncmp(name, "user.", strlen("user.")) || !strcmp(name, "security.capability");
}

/* Only a regular file or a directory is opened. The rest count as having no attributes. */
static int open_node(struct fs_request *request, bool changes)
{
	const struct fs_handle *handle =
		S_ISREG(request->node->type) ? request->node->handles : NULL;
	struct fs_place place;
	struct stat st;

	if (!request->node->share)
		return -ENODATA;
	if (handle)
		return (changes ? handle->change_verdict : 0)
			       ?: fcntl(handle->fd, F_DUPFD_CLOEXEC, 0);
	AUTO_CLOSE int fd = fs_node_pin(request->server, request->node, &place, &st);
	int result = MIN(fd, 0) ?: changes ? fs_place_check_change(&place, st.st_mode) : 0;

	if (result < 0)
		return result;
	if (S_ISDIR(st.st_mode))
		return fs_place_open(&place, O_RDONLY | O_DIRECTORY, 0);
	if (S_ISREG(st.st_mode))
		return fs_reopen(request->server, fd, &st, O_RDONLY);
	return changes ? -EPERM : -ENODATA;
}

/* Answers with what is at `out`, or with its size if the guest has asked only for that. */
static int reply_value(struct fs_request *request, size_t size_bytes)
{
	if (!request->in.getxattr.size)
		return fs_reply(request, &(struct fuse_getxattr_out){.size = (uint32_t)size_bytes},
				sizeof(struct fuse_getxattr_out));
	return size_bytes > MIN(request->in.getxattr.size, request->room_bytes)
		       ? -ERANGE
		       : fs_reply_advance(request, size_bytes);
}

static size_t room_for_value(const struct fs_request *request)
{
	return MIN(request->in.getxattr.size, request->room_bytes);
}

int fs_op_getxattr(struct fs_request *request)
{
	const char *name = reader_string(&request->rest);
	AUTO_CLOSE int fd = open_node(request, false);

	if (fd < 0 || !is_passed(name))
		return fd < 0 ? fd : -EOPNOTSUPP;
	if (request->room_bytes <
	    (request->in.getxattr.size ? 1 : sizeof(struct fuse_getxattr_out)))
		return -EINVAL;
	ssize_t size_bytes = fgetxattr(fd, name, request->out, room_for_value(request));

	return size_bytes < 0 ? -errno : reply_value(request, (size_t)size_bytes);
}

int fs_op_listxattr(struct fs_request *request)
{
	static char names[XATTR_LIST_MAX];
	AUTO_CLOSE int fd = open_node(request, false);
	ssize_t got = fd < 0 ? 0 : flistxattr(fd, names, sizeof(names));
	size_t size_bytes = 0;

	if ((fd < 0 && fd != -ENODATA) || got < 0)
		return fd < 0 ? fd : -errno;
	if (!request->in.getxattr.size && request->room_bytes < sizeof(struct fuse_getxattr_out))
		return -EINVAL;
	for (const char *name = names; name < names + got; name += strlen(name) + 1) {
		size_t length = is_passed(name) ? strlen(name) + 1 : 0;

		if (size_bytes + length <= room_for_value(request))
			memcpy(request->out + size_bytes, name, length);
		size_bytes += length;
	}
	return reply_value(request, size_bytes);
}

int fs_op_setxattr(struct fs_request *request)
{
	const struct fuse_setxattr_in *in = &request->in.setxattr;
	const char *name = reader_string(&request->rest);
	const void *value = reader_bytes(&request->rest, in->size);
	AUTO_CLOSE int fd = open_node(request, true);

	if (fd < 0 || !is_passed(name))
		return fd < 0 ? fd : -EOPNOTSUPP;
	return request->rest.failed
		       ? -EINVAL
		       : fs_result(fsetxattr(fd, name, value, in->size, (int)in->flags));
}

int fs_op_removexattr(struct fs_request *request)
{
	const char *name = reader_string(&request->rest);
	AUTO_CLOSE int fd = open_node(request, true);

	if (fd < 0 || !is_passed(name))
		return fd < 0 ? fd : -EOPNOTSUPP;
	return fs_result(fremovexattr(fd, name));
}
