/*
 * The virtio 1.x MMIO transport (virtio 1.2, 4.2), shared by every virtio device.
 *
 * A device is a struct that starts with a struct virtio, and one table of operations.
 */
#pragma once

#include <linux/virtio_config.h>
#include <linux/virtio_ids.h>
#include <linux/virtio_mmio.h>

#include "devices/device.h"
#include "devices/virtq.h"

#define VIRTIO_MAX_QUEUES 3
#define VIRTIO_FEATURE(bit) (UINT64_C(1) << (bit))

struct virtio_ops {
	const char *name;
	uint32_t id;
	uint32_t queue_count, queue_size;
	/* The queue may have new requests. Also called for each queue at start and at resume. */
	void (*notify)(struct virtio *virtio, uint32_t queue_index);
	/* The rest are optional. */
	/*
	 * `notify` runs on the vCPU that asks, which saves waking the loop. It suits a device whose
	 * driver waits for each answer. It may not start a timer of the loop's.
	 */
	bool is_notified_in_place;
	/* Returns once every popped request is pushed or put back. Nothing can be popped meanwhile.
	 */
	void (*quiesce)(struct virtio *virtio);
	/* Forgets what the driver set up. It follows quiesce. */
	void (*reset)(struct virtio *virtio);
	/* State beyond the transport's and the queues'. */
	void (*save)(struct virtio *virtio, struct buf *state);
	void (*restore)(struct virtio *virtio, struct reader *state);
	/* Releases what the device holds, after reset. The transport frees the struct. */
	void (*destroy)(struct virtio *virtio);
};

struct virtio {
	struct device device;
	const struct virtio_ops *ops;
	/* The device sets these after virtio_create. The guest cannot write the config. */
	uint64_t offered_features;
	const void *config;
	size_t config_bytes;

	uint64_t driver_features;
	uint32_t status, interrupt_status;
	/* Raised since the status was read. An acknowledgement may arrive late, and leaves these.
	 */
	uint32_t unread_interrupts;
	uint32_t offered_select, driver_select, queue_select;
	bool quiesced;
	bool has_news; /* since it was quiesced, something has come from the host for the guest */
	struct virtq queues[VIRTIO_MAX_QUEUES];
};

/* Allocates a zeroed device of size_bytes. `device.ops->destroy` frees it. */
void *virtio_create(size_t size_bytes, const struct virtio_ops *ops, const struct device_host *host,
		    struct error *err);

static inline bool virtio_has(const struct virtio *virtio, unsigned feature_bit)
{
	return virtio->driver_features & VIRTIO_FEATURE(feature_bit);
}

static inline bool virtio_running(const struct virtio *virtio)
{
	uint32_t mask = VIRTIO_CONFIG_S_DRIVER_OK | VIRTIO_CONFIG_S_NEEDS_RESET;

	return !virtio->quiesced && (virtio->status & mask) == VIRTIO_CONFIG_S_DRIVER_OK;
}

void virtio_interrupt(struct virtio *virtio, uint32_t reason);
/* The driver sent `what`, which breaks the protocol. The device stops until it is reset. */
void virtio_fail(struct virtio *virtio, const char *what);
