/* virtio-vsock (virtio 1.2, 5.10): joins stream connections of the guest to sockets of the host. */
#pragma once

#include "devices/virtio.h"

#define VSOCK_HOST_CID 2
#define VSOCK_MAX_CONNECTIONS 1024
/* The guest cannot take these of them, so that a flood at a port locks out no command. */
#define VSOCK_KEPT_FOR_HOST 64
/*
 * The most that a guest can have us hold for one connection. Only so many connections at a time get
 * the wide window, which caps the sum without ever refusing bytes that were promised room.
 */
#define VSOCK_WINDOW_BYTES (256 * 1024)
#define VSOCK_NARROW_WINDOW_BYTES (16 * 1024)
#define VSOCK_MAX_WIDE_CONNECTIONS 64

/* The guest is connecting to a host port. Each call needs one vsock_answer_dial, later. */
typedef void vsock_dial_fn(void *context, uint32_t host_port, uint32_t guest_port);

struct virtio *vsock_create(const struct device_host *host, uint32_t guest_cid, vsock_dial_fn *dial,
			    struct error *err);

struct vsock_usage {
	size_t connection_count;
	uint64_t traffic; /* changes when a connection opens, carries bytes or closes */
};

struct vsock_usage vsock_usage(struct virtio *virtio, uint32_t ignored_host_port);

/* Both take a non-blocking stream socket, and own it from then on. */

/* An fd of -1 refuses the connection. */
void vsock_answer_dial(struct virtio *virtio, uint32_t host_port, uint32_t guest_port, int fd);
/* Connects to a guest port, and writes "OK <host port>\n" or "ERR <reason>\n" to fd first. */
void vsock_connect(struct virtio *virtio, uint32_t guest_port, int fd);
