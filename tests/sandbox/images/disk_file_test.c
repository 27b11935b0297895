/* Files that will not do as images are named for what they are. */
#include <sys/stat.h>

#include "sandbox/images/disk_file.h"
#include "tests/support/check.h"

static uint8_t disk[8 * KIB];

static int check(const char *path)
{
	uint64_t size_bytes = 0;
	AUTO_CLOSE int fd = image_open_disk("image", path, false, &size_bytes, &check_err);

	return fd < 0 ? -1 : image_check_root(fd, path, size_bytes, &check_err);
}

static int check_disk(size_t size_bytes)
{
	file_put_bytes("a.img", disk, size_bytes);
	return check("a.img");
}

static void setup(void)
{
	memset(disk, 0, sizeof(disk));
}

TEST(other_formats_are_named_and_left_untouched)
{
	static const struct {
		size_t offset;
		const char *bytes, *complaint;
	} cases[] = {
		{0, "QFI\xfb", "qcow2 file, not a raw ext4 file system; convert it"},
		{257, "ustar", "tar archive"},
		{0, "\x1f\x8b", "gzip"},
		{510, "\x55\xaa", "partitioned disk"},
		{510, "\x55\xaa..HdrS", "is a kernel"},
		{0, "", "holds no ext4"},
	};

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		setup();
		memcpy(disk + cases[i].offset, cases[i].bytes, strlen(cases[i].bytes));
		assert_fails(check_disk(sizeof(disk)), cases[i].complaint);
		assert_memory_equal(file_text("a.img"), disk, sizeof(disk));
	}
}

TEST(what_is_missing_empty_or_no_file_is_refused_without_waiting)
{
	assert_fails(check("none.img"), "none.img does not exist");
	assert_fails(check("."), "is a directory");
	assert_int_equal(mkfifo("pipe", 0600), 0);
	assert_fails(check("pipe"), "is a pipe");
	assert_fails(check_disk(0), "is empty");
	assert_fails(check_disk(511), "holds no ext4");
}

TEST(ext4_passes_whatever_its_first_bytes_but_not_when_truncated)
{
	memcpy(disk, (uint8_t[]){'Q', 'F', 'I', 0xfb}, 4);
	memcpy(disk + 0x438, (uint8_t[]){0x53, 0xef}, 2);
	disk[0x404] = 2; /* blocks */
	disk[0x418] = 2; /* of 4 KiB */
	disk[0x550] = 1; /* their high half, which counts only with the feature below */
	assert_ok(check_disk(sizeof(disk)));
	assert_fails(check_disk(sizeof(disk) - 1), "it has 1 of its 2 blocks");
	disk[0x460] = 0x80;
	assert_fails(check_disk(sizeof(disk)), "truncated");
}

TEST(readers_share_a_disk_and_a_writer_has_it_alone_by_any_name)
{
	uint64_t size_bytes;

	file_put_bytes("a.img", disk, sizeof(disk));
	assert_int_equal(symlink("a.img", "link"), 0);
	for (int modes = 0; modes < 4; modes++) {
		AUTO_CLOSE int first =
			image_open_disk("disk", "a.img", modes & 1, &size_bytes, &check_err);
		AUTO_CLOSE int second =
			image_open_disk("disk", "link", modes & 2, &size_bytes, &check_err);

		assert_ok(first);
		if (modes)
			assert_fails(second, "is in use");
		else
			assert_ok(second);
	}
}

int main(void)
{
	return check_run(setup, NULL);
}
