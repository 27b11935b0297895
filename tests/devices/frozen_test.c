/* Frozen layers: a chain of snapshots against a model. */
#include <sys/mman.h>

#include "tests/devices/disk_rig.h"

static uint8_t model[WINDOW_BYTES];

static void write_at_random(uint8_t *copy)
{
	size_t offset = SECTOR * random_below(WINDOW_SECTORS);
	size_t size_bytes = SECTOR * (1 + random_below(12));

	size_bytes = MIN(size_bytes, WINDOW_BYTES - offset);
	random_fill(copy + offset, size_bytes);
	assert_int_equal(rig_do(DISK_WRITE, offset, copy + offset, size_bytes), 0);
}

static int freeze(void)
{
	int fd = memfd_create("frozen", MFD_CLOEXEC);

	assert_ok(layer_format(fd, rig.config.size_bytes, &check_err));
	assert_int_equal(disk_freeze(&rig.disk, fd), 0);
	return fd;
}

/* Takes the frozen layer, and puts an empty one over it. */
static int become_clone(int frozen_fd)
{
	if (rig.config.has_frozen)
		close(rig.config.frozen_fd);
	rig.config.has_frozen = true;
	rig.config.frozen_fd = rig.files[DISK_FROZEN_FILE] = frozen_fd;
	rig.config.throwaway = random_below(2);
	assert_int_equal(ftruncate(rig.config.layer_fd, 0), 0);
	if (!rig.config.throwaway)
		assert_ok(layer_format(rig.config.layer_fd, rig.config.size_bytes, &check_err));
	return rig_open(RIG_FAKE);
}

static void setup(void)
{
	rig_create(RIG_THROWAWAY);
	assert_ok(rig_open(RIG_FAKE));
	memcpy(model, rig.image, WINDOW_BYTES);
}

TEST(each_clone_in_a_chain_has_the_disk_as_it_was_frozen)
{
	static uint8_t afterwards[WINDOW_BYTES];

	FOR_SEEDS (scaled(20, 500)) {
		setup();
		for (int link = 0; link < 6; link++) {
			for (unsigned writes = random_below(4); writes; writes--)
				write_at_random(model);
			rig_expect_window(model);
			int frozen_fd = freeze();

			write_at_random(afterwards);
			assert_ok(become_clone(frozen_fd));
			rig_expect_window(model);
		}
		close(rig.config.frozen_fd);
	}
}

TEST(a_frozen_layer_of_another_disk_is_refused)
{
	int fd = memfd_create("frozen", MFD_CLOEXEC);

	assert_ok(layer_format(fd, rig.config.size_bytes + SECTOR, &check_err));
	assert_fails(become_clone(fd), "another size");
}

int main(void)
{
	return check_run(setup, rig_destroy);
}
