/* virtio-net (virtio 1.2, 5.1): moves frames, each behind its virtio header, to and from a
 * descriptor. */
#pragma once

#include "devices/virtio.h"

struct net_config {
	int fd; /* non-blocking: a TAP device or a SOCK_SEQPACKET socket. It stays the caller's. */
	uint8_t mac[6];
	uint16_t mtu;
	bool offloads; /* it is a TAP device, so checksums and TCP segments can be left unfinished
			*/
};

struct virtio *net_create(const struct device_host *host, const struct net_config *config,
			  struct error *err);
