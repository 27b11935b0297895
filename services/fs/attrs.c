/* Operations that describe a file or change its attributes. */
#include <fcntl.h>
#include <stdio.h>
#include <sys/vfs.h>

#include "services/fs/cache.h"
#include "services/fs/endpoints.h"
#include "services/fs/handles.h"
#include "services/fs/owners.h"
#include "services/fs/place.h"
#include "services/fs/recorder.h"
#include "services/fs/shadows.h"

/* The guest sees one device, so inode numbers from the host's others are set apart. */
static uint64_t guest_inode(const struct fs_server *server, const struct stat *st)
{
	uint64_t device = st->st_dev ^ server->shares[0].device;

	return st->st_ino ^ (device * UINT64_C(0x9e3779b97f4a7c15) >> 40 << 39);
}

static struct fuse_attr_out describe(struct fs_request *request, struct fs_node *node,
				     const struct stat *st)
{
	uint64_t lease_ns = fs_cache_lease_attrs(request, node, st);
	bool is_true = request->server->has_true_owners;

	return (struct fuse_attr_out){
		.attr_valid = lease_ns / NS_PER_S,
		.attr_valid_nsec = (uint32_t)(lease_ns % NS_PER_S),
		.attr.ino = guest_inode(request->server, st),
		.attr.size = (uint64_t)st->st_size,
		.attr.blocks = (uint64_t)st->st_blocks,
		.attr.atime = (uint64_t)st->st_atim.tv_sec,
		.attr.mtime = (uint64_t)st->st_mtim.tv_sec,
		.attr.ctime = (uint64_t)st->st_ctim.tv_sec,
		.attr.atimensec = (uint32_t)st->st_atim.tv_nsec,
		.attr.mtimensec = (uint32_t)st->st_mtim.tv_nsec,
		.attr.ctimensec = (uint32_t)st->st_ctim.tv_nsec,
		.attr.mode = st->st_mode,
		.attr.nlink = (uint32_t)st->st_nlink,
		.attr.uid = is_true ? st->st_uid : request->header.uid,
		.attr.gid = is_true ? st->st_gid : request->header.gid,
		/* Programs size their buffers by this, and each write is a round trip. */
		.attr.blksize = 64 * KIB,
	};
}

static void describe_entry(struct fs_request *request, struct fs_node *node, const struct stat *st,
			   struct fuse_entry_out *entry)
{
	struct fuse_attr_out attrs = describe(request, node, st);
	/* An endpoint's node has only the name that was last looked up. */
	uint64_t lease_ns = fs_is_endpoint(st->st_mode) ? 0 : fs_cache_lease_name(request);

	*entry = (struct fuse_entry_out){
		.nodeid = node->id,
		.entry_valid = lease_ns / NS_PER_S,
		.entry_valid_nsec = (uint32_t)(lease_ns % NS_PER_S),
		.attr_valid = attrs.attr_valid,
		.attr_valid_nsec = attrs.attr_valid_nsec,
		.attr = attrs.attr,
	};
}

struct fs_node *fs_enter(struct fs_request *request, const char *name, const struct stat *st,
			 struct fuse_entry_out *entry)
{
	struct fs_nodes *nodes = &request->server->nodes;

	fs_endpoint_follow(request->server, request->node, name, st);
	struct fs_node *node = fs_node_child(nodes, request->node, name);
	bool replaced = node && !fs_node_can_be(node, st);

	if (replaced)
		fs_node_detach(nodes, node);
	if (!node || replaced)
		node = fs_node_add(nodes, request->node, name);
	if (!node)
		return NULL;
	if (replaced)
		fs_cache_unsettle(request, node);
	fs_cache_note_name(node);
	node->type = st->st_mode & S_IFMT;
	node->lookups++;
	fs_host_changes_watch(request->server, node);
	if (st->st_nlink > 1)
		fs_endpoint_note_link(request->server, node, st);
	describe_entry(request, node, st, entry);
	return node;
}

int fs_reply_entry(struct fs_request *request, const struct stat *st)
{
	struct fuse_entry_out entry;

	if (!fs_enter(request, request->name, st, &entry))
		return -ENFILE;
	return fs_reply(request, &entry, sizeof(entry));
}

int fs_reply_alias(struct fs_request *request, struct fs_node *node, const struct stat *st)
{
	struct fuse_entry_out entry;

	node->lookups++;
	describe_entry(request, node, st, &entry);
	entry.entry_valid = entry.entry_valid_nsec = 0;
	return fs_reply(request, &entry, sizeof(entry));
}

static int lookup_share(struct fs_request *request)
{
	for (size_t i = 0; i < request->server->share_count; i++) {
		struct fs_share *share = &request->server->shares[i];
		struct fuse_entry_out entry;
		struct stat st;
		char name[24];

		snprintf(name, sizeof(name), "%zu", i);
		if (strcmp(name, request->name) != 0)
			continue;
		if (fstat(share->fd, &st) < 0)
			return -errno;
		fs_host_changes_watch(request->server, &share->top);
		describe_entry(request, &share->top, &st, &entry);
		return fs_reply(request, &entry, sizeof(entry));
	}
	return -ENOENT;
}

/* Absence is never cached: no open would reach the server to learn that the host made the file. */
int fs_op_lookup(struct fs_request *request)
{
	struct fs_place place;
	struct stat st;
	int result;

	if (!request->node->share)
		return lookup_share(request);
	result = fs_place_find(request->server, request->node, request->name, 0, &place);
	if (result < 0)
		return result;
	result = fs_place_is_hidden(&place) ? -ENOENT : fs_place_stat(&place, &st);
	return result < 0 ? result : fs_reply_entry(request, &st);
}

static int reply_attrs(struct fs_request *request, const struct stat *st)
{
	struct fuse_attr_out attrs = describe(request, request->node, st);

	return fs_reply(request, &attrs, sizeof(attrs));
}

/* An open file outlives its name. A directory is reached that way only once it is removed. */
static const struct fs_handle *usable_handle(const struct fs_node *node)
{
	return S_ISREG(node->type) ? node->handles : NULL;
}

static int stat_node(struct fs_server *server, const struct fs_node *node, struct stat *st)
{
	struct fs_place place;
	int result;

	if (usable_handle(node))
		return fs_result(fstat(node->handles->fd, st));
	result = fs_place_find(server, node, NULL, 0, &place);
	if (result == 0)
		result = fs_place_stat(&place, st);
	if (result == -ENOENT || (result == 0 && !fs_node_can_be(node, st)))
		result = -ESTALE;
	if (result == -ESTALE && node->handles && fstat(node->handles->fd, st) == 0 &&
	    !st->st_nlink)
		return 0;
	return result;
}

int fs_op_getattr(struct fs_request *request)
{
	struct stat st = {.st_ino = FUSE_ROOT_ID, .st_mode = S_IFDIR | 0555, .st_nlink = 2};
	int result = request->node->share ? stat_node(request->server, request->node, &st) : 0;

	return result < 0 ? result : reply_attrs(request, &st);
}

mode_t fs_safe_mode(mode_t type, uint32_t mode)
{
	/* On a directory, set-group-ID only chooses the group of new files. */
	return mode & (ACCESSPERMS | S_ISVTX | (S_ISDIR(type) ? S_ISGID : 0));
}

static int set_size(struct fs_request *request, int fd)
{
	const struct fuse_setattr_in *in = &request->in.setattr;
	AUTO_CLOSE int writable = -1;
	struct stat st;

	fs_cache_note_write(request->node);
	if (in->valid & FATTR_FH) {
		const struct fs_handle *handle = fs_ids_find(&request->server->handles, in->fh);

		return handle ? fs_result(ftruncate(handle->fd, (off_t)in->size)) : -ESTALE;
	}
	if (fstat(fd, &st) < 0)
		return -errno;
	writable = fs_reopen(request->server, fd, &st, O_WRONLY);
	return writable < 0 ? writable : fs_result(ftruncate(writable, (off_t)in->size));
}

static struct timespec new_time(bool set, bool to_now, uint64_t seconds, uint32_t nanoseconds)
{
	if (!set || to_now)
		return (struct timespec){.tv_nsec = set ? UTIME_NOW : UTIME_OMIT};
	return (struct timespec){(time_t)seconds, nanoseconds};
}

static int set_times(const struct fuse_setattr_in *in, int fd)
{
	struct timespec times[] = {
		new_time(in->valid & FATTR_ATIME, in->valid & FATTR_ATIME_NOW, in->atime,
			 in->atimensec),
		new_time(in->valid & FATTR_MTIME, in->valid & FATTR_MTIME_NOW, in->mtime,
			 in->mtimensec),
	};

	return fs_result(utimensat(fd, "", times, AT_EMPTY_PATH | AT_SYMLINK_NOFOLLOW));
}

static int set_mode(struct fs_request *request, int fd)
{
	uint32_t wanted = request->in.setattr.mode;
	mode_t mode = request->server->has_true_owners ? wanted & ALLPERMS
						       : fs_safe_mode(request->node->type, wanted);

	if (S_ISLNK(request->node->type))
		return -EOPNOTSUPP;
	if (usable_handle(request->node))
		return fs_result(fchmod(fd, mode));
	return fs_chmod(request->server, fd, mode);
}

/* Without true owners a new one is dropped: files stay the host user's, and tar and cp -a succeed.
 */
static int set_attrs(struct fs_request *request, int fd)
{
	const struct fuse_setattr_in *in = &request->in.setattr;
	struct stat st;
	int result = fs_owners_change(request, fd);

	if (result == 0 && in->valid & FATTR_SIZE)
		result = set_size(request, fd);
	if (result == 0 && in->valid & FATTR_MODE)
		result = set_mode(request, fd);
	if (result == 0 && in->valid & (FATTR_ATIME | FATTR_MTIME))
		result = set_times(in, fd);
	if (result < 0)
		return result;
	return fstat(fd, &st) < 0 ? -errno : reply_attrs(request, &st);
}

int fs_op_setattr(struct fs_request *request)
{
	const struct fs_handle *handle = usable_handle(request->node);
	bool is_true = request->server->has_true_owners;
	uint32_t effective = FATTR_SIZE | FATTR_MODE | FATTR_ATIME | FATTR_MTIME |
			     (is_true ? FATTR_UID | FATTR_GID | FATTR_KILL_SUIDGID : 0);
	AUTO_CLOSE int fd = -1;
	struct fs_place place;
	struct stat st;
	int result;

	/* So `chown -R` passes over protected files too. */
	if (!(request->in.setattr.valid & effective) || fs_is_nudge(request))
		return fs_op_getattr(request);
	if (handle && handle->change_verdict != FS_NEEDS_SHADOW)
		return handle->change_verdict ?: fs_record_node(request->server, request->node)
					      ?: set_attrs(request, handle->fd);
	fd = fs_node_pin(request->server, request->node, &place, &st);
	if (fd < 0)
		return fd;
	result = fs_place_check_change(&place, request->node->type);
	/* A directory that both sides have keeps the host's attributes. */
	if (result == FS_NEEDS_SHADOW && S_ISDIR(st.st_mode))
		return fs_op_getattr(request);
	if (result == FS_NEEDS_SHADOW) {
		close_fd(&fd);
		fd = fs_shadow_copy_up(&place, request->node) ?: fs_place_open(&place, O_PATH, 0);
		result = MIN(fd, 0);
	}
	if (!is_true)
		request->in.setattr.mode =
			fs_place_mode(&place, st.st_mode, request->in.setattr.mode);
	handle = usable_handle(request->node);
	return result ?: fs_record(&place) ?: set_attrs(request, handle ? handle->fd : fd);
}

int fs_op_readlink(struct fs_request *request)
{
	struct fs_place place;
	struct stat st;
	AUTO_CLOSE int fd = fs_node_pin(request->server, request->node, &place, &st);
	ssize_t length;

	if (fd < 0)
		return fd;
	length = readlinkat(fd, "", (char *)request->out, request->room_bytes);
	return length < 0 ? -errno : fs_reply_advance(request, (size_t)length);
}

int fs_op_statfs(struct fs_request *request)
{
	struct statfs fs = {.f_bsize = 4096, .f_frsize = 4096};
	struct fuse_statfs_out out;

	if (request->node->share && fstatfs(request->node->share->fd, &fs) < 0)
		return -errno;
	out.st = (struct fuse_kstatfs){
		.blocks = fs.f_blocks,
		.bfree = fs.f_bfree,
		.bavail = fs.f_bavail,
		.files = fs.f_files,
		.ffree = fs.f_ffree,
		.bsize = (uint32_t)fs.f_bsize,
		.frsize = (uint32_t)fs.f_frsize,
		.namelen = NAME_MAX,
	};
	return fs_reply(request, &out, sizeof(out));
}
