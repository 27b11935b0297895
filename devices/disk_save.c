/* Keeps a disk as it is now: in its own layer, or in a snapshot's. */
#include "common/io.h"
#include "devices/disk.h"

#define BLOCK LAYER_BLOCK_BYTES

struct flush {
	struct disk_request request;
	int failure;
};

static void on_flushed(struct disk_request *request, int failure)
{
	CONTAINER_OF(request, struct flush, request)->failure = failure;
}

int disk_flush_now(struct disk *disk)
{
	struct flush flush = {{.kind = DISK_FLUSH, .done = on_flushed}, 0};

	disk_submit(disk, &flush.request);
	disk->io->run(disk->io, true);
	errno = flush.failure;
	return flush.failure ? -1 : 0;
}

/* Where the file system can, it shares the blocks instead of copying them. */
static int copy_range(int from_fd, int to_fd, off_t offset, off_t end)
{
	for (off_t to_offset = offset; offset < end;) {
		ssize_t done = copy_file_range(from_fd, &offset, to_fd, &to_offset,
					       (size_t)(end - offset), 0);

		if (done <= 0)
			return (int)done;
	}
	return 0;
}

/* Copies the blocks that one block of the bitmap stands for, and then that. */
static int freeze_stretch(const struct disk *disk, uint64_t bitmap_start, int to_fd)
{
	const uint64_t data_offset = disk->layout.data_offset;
	uint64_t at = bitmap_start * 8 * BLOCK;
	uint64_t end = MIN(at + UINT64_C(8) * BLOCK * BLOCK, disk->layout.disk_bytes);
	uint8_t both[BLOCK], any = 0;

	for (size_t i = 0; i < BLOCK; i++) {
		both[i] = disk->bitmap[bitmap_start + i] |
			  (disk->frozen_bitmap ? disk->frozen_bitmap[bitmap_start + i] : 0);
		any |= both[i];
	}
	if (!any)
		return 0;
	while (at < end) {
		unsigned file = disk_file_at(disk, at);
		uint64_t start = at;

		while (at < end && disk_file_at(disk, at) == file)
			at += BLOCK;
		if (file != DISK_IMAGE_FILE &&
		    copy_range(file == DISK_LAYER_FILE ? disk->config.layer_fd
						       : disk->config.frozen_fd,
			       to_fd, (off_t)(data_offset + start),
			       (off_t)(data_offset + MIN(at, end))) < 0)
			return -1;
	}
	return io_pwrite_all(to_fd, both, BLOCK, disk->layout.bitmap_offset + bitmap_start);
}

int disk_freeze(const struct disk *disk, int to_fd)
{
	for (uint64_t start = 0; start < disk->layout.bitmap_bytes; start += BLOCK) {
		if (freeze_stretch(disk, start, to_fd) < 0)
			return -1;
	}
	return 0;
}
