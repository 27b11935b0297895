/*
 * Runs disk requests as chains of host operations, through the copy-on-write layer if there is one.
 *
 * Reads always run at once. Changes run side by side too, except two kinds that run alone: a write
 * that must first copy a block up, and a flush, whose bitmap may name only synced blocks.
 */
#include "devices/disk.h"

#include <string.h>

#include "common/io.h"

#define BLOCK LAYER_BLOCK_BYTES

static void admit_waiting(struct disk *disk);

static bool has_block(const uint8_t *bitmap, uint64_t offset)
{
	uint64_t block = offset / BLOCK;

	return bitmap && bitmap[block / 8] & 1 << block % 8;
}

static bool layer_has(const struct disk *disk, uint64_t offset)
{
	return has_block(disk->bitmap, offset);
}

unsigned disk_file_at(const struct disk *disk, uint64_t offset)
{
	if (layer_has(disk, offset))
		return DISK_LAYER_FILE;
	return has_block(disk->frozen_bitmap, offset) ? DISK_FROZEN_FILE : DISK_IMAGE_FILE;
}

static unsigned written_file(const struct disk *disk)
{
	return disk->bitmap ? DISK_LAYER_FILE : DISK_IMAGE_FILE;
}

static void mark_in_layer(struct disk *disk, uint64_t start, uint64_t end)
{
	for (uint64_t block = start / BLOCK; disk->bitmap && block * BLOCK < end; block++) {
		if (!layer_has(disk, block * BLOCK)) {
			disk->bitmap[block / 8] |= (uint8_t)(1 << block % 8);
			disk->bitmap_changed[block / 8 / BLOCK] = true;
			disk->layer_blocks++;
		}
	}
}

static void answer(struct disk_request *request, int failure)
{
	struct disk *disk = request->disk;

	if (request->kind != DISK_READ) {
		disk->changes_running--;
		disk->exclusive = false;
		disk->promised_blocks -= request->promised_blocks;
	}
	if ((request->kind == DISK_WRITE || request->kind == DISK_FLUSH) &&
	    !disk->config.throwaway && !disk->lost_writes)
		disk->lost_writes = failure;
	request->done(request, failure);
}

static void finish(struct disk_request *request, int failure)
{
	struct disk *disk = request->disk;

	answer(request, failure);
	admit_waiting(disk);
}

/* Completes short transfers, so that `then` runs only after all of an operation succeeded. */
static void on_op_done(struct hostio_op *op)
{
	struct disk_request *request = CONTAINER_OF(op, struct disk_request, op);
	struct disk *disk = request->disk;
	bool transfer = op->kind == HOSTIO_READ || op->kind == HOSTIO_WRITE;

	if (transfer && op->result > 0) {
		span_skip(&op->data, (size_t)op->result);
		op->offset += (uint64_t)op->result;
	}
	if (op->kind == HOSTIO_READ && op->file == DISK_IMAGE_FILE &&
	    !file_stamp_holds(disk->config.image_fd, disk->config.image_stamp)) {
		finish(request, ESTALE);
	} else if (op->result == -EINTR || (transfer && op->result > 0 && op->data.size_bytes)) {
		disk->io->submit(disk->io, op);
	} else if (op->kind == HOSTIO_PUNCH && op->result == -EOPNOTSUPP) {
		finish(request, 0); /* a discard is only a hint */
	} else if (op->result < 0 || (transfer && !op->result)) {
		int failure = op->result < 0 ? (int)-op->result : ENODATA;

		if (op->kind == HOSTIO_SYNC)
			disk->sync_failure = failure;
		finish(request, failure);
	} else {
		request->then(request);
	}
}

static uint64_t image_end(const struct disk *disk)
{
	return disk->config.size_bytes - disk->config.added_bytes;
}

/* Where a read of `file` from `start` must end at the latest, so that it is all on one side. */
static uint64_t clip_to_image(const struct disk *disk, unsigned file, uint64_t start, uint64_t end)
{
	return file == DISK_IMAGE_FILE && start < image_end(disk) ? MIN(end, image_end(disk)) : end;
}

static void start_op(struct disk_request *request, struct hostio_op op,
		     void (*then)(struct disk_request *request))
{
	request->op = op;
	request->op.done = on_op_done;
	request->then = then;
	if (op.kind != HOSTIO_READ || op.file != DISK_IMAGE_FILE ||
	    op.offset < image_end(request->disk)) {
		if (op.file == DISK_IMAGE_FILE && request->disk->reads_copy)
			request->op.file = request->disk->config.copy_file;
		request->disk->io->submit(request->disk->io, &request->op);
		return;
	}
	for (size_t i = 0; i < op.data.count; i++)
		memset(op.data.parts[i].iov_base, 0, op.data.parts[i].iov_len);
	span_skip(&request->op.data, op.data.size_bytes);
	then(request);
}

/* An operation on the disk's bytes at `offset`, as one of its files holds them. */
static struct hostio_op op_at(const struct disk *disk, unsigned file, uint64_t offset)
{
	return (struct hostio_op){
		.file = file,
		.offset = offset + (file == DISK_IMAGE_FILE ? 0 : disk->layout.data_offset)};
}

static struct span scratch_span(struct disk *disk, void *data, size_t size_bytes)
{
	disk->scratch_part = (struct iovec){data, size_bytes};
	return (struct span){&disk->scratch_part, 1, size_bytes};
}

/* Reads the next run of blocks that lie in one file. */
static void read_run(struct disk_request *request)
{
	const struct disk *disk = request->disk;
	struct span *data = &request->data;

	if (request->done_bytes) {
		/* The last run ended inside or at the end of a part; give that part its rest back.
		 */
		size_t used =
			(size_t)(request->op.data.parts - data->parts) - !!request->clipped_bytes;

		data->parts += used;
		data->count -= used;
		data->size_bytes -= request->done_bytes;
		if (request->clipped_bytes)
			data->parts->iov_len = request->clipped_bytes;
		request->offset += request->done_bytes;
	}
	if (!data->size_bytes) {
		finish(request, 0);
		return;
	}
	unsigned file = disk_file_at(disk, request->offset);
	uint64_t end =
		clip_to_image(disk, file, request->offset, request->offset + data->size_bytes);
	uint64_t run_end = disk->bitmap ? request->offset : end;

	while (run_end < end && disk_file_at(disk, run_end) == file)
		run_end = MIN(ALIGN_UP(run_end + 1, BLOCK), end);
	struct hostio_op op = op_at(disk, file, request->offset);

	op.kind = HOSTIO_READ;
	op.data.parts = data->parts;
	request->done_bytes = run_end - request->offset;
	while (op.data.size_bytes < request->done_bytes)
		op.data.size_bytes += data->parts[op.data.count++].iov_len;
	request->clipped_bytes = op.data.size_bytes - request->done_bytes;
	span_truncate(&op.data, request->done_bytes);
	start_op(request, op, read_run);
}

/* The start of a block that the write covers in part and the layer lacks, or -1. */
static int64_t block_to_copy_up(const struct disk *disk, const struct disk_request *request)
{
	uint64_t start = request->offset, end = start + request->data.size_bytes;

	if (!disk->bitmap || request->kind != DISK_WRITE)
		return -1;
	if (start % BLOCK && !layer_has(disk, start))
		return (int64_t)(start - start % BLOCK);
	if (end % BLOCK && end != disk->config.size_bytes && !layer_has(disk, end))
		return (int64_t)(end - end % BLOCK);
	return -1;
}

static void write_data(struct disk_request *request);

static void copied_up(struct disk_request *request)
{
	uint64_t start = (uint64_t)block_to_copy_up(request->disk, request);

	mark_in_layer(request->disk, start, start + 1);
	write_data(request);
}

static struct hostio_op copy_up_op(struct disk_request *request, bool to_layer)
{
	struct disk *disk = request->disk;
	uint64_t start = (uint64_t)block_to_copy_up(disk, request);
	struct hostio_op op =
		op_at(disk, to_layer ? DISK_LAYER_FILE : disk_file_at(disk, start), start);

	op.kind = to_layer ? HOSTIO_WRITE : HOSTIO_READ;
	if (!to_layer)
		memset(disk->scratch, 0, BLOCK);
	uint64_t end =
		clip_to_image(disk, op.file, start, MIN(start + BLOCK, disk->config.size_bytes));

	op.data = scratch_span(disk, disk->scratch, end - start);
	return op;
}

static void store_copied_block(struct disk_request *request)
{
	start_op(request, copy_up_op(request, true), copied_up);
}

static void written(struct disk_request *request)
{
	mark_in_layer(request->disk, request->offset, request->offset + request->data.size_bytes);
	finish(request, 0);
}

static void write_data(struct disk_request *request)
{
	struct disk *disk = request->disk;
	struct hostio_op op = op_at(disk, written_file(disk), request->offset);

	op.kind = HOSTIO_WRITE;
	op.data = request->data;
	if (block_to_copy_up(disk, request) >= 0)
		start_op(request, copy_up_op(request, false), store_copied_block);
	else
		start_op(request, op, written);
}

static void start_sync(struct disk_request *request, void (*then)(struct disk_request *request))
{
	struct hostio_op op = op_at(request->disk, written_file(request->disk), 0);

	op.kind = HOSTIO_SYNC;
	start_op(request, op, then);
}

static void flushed(struct disk_request *request)
{
	struct disk *disk = request->disk;

	if (disk->bitmap)
		memset(disk->bitmap_changed, 0, disk->layout.bitmap_bytes / BLOCK);
	disk->unsynced = false;
	finish(request, 0);
}

/* After the data is synced: writes each changed block of the bitmap, then syncs again. */
static void store_bitmap(struct disk_request *request)
{
	struct disk *disk = request->disk;
	size_t count = disk->bitmap ? disk->layout.bitmap_bytes / BLOCK : 0;
	size_t index = disk->bitmap_cursor;

	while (index < count && !disk->bitmap_changed[index])
		index++;
	if (index < count) {
		disk->bitmap_cursor = index + 1;
		start_op(request,
			 (struct hostio_op){
				 .kind = HOSTIO_WRITE,
				 .file = DISK_LAYER_FILE,
				 .offset = disk->layout.bitmap_offset + index * BLOCK,
				 .data = scratch_span(disk, disk->bitmap + index * BLOCK, BLOCK)},
			 store_bitmap);
	} else if (disk->bitmap_cursor) {
		start_sync(request, flushed);
	} else {
		flushed(request);
	}
}

/* Sets aside the blocks that the write adds to the layer. False if the quota has no room for them.
 */
static bool promise_blocks(struct disk *disk, struct disk_request *request)
{
	uint64_t end = request->offset + request->data.size_bytes, count = 0;

	if (!disk->config.quota_bytes || !disk->bitmap)
		return true;
	for (uint64_t start = request->offset / BLOCK * BLOCK; start < end; start += BLOCK)
		count += !layer_has(disk, start);
	request->promised_blocks = count;
	disk->promised_blocks += count;
	return !count ||
	       disk->layer_blocks + disk->promised_blocks <= disk->config.quota_bytes / BLOCK;
}

/* Only under a quota, where a discard runs alone, do its blocks leave the layer. */
static void discarded(struct disk_request *request)
{
	struct disk *disk = request->disk;
	uint64_t end = disk->config.quota_bytes ? request->offset + request->data.size_bytes : 0;

	for (uint64_t block = ALIGN_UP(request->offset, BLOCK) / BLOCK; block < end / BLOCK;
	     block++) {
		if (layer_has(disk, block * BLOCK)) {
			disk->bitmap[block / 8] &= (uint8_t) ~(1 << block % 8);
			disk->bitmap_changed[block / 8 / BLOCK] = true;
			disk->layer_blocks--;
		}
	}
	finish(request, 0);
}

static void start_change(struct disk *disk, struct disk_request *request)
{
	disk->changes_running++;
	if (request->kind == DISK_FLUSH) {
		disk->bitmap_cursor = 0;
		if (disk->sync_failure || !disk->unsynced)
			answer(request, disk->sync_failure);
		else
			start_sync(request, store_bitmap);
		return;
	}
	disk->unsynced = !disk->config.throwaway;
	if (!request->data.size_bytes) {
		answer(request, 0);
	} else if (request->kind == DISK_WRITE && !promise_blocks(disk, request)) {
		answer(request, DISK_OVER_QUOTA);
	} else if (request->kind == DISK_WRITE) {
		write_data(request);
	} else {
		/* A discarded block may read as zeros or as the image's. */
		struct hostio_op op = op_at(disk, written_file(disk), request->offset);

		op.kind = HOSTIO_PUNCH;
		op.data.size_bytes = request->data.size_bytes;
		start_op(request, op, discarded);
	}
}

static void admit_waiting(struct disk *disk)
{
	while (disk->waiting && !disk->exclusive) {
		struct disk_request *request = disk->waiting;
		bool alone = request->kind == DISK_FLUSH     ? !disk->config.throwaway
			     : request->kind == DISK_DISCARD ? disk->config.quota_bytes > 0
							     : block_to_copy_up(disk, request) >= 0;

		if (alone && disk->changes_running)
			break;
		disk->waiting = request->next;
		if (!disk->waiting)
			disk->waiting_end = &disk->waiting;
		disk->exclusive = alone;
		start_change(disk, request);
	}
}

void disk_submit(struct disk *disk, struct disk_request *request)
{
	request->disk = disk;
	request->next = NULL;
	request->done_bytes = request->promised_blocks = 0;
	if (request->kind == DISK_READ) {
		read_run(request);
		return;
	}
	*disk->waiting_end = request;
	disk->waiting_end = &request->next;
	admit_waiting(disk);
}

/* An fd of -1 stands for a layer that is empty and has no header. */
static int load_bitmap(const struct disk *disk, int fd, uint8_t **bitmap, struct error *err)
{
	struct layer_layout layout = disk->layout;

	if (fd >= 0 && layer_read_layout(fd, &layout, err) < 0)
		return -1;
	/* A frozen one may be from before the disk grew. */
	if (layout.disk_bytes > disk->layout.disk_bytes ||
	    layout.disk_bytes <
		    (bitmap == &disk->bitmap ? disk->layout.disk_bytes : image_end(disk)))
		return error_set(err, EINVAL,
				 "the disk layer was made for an image of another size");
	*bitmap = calloc(1, disk->layout.bitmap_bytes);
	if (!*bitmap ||
	    (fd >= 0 && io_pread_all(fd, *bitmap, layout.bitmap_bytes, layout.bitmap_offset) < 0))
		return error_sys(err, "cannot load the disk layer's bitmap");
	return 0;
}

int disk_init(struct disk *disk, const struct disk_config *config, struct hostio *io,
	      struct error *err)
{
	disk->io = io;
	disk->config = *config;
	disk->waiting_end = &disk->waiting;
	/* The files' last writer may have been killed before it synced them. */
	disk->unsynced = !config->throwaway && !config->read_only;
	if (config->layer_fd < 0)
		return 0;
	disk->layout = layer_layout_for(config->size_bytes);
	disk->bitmap_changed = calloc(disk->layout.bitmap_bytes / BLOCK, sizeof(bool));
	if (!disk->bitmap_changed)
		return error_sys(err, "cannot load the disk layer's bitmap");
	if (load_bitmap(disk, config->throwaway ? -1 : config->layer_fd, &disk->bitmap, err) < 0)
		return -1;
	if (config->has_frozen &&
	    load_bitmap(disk, config->frozen_fd, &disk->frozen_bitmap, err) < 0)
		return -1;
	for (size_t i = 0; config->quota_bytes && i < disk->layout.bitmap_bytes; i++)
		disk->layer_blocks += (uint64_t)__builtin_popcount(disk->bitmap[i]);
	return 0;
}

void disk_destroy(struct disk *disk)
{
	disk->io->destroy(disk->io);
	free(disk->bitmap);
	free(disk->frozen_bitmap);
	free(disk->bitmap_changed);
}
