/* The virtio MMIO transport: registers, the status sequence, and saved state. */
#include "devices/virtio.h"

#include <string.h>
#include <sys/eventfd.h>

#define MMIO_MAGIC 0x74726976 /* "virt" */
#define MMIO_VERSION 2
#define VENDOR_ID 0x796e6974 /* "tiny" */

static struct virtio *virtio_of(struct device *device)
{
	return CONTAINER_OF(device, struct virtio, device);
}

void virtio_interrupt(struct virtio *virtio, uint32_t reason)
{
	virtio->interrupt_status |= reason;
	virtio->unread_interrupts |= reason;
	device_interrupt(&virtio->device);
}

void virtio_fail(struct virtio *virtio, const char *what)
{
	device_warn(&virtio->device, "the guest's %s driver sent %s; the device needs a reset",
		    virtio->ops->name, what);
	virtio->status |= VIRTIO_CONFIG_S_NEEDS_RESET;
	virtio_interrupt(virtio, VIRTIO_MMIO_INT_CONFIG);
}

/* Edge-triggered, so the eventfd need not be read: it cannot fill in any machine's life. */
static void on_kick(void *context, uint32_t events)
{
	struct virtq *queue = context;
	struct virtio *virtio = queue->virtio;

	(void)events;
	if (queue->ready && virtio_running(virtio))
		virtio->ops->notify(virtio, (uint32_t)(queue - virtio->queues));
}

static void kick_all(struct virtio *virtio)
{
	for (uint32_t i = 0; i < virtio->ops->queue_count; i++)
		virtq_kick(&virtio->queues[i]);
}

static void virtio_quiesce(struct device *device)
{
	struct virtio *virtio = virtio_of(device);

	virtio->quiesced = true;
	virtio->has_news = false;
	if (virtio->ops->quiesce)
		virtio->ops->quiesce(virtio);
}

static void virtio_resume(struct device *device)
{
	struct virtio *virtio = virtio_of(device);

	virtio->quiesced = false;
	kick_all(virtio);
	/* The first release could save a machine while an edge was still on its way. */
	if (virtio->interrupt_status)
		device_interrupt(device);
}

static void reset(struct virtio *virtio)
{
	bool was_quiesced = virtio->quiesced;

	virtio_quiesce(&virtio->device);
	if (virtio->ops->reset)
		virtio->ops->reset(virtio);
	virtio->quiesced = was_quiesced;
	virtio->driver_features = 0;
	virtio->status = virtio->interrupt_status = 0;
	virtio->offered_select = virtio->driver_select = virtio->queue_select = 0;
	for (uint32_t i = 0; i < virtio->ops->queue_count; i++)
		virtq_reset(&virtio->queues[i]);
}

static bool features_acceptable(const struct virtio *virtio)
{
	return virtio_has(virtio, VIRTIO_F_VERSION_1) &&
	       !(virtio->driver_features & ~virtio->offered_features);
}

/* Bits are only ever added, each after those that it depends on (3.1.1). */
static void write_status(struct virtio *virtio, uint32_t value)
{
	uint32_t added = value & ~virtio->status & 0xff;

	if (!value) {
		reset(virtio);
		return;
	}
	if (!(value & VIRTIO_CONFIG_S_DRIVER) || !features_acceptable(virtio))
		added &= ~(uint32_t)VIRTIO_CONFIG_S_FEATURES_OK;
	if (!(virtio->status & VIRTIO_CONFIG_S_FEATURES_OK))
		added &= ~(uint32_t)VIRTIO_CONFIG_S_DRIVER_OK;
	virtio->status |= added;
	if (added & VIRTIO_CONFIG_S_DRIVER_OK)
		kick_all(virtio);
}

static struct virtq *selected_queue(struct virtio *virtio)
{
	uint32_t index = virtio->queue_select;

	return index < virtio->ops->queue_count ? &virtio->queues[index] : NULL;
}

static void set_half(uint64_t *field, bool high, uint32_t value)
{
	*field = high ? (uint32_t)*field | (uint64_t)value << 32 : *field >> 32 << 32 | value;
}

static void write_queue_register(struct virtio *virtio, uint64_t offset, uint32_t value)
{
	struct virtq *queue = selected_queue(virtio);
	bool high = offset & 4;

	if (!queue || queue->ready || !(virtio->status & VIRTIO_CONFIG_S_FEATURES_OK))
		return;
	if (offset == VIRTIO_MMIO_QUEUE_NUM)
		queue->size = value;
	else if (offset / 8 == VIRTIO_MMIO_QUEUE_DESC_LOW / 8)
		set_half(&queue->desc_address, high, value);
	else if (offset / 8 == VIRTIO_MMIO_QUEUE_AVAIL_LOW / 8)
		set_half(&queue->avail_address, high, value);
	else if (offset / 8 == VIRTIO_MMIO_QUEUE_USED_LOW / 8)
		set_half(&queue->used_address, high, value);
	else if (offset == VIRTIO_MMIO_QUEUE_READY && value && !virtq_enable(queue))
		virtio_fail(virtio, "a queue of a bad size or address");
}

static void virtio_write(struct device *device, uint64_t offset, size_t size_bytes, uint64_t wide)
{
	struct virtio *virtio = virtio_of(device);
	uint32_t value = (uint32_t)wide;

	if (size_bytes != 4 || offset % 4)
		return;
	switch (offset) {
	case VIRTIO_MMIO_DEVICE_FEATURES_SEL:
		virtio->offered_select = value;
		break;
	case VIRTIO_MMIO_DRIVER_FEATURES_SEL:
		virtio->driver_select = value;
		break;
	case VIRTIO_MMIO_DRIVER_FEATURES:
		if (virtio->driver_select < 2 && !(virtio->status & VIRTIO_CONFIG_S_FEATURES_OK))
			set_half(&virtio->driver_features, virtio->driver_select, value);
		break;
	case VIRTIO_MMIO_QUEUE_SEL:
		virtio->queue_select = value;
		break;
	case VIRTIO_MMIO_QUEUE_NOTIFY:
		if (value < virtio->ops->queue_count && virtio->ops->is_notified_in_place)
			on_kick(&virtio->queues[value], 0);
		else if (value < virtio->ops->queue_count)
			virtq_kick(&virtio->queues[value]);
		break;
	case VIRTIO_MMIO_INTERRUPT_ACK:
		virtio->interrupt_status &= ~value | virtio->unread_interrupts;
		break;
	case VIRTIO_MMIO_STATUS:
		write_status(virtio, value);
		break;
	default:
		write_queue_register(virtio, offset, value);
	}
}

static uint32_t read_register(struct virtio *virtio, uint64_t offset)
{
	const struct virtq *queue = selected_queue(virtio);

	switch (offset) {
	case VIRTIO_MMIO_MAGIC_VALUE:
		return MMIO_MAGIC;
	case VIRTIO_MMIO_VERSION:
		return MMIO_VERSION;
	case VIRTIO_MMIO_DEVICE_ID:
		return virtio->ops->id;
	case VIRTIO_MMIO_VENDOR_ID:
		return VENDOR_ID;
	case VIRTIO_MMIO_DEVICE_FEATURES:
		if (virtio->offered_select > 1)
			return 0;
		return (uint32_t)(virtio->offered_features >> (32 * virtio->offered_select));
	case VIRTIO_MMIO_QUEUE_NUM_MAX:
		return queue ? virtio->ops->queue_size : 0;
	case VIRTIO_MMIO_QUEUE_READY:
		return queue && queue->ready;
	case VIRTIO_MMIO_INTERRUPT_STATUS:
		virtio->unread_interrupts = 0;
		return virtio->interrupt_status;
	case VIRTIO_MMIO_STATUS:
		return virtio->status;
	case VIRTIO_MMIO_SHM_LEN_LOW:
	case VIRTIO_MMIO_SHM_LEN_HIGH:
		return UINT32_MAX; /* no shared memory region (4.2.2) */
	default:
		return 0;
	}
}

static uint64_t virtio_read(struct device *device, uint64_t offset, size_t size_bytes)
{
	struct virtio *virtio = virtio_of(device);
	uint64_t value = 0;

	if (offset < VIRTIO_MMIO_CONFIG)
		return size_bytes == 4 ? read_register(virtio, offset) : 0;
	offset -= VIRTIO_MMIO_CONFIG;
	if (offset < virtio->config_bytes && size_bytes <= virtio->config_bytes - offset)
		memcpy(&value, (const uint8_t *)virtio->config + offset,
		       MIN(size_bytes, sizeof(value)));
	return value;
}

static void virtio_save(struct device *device, struct buf *state)
{
	struct virtio *virtio = virtio_of(device);

	buf_put_u32(state, virtio->ops->id);
	buf_put_u64(state, virtio->driver_features);
	buf_put_u32(state, virtio->status);
	buf_put_u32(state, virtio->interrupt_status);
	buf_put_u32(state, virtio->offered_select);
	buf_put_u32(state, virtio->driver_select);
	buf_put_u32(state, virtio->queue_select);
	for (uint32_t i = 0; i < virtio->ops->queue_count; i++) {
		const struct virtq *queue = &virtio->queues[i];

		buf_put_u32(state, queue->size);
		buf_put_u64(state, queue->desc_address);
		buf_put_u64(state, queue->avail_address);
		buf_put_u64(state, queue->used_address);
		buf_put_u16(state, queue->next_avail);
		buf_put_u16(state, queue->next_used);
		buf_put_u8(state, queue->ready);
	}
	if (virtio->ops->save)
		virtio->ops->save(virtio, state);
}

static int virtio_restore(struct device *device, struct reader *state, struct error *err)
{
	struct virtio *virtio = virtio_of(device);
	bool valid = reader_u32(state) == virtio->ops->id;

	virtio->quiesced = true;
	virtio->driver_features = reader_u64(state);
	virtio->status = reader_u32(state);
	virtio->interrupt_status = reader_u32(state);
	virtio->offered_select = reader_u32(state);
	virtio->driver_select = reader_u32(state);
	virtio->queue_select = reader_u32(state);
	for (uint32_t i = 0; i < virtio->ops->queue_count; i++) {
		struct virtq *queue = &virtio->queues[i];

		queue->size = reader_u32(state);
		queue->desc_address = reader_u64(state);
		queue->avail_address = reader_u64(state);
		queue->used_address = reader_u64(state);
		queue->next_avail = reader_u16(state);
		queue->published_used = queue->next_used = reader_u16(state);
		if (reader_u8(state) && !virtq_enable(queue))
			valid = false;
	}
	if (virtio->ops->restore)
		virtio->ops->restore(virtio, state);
	if (virtio->status & VIRTIO_CONFIG_S_FEATURES_OK && !features_acceptable(virtio))
		valid = false;
	if (!valid || state->failed)
		return error_set(err, EINVAL, "the saved state of the %s device is damaged",
				 virtio->ops->name);
	return 0;
}

static void release(struct virtio *virtio)
{
	for (uint32_t i = 0; i < virtio->ops->queue_count; i++)
		loop_close(virtio->device.host->loop, &virtio->queues[i].kick_fd);
	free(virtio);
}

static void virtio_destroy(struct device *device)
{
	struct virtio *virtio = virtio_of(device);

	reset(virtio);
	if (virtio->ops->destroy)
		virtio->ops->destroy(virtio);
	release(virtio);
}

static const struct device_ops transport_ops = {
	.read = virtio_read,
	.write = virtio_write,
	.quiesce = virtio_quiesce,
	.resume = virtio_resume,
	.save = virtio_save,
	.restore = virtio_restore,
	.destroy = virtio_destroy,
};

void *virtio_create(size_t size_bytes, const struct virtio_ops *ops, const struct device_host *host,
		    struct error *err)
{
	struct virtio *virtio = calloc(1, size_bytes);

	if (!virtio) {
		error_sys(err, "cannot create the %s device", ops->name);
		return NULL;
	}
	int result = 0;

	virtio->device = (struct device){.ops = &transport_ops, .host = host};
	virtio->ops = ops;
	virtio->offered_features = VIRTIO_FEATURE(VIRTIO_F_VERSION_1) |
				   VIRTIO_FEATURE(VIRTIO_RING_F_INDIRECT_DESC) |
				   VIRTIO_FEATURE(VIRTIO_RING_F_EVENT_IDX);
	for (uint32_t i = 0; i < ops->queue_count; i++) {
		struct virtq *queue = &virtio->queues[i];

		queue->virtio = virtio;
		queue->kick_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
		if (queue->kick_fd < 0 ||
		    loop_watch(host->loop, queue->kick_fd, EPOLLIN | EPOLLET, on_kick, queue) < 0)
			result =
				error_sys(err, "cannot create a queue of the %s device", ops->name);
	}
	if (result < 0) {
		release(virtio);
		return NULL;
	}
	return virtio;
}
