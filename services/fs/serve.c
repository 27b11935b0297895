/* Cuts the socket's stream into requests. Those that arrive together are answered in one write. */
#include "services/fs/serve.h"

#include <linux/fuse.h>
#include <string.h>

#include "services/fs/handover.h"
#include "services/fs/recorder.h"
#include "services/fs/sender.h"
#include "services/fs/table.h"

#define BATCH_BYTES (64 * KIB)

struct stream {
	int fd;
	struct buf in, out;
	struct fs_sender sender;
};

static int flush(struct stream *stream)
{
	size_t size = buf_size(&stream->out);

	if (size && fs_send(&stream->sender, buf_data(&stream->out), size) < 0)
		return -1;
	buf_consume(&stream->out, size);
	return 0;
}

static int fill(struct stream *stream, size_t wanted_bytes)
{
	while (buf_size(&stream->in) < wanted_bytes) {
		ssize_t size;

		if (flush(stream) < 0)
			return -1;
		size = buf_read(&stream->in, stream->fd,
				MAX(wanted_bytes - buf_size(&stream->in), BATCH_BYTES));
		if (size == 0)
			errno = EPIPE;
		if (size <= 0 && errno != EINTR)
			return -1;
	}
	return 0;
}

static void sleep_until(uint64_t deadline_ns)
{
	struct timespec time = {(time_t)(deadline_ns / NS_PER_S), (long)(deadline_ns % NS_PER_S)};

	clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &time, NULL);
}

static int save_table(const struct fs_server *server, struct stream *stream)
{
	struct fuse_out_header header = {0};
	AUTO_BUF struct buf table = {0};

	fs_table_save(server, &table);
	header.len = (uint32_t)(sizeof(header) + buf_size(&table));
	buf_put(&stream->out, &header, sizeof(header));
	buf_put(&stream->out, buf_data(&table), buf_size(&table));
	errno = ENOMEM;
	return table.failed || stream->out.failed ? -1 : 0;
}

static int answer(struct fs_server *server, struct stream *stream, struct reader request,
		  uint32_t reply_room_bytes)
{
	uint8_t *reply = buf_reserve(&stream->out, MAX(reply_room_bytes, 1));

	if (!reply)
		return -1;
	size_t reply_bytes =
		fs_server_handle(server, request.data, request.size_bytes, reply, reply_room_bytes);

	if (reply_bytes && server->due_sync.fd >= 0) {
		struct fuse_out_header header;

		memcpy(&header, reply, sizeof(header));
		fs_send_after_sync(&stream->sender, server->due_sync, header);
		return 0;
	}
	stream->out.end += reply_bytes;
	if (server->hold_until_ns)
		sleep_until(server->hold_until_ns);
	return buf_size(&stream->out) >= BATCH_BYTES ? flush(stream) : 0;
}

/* 1 if it has handed over instead. */
static int serve_one(struct fs_server *server, struct stream *stream)
{
	struct fs_frame frame;
	struct reader request;
	int result = 0;

	if (fill(stream, sizeof(frame)) < 0)
		return -1;
	memcpy(&frame, buf_data(&stream->in), sizeof(frame));
	if (frame.reply_room_bytes >= FS_RESTORE_TABLE
		    ? frame.request_bytes > FS_MAX_TABLE_BYTES
		    : MAX(frame.request_bytes, frame.reply_room_bytes) > FS_MAX_MESSAGE_BYTES) {
		errno = EMSGSIZE;
		return -1;
	}
	if (fill(stream, sizeof(frame) + frame.request_bytes) < 0)
		return -1;
	if (frame.reply_room_bytes < FS_RESTORE_TABLE && fs_handover_is_due(server))
		return flush(stream) < 0 || fs_handover_write(server, &stream->in) < 0 ? -1 : 1;
	request = (struct reader){.data = buf_data(&stream->in) + sizeof(frame),
				  .size_bytes = frame.request_bytes};
	pthread_mutex_lock(&server->lock);
	if (frame.reply_room_bytes == FS_SAVE_TABLE)
		result = save_table(server, stream);
	else if (frame.reply_room_bytes == FS_RESTORE_TABLE)
		fs_table_restore(server, request);
	else
		result = answer(server, stream, request, frame.reply_room_bytes);
	pthread_mutex_unlock(&server->lock);
	buf_consume(&stream->in, sizeof(frame) + frame.request_bytes);
	return result;
}

int fs_serve(struct fs_server *server, int socket_fd, struct error *err)
{
	struct stream stream = {.fd = socket_fd, .sender = {socket_fd, PTHREAD_MUTEX_INITIALIZER}};
	int result = fs_handover_read(server, &stream.in);

	while (!result)
		result = serve_one(server, &stream);
	if (result < 0)
		result = errno == EPIPE || errno == ECONNRESET
				 ? 0
				 : error_sys(err, "cannot serve the guest");
	pthread_mutex_lock(&server->lock);
	fs_record_finish(server);
	pthread_mutex_unlock(&server->lock);
	fs_await_syncs(&stream.sender);
	buf_free(&stream.in);
	buf_free(&stream.out);
	return result;
}
