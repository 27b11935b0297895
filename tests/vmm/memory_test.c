/* Guest RAM through saves, restores, sleeps and releases, against a plain copy. */
#include "vmm/memory.h"

#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "common/monitor_proto.h"
#include "tests/support/check.h"

/* It ends in part of a chunk. */
#define RAM_BYTES (3 * MEMORY_CHUNK_BYTES + MIB)

static struct memory memory;
static uint8_t model[RAM_BYTES], used[MEMORY_MAX_CHUNKS];

static void setup(void)
{
	assert_ok(memory_create(&memory, RAM_BYTES, &check_err));
	memset(model, 0, RAM_BYTES);
}

static void teardown(void)
{
	munmap(memory.host, RAM_BYTES);
	close_fd(&memory.pagemap_fd);
	memset(&memory, 0, sizeof(memory));
}

static int new_file(void)
{
	int fd = memfd_create("memory", MFD_CLOEXEC);

	assert_int_equal(ftruncate(fd, MONITOR_MEMORY_OFFSET + RAM_BYTES), 0);
	return fd;
}

static uint64_t stored_bytes(int fd)
{
	struct stat info;

	assert_int_equal(fstat(fd, &info), 0);
	return (uint64_t)info.st_blocks * 512;
}

/* At few places, so that zeros often land on what was written. */
static void write_at_random(void)
{
	size_t offset = MIB * random_below(RAM_BYTES / MIB),
	       size_bytes = 1 + random_below(3 * memory.page_bytes);

	if (random_below(3))
		random_fill(model + offset, size_bytes);
	else
		memset(model + offset, 0, size_bytes);
	memcpy(memory.host + offset, model + offset, size_bytes);
}

static void release_at_random(void)
{
	size_t offset = MIB * random_below(RAM_BYTES / MIB),
	       size_bytes = MIB * (1 + random_below(3));

	size_bytes = MIN(size_bytes, RAM_BYTES - offset);
	memory_release(&memory, memory.host + offset, size_bytes);
	memcpy(model + offset, memory.host + offset, size_bytes);
}

static void save(int fd)
{
	memset(used, 0, sizeof(used));
	assert_int_equal(memory_save(&memory, fd, used), 0);
}

static void save_while_changing(int fd)
{
	memset(used, 0, sizeof(used));
	for (size_t chunk = random_below(memory.chunk_count + 1); chunk < memory.chunk_count;
	     chunk++) {
		assert_int_equal(memory_save_ahead(&memory, fd, used, chunk), 0);
		if (random_below(4))
			write_at_random();
		else
			release_at_random();
	}
	assert_int_equal(memory_save(&memory, fd, used), 0);
}

TEST(it_matches_a_model)
{
	FOR_SEEDS (scaled(10, 300)) {
		AUTO_CLOSE int sleep_fd = new_file(), saved_fd = -1;

		for (int step = 0; step < 24; step++) {
			unsigned choice = random_below(8);

			if (choice < 4) {
				write_at_random();
			} else if (choice == 4) {
				release_at_random();
			} else if (choice == 5) {
				assert_int_equal(memory_update(&memory, sleep_fd, -1, used), 0);
				assert_int_equal(memory_put_away(&memory, sleep_fd, used), 0);
			} else if (choice == 6) {
				size_t chunk = random_below(memory.chunk_count);

				assert_int_equal(memory_copy_chunk(&memory, chunk), 0);
			} else {
				int fd = new_file();

				save_while_changing(fd);
				assert_int_equal(memory_map(&memory, fd, used), 0);
				close_fd(&saved_fd);
				saved_fd = fd;
			}
		}
		assert_int_equal(memcmp(memory.host, model, RAM_BYTES), 0);
		teardown();
		setup();
	}
}

TEST(a_chunk_that_a_clone_frees_is_not_saved_again)
{
	AUTO_CLOSE int first_fd = new_file(), second_fd = new_file();

	memory.host[0] = memory.host[MEMORY_CHUNK_BYTES] = 1;
	save(first_fd);
	assert_int_equal(memory_map(&memory, first_fd, used), 0);
	memory_release(&memory, memory.host, MEMORY_CHUNK_BYTES);
	save(second_fd);
	assert_memory_equal(used, "\0\1\0\0", 4);
	assert_int_equal(stored_bytes(second_fd), memory.page_bytes);
}

TEST(a_sleeping_clone_copies_only_the_chunks_that_it_has_changed)
{
	AUTO_CLOSE int snapshot_fd = new_file(), sleep_fd = new_file();

	memset(memory.host, 1, RAM_BYTES);
	memset(model, 1, RAM_BYTES);
	save(snapshot_fd);
	assert_int_equal(memory_map(&memory, snapshot_fd, used), 0);
	for (size_t changed = 0; changed < 3; changed++) {
		assert_int_equal(memory_update(&memory, sleep_fd, -1, used), 0);
		assert_int_equal(memory_put_away(&memory, sleep_fd, used), 0);
		assert_int_equal(stored_bytes(sleep_fd), changed * MEMORY_CHUNK_BYTES);
		assert_int_equal(memcmp(memory.host, model, RAM_BYTES), 0);
		memory.host[changed * MEMORY_CHUNK_BYTES] = model[changed * MEMORY_CHUNK_BYTES] = 2;
	}
}

TEST(news_cancels_a_sleep_and_loses_nothing)
{
	AUTO_CLOSE int fd = new_file(), news_fd = eventfd(1, EFD_CLOEXEC);

	memory.host[0] = 1;
	assert_int_equal(memory_update(&memory, fd, news_fd, used), -1);
	assert_int_equal(errno, ECANCELED);
	assert_int_equal(memory.host[0], 1);
}

int main(void)
{
	return check_run(setup, teardown);
}
