/*
 * A request on its way through the server, and the operations that answer it. Here, as on the
 * wire, a failure is a negative errno value.
 */
#pragma once

#include <fcntl.h>
#include <linux/fuse.h>
#include <string.h>
#include <sys/stat.h>

#include "common/buf.h"
#include "services/fs/server.h"

struct fs_request {
	struct fs_server *server;
	struct fuse_in_header header;
	struct fs_node *node;
	uint64_t now_ns;
	union {
		struct fuse_init_in init;
		struct fuse_forget_in forget;
		struct fuse_batch_forget_in batch_forget;
		struct fuse_getattr_in getattr;
		struct fuse_setattr_in setattr;
		struct fuse_mknod_in mknod;
		struct fuse_mkdir_in mkdir;
		struct fuse_rename2_in rename; /* begins like fuse_rename_in */
		struct fuse_link_in link;
		struct fuse_open_in open;
		struct fuse_create_in create;
		struct fuse_read_in read;
		struct fuse_write_in write;
		struct fuse_fsync_in fsync;
		struct fuse_fallocate_in fallocate;
		struct fuse_lseek_in lseek;
		struct fuse_getxattr_in getxattr;
		struct fuse_setxattr_in setxattr;
		uint64_t fh; /* comes first in the requests that work on a handle alone */
	} in;
	const char *name; /* one checked name, if the operation takes any */
	struct fs_handle *handle;
	struct reader rest;
	uint8_t *out; /* the unwritten part of the reply */
	size_t room_bytes;
};

/* Counts bytes that were written at `out` directly. */
static inline int fs_reply_advance(struct fs_request *request, size_t size_bytes)
{
	request->out += size_bytes;
	request->room_bytes -= size_bytes;
	return 0;
}

/* There is room for an operation's fixed reply before it runs. */
static inline int fs_reply(struct fs_request *request, const void *data, size_t size_bytes)
{
	memcpy(request->out, data, size_bytes);
	return fs_reply_advance(request, size_bytes);
}

static inline int fs_result(long syscall_result)
{
	return syscall_result < 0 ? -errno : 0;
}

/* Whether init only wants an event raised in the guest: see FS_NUDGE_SECONDS. */
static inline bool fs_is_nudge(const struct fs_request *request)
{
	if (request->header.opcode == FUSE_OPEN)
		return (request->in.open.flags & FS_NUDGE_FLAGS) == FS_NUDGE_FLAGS;
	return request->header.opcode == FUSE_SETATTR && request->in.setattr.valid & FATTR_MTIME &&
	       request->in.setattr.mtime == FS_NUDGE_SECONDS;
}

/* NULL for an id that this server did not give out, or that the guest has forgotten. */
struct fs_node *fs_find_node(struct fs_server *server, uint64_t id);
/* Makes sure that a name is one entry of a directory. */
int fs_check_name(const char *name);
/* Takes the next name from the request, and checks it. */
int fs_take_name(struct fs_request *request, const char **name);

/* attrs.c */
int fs_op_lookup(struct fs_request *request);
int fs_op_getattr(struct fs_request *request);
int fs_op_setattr(struct fs_request *request);
int fs_op_readlink(struct fs_request *request);
int fs_op_statfs(struct fs_request *request);
/* Counts a lookup of a child of the request's node and describes it. NULL if the table is full. */
struct fs_node *fs_enter(struct fs_request *request, const char *name, const struct stat *st,
			 struct fuse_entry_out *entry);
int fs_reply_entry(struct fs_request *request, const struct stat *st);
/*
 * Answers with an existing node, so that the guest updates its link count. The name is not to be
 * cached, and gets a node of its own when it is next looked up.
 */
int fs_reply_alias(struct fs_request *request, struct fs_node *node, const struct stat *st);
/* The permission bits that the guest may set on a file of this type. */
mode_t fs_safe_mode(mode_t type, uint32_t mode);

/* files.c */
int fs_op_open(struct fs_request *request);
int fs_op_create(struct fs_request *request);
int fs_op_read(struct fs_request *request);
int fs_op_write(struct fs_request *request);
int fs_op_fsync(struct fs_request *request);
int fs_op_fallocate(struct fs_request *request);
int fs_op_lseek(struct fs_request *request);
int fs_op_release(struct fs_request *request);

/* listing.c */
int fs_op_opendir(struct fs_request *request);
int fs_op_readdir(struct fs_request *request);

/* names.c */
int fs_op_mknod(struct fs_request *request);
int fs_op_mkdir(struct fs_request *request);
int fs_op_symlink(struct fs_request *request);
int fs_op_link(struct fs_request *request);
int fs_op_remove(struct fs_request *request);

/* rename.c */
int fs_op_rename(struct fs_request *request);
