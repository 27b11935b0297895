/* Drives a virtio device as a guest would, with Linux's own ring layout and event arithmetic. */
#include "tests/devices/driver.h"

#include <poll.h>
#include <sys/eventfd.h>

#define MAX_TURNS 10000

struct driver driver;

static void note_warning(void *context, const char *text)
{
	(void)context;
	driver.warning_count++;
	snprintf(driver.warning, sizeof(driver.warning), "%s", text);
}

void driver_destroy(void)
{
	if (driver.device)
		driver.device->ops->destroy(driver.device);
	if (driver.ram)
		loop_destroy(&driver.loop);
	free(driver.ram);
	driver = (struct driver){0};
}

static void note_interrupt(void *context, uint32_t line)
{
	(void)context;
	(void)line;
	driver.was_interrupted = true;
}

void driver_init(void)
{
	driver_destroy();
	driver.ram = calloc(1, DRIVER_RAM_BYTES);
	driver.host = (struct device_host){.memory.regions = {{0, DRIVER_RAM_BYTES, driver.ram}},
					   .loop = &driver.loop,
					   .warn = note_warning,
					   .interrupt = note_interrupt};
	assert_ok(loop_init(&driver.loop, &check_err));
}

void *driver_alloc(size_t size_bytes)
{
	void *start = driver.ram + driver.allocated_bytes;

	driver.allocated_bytes += ALIGN_UP(size_bytes, 64);
	assert_true(driver.allocated_bytes <= DRIVER_RAM_BYTES);
	return start;
}

uint64_t driver_address(const void *pointer)
{
	return (uint64_t)((const uint8_t *)pointer - driver.ram);
}

uint32_t driver_get(uint64_t offset)
{
	return (uint32_t)driver.device->ops->read(driver.device, offset, 4);
}

void driver_set(uint64_t offset, uint64_t value)
{
	driver.device->ops->write(driver.device, offset, 4, value);
}

void driver_negotiate(uint64_t features)
{
	driver.features = features | VIRTIO_FEATURE(VIRTIO_F_VERSION_1);
	driver_set(VIRTIO_MMIO_STATUS, 0);
	for (unsigned half = 0; half < 2; half++) {
		driver_set(VIRTIO_MMIO_DRIVER_FEATURES_SEL, half);
		driver_set(VIRTIO_MMIO_DRIVER_FEATURES, (uint32_t)(driver.features >> 32 * half));
	}
	driver_set(VIRTIO_MMIO_STATUS, VIRTIO_CONFIG_S_ACKNOWLEDGE | VIRTIO_CONFIG_S_DRIVER |
					       VIRTIO_CONFIG_S_FEATURES_OK);
}

void driver_add_queue(unsigned queue, unsigned size)
{
	struct driver_queue *own = &driver.queues[queue];

	*own = (struct driver_queue){0};
	own->tables = driver_alloc(size * DRIVER_MAX_PIECES * sizeof(*own->tables));
	vring_init(&own->ring, size, driver_alloc(vring_size(size, 4)), 4);
	driver_set(VIRTIO_MMIO_QUEUE_SEL, queue);
	driver_set(VIRTIO_MMIO_QUEUE_NUM, size);
	driver_set(VIRTIO_MMIO_QUEUE_DESC_LOW, driver_address(own->ring.desc));
	driver_set(VIRTIO_MMIO_QUEUE_AVAIL_LOW, driver_address(own->ring.avail));
	driver_set(VIRTIO_MMIO_QUEUE_USED_LOW, driver_address(own->ring.used));
	driver_set(VIRTIO_MMIO_QUEUE_READY, 1);
}

void driver_start(struct virtio *virtio, uint64_t features, unsigned queue_size)
{
	assert_non_null(virtio);
	driver.device = &virtio->device;
	driver_negotiate(features);
	for (unsigned i = 0; i < virtio->ops->queue_count; i++)
		driver_add_queue(i, queue_size);
	driver_set(VIRTIO_MMIO_STATUS, driver_get(VIRTIO_MMIO_STATUS) | VIRTIO_CONFIG_S_DRIVER_OK);
	assert_true(virtio_running(virtio));
	driver_run();
}

bool driver_needs_reset(void)
{
	return driver_get(VIRTIO_MMIO_STATUS) & VIRTIO_CONFIG_S_NEEDS_RESET;
}

void driver_migrate(struct device *fresh)
{
	AUTO_BUF struct buf saved = {0};

	driver.device->ops->quiesce(driver.device);
	driver.device->ops->save(driver.device, &saved);
	driver.device->ops->destroy(driver.device);
	driver.device = fresh;
	driver.was_interrupted = false;
	struct reader state = {.data = buf_data(&saved), .size_bytes = buf_size(&saved)};

	assert_ok(fresh->ops->restore(fresh, &state, &check_err));
	assert_int_equal(state.size_bytes, 0);
	fresh->ops->resume(fresh);
}

unsigned driver_free_descriptors(unsigned queue)
{
	unsigned count = 0;

	for (unsigned i = 0; i < driver.queues[queue].ring.num; i++)
		count += !driver.queues[queue].busy[i];
	return count;
}

static uint16_t claim_descriptor(struct driver_queue *own)
{
	uint16_t index = 0;

	while (index < own->ring.num && own->busy[index])
		index++;
	assert_true(index < own->ring.num);
	own->busy[index] = true;
	return index;
}

void driver_publish(unsigned queue, uint16_t head)
{
	struct driver_queue *own = &driver.queues[queue];
	struct vring_avail *avail = own->ring.avail;

	avail->ring[avail->idx++ & (own->ring.num - 1)] = head;
	if (!(driver.features & DRIVER_EVENT_IDX) ||
	    vring_need_event(vring_avail_event(&own->ring), avail->idx, own->kicked_at))
		driver_set(VIRTIO_MMIO_QUEUE_NOTIFY, queue);
	own->kicked_at = avail->idx;
}

uint16_t driver_offer(unsigned queue, const struct piece *pieces, size_t count)
{
	struct driver_queue *own = &driver.queues[queue];
	bool indirect = driver.features & DRIVER_INDIRECT;
	uint16_t head = claim_descriptor(own), at = indirect ? 0 : head;
	struct vring_desc *table =
		indirect ? own->tables + head * DRIVER_MAX_PIECES : own->ring.desc;

	assert_in_range(count, 1, DRIVER_MAX_PIECES);
	if (indirect)
		own->ring.desc[head] = (struct vring_desc){driver_address(table),
							   (uint32_t)(count * sizeof(*table)),
							   VRING_DESC_F_INDIRECT, 0};
	for (size_t i = 0; i < count; i++) {
		struct vring_desc *desc = &table[at];

		*desc = (struct vring_desc){driver_address(pieces[i].bytes),
					    (uint32_t)pieces[i].size_bytes,
					    pieces[i].writable ? VRING_DESC_F_WRITE : 0, 0};
		if (i + 1 < count) {
			desc->flags |= VRING_DESC_F_NEXT;
			desc->next = at = indirect ? at + 1 : claim_descriptor(own);
		}
	}
	driver_publish(queue, head);
	return head;
}

bool driver_take(unsigned queue, struct vring_used_elem *used)
{
	struct driver_queue *own = &driver.queues[queue];

	*used = (struct vring_used_elem){0};
	if (own->next_used == own->ring.used->idx)
		return false;
	*used = own->ring.used->ring[own->next_used++ & (own->ring.num - 1)];
	vring_used_event(&own->ring) = own->next_used;
	assert_true(used->id < own->ring.num && own->busy[used->id]);
	for (uint32_t at = used->id;; at = own->ring.desc[at].next) {
		own->busy[at] = false;
		if (!(own->ring.desc[at].flags & VRING_DESC_F_NEXT))
			return true;
	}
}

void driver_run(void)
{
	for (int turns = 0; poll(&(struct pollfd){driver.loop.epoll_fd, POLLIN, 0}, 1, 0) > 0;
	     turns++) {
		assert_true(turns < MAX_TURNS);
		loop_run_once(&driver.loop, 0);
	}
}

bool driver_interrupted(void)
{
	bool was_interrupted = driver.was_interrupted;

	driver.was_interrupted = false;
	return was_interrupted;
}
