/* Operations that open regular files and move their data. */
#include <fcntl.h>
#include <sys/uio.h>

#include "services/fs/cache.h"
#include "services/fs/handles.h"
#include "services/fs/owners.h"
#include "services/fs/place.h"
#include "services/fs/recorder.h"
#include "services/fs/shadows.h"

/* The headers of Linux before 5.16 lack it. It is the guest's kernel that has to know it. */
#ifndef FOPEN_NOFLUSH
#define FOPEN_NOFLUSH (1 << 5)
#endif

/* Writes go straight through to the host, so a close has nothing to flush. */
static int reply_open(struct fs_request *request, const struct fs_handle *handle, int flags)
{
	struct fuse_open_out out = {.fh = handle->id,
				    .open_flags = (uint32_t)flags | FOPEN_NOFLUSH};

	return fs_reply(request, &out, sizeof(out));
}

/* A file that the guest has unlinked can still be opened through /proc/self/fd. */
static bool is_open_and_unlinked(const struct fs_node *node, struct stat *st)
{
	return node->unlinked && node->handles && fstat(node->handles->fd, st) == 0;
}

/* Returns an O_PATH descriptor for the file to open, which for writing may be a new shadow. */
static int pin_file(struct fs_request *request, int flags, struct stat *st, int *verdict)
{
	struct fs_place place;
	AUTO_CLOSE int pinned = fs_node_pin(request->server, request->node, &place, st);

	if (pinned < 0)
		return pinned;
	*verdict = fs_place_check_change(&place, S_IFREG);
	if (flags == O_RDONLY || !S_ISREG(st->st_mode))
		return take_fd(&pinned);
	if (*verdict != FS_NEEDS_SHADOW)
		return *verdict ?: fs_record(&place) ?: take_fd(&pinned);
	*verdict = fs_shadow_copy_up(&place, request->node);
	fs_cache_note_write(request->node);
	return *verdict ?: fs_node_pin(request->server, request->node, &place, st);
}

int fs_op_open(struct fs_request *request)
{
	int flags = fs_is_nudge(request) ? O_RDONLY
					 : (int)(request->in.open.flags & (O_ACCMODE | O_TRUNC));
	struct fs_server *server = request->server;
	struct fs_node *node = request->node;
	AUTO_CLOSE int pinned = -1;
	AUTO_CLOSE int fd = -1;
	struct fs_handle *handle;
	struct stat st;
	int verdict = 0, cache_flags;

	if (fs_handles_full(server))
		return -ENFILE;
	if (is_open_and_unlinked(node, &st)) {
		verdict = node->handles->change_verdict;
	} else {
		pinned = pin_file(request, flags, &st, &verdict);
		if (pinned < 0)
			return pinned;
	}
	if (flags != O_RDONLY && verdict < 0)
		return verdict;
	if (flags & O_TRUNC) {
		fs_cache_note_write(node);
		fs_host_changes_ignore(server, node->parent, node->name);
	}
	cache_flags = fs_cache_open(request, &st);
	if (cache_flags < 0)
		return cache_flags;
	fd = fs_reopen(server, pinned >= 0 ? pinned : node->handles->fd, &st, flags);
	if (fd < 0) {
		node->data_stamp = 0;
		return fd;
	}
	if (flags & O_TRUNC && request->in.open.open_flags & FUSE_OPEN_KILL_SUIDGID)
		fs_owners_drop_set_id(server, fd);
	handle = fs_handle_add(server, node, &fd, &st, verdict);
	if (!handle)
		return -ENOMEM;
	handle->writes = flags != O_RDONLY;
	return reply_open(request, handle, cache_flags);
}

int fs_op_create(struct fs_request *request)
{
	const struct fuse_create_in *in = &request->in.create;
	struct fs_server *server = request->server;
	AUTO_CLOSE int fd = -1;
	struct fs_handle *handle;
	struct fuse_entry_out entry;
	struct fs_place place;
	struct fs_node *node;
	struct stat st;

	if (fs_handles_full(server))
		return -ENFILE;
	fd = fs_place_find(server, request->node, request->name, 0, &place)
		     ?: fs_shadow_prepare_new(&place, S_IFREG)
		     ?: fs_record(&place)
		     ?: fs_place_open(&place, (int)(in->flags & O_ACCMODE) | O_CREAT | O_EXCL,
				      fs_place_mode(&place, S_IFREG, in->mode));
	/* The host made the file since the guest looked. Its retry will be a plain open. */
	if (fd == -EEXIST && !(in->flags & O_EXCL))
		return -ESTALE;
	if (fd < 0)
		return fd;
	if (fstat(fd, &st) < 0)
		return -errno;
	int result = fs_owners_claim(request, &st);

	if (result < 0)
		return result;
	node = fs_enter(request, request->name, &st, &entry);
	if (!node)
		return -ENFILE;
	handle = fs_handle_add(server, node, &fd, &st, 0);
	if (!handle) {
		fs_node_forget(&server->nodes, node, 1);
		return -ENOMEM;
	}
	handle->writes = true;
	fs_reply(request, &entry, sizeof(entry));
	return reply_open(request, handle, 0);
}

int fs_op_read(struct fs_request *request)
{
	const struct fuse_read_in *in = &request->in.read;
	ssize_t size;

	/* A short reply would pass for the end of the file. */
	if (in->size > request->room_bytes)
		return -EINVAL;
	size = pread(request->handle->fd, request->out, in->size, (off_t)in->offset);
	return size < 0 ? -errno : fs_reply_advance(request, (size_t)size);
}

int fs_op_write(struct fs_request *request)
{
	const struct fuse_write_in *in = &request->in.write;
	struct iovec data = {(void *)reader_bytes(&request->rest, in->size), in->size};
	/* The guest's idea of the end may be old, and would overwrite what the host appended. */
	bool append = in->flags & O_APPEND && !(in->write_flags & FUSE_WRITE_CACHE);
	ssize_t size;

	if (request->rest.failed || in->offset > INT64_MAX)
		return -EINVAL;
	if (request->handle->change_verdict < 0)
		return request->handle->change_verdict;
	fs_cache_note_write(request->handle->node);
	if (in->write_flags & FUSE_WRITE_KILL_SUIDGID)
		fs_owners_drop_set_id(request->server, request->handle->fd);
	size = pwritev2(request->handle->fd, &data, 1, (off_t)in->offset, append ? RWF_APPEND : 0);
	if (size < 0)
		return -errno;
	return fs_reply(request, &(struct fuse_write_out){.size = (uint32_t)size},
			sizeof(struct fuse_write_out));
}

int fs_op_fsync(struct fs_request *request)
{
	request->server->due_sync = (struct fs_sync){
		request->handle->fd, request->in.fsync.fsync_flags & FUSE_FSYNC_FDATASYNC};
	return 0;
}

int fs_op_fallocate(struct fs_request *request)
{
	const struct fuse_fallocate_in *in = &request->in.fallocate;

	if (in->mode &
	    ~(uint32_t)(FALLOC_FL_KEEP_SIZE | FALLOC_FL_PUNCH_HOLE | FALLOC_FL_ZERO_RANGE))
		return -EOPNOTSUPP;
	if (request->handle->change_verdict < 0)
		return request->handle->change_verdict;
	fs_cache_note_write(request->handle->node);
	return fs_result(fallocate(request->handle->fd, (int)in->mode, (off_t)in->offset,
				   (off_t)in->length));
}

int fs_op_lseek(struct fs_request *request)
{
	const struct fuse_lseek_in *in = &request->in.lseek;
	off_t offset;

	if (request->handle->listing || (in->whence != SEEK_DATA && in->whence != SEEK_HOLE))
		return -EINVAL;
	offset = lseek(request->handle->fd, (off_t)in->offset, (int)in->whence);
	if (offset < 0)
		return -errno;
	return fs_reply(request, &(struct fuse_lseek_out){(uint64_t)offset},
			sizeof(struct fuse_lseek_out));
}

int fs_op_release(struct fs_request *request)
{
	if (request->handle->writes)
		fs_record_close(request->server, request->handle->node);
	fs_handle_close(request->server, request->handle);
	return 0;
}
