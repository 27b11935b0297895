/* The disk and its layer: against a model on every engine, and step by step on a failing one. */
#include <sys/resource.h>

#include "common/io.h"
#include "tests/devices/disk_rig.h"

#define IMAGE DISK_IMAGE_FILE
#define LAYER DISK_LAYER_FILE
#define BATCH 6

static uint8_t model[WINDOW_BYTES], data[WINDOW_BYTES];
static struct rig_job jobs[BATCH];

static void start(enum rig_mode mode, enum rig_engine engine)
{
	rig_create(mode);
	assert_ok(rig_open(engine));
	memcpy(model, rig.image, WINDOW_BYTES);
}

static void setup(void)
{
	start(RIG_LAYER, RIG_FAKE);
}

static void submit_write(struct rig_job *job, size_t offset, size_t size_bytes)
{
	random_fill(model + offset, size_bytes);
	rig_submit(job, DISK_WRITE, offset, model + offset, size_bytes);
}

static void drain(void)
{
	rig.disk.io->run(rig.disk.io, true);
}

/* A discarded sector may keep its bytes or become zeros. */
static void adopt_discard(size_t offset, size_t size_bytes)
{
	static const uint8_t zeros[SECTOR];

	assert_int_equal(rig_do(DISK_DISCARD, offset, NULL, size_bytes), 0);
	assert_int_equal(rig_do(DISK_READ, offset, data + offset, size_bytes), 0);
	for (size_t at = offset; at < offset + size_bytes; at += SECTOR) {
		if (!memcmp(data + at, zeros, SECTOR))
			memset(model + at, 0, SECTOR);
	}
}

/* Requests that share blocks but no sector, all in flight at once. */
static void run_batch(void)
{
	size_t at = SECTOR * random_below(WINDOW_SECTORS), count = 0, starts[BATCH + 1] = {at};

	for (; count < BATCH && at < WINDOW_BYTES; starts[++count] = at) {
		size_t wanted = SECTOR * (1 + random_below(random_below(3) ? 4 : 30));
		size_t size_bytes = MIN(wanted, WINDOW_BYTES - at);
		unsigned choice = random_below(8);

		if (choice < 4)
			submit_write(&jobs[count], at, size_bytes);
		else if (choice < 7)
			rig_submit(&jobs[count], DISK_READ, at, data + at, size_bytes);
		else
			rig_submit(&jobs[count], DISK_FLUSH, 0, NULL, 0);
		at += size_bytes;
	}
	drain();
	for (size_t i = 0; i < count; i++) {
		assert_false(jobs[i].running || jobs[i].failure);
		if (jobs[i].request.kind == DISK_READ)
			assert_memory_equal(data + starts[i], model + starts[i],
					    starts[i + 1] - starts[i]);
	}
}

static void check_against_model(enum rig_engine engine, unsigned seed_count)
{
	FOR_SEEDS (seed_count) {
		for (enum rig_mode mode = RIG_LAYER; mode <= RIG_IN_PLACE; mode++) {
			start(mode, engine);
			for (int round = 0; round < 12; round++) {
				fake_io.unsteady = true;
				run_batch();
				if (!random_below(4))
					adopt_discard(SECTOR * random_below(WINDOW_SECTORS - 12),
						      SECTOR * (1 + random_below(12)));
				if (mode != RIG_THROWAWAY && !random_below(4)) {
					assert_int_equal(rig_do(DISK_FLUSH, 0, NULL, 0), 0);
					assert_ok(rig_open(engine));
				}
				rig_expect_window(model);
			}
			assert_int_equal(
				io_pread_all(rig.files[IMAGE], data, WINDOW_BYTES, WINDOW_START),
				0);
			assert_int_equal(memcmp(data, mode == RIG_IN_PLACE ? model : rig.image,
						WINDOW_BYTES),
					 0);
		}
	}
}

TEST(it_matches_a_model_with_short_interrupted_and_reordered_operations)
{
	check_against_model(RIG_FAKE, 60);
}

TEST(it_matches_a_model_on_the_thread_engine)
{
	check_against_model(RIG_THREAD, 4);
}

TEST(it_matches_a_model_on_io_uring)
{
	check_against_model(RIG_URING, 4);
}

TEST(two_partial_writes_to_one_block_copy_it_up_once_and_both_land)
{
	submit_write(&jobs[0], SECTOR, SECTOR);
	submit_write(&jobs[1], 3 * SECTOR, SECTOR);
	fake_io_expect(HOSTIO_READ, IMAGE, 0);
	for (int i = 0; i < 3; i++)
		fake_io_expect(HOSTIO_WRITE, LAYER, 0);
	assert_false(jobs[1].running);
	rig_expect_window(model);
}

TEST(a_copy_up_does_not_bury_a_whole_write_that_is_in_flight)
{
	memset(data, 'w', BLOCK);
	rig_submit(&jobs[0], DISK_WRITE, 0, data, BLOCK);
	memcpy(model, data, BLOCK);
	submit_write(&jobs[1], SECTOR, SECTOR);
	fake_io_expect(HOSTIO_WRITE, LAYER, 0);
	fake_io_expect(HOSTIO_WRITE, LAYER, 0);
	rig_expect_window(model);
}

TEST(a_read_at_any_step_of_a_copy_up_sees_the_untouched_sectors)
{
	submit_write(&jobs[0], 0, SECTOR);
	while (jobs[0].running) {
		rig_submit(&jobs[1], DISK_READ, SECTOR, data, SECTOR);
		fake_io_complete(1, 0);
		assert_memory_equal(data, model + SECTOR, SECTOR);
		fake_io_complete(0, 0);
	}
}

TEST(a_write_that_fails_at_any_step_changes_nothing_and_can_be_repeated)
{
	for (int steps = 0; steps < 5; steps++) {
		setup();
		submit_write(&jobs[0], BLOCK - SECTOR, 2 * SECTOR);
		for (int i = 0; i < steps; i++)
			fake_io_complete(0, 0);
		fake_io_complete(0, ENOSPC);
		assert_int_equal(jobs[0].failure, ENOSPC);
		rig_expect_window(rig.image);
		submit_write(&jobs[0], BLOCK - SECTOR, 2 * SECTOR);
		drain();
		rig_expect_window(model);
	}
}

TEST(a_flush_waits_for_writes_then_syncs_stores_the_bitmap_and_syncs_again)
{
	submit_write(&jobs[0], 0, BLOCK);
	rig_submit(&jobs[1], DISK_FLUSH, 0, NULL, 0);
	fake_io_expect(HOSTIO_WRITE, LAYER, 0);
	fake_io_expect(HOSTIO_SYNC, LAYER, 0);
	fake_io_expect(HOSTIO_WRITE, LAYER, 0);
	assert_true(jobs[1].running);
	fake_io_expect(HOSTIO_SYNC, LAYER, 0);
	assert_false(jobs[1].running);
}

TEST(the_first_flush_syncs_what_a_killed_monitor_left_in_the_page_cache)
{
	rig_submit(&jobs[0], DISK_FLUSH, 0, NULL, 0);
	fake_io_expect(HOSTIO_SYNC, LAYER, 0);
	rig_submit(&jobs[0], DISK_FLUSH, 0, NULL, 0);
	assert_false(jobs[0].running);
}

TEST(a_bitmap_that_could_not_be_stored_is_stored_by_the_next_flush)
{
	submit_write(&jobs[0], 0, WINDOW_BYTES);
	drain();
	rig_submit(&jobs[0], DISK_FLUSH, 0, NULL, 0);
	fake_io_expect(HOSTIO_SYNC, LAYER, 0);
	fake_io_expect(HOSTIO_WRITE, LAYER, 0);
	fake_io_expect(HOSTIO_WRITE, LAYER, ENOSPC);
	assert_int_equal(jobs[0].failure, ENOSPC);
	assert_int_equal(rig_do(DISK_FLUSH, 0, NULL, 0), 0);
	assert_ok(rig_open(RIG_FAKE));
	rig_expect_window(model);
}

TEST(a_throwaway_layer_is_never_synced)
{
	start(RIG_THROWAWAY, RIG_FAKE);
	submit_write(&jobs[0], 0, BLOCK);
	rig_submit(&jobs[1], DISK_FLUSH, 0, NULL, 0);
	assert_false(jobs[1].running);
	fake_io_expect(HOSTIO_WRITE, LAYER, 0);
}

TEST(a_discard_succeeds_on_a_file_system_that_cannot_punch_holes)
{
	rig_submit(&jobs[0], DISK_DISCARD, 0, NULL, BLOCK);
	fake_io_expect(HOSTIO_PUNCH, LAYER, EOPNOTSUPP);
	assert_false(jobs[0].running || jobs[0].failure);
}

TEST(an_image_that_shrank_fails_the_read)
{
	assert_int_equal(ftruncate(rig.files[IMAGE], WINDOW_START + 100), 0);
	assert_int_equal(rig_do(DISK_READ, 0, data, SECTOR), ENODATA);
}

TEST(a_file_size_limit_fails_the_write_on_both_engines)
{
	struct rlimit before, low;

	getrlimit(RLIMIT_FSIZE, &before);
	low = (struct rlimit){WINDOW_START + BLOCK, before.rlim_max};
	for (enum rig_engine engine = RIG_THREAD; engine <= RIG_URING; engine++) {
		start(RIG_THROWAWAY, engine);
		setrlimit(RLIMIT_FSIZE, &low);
		int failure = rig_do(DISK_WRITE, 0, data, WINDOW_BYTES);

		setrlimit(RLIMIT_FSIZE, &before);
		assert_int_equal(failure, EFBIG);
		rig_expect_window(model);
	}
}

/* The image's file goes on past its end, as it does with a label. */
static void end_image_at(size_t offset)
{
	rig.config.added_bytes = WINDOW_BYTES - offset;
	memset(model + offset, 0, WINDOW_BYTES - offset);
}

TEST(past_the_image_a_larger_disk_has_zeros_until_they_are_written)
{
	FOR_SEEDS (40) {
		start(random_below(2) ? RIG_LAYER : RIG_THROWAWAY, RIG_FAKE);
		end_image_at(SECTOR * random_below(WINDOW_SECTORS));
		assert_ok(rig_open(RIG_FAKE));
		for (int round = 0; round < 6; round++) {
			fake_io.unsteady = true;
			rig_expect_window(model);
			run_batch();
		}
	}
}

TEST(a_layer_that_grows_keeps_its_blocks_whatever_a_crash_left_behind_it)
{
	struct layer_layout old = rig.disk.layout;
	uint64_t added_bytes = GIB, far_offset = WINDOW_BYTES + 200 * MIB;
	static const uint8_t zeros[BLOCK];

	submit_write(&jobs[0], SECTOR, 9 * BLOCK);
	drain();
	assert_int_equal(rig_do(DISK_FLUSH, 0, NULL, 0), 0);
	assert_fails(layer_grow(rig.files[LAYER], &old, old.disk_bytes + SECTOR, &check_err),
		     "larger");
	memset(data, 0xff, WINDOW_BYTES);
	assert_int_equal(
		io_pwrite_all(rig.files[LAYER], data, WINDOW_BYTES,
			      layer_layout_for(old.disk_bytes + added_bytes).bitmap_offset),
		0);
	assert_int_equal(io_pwrite_all(rig.files[LAYER], data, BLOCK,
				       old.data_offset + WINDOW_START + far_offset),
			 0);
	assert_ok(layer_grow(rig.files[LAYER], &old, old.disk_bytes + added_bytes, &check_err));
	rig.config.size_bytes += added_bytes;
	rig.config.added_bytes = added_bytes;
	assert_ok(rig_open(RIG_FAKE));
	rig_expect_window(model);
	assert_int_equal(rig_do(DISK_READ, far_offset, data, BLOCK), 0);
	assert_memory_equal(data, zeros, BLOCK);
}

TEST(a_layer_with_any_header_byte_changed_is_refused)
{
	for (uint64_t offset = 0; offset < 40; offset++) {
		setup();
		assert_int_equal(io_pwrite_all(rig.files[LAYER], "\x55", 1, offset), 0);
		assert_fails(rig_open(RIG_FAKE), "disk layer");
	}
}

TEST(a_layer_that_is_cut_short_or_of_another_image_is_refused)
{
	rig.config.size_bytes += SECTOR;
	assert_fails(rig_open(RIG_FAKE), "another size");
	assert_int_equal(ftruncate(rig.files[LAYER], lseek(rig.files[LAYER], 0, SEEK_END) - 1), 0);
	assert_fails(rig_open(RIG_FAKE), "cut short");
	assert_int_equal(ftruncate(rig.files[LAYER], 0), 0);
	assert_fails(rig_open(RIG_FAKE), "no header");
}

static size_t count_in_layer(void)
{
	size_t count = 0;

	for (size_t at = 0; at < WINDOW_BYTES; at += BLOCK)
		count += disk_file_at(&rig.disk, WINDOW_START + at) == LAYER;
	return count;
}

TEST(a_quota_counts_new_blocks_in_flight_and_stored_and_a_discard_gives_them_back)
{
	rig.config.quota_bytes = 3 * BLOCK;
	assert_ok(rig_open(RIG_FAKE));
	submit_write(&jobs[0], 0, 2 * BLOCK);
	rig_submit(&jobs[1], DISK_WRITE, 4 * BLOCK, data, 2 * BLOCK);
	drain();
	assert_int_equal(jobs[0].failure, 0);
	assert_int_equal(jobs[1].failure, DISK_OVER_QUOTA);
	rig_expect_window(model);
	assert_int_equal(rig_do(DISK_WRITE, 2 * BLOCK, data, SECTOR), 0);
	assert_int_equal(rig_do(DISK_FLUSH, 0, NULL, 0), 0);
	assert_ok(rig_open(RIG_FAKE));
	assert_int_equal(rig_do(DISK_WRITE, 0, data, 3 * BLOCK), 0);
	assert_int_equal(rig_do(DISK_WRITE, 3 * BLOCK, data, SECTOR), DISK_OVER_QUOTA);
	assert_int_equal(rig_do(DISK_DISCARD, 0, NULL, BLOCK), 0);
	assert_int_equal(rig_do(DISK_WRITE, 3 * BLOCK, data, SECTOR), 0);
}

TEST(no_order_of_writes_and_discards_passes_the_quota)
{
	rig.config.quota_bytes = 5 * BLOCK;
	assert_ok(rig_open(RIG_FAKE));
	FOR_SEEDS (200) {
		for (size_t i = 0; i < BATCH; i++) {
			bool is_write = random_below(3);

			rig_submit(&jobs[i], is_write ? DISK_WRITE : DISK_DISCARD,
				   random_below(9 * BLOCK / SECTOR) * SECTOR,
				   is_write ? data : NULL,
				   (1 + random_below(3 * BLOCK / SECTOR)) * SECTOR);
		}
		drain();
		assert_in_range(count_in_layer(), 0, 5);
		assert_int_equal(rig.disk.layer_blocks, count_in_layer());
		assert_int_equal(rig.disk.promised_blocks, 0);
	}
}

int main(void)
{
	return check_run(setup, rig_destroy);
}
