/* Writes and checks the header of a copy-on-write disk layer. */
#include "common/layer.h"

#include <string.h>

#include "common/io.h"

#define MAGIC "TVMLAYER"
#define MAGIC_BYTES 8
#define VERSION 1
#define HEADER_BYTES 40
/* A multiple of any file system's block, so that blocks can be punched and reflinked. */
#define DATA_OFFSET (64 * KIB)

struct layer_layout layer_layout_for(uint64_t disk_bytes)
{
	uint64_t blocks = ALIGN_UP(disk_bytes, LAYER_BLOCK_BYTES) / LAYER_BLOCK_BYTES;

	return (struct layer_layout){
		.disk_bytes = disk_bytes,
		.data_offset = DATA_OFFSET,
		.bitmap_offset = DATA_OFFSET + ALIGN_UP(disk_bytes, DATA_OFFSET),
		.bitmap_bytes = ALIGN_UP(blocks, 8 * LAYER_BLOCK_BYTES) / 8,
	};
}

static int write_header(int fd, const struct layer_layout *layout)
{
	AUTO_BUF struct buf header = {0};

	buf_put(&header, MAGIC, MAGIC_BYTES);
	buf_put_u32(&header, VERSION);
	buf_put_u32(&header, LAYER_BLOCK_BYTES);
	buf_put_u64(&header, layout->disk_bytes);
	buf_put_u64(&header, layout->data_offset);
	buf_put_u64(&header, layout->bitmap_offset);
	return header.failed || io_pwrite_all(fd, buf_data(&header), buf_size(&header), 0) < 0
		       ? -1
		       : fsync(fd);
}

static off_t end_of(const struct layer_layout *layout)
{
	return (off_t)(layout->bitmap_offset + layout->bitmap_bytes);
}

int layer_format(int fd, uint64_t disk_bytes, struct error *err)
{
	struct layer_layout layout = layer_layout_for(disk_bytes);

	if (ftruncate(fd, end_of(&layout)) < 0 || write_header(fd, &layout) < 0)
		return error_sys(err, "cannot write the disk layer");
	return 0;
}

static int copy_bitmap(int fd, const struct layer_layout *from, const struct layer_layout *to)
{
	uint8_t block[LAYER_BLOCK_BYTES];

	for (uint64_t at = 0; at < from->bitmap_bytes; at += sizeof(block)) {
		if (io_pread_all(fd, block, sizeof(block), from->bitmap_offset + at) < 0 ||
		    ((block[0] || memcmp(block, block + 1, sizeof(block) - 1) != 0) &&
		     io_pwrite_all(fd, block, sizeof(block), to->bitmap_offset + at) < 0))
			return -1;
	}
	return fsync(fd);
}

int layer_grow(int fd, const struct layer_layout *old, uint64_t disk_bytes, struct error *err)
{
	struct layer_layout new = layer_layout_for(disk_bytes);

	if ((off_t) new.bitmap_offset < end_of(old))
		return error_set(err, EINVAL,
				 "this disk grows by %juM or more; give a larger --disk-size",
				 (uintmax_t)(old->bitmap_bytes / MIB + 2));
	/* The first cut drops whatever an attempt that crashed has left. */
	if (ftruncate(fd, end_of(old)) < 0 || ftruncate(fd, end_of(&new)) < 0 ||
	    copy_bitmap(fd, old, &new) < 0 || write_header(fd, &new) < 0)
		return error_sys(err, "cannot grow the disk layer");
	return 0;
}

int layer_read_layout(int fd, struct layer_layout *layout, struct error *err)
{
	uint8_t bytes[HEADER_BYTES] = {0};
	struct reader header = {.data = bytes + MAGIC_BYTES,
				.size_bytes = HEADER_BYTES - MAGIC_BYTES};

	if (io_pread_all(fd, bytes, sizeof(bytes), 0) < 0 && errno != ENODATA)
		return error_sys(err, "cannot read the disk layer");
	if (memcmp(bytes, MAGIC, MAGIC_BYTES) != 0)
		return error_set(err, EINVAL, "the disk layer is damaged: it has no header");
	uint32_t version = reader_u32(&header), block_bytes = reader_u32(&header);
	uint64_t disk_bytes = reader_u64(&header);

	if (version != VERSION)
		return error_set(err, ENOTSUP,
				 "the disk layer has format version %u; use a newer tinyvm",
				 version);
	*layout = layer_layout_for(MIN(disk_bytes, LAYER_MAX_DISK_BYTES));
	if (block_bytes != LAYER_BLOCK_BYTES || !disk_bytes || disk_bytes != layout->disk_bytes ||
	    reader_u64(&header) != layout->data_offset ||
	    reader_u64(&header) != layout->bitmap_offset)
		return error_set(err, EINVAL, "the disk layer is damaged: its header is wrong");
	if (lseek(fd, 0, SEEK_END) < end_of(layout))
		return error_set(err, EINVAL, "the disk layer is damaged: the file is cut short");
	return 0;
}
