/* The Ethernet link to the guest: frames in, and frames out through a bounded queue. */
#pragma once

#include <linux/virtio_net.h>
#include <net/ethernet.h>
#include <sys/uio.h>

#include "common/buf.h"
#include "contracts/guest_net.h"

#define LINK_MAX_PARTS 3
/* Past this much queued, nothing that makes more frames is read. */
#define LINK_CONGESTED_BYTES (4 * MIB)
/* Past this much, frames are dropped. Only timers and answers already under way get there. */
#define LINK_QUEUE_MAX_BYTES (8 * MIB)

/* Every address but the guest's own is at this one. It is fixed, as a restored guest recalls it. */
extern const uint8_t link_gateway_mac[ETH_ALEN];

/* Zero-initialise it and set fd. */
struct link {
	int fd;
	bool closed;		     /* the other end has gone */
	uint8_t guest_mac[ETH_ALEN]; /* the source of the latest frame */
	struct buf queue;	     /* messages, each behind its size */
	uint8_t received[sizeof(struct virtio_net_hdr_v1) + ETH_HLEN + GUEST_NET_MTU];
};

/*
 * Takes the next Ethernet frame, which lasts until the next call. Returns NULL if none is waiting.
 * A message that holds no usable frame gives an empty one.
 */
const uint8_t *link_receive(struct link *link, size_t *size_bytes);

/* Sends or queues one frame, whose payload is the parts joined. */
void link_send(struct link *link, uint16_t ether_type, const struct iovec *parts, size_t count);

/* Sends as much of the queue as the socket takes. */
void link_flush(struct link *link);

static inline bool link_congested(const struct link *link)
{
	return buf_size(&link->queue) >= LINK_CONGESTED_BYTES;
}
