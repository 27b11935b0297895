/* Moves one vsock connection's bytes between guest buffers and a host socket. */
#include "devices/vsock_stream.h"

#include <sys/socket.h>

#define MAX_PACKET_BYTES (64 * 1024)

/* Writes what the host takes of the backlog, and passes on the guest's shutdown after it. */
static void flush(struct vsock_stream *stream)
{
	size_t before = buf_size(&stream->backlog);

	if (buf_send(&stream->backlog, stream->fd) < 0) {
		stream->host_shut |= VIRTIO_VSOCK_SHUTDOWN_RCV;
		buf_consume(&stream->backlog, before);
	}
	stream->forwarded += (uint32_t)(before - buf_size(&stream->backlog));
	if (buf_size(&stream->backlog))
		return;
	buf_free(&stream->backlog);
	if (stream->guest_shut & VIRTIO_VSOCK_SHUTDOWN_SEND)
		shutdown(stream->fd, SHUT_WR);
}

void vsock_stream_guest_shut(struct vsock_stream *stream, uint32_t shut)
{
	/* Not after the backlog: a host that is blocked in a write would never take that. */
	if (shut & ~stream->guest_shut & VIRTIO_VSOCK_SHUTDOWN_RCV)
		shutdown(stream->fd, SHUT_RD);
	stream->guest_shut |= shut & VSOCK_SHUT_BOTH;
	flush(stream);
}

bool vsock_stream_write(struct vsock_stream *stream, struct span *data)
{
	if (data->size_bytes > stream->own_window - buf_size(&stream->backlog))
		return false;
	if (!buf_size(&stream->backlog)) {
		struct msghdr message = {.msg_iov = data->parts, .msg_iovlen = data->count};
		ssize_t sent = sendmsg(stream->fd, &message, MSG_DONTWAIT | MSG_NOSIGNAL);

		if (sent < 0 && errno != EAGAIN) {
			stream->host_shut |= VIRTIO_VSOCK_SHUTDOWN_RCV;
			sent = (ssize_t)data->size_bytes;
		}
		stream->forwarded += (uint32_t)span_skip(data, (size_t)MAX(sent, 0));
	}
	if (!data->size_bytes)
		return true;
	uint8_t *room = buf_reserve(&stream->backlog, data->size_bytes);

	if (room)
		stream->backlog.end += span_read(data, room, data->size_bytes);
	return room;
}

void vsock_stream_on_events(struct vsock_stream *stream, uint32_t epoll_events)
{
	if (epoll_events & (EPOLLIN | EPOLLHUP | EPOLLERR))
		stream->readable = true;
	if (epoll_events & (EPOLLHUP | EPOLLERR))
		stream->host_shut |= VIRTIO_VSOCK_SHUTDOWN_RCV;
	if (buf_size(&stream->backlog))
		flush(stream);
}

/* How many bytes may go to the guest now. */
static uint32_t sendable_bytes(const struct vsock_stream *stream)
{
	uint32_t unconsumed = stream->sent - stream->guest_consumed;

	if (!stream->readable || stream->host_shut & VIRTIO_VSOCK_SHUTDOWN_SEND ||
	    stream->guest_shut & VIRTIO_VSOCK_SHUTDOWN_RCV || unconsumed >= stream->guest_window)
		return 0;
	return MIN(stream->guest_window - unconsumed, MAX_PACKET_BYTES);
}

/* Linux also limits what it has outstanding to its own window, so the smaller one counts. */
static bool owes_credit(const struct vsock_stream *stream)
{
	uint32_t window = MIN(stream->guest_window, stream->own_window);

	return stream->credit_requested || stream->forwarded - stream->announced > window / 4;
}

bool vsock_stream_has_packet(const struct vsock_stream *stream)
{
	return sendable_bytes(stream) || stream->host_shut != stream->announced_shut ||
	       owes_credit(stream);
}

bool vsock_stream_next_packet(struct vsock_stream *stream, struct span *room,
			      struct virtio_vsock_hdr *header)
{
	span_truncate(room, sendable_bytes(stream));
	if (room->size_bytes) {
		ssize_t got = readv(stream->fd, room->parts, (int)room->count);

		if (got > 0) {
			header->op = VIRTIO_VSOCK_OP_RW;
			header->len = (uint32_t)got;
			stream->sent += header->len;
			return true;
		}
		stream->readable = false;
		if (!got || errno != EAGAIN)
			stream->host_shut |= VIRTIO_VSOCK_SHUTDOWN_SEND;
	}
	if (stream->host_shut != stream->announced_shut) {
		header->op = VIRTIO_VSOCK_OP_SHUTDOWN;
		header->flags = stream->announced_shut = stream->host_shut;
		return true;
	}
	header->op = VIRTIO_VSOCK_OP_CREDIT_UPDATE;
	return owes_credit(stream);
}
