/* The virtqueue: against a model with an honest driver, and against a hostile one. */
#include "tests/devices/probe_device.h"

#define SIZE 16

static struct virtio *virtio;
static struct virtq *queue;
static struct vring *ring = &driver.queues[0].ring;
static uint8_t *bytes;

static void start(uint64_t features)
{
	driver_init();
	virtio = probe_create();
	queue = &virtio->queues[0];
	driver_start(virtio, features, SIZE);
	bytes = driver_alloc(64 * KIB);
}

static void setup(void)
{
	start(0);
}

/* Whether the chain at descriptor 0 is refused with that complaint. */
static void expect_refused(const char *complaint)
{
	driver_publish(0, 0);
	assert_null(virtq_pop(queue));
	assert_true(driver_needs_reset());
	assert_true(driver_get(VIRTIO_MMIO_INTERRUPT_STATUS) & VIRTIO_MMIO_INT_CONFIG);
	assert_contains(driver.warning, complaint);
}

TEST(a_guest_range_must_lie_whole_in_one_region)
{
	const struct guest_memory memory = {{{0x1000, 0x1000, bytes}, {4 * GIB, 0x100, bytes + 1}}};

	assert_ptr_equal(guest_range(&memory, 0x1000, 0x1000), bytes);
	assert_ptr_equal(guest_range(&memory, 4 * GIB + 0xff, 1), bytes + 0x100);
	assert_null(guest_range(&memory, 0xfff, 2));
	assert_null(guest_range(&memory, 0x1fff, 2));
	assert_null(guest_range(&memory, 0x2000, 0));
	assert_null(guest_range(&memory, 0x1800, 4 * GIB - 0x17ff));
	assert_null(guest_range(&memory, 0x1800, UINT64_MAX - 0x7ff));
	assert_null(guest_range(&memory, UINT64_MAX, 0x1002));
}

TEST(a_buffer_that_leaves_memory_or_wraps_is_refused)
{
	static const uint64_t addresses[] = {DRIVER_RAM_BYTES - 15, DRIVER_RAM_BYTES,
					     UINT64_MAX - 7};

	for (size_t i = 0; i < ARRAY_SIZE(addresses); i++) {
		start(0);
		ring->desc[0] = (struct vring_desc){.addr = addresses[i], .len = 16};
		expect_refused("outside guest memory");
	}
}

TEST(a_chain_that_loops_is_refused_even_if_its_buffers_are_empty)
{
	for (uint32_t length = 0; length < 2; length++) {
		start(0);
		ring->desc[0] = (struct vring_desc){0, length, VRING_DESC_F_NEXT, 0};
		expect_refused("loops");
	}
}

TEST(a_link_past_the_table_is_refused)
{
	ring->desc[0] = (struct vring_desc){0, 1, VRING_DESC_F_NEXT, SIZE};
	expect_refused("outside its table");
}

TEST(a_head_past_the_table_is_refused)
{
	driver_publish(0, UINT16_MAX);
	expect_refused("outside its table");
}

TEST(a_readable_buffer_after_a_writable_one_is_refused)
{
	DRIVER_OFFER(0, {bytes, 1, true}, {bytes, 1, false});
	expect_refused("after a writable one");
}

TEST(an_indirect_table_that_is_nested_ragged_empty_or_outside_memory_is_refused)
{
	static const struct vring_desc tables[] = {{0, 0, 0, 0},
						   {MIB, 17, 0, 0},
						   {DRIVER_RAM_BYTES - 16, 32, 0, 0},
						   {2 * MIB, 16, 0, 0}};

	for (size_t i = 0; i < ARRAY_SIZE(tables); i++) {
		start(DRIVER_INDIRECT);
		ring->desc[0] = tables[i];
		ring->desc[0].flags = VRING_DESC_F_INDIRECT;
		memcpy(driver.ram + 2 * MIB, &ring->desc[0], sizeof(ring->desc[0]));
		expect_refused("table");
	}
}

static void offer_long_chain(uint16_t count, uint32_t each_bytes)
{
	struct vring_desc *table = (struct vring_desc *)bytes;

	for (uint16_t i = 0; i < count; i++)
		table[i] = (struct vring_desc){0, each_bytes, i + 1 < count ? VRING_DESC_F_NEXT : 0,
					       i + 1};
	ring->desc[0] = (struct vring_desc){driver_address(table), count * sizeof(*table),
					    VRING_DESC_F_INDIRECT, 0};
}

TEST(the_length_of_a_chain_is_capped)
{
	offer_long_chain(VIRTQ_MAX_PARTS - 1, 1);
	driver_publish(0, 0);
	assert_non_null(virtq_pop(queue));
	virtq_push(queue, 0, 0);
	offer_long_chain(VIRTQ_MAX_PARTS + 1, 1);
	expect_refused("too long");
}

TEST(a_chain_of_more_bytes_than_the_used_ring_can_report_is_refused)
{
	/* Nothing is read through the buffers, so the region need not exist. */
	driver.host.memory.regions[0].size_bytes = 3 * GIB;
	offer_long_chain(2, 2 * GIB);
	expect_refused("4 GiB");
}

TEST(a_request_that_is_still_in_flight_cannot_be_offered_again)
{
	DRIVER_OFFER(0, {bytes, 1, true});
	assert_non_null(virtq_pop(queue));
	expect_refused("already in flight");
}

TEST(more_requests_than_the_queue_holds_are_refused)
{
	ring->avail->idx = SIZE;
	expect_refused("more requests");
}

TEST(a_popped_request_does_not_follow_later_edits_of_its_descriptors)
{
	DRIVER_OFFER(0, {bytes, 10, true});
	const struct virtq_chain *chain = virtq_pop(queue);

	ring->desc[0] = (struct vring_desc){UINT64_MAX, UINT32_MAX, 0, 0};
	assert_non_null(chain);
	assert_ptr_equal(chain->to_guest.parts[0].iov_base, bytes);
	assert_int_equal(chain->to_guest.size_bytes, 10);
}

TEST(a_guest_that_keeps_failing_gets_one_line_in_the_log)
{
	for (int i = 0; i < 20; i++) {
		driver_start(virtio, 0, SIZE);
		ring->avail->idx = SIZE;
		expect_refused("more requests");
	}
	assert_int_equal(driver.warning_count, 1);
}

TEST(a_queue_that_is_refilled_for_ever_yields_and_asks_to_be_called_again)
{
	unsigned pops = 0;

	probe_notified = 0;
	for (ring->avail->idx = 1; virtq_pop(queue); ring->avail->idx++) {
		virtq_push(queue, 0, 0);
		assert_true(++pops < 4096);
	}
	driver_run();
	assert_int_equal(probe_notified, 1);
	assert_non_null(virtq_pop(queue));
}

static bool finishing_one_interrupts(void)
{
	uint16_t head = DRIVER_OFFER(0, {bytes, 1, true});

	assert_non_null(virtq_pop(queue));
	virtq_push(queue, head, 1);
	virtq_publish(queue);
	return driver_interrupted();
}

TEST(the_flag_suppresses_interrupts)
{
	assert_true(finishing_one_interrupts());
	ring->avail->flags = VRING_AVAIL_F_NO_INTERRUPT;
	assert_false(finishing_one_interrupts());
}

TEST(with_the_event_index_only_the_named_entry_interrupts)
{
	start(DRIVER_EVENT_IDX);
	vring_used_event(ring) = 2;
	for (int i = 0; i < 5; i++)
		assert_int_equal(finishing_one_interrupts(), i == 2);
}

static struct model {
	struct {
		size_t bytes[2]; /* readable, writable */
		uint8_t *first;
	} requests[SIZE];
	uint16_t offered[SIZE], held[SIZE], finished[SIZE];
	size_t offer_count, pop_count, held_count, finish_count, take_count;
	bool asleep; /* the device found the queue empty, and must be notified */
} model;

static void model_offer(void)
{
	struct piece pieces[4] = {0};
	size_t count = 1 + random_below(4), readable = random_below(count + 1), sums[2] = {0};

	if (driver_free_descriptors(0) < count)
		return;
	for (size_t i = 0; i < count; i++) {
		pieces[i] = (struct piece){bytes + random_below(KIB), random_below(100) + !i,
					   i >= readable};
		sums[i >= readable] += pieces[i].size_bytes;
	}
	uint16_t head = driver_offer(0, pieces, count);

	model.offered[model.offer_count++ % SIZE] = head;
	memcpy(model.requests[head].bytes, sums, sizeof(sums));
	model.requests[head].first = pieces[0].bytes;
	if (model.asleep) {
		probe_notified = 0;
		driver_run();
		assert_true(probe_notified);
	}
	model.asleep = false;
}

static void model_pop(void)
{
	const struct virtq_chain *chain = virtq_pop(queue);

	model.asleep = model.pop_count == model.offer_count;
	if (!chain && !model.asleep)
		chain = virtq_pop(queue); /* it yielded */
	assert_int_equal(!chain, model.asleep);
	if (!chain)
		return;
	const struct span *first = chain->from_guest.count ? &chain->from_guest : &chain->to_guest;

	assert_int_equal(chain->head, model.offered[model.pop_count % SIZE]);
	assert_int_equal(chain->from_guest.size_bytes, model.requests[chain->head].bytes[0]);
	assert_int_equal(chain->to_guest.size_bytes, model.requests[chain->head].bytes[1]);
	assert_ptr_equal(first->parts->iov_base, model.requests[chain->head].first);
	if (!random_below(8)) {
		virtq_unpop(queue, chain->head);
		return;
	}
	model.pop_count++;
	model.held[model.held_count++] = chain->head;
}

static void model_finish(size_t count)
{
	bool guest_waits = count && model.take_count == model.finish_count;

	while (count--) {
		uint16_t *pick = &model.held[random_below(model.held_count)];

		virtq_push(queue, *pick, model.requests[*pick].bytes[1]);
		model.finished[model.finish_count++ % SIZE] = *pick;
		*pick = model.held[--model.held_count];
	}
	virtq_publish(queue);
	assert_true(driver_interrupted() || !guest_waits);
}

static void model_take(void)
{
	struct vring_used_elem used;

	while (driver_take(0, &used)) {
		assert_int_equal(used.id, model.finished[model.take_count++ % SIZE]);
		assert_int_equal(used.len, model.requests[used.id].bytes[1]);
	}
	assert_int_equal(model.take_count, model.finish_count);
}

TEST(requests_and_wake_ups_match_a_model_across_index_wrap_and_restores)
{
	static const uint16_t near_wrap = UINT16_MAX - 100;

	FOR_SEEDS (24) {
		start((random_below(2) ? DRIVER_INDIRECT : 0) |
		      (random_below(2) ? DRIVER_EVENT_IDX : 0));
		model = (struct model){0};
		queue->next_avail = queue->next_used = queue->published_used = near_wrap;
		ring->avail->idx = ring->used->idx = vring_used_event(ring) = near_wrap;
		driver.queues[0].next_used = driver.queues[0].kicked_at = near_wrap;
		while (model.take_count < 400) {
			unsigned choice = random_below(100);

			if (choice < 35) {
				model_offer();
			} else if (choice < 70) {
				model_pop();
			} else if (choice < 85) {
				model_finish(random_below(model.held_count + 1));
			} else if (choice < 99) {
				model_take();
			} else {
				model_finish(model.held_count);
				virtio = probe_create();
				queue = &virtio->queues[0];
				driver_migrate(&virtio->device);
			}
		}
		assert_false(driver_needs_reset());
	}
}

TEST(rings_of_noise_yield_only_buffers_inside_memory)
{
	FOR_SEEDS (400) {
		const struct virtq_chain *chain;

		driver.allocated_bytes = 0;
		driver_start(virtio, DRIVER_INDIRECT, SIZE);
		for (size_t i = 0; i < SIZE; i++) {
			ring->desc[i] = (struct vring_desc){
				random_below(2) ? driver_address(ring->desc)
						: DRIVER_RAM_BYTES - random_below(4 * KIB),
				16 * random_below(SIZE), (uint16_t)random_below(5),
				(uint16_t)random_below(SIZE + 1)};
			ring->avail->ring[i] = (uint16_t)random_below(SIZE + 1);
		}
		ring->avail->idx = (uint16_t)random_below(SIZE + 2);
		while ((chain = virtq_pop(queue))) {
			for (size_t i = 0; i < chain->from_guest.count + chain->to_guest.count; i++)
				assert_in_range(driver_address(queue->parts[i].iov_base) +
							queue->parts[i].iov_len,
						1, DRIVER_RAM_BYTES);
		}
	}
}

int main(void)
{
	return check_run(setup, driver_destroy);
}
