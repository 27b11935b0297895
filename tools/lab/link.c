/* Frames and flow control between the relay and the agent. */
#include "tools/lab/link.h"

#include <limits.h>
#include <poll.h>

#define CHUNK_BYTES (64 * KIB)
#define WINDOW_BYTES (256 * KIB)

void link_init(struct link *link, int fd)
{
	*link = (struct link){.fd = fd};
	for (int i = 0; i < LINK_STREAMS; i++)
		link->streams[i].fd = -1;
}

void link_attach(struct link *link, int stream, int fd, bool is_source)
{
	link->streams[stream] = (struct link_stream){.fd = fd, .is_source = is_source};
}

void link_send(struct link *link, enum link_type type, uint32_t value, const void *data,
	       size_t size_bytes)
{
	buf_put_u8(&link->out, (uint8_t)type);
	buf_put_u32(&link->out, value);
	buf_put_u32(&link->out, (uint32_t)size_bytes);
	buf_put(&link->out, data, size_bytes);
}

static bool is_transient(ssize_t result)
{
	return result < 0 && (errno == EAGAIN || errno == EINTR);
}

static void read_source(struct link *link, uint32_t number)
{
	struct link_stream *stream = &link->streams[number];
	static uint8_t chunk[CHUNK_BYTES];
	ssize_t got = read(stream->fd, chunk, sizeof(chunk));

	if (is_transient(got))
		return;
	size_t size_bytes = got > 0 ? (size_t)got : 0;

	link_send(link, LINK_DATA, number, chunk, size_bytes);
	stream->in_flight += size_bytes;
	if (!size_bytes)
		close_fd(&stream->fd);
}

/* A blocking pipe that polls as writable promises room for only PIPE_BUF bytes. */
static void write_sink(struct link *link, uint32_t number)
{
	struct link_stream *stream = &link->streams[number];
	struct pollfd room = {.fd = stream->fd, .events = POLLOUT};
	struct buf *queue = &stream->queue;
	AUTO_BUF struct buf credit = {0};
	size_t before = buf_size(queue);

	while (buf_size(queue) && poll(&room, 1, 0) > 0) {
		ssize_t done = write(stream->fd, buf_data(queue), MIN(buf_size(queue), PIPE_BUF));

		if (is_transient(done))
			break;
		if (done < 0) {
			stream->write_errno = errno;
			close_fd(&stream->fd);
			buf_free(queue);
			link_send(link, LINK_REFUSE, number, NULL, 0);
			return;
		}
		buf_consume(queue, (size_t)done);
	}
	buf_put_u32(&credit, (uint32_t)(before - buf_size(queue)));
	link_send(link, LINK_CREDIT, number, buf_data(&credit), buf_size(&credit));
}

static void stream_received(struct link_stream *stream, enum link_type type, struct reader *bytes)
{
	if (type == LINK_CREDIT) {
		stream->in_flight -= reader_u32(bytes);
	} else if (type == LINK_REFUSE) {
		close_fd(&stream->fd);
		stream->in_flight = 0;
	} else if (!bytes->size_bytes) {
		stream->ended = true;
	} else if (stream->fd >= 0) {
		buf_put(&stream->queue, bytes->data, bytes->size_bytes);
	}
}

static int receive(struct link *link)
{
	ssize_t got = buf_read(&link->in, link->fd, WINDOW_BYTES);

	if (got <= 0)
		return is_transient(got) ? 0 : -1;
	for (;;) {
		struct reader frame = {.data = buf_data(&link->in),
				       .size_bytes = buf_size(&link->in)};
		enum link_type type = reader_u8(&frame);
		uint32_t value = reader_u32(&frame);
		struct reader bytes = {.size_bytes = reader_u32(&frame)};

		bytes.data = reader_bytes(&frame, bytes.size_bytes);
		if (frame.failed)
			return 0;
		if (type > LINK_REFUSE)
			link->received(link->context, type, value, &bytes);
		else if (value < LINK_STREAMS)
			stream_received(&link->streams[value], type, &bytes);
		buf_consume(&link->in, buf_size(&link->in) - frame.size_bytes);
	}
}

static int transmit(struct link *link)
{
	while (buf_size(&link->out)) {
		ssize_t done = write(link->fd, buf_data(&link->out), buf_size(&link->out));

		if (done < 0)
			return is_transient(done) ? 0 : -1;
		buf_consume(&link->out, (size_t)done);
	}
	return 0;
}

static struct pollfd stream_watch(const struct link_stream *stream)
{
	bool wanted =
		stream->is_source ? stream->in_flight < WINDOW_BYTES : buf_size(&stream->queue) > 0;

	return (struct pollfd){.fd = wanted ? stream->fd : -1,
			       .events = stream->is_source ? POLLIN : POLLOUT};
}

/* This is poll(2) and not common/loop.h because epoll refuses regular files and /dev/null. */
int link_run_once(struct link *link, int wake_fd, int timeout_ms)
{
	struct pollfd watches[LINK_STREAMS + 2];
	struct pollfd *port = &watches[LINK_STREAMS];

	if (link->out.failed || transmit(link) < 0)
		return -1;
	for (int i = 0; i < LINK_STREAMS; i++)
		watches[i] = stream_watch(&link->streams[i]);
	*port = (struct pollfd){.fd = link->fd,
				.events = buf_size(&link->out) ? POLLIN | POLLOUT : POLLIN};
	port[1] = (struct pollfd){.fd = wake_fd, .events = POLLIN};
	if (poll(watches, ARRAY_SIZE(watches), timeout_ms) < 0)
		return errno == EINTR ? 0 : -1;
	if ((port->revents & ~POLLOUT) && receive(link) < 0)
		return -1;
	for (uint32_t i = 0; i < LINK_STREAMS; i++) {
		struct link_stream *stream = &link->streams[i];

		if (stream->queue.failed)
			return -1;
		if (watches[i].revents && stream->fd >= 0)
			(stream->is_source ? read_source : write_sink)(link, i);
		if (stream->ended && !buf_size(&stream->queue))
			close_fd(&stream->fd);
	}
	return 0;
}
