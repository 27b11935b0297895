/*
 * A disk as a range of bytes: an image file, written in place or through a copy-on-write layer.
 * A snapshot's frozen layer may lie between the two.
 */
#pragma once

#include "common/file_stamp.h"
#include "common/layer.h"
#include "devices/hostio.h"

/* The order of the files in the disk's I/O engine. */
enum {
	DISK_IMAGE_FILE,
	DISK_LAYER_FILE,
	DISK_FROZEN_FILE
};

/* The failure of a write that would take the layer past its quota. */
#define DISK_OVER_QUOTA EDQUOT

struct disk_config {
	uint64_t size_bytes;
	bool read_only;
	int layer_fd; /* -1: writes go to the image */
	/* The layer is an empty file that ends with the VM: it has no header and is never synced.
	 */
	bool throwaway;
	bool has_frozen;
	int frozen_fd;
	uint64_t added_bytes; /* at the end, past the image; zeros until a layer has them */
	/* With a stamp, reads of the image fail with ESTALE once someone else has written it. */
	struct file_stamp image_stamp;
	int image_fd;
	uint64_t quota_bytes; /* the most that the layer may hold; or 0 */
	unsigned copy_file;   /* in the engine, after the others: a copy of the image; or 0 */
};

struct disk_request {
	enum {
		DISK_READ,
		DISK_WRITE,
		DISK_FLUSH,
		DISK_DISCARD
	} kind;
	uint64_t offset;  /* the range lies inside the disk */
	struct span data; /* consumed; of a discard, only the size */
	/* `failure` is 0 or an errno value. It may run before disk_submit returns. */
	void (*done)(struct disk_request *request, int failure);

	/* The rest is the disk's. */
	struct disk *disk;
	struct disk_request *next;
	struct hostio_op op;
	void (*then)(struct disk_request *request);
	uint64_t done_bytes;
	size_t clipped_bytes;
	uint64_t promised_blocks;
};

struct disk {
	struct hostio *io;
	struct disk_config config;
	struct layer_layout layout;
	uint8_t *bitmap;	/* NULL without a layer */
	uint8_t *frozen_bitmap; /* NULL without a frozen layer */
	bool *bitmap_changed;	/* by block of the bitmap, since it was last stored */
	bool reads_copy;	/* its owner sets this once the copy is whole */
	bool unsynced;		/* something may have been written since the last flush */
	int sync_failure;	/* the host may have dropped data, so no later flush can succeed */
	int lost_writes;	/* the first failure of a write or a flush that was to last */
	/* With a quota: the blocks that the layer has, and those that running writes may add. */
	uint64_t layer_blocks, promised_blocks;
	size_t changes_running;
	bool exclusive;
	struct disk_request *waiting, **waiting_end;
	/* For the one exclusive request. */
	struct iovec scratch_part;
	size_t bitmap_cursor;
	uint8_t scratch[LAYER_BLOCK_BYTES];
};

/* The disk owns `io` from here on, even after a failure. The files stay the caller's. */
int disk_init(struct disk *disk, const struct disk_config *config, struct hostio *io,
	      struct error *err);
void disk_destroy(struct disk *disk);

/* Call `disk->io->run` after a batch. At most HOSTIO_DEPTH requests may be unfinished. */
void disk_submit(struct disk *disk, struct disk_request *request);
/* The file that holds the disk's byte at `offset`. */
unsigned disk_file_at(const struct disk *disk, uint64_t offset);

/* disk_save.c: for a disk with a layer and no request in flight. Both block, and set errno. */

int disk_flush_now(struct disk *disk);
/* Copies what both layers hold into an empty one, so that no chain of layers ever grows. */
int disk_freeze(const struct disk *disk, int to_fd);
