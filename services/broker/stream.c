/* Moves bytes between a non-blocking socket, perhaps with TLS, and two buffers. */
#include "services/broker/stream.h"

#include <openssl/err.h>
#include <poll.h>
#include <sys/socket.h>

/* How long a finished stream waits for the peer's next bytes, and for all of them. */
#define LINGER_QUIET_NS (5 * NS_PER_S)
#define LINGER_NS (30 * NS_PER_S)

void stream_close(struct stream *stream)
{
	SSL_free(stream->tls);
	stream->tls = NULL;
	close_fd(&stream->fd);
	buf_free(&stream->in);
	buf_free(&stream->out);
}

/* After a call that moved nothing: notes what to wait for, or returns false if that is hopeless. */
static bool will_retry(struct stream *stream, ssize_t result, short plain_event)
{
	int event = result < 0 && errno == EAGAIN ? plain_event : 0;

	if (stream->tls) {
		int reason = SSL_get_error(stream->tls, (int)result);

		event = reason == SSL_ERROR_WANT_READ	 ? POLLIN
			: reason == SSL_ERROR_WANT_WRITE ? POLLOUT
							 : 0;
	}
	stream->awaited = (short)(stream->awaited | event);
	return event;
}

static bool send_some(struct stream *stream)
{
	size_t size_bytes = buf_size(&stream->out);

	if (!size_bytes)
		return false;
	ERR_clear_error();
	ssize_t sent = stream->tls
			       ? SSL_write(stream->tls, buf_data(&stream->out), (int)size_bytes)
			       : send(stream->fd, buf_data(&stream->out), size_bytes, MSG_NOSIGNAL);

	if (sent > 0)
		buf_consume(&stream->out, (size_t)sent);
	else if (will_retry(stream, sent, POLLOUT))
		return false;
	else
		stream->shut = true;
	return true;
}

static bool shut_down(struct stream *stream)
{
	ERR_clear_error();
	if (stream->tls && SSL_shutdown(stream->tls) < 0 && will_retry(stream, -1, 0))
		return false;
	shutdown(stream->fd, SHUT_WR);
	stream->shut = true;
	return true;
}

static bool receive_some(struct stream *stream)
{
	uint8_t *room = buf_reserve(&stream->in, STREAM_WINDOW_BYTES);
	ssize_t got = 0;

	ERR_clear_error();
	if (room)
		got = stream->tls ? SSL_read(stream->tls, room, STREAM_WINDOW_BYTES)
				  : read(stream->fd, room, STREAM_WINDOW_BYTES);
	if (got > 0)
		stream->in.end += (size_t)got;
	else if (room && will_retry(stream, got, POLLIN))
		return false;
	else
		stream->ended = true;
	return true;
}

bool stream_pump(struct stream *stream)
{
	bool changed = false;

	stream->awaited = 0;
	if (stream->fd < 0)
		return false;
	/* Bytes are missing from it, and they may be those of a check or a mask. */
	if (stream->out.failed)
		stream->shut = stream->ended = true;
	if (!stream->shut)
		changed |= send_some(stream);
	if (!stream->shut && stream->finishing && !buf_size(&stream->out))
		changed |= shut_down(stream);
	if (stream->shut && buf_size(&stream->out)) {
		buf_consume(&stream->out, buf_size(&stream->out));
		changed = true;
	}
	if (!stream->ended && buf_size(&stream->in) < STREAM_WINDOW_BYTES)
		changed |= receive_some(stream);
	return changed;
}

bool stream_wait(struct stream *first, struct stream *second, uint64_t deadline_ns)
{
	struct stream *streams[] = {first, second};
	struct pollfd watches[] = {{.fd = -1}, {.fd = -1}};
	uint64_t now = now_ns();

	if (deadline_ns && now >= deadline_ns)
		return false;
	/* With no event asked for, poll still reports a hang-up, and would do so for ever. */
	for (size_t i = 0; i < ARRAY_SIZE(streams); i++) {
		if (streams[i] && (streams[i]->awaited || !streams[i]->shut))
			watches[i] = (struct pollfd){streams[i]->fd, streams[i]->awaited, 0};
	}
	int ready = poll(watches, ARRAY_SIZE(watches),
			 deadline_ns ? (int)((deadline_ns - now) / NS_PER_MS + 1) : -1);

	for (size_t i = 0; i < ARRAY_SIZE(streams); i++) {
		if (streams[i] && watches[i].revents & (POLLHUP | POLLERR))
			streams[i]->shut = true;
	}
	return ready;
}

bool stream_await_input(struct stream *stream, uint64_t deadline_ns)
{
	size_t before = buf_size(&stream->in);

	while (buf_size(&stream->in) == before) {
		if (stream->ended || before >= STREAM_WINDOW_BYTES ||
		    (!stream_pump(stream) && !stream_wait(stream, NULL, deadline_ns)))
			return false;
	}
	return true;
}

void stream_finish(struct stream *stream, uint64_t deadline_ns)
{
	stream->finishing = true;
	while (!stream->shut) {
		if (!stream_pump(stream) && !stream_wait(stream, NULL, deadline_ns))
			return;
	}
	/* Closing with input unread is a reset, which would overtake the answer just sent. */
	deadline_ns = now_ns() + LINGER_NS;
	do
		buf_consume(&stream->in, buf_size(&stream->in));
	while (now_ns() < deadline_ns && stream_await_input(stream, now_ns() + LINGER_QUIET_NS));
}

bool stream_handshake(struct stream *stream, uint64_t deadline_ns)
{
	for (;;) {
		ERR_clear_error();
		stream->awaited = 0;
		int result = SSL_do_handshake(stream->tls);

		if (result == 1)
			return true;
		if (!will_retry(stream, result, 0) || !stream_wait(stream, NULL, deadline_ns))
			return false;
	}
}
