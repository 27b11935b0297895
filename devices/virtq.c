/* A split virtqueue: the only code that reads the guest's rings. */
#include "devices/virtq.h"

#include <string.h>
#include <sys/eventfd.h>

#include "devices/virtio.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "virtio fields are read in place");

#define POPS_PER_TURN (2 * VIRTQ_MAX_SIZE)
/* Lengths in the used ring are 32 bits wide. */
#define MAX_CHAIN_BYTES UINT32_MAX

static uint16_t load_index(const uint16_t *index)
{
	return __atomic_load_n(index, __ATOMIC_ACQUIRE);
}

static void store_index(uint16_t *index, uint16_t value)
{
	__atomic_store_n(index, value, __ATOMIC_RELEASE);
	/* The guest stores its index and then reads ours; we do the reverse (2.7.13.3). */
	__atomic_thread_fence(__ATOMIC_SEQ_CST);
}

static void *ring_at(const struct virtq *queue, uint64_t address, size_t size_bytes, size_t align)
{
	const struct guest_memory *memory = &queue->virtio->device.host->memory;

	return address % align ? NULL : guest_range(memory, address, size_bytes);
}

bool virtq_enable(struct virtq *queue)
{
	size_t size = queue->size, event_bytes = sizeof(uint16_t);

	if (!size || size > queue->virtio->ops->queue_size || !powerof2(size))
		return false;
	queue->desc = ring_at(queue, queue->desc_address, size * sizeof(struct vring_desc),
			      VRING_DESC_ALIGN_SIZE);
	queue->avail = ring_at(queue, queue->avail_address,
			       sizeof(struct vring_avail) + size * sizeof(uint16_t) + event_bytes,
			       VRING_AVAIL_ALIGN_SIZE);
	queue->used = ring_at(queue, queue->used_address,
			      sizeof(struct vring_used) + size * sizeof(struct vring_used_elem) +
				      event_bytes,
			      VRING_USED_ALIGN_SIZE);
	queue->ready = queue->desc && queue->avail && queue->used;
	return queue->ready;
}

void virtq_reset(struct virtq *queue)
{
	queue->size = 0;
	queue->desc_address = queue->avail_address = queue->used_address = 0;
	queue->ready = false;
	queue->next_avail = queue->next_used = queue->published_used = 0;
	memset(queue->in_flight, 0, sizeof(queue->in_flight));
}

/* Returns why the buffer cannot join the chain, or NULL. */
static const char *add_buffer(struct virtq *queue, const struct vring_desc *desc)
{
	struct virtq_chain *chain = &queue->chain;
	bool writable = desc->flags & VRING_DESC_F_WRITE;
	struct span *span = writable ? &chain->to_guest : &chain->from_guest;
	size_t used = chain->from_guest.count + chain->to_guest.count;

	if (!desc->len)
		return NULL;
	void *host = guest_range(&queue->virtio->device.host->memory, desc->addr, desc->len);

	if (!host)
		return "a buffer outside guest memory";
	if (!writable && chain->to_guest.count)
		return "a readable buffer after a writable one";
	if (span->size_bytes + desc->len > MAX_CHAIN_BYTES)
		return "a request of more than 4 GiB";
	queue->parts[used] = (struct iovec){host, desc->len};
	if (!span->count++)
		span->parts = &queue->parts[used];
	span->size_bytes += desc->len;
	return NULL;
}

/* Returns what is wrong with the chain, or NULL. */
static const char *walk_chain(struct virtq *queue, uint16_t head)
{
	const uint8_t *table = (const uint8_t *)queue->desc;
	size_t table_size = queue->size, index = head;
	bool indirect = false;

	queue->chain = (struct virtq_chain){head, {.parts = queue->parts}, {.parts = queue->parts}};
	for (size_t steps = 0; steps < VIRTQ_MAX_PARTS; steps++) {
		struct vring_desc desc;

		if (index >= table_size)
			return "a descriptor outside its table";
		memcpy(&desc, table + index * sizeof(desc), sizeof(desc));
		/* The compiler may not read the guest's copy again in place of ours. */
		__atomic_signal_fence(__ATOMIC_SEQ_CST);
		if (desc.flags & VRING_DESC_F_INDIRECT) {
			table = ring_at(queue, desc.addr, desc.len, 1);
			if (indirect || !table || desc.len % sizeof(desc))
				return "a bad indirect table";
			table_size = desc.len / sizeof(desc);
			index = 0;
			indirect = true;
			continue;
		}
		const char *fault = add_buffer(queue, &desc);

		if (fault || !(desc.flags & VRING_DESC_F_NEXT))
			return fault;
		index = desc.next;
	}
	return "a chain that is too long or loops";
}

static uint16_t count_requests(const struct virtq *queue)
{
	return (uint16_t)(load_index(&queue->avail->idx) - queue->next_avail);
}

/* Asks to be notified of the request after the first `count`, and counts again. */
static uint16_t watch_past(struct virtq *queue, uint16_t count)
{
	if (!virtio_has(queue->virtio, VIRTIO_RING_F_EVENT_IDX))
		return count;
	store_index((uint16_t *)&queue->used->ring[queue->size],
		    (uint16_t)(queue->next_avail + count));
	/* A request may have just missed it. */
	return count_requests(queue);
}

static uint16_t waiting_count(struct virtq *queue)
{
	return count_requests(queue) ?: watch_past(queue, 0);
}

uint16_t virtq_count_and_watch(struct virtq *queue)
{
	return queue->ready ? watch_past(queue, count_requests(queue)) : 0;
}

struct virtq_chain *virtq_pop(struct virtq *queue)
{
	if (!queue->ready || !virtio_running(queue->virtio))
		return NULL;
	uint16_t count = waiting_count(queue);

	if (!count || ++queue->pops_since_yield > POPS_PER_TURN) {
		queue->pops_since_yield = 0;
		if (count)
			virtq_kick(queue);
		return NULL;
	}
	uint16_t head = load_index(&queue->avail->ring[queue->next_avail & (queue->size - 1)]);
	const char *fault = count > queue->size ? "more requests than the queue holds"
						: walk_chain(queue, head);

	if (!fault && queue->in_flight[head])
		fault = "a request that is already in flight";
	if (fault) {
		virtio_fail(queue->virtio, fault);
		return NULL;
	}
	queue->in_flight[head] = true;
	queue->next_avail++;
	return &queue->chain;
}

void virtq_unpop(struct virtq *queue, uint16_t head)
{
	queue->in_flight[head] = false;
	queue->next_avail--;
}

void virtq_push(struct virtq *queue, uint16_t head, size_t written_bytes)
{
	queue->in_flight[head] = false;
	queue->used->ring[queue->next_used++ & (queue->size - 1)] =
		(struct vring_used_elem){head, (uint32_t)written_bytes};
}

void virtq_publish(struct virtq *queue)
{
	uint16_t before = queue->published_used;

	if (before == queue->next_used)
		return;
	queue->published_used = queue->next_used;
	store_index(&queue->used->idx, queue->next_used);
	if (virtio_has(queue->virtio, VIRTIO_RING_F_EVENT_IDX)
		    ? vring_need_event(load_index(&queue->avail->ring[queue->size]),
				       queue->next_used, before)
		    : !(load_index(&queue->avail->flags) & VRING_AVAIL_F_NO_INTERRUPT))
		virtio_interrupt(queue->virtio, VIRTIO_MMIO_INT_VRING);
}

void virtq_kick(struct virtq *queue)
{
	eventfd_write(queue->kick_fd, 1);
}
