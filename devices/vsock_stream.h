/* One vsock connection's bytes: credit in both directions, the backlog and half-close. */
#pragma once

#include <linux/virtio_vsock.h>

#include "devices/vsock.h"

#define VSOCK_SHUT_BOTH (VIRTIO_VSOCK_SHUTDOWN_RCV | VIRTIO_VSOCK_SHUTDOWN_SEND)

/* Byte counters wrap at 2^32 (5.10.6.3), so they are only ever subtracted. */
struct vsock_stream {
	int fd;
	bool readable; /* the socket has not said EAGAIN since its last event */
	uint32_t own_window, guest_window, guest_consumed, sent;
	uint32_t forwarded, announced; /* bytes that the host took, and as the guest last heard */
	struct buf backlog;	       /* from the guest, waiting for the host */
	/* VIRTIO_VSOCK_SHUTDOWN_* bits: what each side will no longer do. */
	uint32_t guest_shut, host_shut, announced_shut;
	bool credit_requested;
};

/* False if the guest overran its credit. */
bool vsock_stream_write(struct vsock_stream *stream, struct span *data);
/* Passes VIRTIO_VSOCK_SHUTDOWN_* bits on to the host. */
void vsock_stream_guest_shut(struct vsock_stream *stream, uint32_t shut);
void vsock_stream_on_events(struct vsock_stream *stream, uint32_t epoll_events);

bool vsock_stream_has_packet(const struct vsock_stream *stream);
/* Reads any payload into `room`, and sets op, len and flags. False if there was nothing after all.
 */
bool vsock_stream_next_packet(struct vsock_stream *stream, struct span *room,
			      struct virtio_vsock_hdr *header);
