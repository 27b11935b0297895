/* A split virtqueue (virtio 1.2, 2.7), with indirect descriptors and the event index. */
#pragma once

#include <linux/virtio_ring.h>

#include "devices/span.h"

#define VIRTQ_MAX_SIZE 256
/* Room for a request of 1 MiB in 4 KiB pages, with its headers. */
#define VIRTQ_MAX_PARTS 272

struct virtio;

/* A request. Its descriptors were copied and checked; the bytes they name are still the guest's. */
struct virtq_chain {
	uint16_t head;
	struct span from_guest, to_guest;
};

struct virtq {
	struct virtio *virtio;
	int kick_fd; /* an eventfd, written when the guest notifies this queue */
	/* As the driver set them. Frozen while `ready`. */
	uint32_t size;
	uint64_t desc_address, avail_address, used_address;
	bool ready;

	const struct vring_desc *desc;
	struct vring_avail *avail;
	struct vring_used *used;
	uint16_t next_avail, next_used, published_used;
	unsigned pops_since_yield;
	bool in_flight[VIRTQ_MAX_SIZE];
	struct virtq_chain chain;
	struct iovec parts[VIRTQ_MAX_PARTS];
};

/* Checks the driver's settings and makes the queue ready. False if they are unusable. */
bool virtq_enable(struct virtq *queue);
void virtq_reset(struct virtq *queue);

/*
 * The next request, valid until the next pop. NULL means stop for now: the device's `notify` is
 * called when it is worth asking again. A busy queue says so now and then to let others run, and a
 * malformed request fails the device.
 */
struct virtq_chain *virtq_pop(struct virtq *queue);
/* How many requests wait. The driver notifies the queue of the next, though none is popped. */
uint16_t virtq_count_and_watch(struct virtq *queue);
/* Puts back the newest request that is still popped. */
void virtq_unpop(struct virtq *queue, uint16_t head);
/* Finishes a request. The guest sees it at the next publish, which interrupts it if it asked. */
void virtq_push(struct virtq *queue, uint16_t head, size_t written_bytes);
void virtq_publish(struct virtq *queue);
/* Has the loop call the device's `notify`, as if the guest had asked. */
void virtq_kick(struct virtq *queue);
