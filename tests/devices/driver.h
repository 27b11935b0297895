/* A guest's virtio driver on a plain buffer, for one device at a time. */
#pragma once

#include "devices/virtio.h"
#include "tests/support/check.h"

#define DRIVER_RAM_BYTES (8 * MIB)
#define DRIVER_INDIRECT VIRTIO_FEATURE(VIRTIO_RING_F_INDIRECT_DESC)
#define DRIVER_EVENT_IDX VIRTIO_FEATURE(VIRTIO_RING_F_EVENT_IDX)
#define DRIVER_MAX_PIECES 8

struct driver_queue {
	struct vring ring;
	struct vring_desc *tables; /* an indirect table for each head */
	uint16_t next_used, kicked_at;
	bool busy[VIRTQ_MAX_SIZE];
};

struct driver {
	uint8_t *ram;
	size_t allocated_bytes;
	struct loop loop;
	struct device_host host;
	struct device *device;
	uint64_t features;
	struct driver_queue queues[VIRTIO_MAX_QUEUES];
	bool was_interrupted;
	unsigned warning_count;
	char warning[256];
};

struct piece {
	void *bytes; /* from driver_alloc */
	size_t size_bytes;
	bool writable;
};

extern struct driver driver;

/* Starts afresh, with no device. */
void driver_init(void);
void driver_destroy(void);
void *driver_alloc(size_t size_bytes);
uint64_t driver_address(const void *pointer);

uint32_t driver_get(uint64_t offset);
void driver_set(uint64_t offset, uint64_t value);
/* The steps of driver_start. VERSION_1 is always among the features. */
void driver_negotiate(uint64_t features);
void driver_add_queue(unsigned queue, unsigned size);
/* Takes over the device, resets it, and brings it up with every queue of that size. */
void driver_start(struct virtio *virtio, uint64_t features, unsigned queue_size);
bool driver_needs_reset(void);
/* Saves the device, and puts `fresh` in its place with that state, resumed. */
void driver_migrate(struct device *fresh);

unsigned driver_free_descriptors(unsigned queue);
/* Puts a head in the available ring as it is, and notifies the device if that asked for it. */
void driver_publish(unsigned queue, uint16_t head);
/* Builds a chain, in an indirect table if those were negotiated, and publishes it. */
uint16_t driver_offer(unsigned queue, const struct piece *pieces, size_t count);
#define DRIVER_OFFER(queue, ...) \
	driver_offer(queue, (struct piece[]){__VA_ARGS__}, \
		     ARRAY_SIZE(((struct piece[]){__VA_ARGS__})))
/* Takes the next finished request, if there is one, and frees its descriptors. */
bool driver_take(unsigned queue, struct vring_used_elem *used);

/* Runs the loop until nothing is ready, and fails if that never happens. */
void driver_run(void);
/* Whether the line was raised since the last call. */
bool driver_interrupted(void);
