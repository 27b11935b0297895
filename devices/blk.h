/* virtio-blk (virtio 1.2, 5.2) in front of a disk. */
#pragma once

#include "devices/disk.h"
#include "devices/virtio.h"

#define BLK_SECTOR_BYTES 512

/* `name` is the guest's name for it, such as "vda". The device owns `io`, even after a failure. */
struct virtio *blk_create(const struct device_host *host, const char *name,
			  const struct disk_config *config, struct hostio *io, struct error *err);
struct disk *blk_disk(struct virtio *virtio);

/* Has the guest read the disk's size again. */
void blk_announce_size(struct virtio *virtio);

typedef void blk_held_fn(void *context);

/*
 * Makes the first write or discard wait, with the requests behind it, and calls `held` whenever it
 * finds one waiting. NULL lets them go on.
 */
void blk_hold_changes(struct virtio *virtio, blk_held_fn *held);
