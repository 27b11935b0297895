/* virtio-fs (virtio 1.2, 5.11): relays FUSE messages between the guest and tinyvm-fs. */
#pragma once

#include "devices/virtio.h"

/* Requests that wait for the server. More stay in the guest's queue. */
#define FS_DEVICE_MAX_PENDING 32

/*
 * socket_fd speaks common/fs_proto.h, in either blocking mode, and stays the caller's. The device's
 * saved state is the server's table of ids, which a restore hands to a new server.
 */
struct virtio *fs_device_create(const struct device_host *host, int socket_fd, struct error *err);
