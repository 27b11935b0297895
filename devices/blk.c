/* virtio-blk: checks the guest's requests and hands them to a disk. */
#include "devices/blk.h"

#include <linux/virtio_blk.h>
#include <stdio.h>
#include <string.h>

#include "devices/meter.h"

#define QUEUE_SIZE HOSTIO_DEPTH
/* A driver without indirect descriptors must fit a request, header and status in the queue. */
#define MAX_SEGMENTS (QUEUE_SIZE - 2)
#define MAX_DISCARD_SECTORS (GIB / BLK_SECTOR_BYTES)

struct blk {
	struct virtio virtio;
	struct virtio_blk_config config;
	char name[VIRTIO_BLK_ID_BYTES];
	struct disk disk;
	blk_held_fn *held; /* while changes to the disk have to wait */
};

struct blk_request {
	struct disk_request io;
	struct blk *blk;
	uint16_t head;
	uint8_t *status; /* in guest memory */
	size_t written_bytes;
	struct iovec parts[];
};

static void answer(struct blk *blk, uint16_t head, uint8_t *where, uint8_t status,
		   size_t data_bytes)
{
	*where = status;
	virtq_push(&blk->virtio.queues[0], head, data_bytes + 1);
	virtq_publish(&blk->virtio.queues[0]);
}

static const char *describe_failure(int failure)
{
	if (failure == ESTALE)
		return "the image has been changed since the sandbox started";
	if (failure == DISK_OVER_QUOTA)
		return "the sandbox's --disk-quota, or your own quota, is used up";
	return failure == ENODATA ? "the file is cut short" : strerror(failure);
}

static void on_done(struct disk_request *io, int failure)
{
	static const char *const verbs[] = {"read", "write", "sync", "discard"};
	struct blk_request *request = CONTAINER_OF(io, struct blk_request, io);
	struct blk *blk = request->blk;

	/* A driver that declined FLUSH takes each finished write to be stable (5.2.6.2). */
	if (!failure && io->kind == DISK_WRITE && !virtio_has(&blk->virtio, VIRTIO_BLK_F_FLUSH)) {
		*io = (struct disk_request){DISK_FLUSH, .done = on_done};
		disk_submit(&blk->disk, io);
		return;
	}
	if (failure)
		device_warn(&blk->virtio.device,
			    "disk %s: a %s failed on the host: %s; the guest gets I/O errors",
			    blk->name, verbs[io->kind], describe_failure(failure));
	answer(blk, request->head, request->status, failure ? VIRTIO_BLK_S_IOERR : VIRTIO_BLK_S_OK,
	       failure ? 0 : request->written_bytes);
	free(request);
}

/* Fills in kind, offset and data, or returns the status that refuses the request. */
static uint8_t parse(const struct blk *blk, const struct virtio_blk_outhdr *header,
		     struct virtq_chain *chain, struct disk_request *io)
{
	struct virtio_blk_discard_write_zeroes range;
	uint64_t sector = header->sector;

	switch (header->type) {
	case VIRTIO_BLK_T_IN:
		*io = (struct disk_request){DISK_READ, .data = chain->to_guest};
		break;
	case VIRTIO_BLK_T_OUT:
		*io = (struct disk_request){DISK_WRITE, .data = chain->from_guest};
		break;
	case VIRTIO_BLK_T_FLUSH:
		*io = (struct disk_request){.kind = DISK_FLUSH};
		return VIRTIO_BLK_S_OK;
	case VIRTIO_BLK_T_DISCARD:
		if (span_read(&chain->from_guest, &range, sizeof(range)) != sizeof(range) ||
		    chain->from_guest.size_bytes || range.flags)
			return VIRTIO_BLK_S_UNSUPP;
		*io = (struct disk_request){DISK_DISCARD,
					    .data.size_bytes =
						    (size_t)range.num_sectors * BLK_SECTOR_BYTES};
		sector = range.sector;
		break;
	default:
		return VIRTIO_BLK_S_UNSUPP;
	}
	if (io->data.size_bytes % BLK_SECTOR_BYTES || sector > blk->config.capacity ||
	    io->data.size_bytes / BLK_SECTOR_BYTES > blk->config.capacity - sector ||
	    (io->kind != DISK_READ && blk->disk.config.read_only))
		return VIRTIO_BLK_S_IOERR;
	io->offset = sector * BLK_SECTOR_BYTES;
	return VIRTIO_BLK_S_OK;
}

/* False if the request has to wait, and was left untouched. */
static bool start_request(struct blk *blk, struct virtq_chain *chain)
{
	struct virtio_blk_outhdr header;
	struct disk_request io;

	if (span_read(&chain->from_guest, &header, sizeof(header)) != sizeof(header) ||
	    !chain->to_guest.size_bytes) {
		virtio_fail(&blk->virtio, "a request without a header or a status");
		return true;
	}
	if (blk->held && (header.type == VIRTIO_BLK_T_OUT || header.type == VIRTIO_BLK_T_DISCARD)) {
		blk->held(blk->virtio.device.host->context);
		return false;
	}
	bool is_write = header.type == VIRTIO_BLK_T_OUT;

	if (!meter_pass_disk(
		    blk->virtio.device.host->meter, is_write ? METER_DISK_WRITTEN : METER_DISK_READ,
		    is_write ? chain->from_guest.size_bytes : chain->to_guest.size_bytes - 1))
		return false;
	const struct iovec *last = &chain->to_guest.parts[chain->to_guest.count - 1];
	uint8_t *where = (uint8_t *)last->iov_base + last->iov_len - 1;

	span_truncate(&chain->to_guest, chain->to_guest.size_bytes - 1);
	if (header.type == VIRTIO_BLK_T_GET_ID) {
		answer(blk, chain->head, where, VIRTIO_BLK_S_OK,
		       span_write(&chain->to_guest, blk->name, sizeof(blk->name)));
		return true;
	}
	uint8_t status = parse(blk, &header, chain, &io);
	struct blk_request *request =
		status ? NULL : malloc(sizeof(*request) + io.data.count * sizeof(struct iovec));

	if (!request) {
		answer(blk, chain->head, where, status ? status : VIRTIO_BLK_S_IOERR, 0);
		return true;
	}
	*request = (struct blk_request){io, blk, chain->head, where,
					io.kind == DISK_READ ? io.data.size_bytes : 0};
	if (io.data.count)
		memcpy(request->parts, io.data.parts, io.data.count * sizeof(struct iovec));
	request->io.data.parts = request->parts;
	request->io.done = on_done;
	disk_submit(&blk->disk, &request->io);
	return true;
}

static void blk_notify(struct virtio *virtio, uint32_t queue_index)
{
	struct blk *blk = (struct blk *)virtio;
	struct virtq *queue = &virtio->queues[queue_index];
	struct virtq_chain *chain;

	while ((chain = virtq_pop(queue)) && start_request(blk, chain))
		;
	if (chain)
		virtq_unpop(queue, chain->head);
	blk->disk.io->run(blk->disk.io, false);
}

void blk_hold_changes(struct virtio *virtio, blk_held_fn *held)
{
	((struct blk *)virtio)->held = held;
	virtq_kick(&virtio->queues[0]);
}

void blk_announce_size(struct virtio *virtio)
{
	virtio_interrupt(virtio, VIRTIO_MMIO_INT_CONFIG);
}

struct disk *blk_disk(struct virtio *virtio)
{
	return &((struct blk *)virtio)->disk;
}

static void blk_quiesce(struct virtio *virtio)
{
	struct hostio *io = ((struct blk *)virtio)->disk.io;

	io->run(io, true);
}

static void blk_destroy(struct virtio *virtio)
{
	disk_destroy(&((struct blk *)virtio)->disk);
}

static const struct virtio_ops blk_ops = {
	.name = "block",
	.id = VIRTIO_ID_BLOCK,
	.queue_count = 1,
	.queue_size = QUEUE_SIZE,
	.notify = blk_notify,
	.quiesce = blk_quiesce,
	.destroy = blk_destroy,
};

struct virtio *blk_create(const struct device_host *host, const char *name,
			  const struct disk_config *config, struct hostio *io, struct error *err)
{
	struct blk *blk = virtio_create(sizeof(*blk), &blk_ops, host, err);

	if (!blk) {
		io->destroy(io);
		return NULL;
	}
	if (disk_init(&blk->disk, config, io, err) < 0) {
		blk->virtio.device.ops->destroy(&blk->virtio.device);
		return NULL;
	}
	snprintf(blk->name, sizeof(blk->name), "%s", name);
	blk->config = (struct virtio_blk_config){
		.capacity = config->size_bytes / BLK_SECTOR_BYTES,
		.seg_max = MAX_SEGMENTS,
		.max_discard_sectors = MAX_DISCARD_SECTORS,
		.max_discard_seg = 1,
		.discard_sector_alignment = LAYER_BLOCK_BYTES / BLK_SECTOR_BYTES,
	};
	blk->virtio.config = &blk->config;
	blk->virtio.config_bytes = sizeof(blk->config);
	blk->virtio.offered_features |=
		VIRTIO_FEATURE(VIRTIO_BLK_F_SEG_MAX) | VIRTIO_FEATURE(VIRTIO_BLK_F_FLUSH) |
		VIRTIO_FEATURE(config->read_only ? VIRTIO_BLK_F_RO : VIRTIO_BLK_F_DISCARD);
	return &blk->virtio;
}
