/* virtio-blk: what the guest is told, and when. */
#include <linux/virtio_blk.h>

#include "devices/blk.h"
#include "tests/devices/disk_rig.h"
#include "tests/devices/driver.h"

#define FIRST (WINDOW_START / SECTOR)
#define CAPACITY (FIRST + WINDOW_SECTORS)
#define UNANSWERED 0xff

static uint8_t *data;

static void start(enum rig_engine engine, bool read_only)
{
	driver_init();
	rig_create(RIG_LAYER);
	rig.config.read_only = read_only;
	driver_start(blk_create(&driver.host, "vda", &rig.config, rig_engine(engine, &driver.loop),
				&check_err),
		     DRIVER_INDIRECT | DRIVER_EVENT_IDX | VIRTIO_FEATURE(VIRTIO_BLK_F_FLUSH),
		     HOSTIO_DEPTH);
	data = driver_alloc(MIB);
}

static void setup(void)
{
	start(RIG_FAKE, false);
}

static void restart(uint64_t features)
{
	driver_start(CONTAINER_OF(driver.device, struct virtio, device), features, 8);
}

static void teardown(void)
{
	driver_destroy();
	rig_destroy();
}

/* Returns where its status will be. */
static uint8_t *offer(uint32_t type, uint64_t sector, void *bytes, size_t size_bytes)
{
	struct virtio_blk_outhdr *header = driver_alloc(sizeof(*header));
	uint8_t *status = driver_alloc(1);

	*header = (struct virtio_blk_outhdr){type, 0, sector};
	*status = UNANSWERED;
	DRIVER_OFFER(0, {header, sizeof(*header), false},
		     {bytes, size_bytes, type == VIRTIO_BLK_T_IN || type == VIRTIO_BLK_T_GET_ID},
		     {status, 1, true});
	return status;
}

static uint8_t ask(uint32_t type, uint64_t sector, size_t size_bytes)
{
	const uint8_t *status = offer(type, sector, data, size_bytes);
	struct vring_used_elem used;

	driver_run();
	fake_io.io.run(&fake_io.io, true);
	assert_true(driver_take(0, &used));
	return *status;
}

static uint8_t discard(uint64_t sector, uint32_t count, uint32_t flags)
{
	struct virtio_blk_discard_write_zeroes range = {sector, count, flags};

	memcpy(data, &range, sizeof(range));
	return ask(VIRTIO_BLK_T_DISCARD, 0, sizeof(range));
}

static void await(unsigned count, uint32_t written_bytes)
{
	struct vring_used_elem used;

	while (count--) {
		while (!driver_take(0, &used))
			loop_run_once(&driver.loop, -1);
		assert_int_equal(used.len, written_bytes);
	}
}

static void fill_the_queue_both_ways(enum rig_engine engine)
{
	uint8_t *back;

	start(engine, false);
	back = data + WINDOW_BYTES;
	random_fill(data, WINDOW_BYTES);
	for (size_t i = 0; i < HOSTIO_DEPTH; i++)
		offer(VIRTIO_BLK_T_OUT, FIRST + i % WINDOW_SECTORS,
		      data + i % WINDOW_SECTORS * SECTOR, SECTOR);
	await(HOSTIO_DEPTH, 1);
	const uint8_t *status = offer(VIRTIO_BLK_T_FLUSH, 0, data, 0);

	await(1, 1);
	assert_int_equal(*status, VIRTIO_BLK_S_OK);
	for (size_t i = 0; i < HOSTIO_DEPTH; i++)
		offer(VIRTIO_BLK_T_IN, FIRST + i % WINDOW_SECTORS,
		      back + i % WINDOW_SECTORS * SECTOR, SECTOR);
	await(HOSTIO_DEPTH, SECTOR + 1);
	assert_memory_equal(back, data, WINDOW_BYTES);
}

TEST(a_full_queue_is_served_by_the_thread_engine)
{
	fill_the_queue_both_ways(RIG_THREAD);
}

TEST(a_full_queue_is_served_by_io_uring)
{
	fill_the_queue_both_ways(RIG_URING);
}

TEST(the_guest_learns_the_size_and_the_name)
{
	assert_int_equal(driver_get(VIRTIO_MMIO_CONFIG), CAPACITY);
	memset(data, 'x', 64);
	assert_int_equal(ask(VIRTIO_BLK_T_GET_ID, 0, 2), VIRTIO_BLK_S_OK);
	assert_memory_equal(data, "vdx", 3);
	assert_int_equal(ask(VIRTIO_BLK_T_GET_ID, 0, 64), VIRTIO_BLK_S_OK);
	assert_string_equal((char *)data, "vda");
	assert_int_equal(data[VIRTIO_BLK_ID_BYTES], 'x');
}

TEST(the_header_may_be_split_and_the_status_share_a_buffer_with_the_data)
{
	struct virtio_blk_outhdr *header = driver_alloc(sizeof(*header));

	header->sector = FIRST;
	data[SECTOR] = UNANSWERED;
	DRIVER_OFFER(0, {header, 9, false}, {(char *)header + 9, 7, false},
		     {data, SECTOR + 1, true});
	driver_run();
	fake_io_expect(HOSTIO_READ, DISK_IMAGE_FILE, 0);
	assert_memory_equal(data, rig.image, SECTOR);
	assert_int_equal(data[SECTOR], VIRTIO_BLK_S_OK);
}

TEST(a_range_that_leaves_the_disk_wraps_or_splits_a_sector_fails)
{
	static const uint64_t sectors[] = {CAPACITY - 1, CAPACITY, UINT64_C(1) << 55,
					   UINT64_MAX - 1, UINT64_MAX};

	for (size_t i = 0; i < ARRAY_SIZE(sectors); i++) {
		assert_int_equal(ask(VIRTIO_BLK_T_IN, sectors[i], 2 * SECTOR), VIRTIO_BLK_S_IOERR);
		assert_int_equal(ask(VIRTIO_BLK_T_OUT, sectors[i], 2 * SECTOR), VIRTIO_BLK_S_IOERR);
		assert_int_equal(discard(sectors[i], 2, 0), VIRTIO_BLK_S_IOERR);
	}
	assert_int_equal(discard(0, UINT32_MAX, 0), VIRTIO_BLK_S_IOERR);
	assert_int_equal(ask(VIRTIO_BLK_T_OUT, 0, SECTOR - 1), VIRTIO_BLK_S_IOERR);
	assert_int_equal(ask(VIRTIO_BLK_T_OUT, CAPACITY - 1, SECTOR), VIRTIO_BLK_S_OK);
	assert_int_equal(ask(VIRTIO_BLK_T_OUT, CAPACITY, 0), VIRTIO_BLK_S_OK);
	assert_int_equal(ask(VIRTIO_BLK_T_IN, CAPACITY, 0), VIRTIO_BLK_S_OK);
	assert_int_equal(discard(0, CAPACITY, 0), VIRTIO_BLK_S_OK);
	assert_int_equal(driver.warning_count, 0);
}

TEST(what_was_not_offered_is_unsupported)
{
	assert_int_equal(ask(VIRTIO_BLK_T_WRITE_ZEROES, 0, 16), VIRTIO_BLK_S_UNSUPP);
	assert_int_equal(ask(VIRTIO_BLK_T_DISCARD, 0, 32), VIRTIO_BLK_S_UNSUPP);
	assert_int_equal(discard(0, 8, 1), VIRTIO_BLK_S_UNSUPP);
}

TEST(a_read_only_disk_refuses_changes_whatever_the_driver_negotiated)
{
	start(RIG_FAKE, true);
	assert_int_equal(ask(VIRTIO_BLK_T_OUT, 0, SECTOR), VIRTIO_BLK_S_IOERR);
	assert_int_equal(discard(0, 8, 0), VIRTIO_BLK_S_IOERR);
	assert_int_equal(ask(VIRTIO_BLK_T_IN, 0, SECTOR), VIRTIO_BLK_S_OK);
}

TEST(a_request_without_a_header_or_a_status_needs_a_reset)
{
	for (int has_header = 0; has_header < 2; has_header++) {
		setup();
		DRIVER_OFFER(0, {data, has_header ? 16 : 15, false}, {data, !has_header, true});
		driver_run();
		assert_true(driver_needs_reset());
	}
}

static const uint8_t *write_then_flush(void)
{
	assert_int_equal(ask(VIRTIO_BLK_T_OUT, FIRST, BLOCK), VIRTIO_BLK_S_OK);
	const uint8_t *status = offer(VIRTIO_BLK_T_FLUSH, 0, data, 0);

	driver_run();
	return status;
}

TEST(a_flush_is_answered_only_after_the_last_sync)
{
	const uint8_t *status = write_then_flush();

	fake_io_expect(HOSTIO_SYNC, DISK_LAYER_FILE, 0);
	fake_io_expect(HOSTIO_WRITE, DISK_LAYER_FILE, 0);
	assert_int_equal(*status, UNANSWERED);
	assert_int_equal(driver.queues[0].ring.used->idx, 1);
	fake_io_expect(HOSTIO_SYNC, DISK_LAYER_FILE, 0);
	assert_int_equal(*status, VIRTIO_BLK_S_OK);
}

TEST(a_sync_error_reaches_the_guest_and_outlasts_a_reset)
{
	const uint8_t *status = write_then_flush();

	fake_io_expect(HOSTIO_SYNC, DISK_LAYER_FILE, EIO);
	assert_int_equal(*status, VIRTIO_BLK_S_IOERR);
	restart(VIRTIO_FEATURE(VIRTIO_BLK_F_FLUSH));
	assert_int_equal(ask(VIRTIO_BLK_T_FLUSH, 0, 0), VIRTIO_BLK_S_IOERR);
	assert_int_equal(*write_then_flush(), VIRTIO_BLK_S_IOERR);
}

TEST(for_a_driver_that_declines_flush_a_write_is_answered_only_once_it_is_synced)
{
	restart(0);
	const uint8_t *status = offer(VIRTIO_BLK_T_OUT, FIRST, data, BLOCK);

	driver_run();
	for (int data_then_bitmap = 0; data_then_bitmap < 2; data_then_bitmap++) {
		fake_io_expect(HOSTIO_WRITE, DISK_LAYER_FILE, 0);
		assert_int_equal(*status, UNANSWERED);
		fake_io_expect(HOSTIO_SYNC, DISK_LAYER_FILE, 0);
	}
	assert_int_equal(*status, VIRTIO_BLK_S_OK);

	status = offer(VIRTIO_BLK_T_OUT, FIRST, data, BLOCK);
	driver_run();
	fake_io_expect(HOSTIO_WRITE, DISK_LAYER_FILE, 0);
	fake_io_expect(HOSTIO_SYNC, DISK_LAYER_FILE, EIO);
	assert_int_equal(*status, VIRTIO_BLK_S_IOERR);
}

TEST(a_full_host_disk_fails_writes_and_is_named_once)
{
	for (int i = 0; i < 5; i++) {
		const uint8_t *status = offer(VIRTIO_BLK_T_OUT, FIRST, data, BLOCK);

		driver_run();
		fake_io_expect(HOSTIO_WRITE, DISK_LAYER_FILE, ENOSPC);
		assert_int_equal(*status, VIRTIO_BLK_S_IOERR);
	}
	assert_int_equal(driver.warning_count, 1);
	assert_contains(driver.warning, "disk vda: a write failed on the host: No space left");
}

TEST(a_reset_returns_only_when_no_host_operation_uses_guest_memory)
{
	offer(VIRTIO_BLK_T_IN, FIRST, data, BLOCK);
	offer(VIRTIO_BLK_T_OUT, FIRST + 1, data, SECTOR);
	const uint8_t *last = offer(VIRTIO_BLK_T_FLUSH, 0, data, 0);

	driver_run();
	assert_int_equal(fake_io.pending_count, 2);
	driver_set(VIRTIO_MMIO_STATUS, 0);
	assert_int_equal(fake_io.pending_count, 0);
	assert_int_equal(*last, VIRTIO_BLK_S_OK);
}

TEST(offering_one_request_over_and_over_starts_it_once)
{
	offer(VIRTIO_BLK_T_IN, FIRST, data, BLOCK);
	for (int i = 0; i < 2 * HOSTIO_DEPTH; i++) {
		driver_run();
		driver_publish(0, 0);
	}
	assert_true(driver_needs_reset());
	assert_int_equal(fake_io.pending_count, 1);
}

static unsigned held_count;

static void count_held(void *context)
{
	(void)context;
	held_count++;
}

TEST(while_changes_are_held_reads_go_on_and_a_write_or_a_discard_waits)
{
	static const uint32_t changes[] = {VIRTIO_BLK_T_OUT, VIRTIO_BLK_T_DISCARD};
	struct virtio_blk_discard_write_zeroes range = {FIRST, 8, 0};
	struct virtio *virtio = CONTAINER_OF(driver.device, struct virtio, device);
	struct vring_used_elem used;

	for (size_t i = 0; i < ARRAY_SIZE(changes); i++) {
		held_count = 0;
		blk_hold_changes(virtio, count_held);
		assert_int_equal(ask(VIRTIO_BLK_T_IN, FIRST, SECTOR), VIRTIO_BLK_S_OK);
		assert_int_equal(held_count, 0);
		memcpy(data, &range, sizeof(range));
		const uint8_t *status = offer(changes[i], FIRST, data, i ? sizeof(range) : SECTOR);

		driver_run();
		fake_io.io.run(&fake_io.io, true);
		assert_true(held_count > 0 && *status == UNANSWERED);
		blk_hold_changes(virtio, NULL);
		driver_run();
		fake_io.io.run(&fake_io.io, true);
		assert_true(driver_take(0, &used));
		assert_int_equal(*status, VIRTIO_BLK_S_OK);
	}
}

int main(void)
{
	return check_run(setup, teardown);
}
