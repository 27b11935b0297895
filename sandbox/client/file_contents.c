/* Reads and writes one file of the guest, from a buffer or from a descriptor. */
#include <poll.h>

#include "common/io.h"
#include "common/write_signals.h"
#include "sandbox/client/handle.h"

/* The contents go to `out`, or if that is NULL to `fd`. */
static int64_t read_contents(tinyvm *vm, const char *path, uint64_t max_bytes, struct buf *out,
			     int fd, const tinyvm_config *config, struct error *err)
{
	AUTO_AGENT_CALL struct agent_call call = {0};
	uint64_t total_bytes = 0;
	struct frame frame;
	int found;

	if (files_begin(&call, vm, FILE_READ, (struct file_request){.path = path}, config, err) < 0)
		return -1;
	while ((found = agent_call_next(&call, TREE_DATA, &frame, err)) > 0) {
		struct reader data = frame.payload;

		/* An endless run of empty frames would never reach the limit. */
		if (!data.size_bytes)
			return agent_call_garbled("an empty piece of a file", err);
		total_bytes += data.size_bytes;
		if (total_bytes > max_bytes)
			return error_set(err, EFBIG,
					 "%s is larger than the limit of %" PRIu64 " bytes", path,
					 max_bytes);
		if (out)
			buf_put(out, data.data, data.size_bytes);
		if (out ? out->failed : io_write_all(fd, data.data, data.size_bytes) < 0)
			return error_sys(err, "cannot pass on the contents of %s", path);
	}
	return found < 0 ? -1 : (int64_t)total_bytes;
}

void *tinyvm_file_read(tinyvm *vm, const char *path, size_t max_bytes, size_t *size,
		       const tinyvm_config *config, struct error *err)
{
	AUTO_BUF struct buf contents = {0};

	if (read_contents(vm, path, max_bytes, &contents, -1, config, err) < 0)
		return NULL;
	*size = buf_size(&contents);
	buf_put_u8(&contents, '\0');
	if (contents.failed) {
		error_set(err, ENOMEM, "out of memory");
		return NULL;
	}
	void *block = contents.memory;

	contents = (struct buf){0};
	return block;
}

int64_t tinyvm_file_read_fd(tinyvm *vm, const char *path, uint64_t max_bytes, int fd,
			    const tinyvm_config *config, struct error *err)
{
	AUTO_WRITE_SIGNALS sigset_t held = write_signals_hold();

	return read_contents(vm, path, max_bytes, NULL, fd, config, err);
}

/* What is to be written: the rest of a buffer, or if that is NULL, what a descriptor gives. */
struct source {
	struct reader *rest;
	int fd;
};

/* Appends a frame with the next piece, and returns the piece's size. The last piece is empty. */
static ssize_t put_piece(struct buf *out, struct source source, struct error *err)
{
	size_t begun = frame_begin(out, TREE_DATA);
	ssize_t got;

	if (source.rest) {
		got = (ssize_t)MIN(source.rest->size_bytes, FRAME_DATA_BYTES);
		if (got)
			buf_put(out, reader_bytes(source.rest, (size_t)got), (size_t)got);
	} else {
		while ((got = buf_read(out, source.fd, FRAME_DATA_BYTES)) < 0 && errno == EAGAIN)
			io_wait(source.fd, POLLIN, 0);
	}
	if (got < 0)
		return error_sys(err, "cannot read what is to be written");
	frame_end(out, begun);
	return got;
}

static int64_t write_contents(tinyvm *vm, struct file_request fields, struct source source,
			      const tinyvm_config *config, struct error *err)
{
	AUTO_AGENT_CALL struct agent_call call = {0};
	AUTO_BUF struct buf out = {0};
	int64_t total_bytes = 0;
	/* The first piece is taken first, so that a source which cannot be read empties no file. */
	ssize_t piece_bytes = put_piece(&out, source, err);

	if (piece_bytes < 0 || files_begin(&call, vm, FILE_WRITE, fields, config, err) < 0)
		return -1;
	for (; piece_bytes >= 0; piece_bytes = put_piece(&out, source, err)) {
		if (agent_call_send(&call, &out, err) < 0)
			return -1;
		if (!piece_bytes)
			return agent_call_await_done(&call, err) < 0 ? -1 : total_bytes;
		total_bytes += piece_bytes;
	}
	return -1;
}

int tinyvm_file_write(tinyvm *vm, const char *path, const void *data, size_t size, unsigned flags,
		      unsigned mode, const tinyvm_config *config, struct error *err)
{
	struct file_request fields = {.path = path, .flags = flags, .mode = mode};
	struct reader rest = {.data = data, .size_bytes = size};

	return write_contents(vm, fields, (struct source){&rest, -1}, config, err) < 0 ? -1 : 0;
}

int64_t tinyvm_file_write_fd(tinyvm *vm, const char *path, int fd, unsigned flags, unsigned mode,
			     const tinyvm_config *config, struct error *err)
{
	struct file_request fields = {.path = path, .flags = flags, .mode = mode};

	return write_contents(vm, fields, (struct source){NULL, fd}, config, err);
}
