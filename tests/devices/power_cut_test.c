/*
 * Records what a workload writes to a layer, and cuts the power at each point of that log. Every
 * sector must then hold what was last flushed there, or something that was written there later.
 */
#include <sys/mman.h>

#include "tests/devices/disk_rig.h"

#define CHANGE_COUNT 60
#define MAX_SECTORS 20
#define NEVER SIZE_MAX

/* Times are lengths of the log. */
static struct change {
	struct rig_job job;
	size_t first, count; /* sectors */
	size_t submitted_at, answered_at, flushed_at;
	uint64_t follows; /* a bit for each change that was answered before this was submitted */
	uint8_t bytes[MAX_SECTORS * SECTOR];
} changes[CHANGE_COUNT];

static struct logged_op host_log[FAKE_IO_MAX_LOG];
static size_t host_log_count;

static bool covers(const struct change *change, size_t sector)
{
	return sector >= change->first && sector < change->first + change->count;
}

static void note_answers(size_t count)
{
	for (size_t i = 0; i < count; i++) {
		if (changes[i].job.running || changes[i].answered_at != NEVER)
			continue;
		assert_int_equal(changes[i].job.failure, 0);
		changes[i].answered_at = fake_io.log_count;
		for (size_t j = 0; changes[i].job.request.kind == DISK_FLUSH && j < i; j++) {
			if (changes[i].follows >> j & 1)
				changes[j].flushed_at =
					MIN(changes[j].flushed_at, fake_io.log_count);
		}
	}
}

static void complete_one(size_t change_count)
{
	fake_io_complete(random_below(fake_io.pending_count), 0);
	note_answers(change_count);
}

static void submit_change(size_t index)
{
	struct change *change = &changes[index];
	unsigned choice = random_below(10);
	unsigned kind = choice < 7 ? DISK_WRITE : choice < 9 ? DISK_FLUSH : DISK_DISCARD;
	size_t first = random_below(WINDOW_SECTORS),
	       count = 1 + random_below(random_below(3) ? 3 : MAX_SECTORS);

	*change = (struct change){.first = first,
				  .count = kind == DISK_FLUSH ? 0
							      : MIN(count, WINDOW_SECTORS - first),
				  .answered_at = NEVER,
				  .flushed_at = NEVER};
	/* As in any guest, a sector has one change in flight at most. */
	for (size_t i = 0; i < index; i++) {
		while (changes[i].job.running &&
		       (covers(&changes[i], first) || covers(change, changes[i].first)))
			complete_one(index);
	}
	for (size_t i = 0; i < index; i++)
		change->follows |= (uint64_t)!changes[i].job.running << i;
	if (kind == DISK_WRITE)
		random_fill(change->bytes, change->count * SECTOR);
	change->submitted_at = fake_io.log_count;
	rig_submit(&change->job, kind, first * SECTOR, kind == DISK_WRITE ? change->bytes : NULL,
		   change->count * SECTOR);
	note_answers(index + 1);
}

static void forget_log(void)
{
	while (host_log_count)
		free(host_log[--host_log_count].bytes);
}

static void record_workload(void)
{
	forget_log();
	rig_create(RIG_LAYER);
	assert_ok(rig_open(RIG_FAKE));
	fake_io.logging = true;
	for (size_t i = 0; i < CHANGE_COUNT; i++) {
		submit_change(i);
		while (fake_io.pending_count && random_below(3))
			complete_one(i + 1);
	}
	while (fake_io.pending_count)
		complete_one(CHANGE_COUNT);
	memcpy(host_log, fake_io.log, sizeof(host_log));
	host_log_count = fake_io.log_count;
	fake_io.log_count = 0;
}

enum fate {
	LOST,
	KEPT,
	ONLY_BITMAP_KEPT,
	TORN_AND_REORDERED
};

static void replay(uint8_t *file, const struct logged_op *op, bool torn)
{
	assert_int_equal(op->file, DISK_LAYER_FILE);
	for (size_t at = 0; at < op->size_bytes; at += SECTOR) {
		if (torn && random_below(2))
			continue;
		if (op->bytes)
			memcpy(file + op->offset + at, op->bytes + at, SECTOR);
		else
			memset(file + op->offset + at, 0, SECTOR);
	}
}

/* Leaves the layer as the medium might hold it after the first `cut` entries. */
static void cut_power(uint8_t *file, const struct layer_layout *layout, size_t cut, enum fate fate)
{
	size_t durable = 0;

	memset(file + layout->data_offset + WINDOW_START, 0, WINDOW_BYTES);
	memset(file + layout->bitmap_offset, 0, layout->bitmap_bytes);
	for (size_t i = 0; i < cut; i++) {
		if (host_log[i].kind == HOSTIO_SYNC)
			durable = MAX(durable, host_log[i].durable_count);
	}
	for (size_t i = 0; i < cut; i++) {
		if (i < durable || fate == KEPT ||
		    (fate == ONLY_BITMAP_KEPT && host_log[i].offset >= layout->bitmap_offset))
			replay(file, &host_log[i], false);
		else if (fate == TORN_AND_REORDERED)
			replay(file, &host_log[durable + random_below(cut - durable)], true);
	}
}

static bool sector_is_explained(const uint8_t *found, size_t sector, size_t cut)
{
	for (size_t i = CHANGE_COUNT; i--;) {
		const struct change *change = &changes[i];

		if (!covers(change, sector) || change->submitted_at > cut)
			continue;
		if (!memcmp(found, change->bytes + (sector - change->first) * SECTOR, SECTOR))
			return true;
		/* A discard may leave what was there. */
		if (change->flushed_at <= cut && change->job.request.kind == DISK_WRITE)
			return false;
	}
	return !memcmp(found, rig.image + sector * SECTOR, SECTOR);
}

static void check_cut(size_t cut)
{
	static uint8_t found[WINDOW_BYTES];

	assert_ok(rig_open(RIG_FAKE));
	assert_int_equal(rig_do(DISK_READ, 0, found, WINDOW_BYTES), 0);
	for (size_t sector = 0; sector < WINDOW_SECTORS; sector++) {
		if (!sector_is_explained(found + sector * SECTOR, sector, cut))
			fail_msg("sector %zu is wrong after a cut at entry %zu", sector, cut);
	}
}

TEST(all_that_was_flushed_survives_a_cut_at_any_point_and_nothing_else_changes)
{
	FOR_SEEDS (12) {
		record_workload();
		struct layer_layout layout = rig.disk.layout;
		size_t file_bytes = layout.bitmap_offset + layout.bitmap_bytes;
		uint8_t *file = mmap(NULL, file_bytes, PROT_READ | PROT_WRITE, MAP_SHARED,
				     rig.config.layer_fd, 0);

		assert_true(file != MAP_FAILED && host_log_count > CHANGE_COUNT);
		for (size_t cut = 0; cut <= host_log_count; cut++) {
			for (unsigned fate = LOST; fate <= TORN_AND_REORDERED + 1; fate++) {
				cut_power(file, &layout, cut, MIN(fate, TORN_AND_REORDERED));
				check_cut(cut);
			}
		}
		munmap(file, file_bytes);
	}
	forget_log();
}

int main(void)
{
	return check_run(NULL, rig_destroy);
}
