/* The file format of a copy-on-write disk layer, which docs/formats.md specifies. */
#pragma once

#include "common/error.h"

#define LAYER_BLOCK_BYTES 4096
#define LAYER_MAX_DISK_BYTES (16 * 1024 * GIB)

struct layer_layout {
	uint64_t disk_bytes;
	uint64_t data_offset;	/* where byte 0 of the disk lies in the file */
	uint64_t bitmap_offset; /* one bit a block, lowest first; set if the layer has the block */
	uint64_t bitmap_bytes;	/* in whole blocks */
};

struct layer_layout layer_layout_for(uint64_t disk_bytes);

/* Makes an empty file an empty layer, and syncs it. */
int layer_format(int fd, uint64_t disk_bytes, struct error *err);
/* Makes it the layer of a larger disk. After a crash it is whole, at one size or the other. */
int layer_grow(int fd, const struct layer_layout *old, uint64_t disk_bytes, struct error *err);
int layer_read_layout(int fd, struct layer_layout *layout, struct error *err);
