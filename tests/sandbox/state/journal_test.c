/* A sandbox's log: rotation, torn tails and a full disk. */
#include <sys/resource.h>

#include "sandbox/state/journal.h"
#include "sandbox/state/store.h"
#include "tests/support/check.h"

static struct journal journal;
static struct buf heard;
static int dir_fd;

static void setup(void)
{
	dir_fd = open(".", O_RDONLY | O_DIRECTORY);
	journal_init(&journal, dir_fd, false);
}

static void teardown(void)
{
	close_fd(&journal.fd);
	close_fd(&dir_fd);
	buf_free(&heard);
}

static int append(uint16_t type, const void *payload, size_t size_bytes)
{
	return journal_append(&journal, type, (struct reader){payload, size_bytes, false},
			      &check_err);
}

static int remark(const char *text)
{
	return append(JOURNAL_REMARK, text, strlen(text));
}

static const char *read_from(const char *file, uint64_t *offset)
{
	struct journal_reader reader = {open(file, O_RDONLY), .offset = *offset};
	tinyvm_event entry;
	uint64_t time_ns;
	int found;

	buf_free(&heard);
	while ((found = journal_next(&reader, &time_ns, &entry, &check_err)) > 0) {
		assert_true(time_ns > 0);
		buf_printf(&heard, "%u:%.*s ", entry.session, (int)MIN(entry.size, 8), entry.data);
	}
	*offset = reader.offset;
	close(reader.fd);
	buf_free(&reader.in);
	assert_ok(found);
	return buf_size(&heard) ? (char *)buf_data(&heard) : "";
}

static const char *read_all(const char *file)
{
	return read_from(file, &(uint64_t){0});
}

static void reopen_after_crash(void)
{
	close_fd(&journal.fd);
	journal_init(&journal, dir_fd, true);
}

TEST(a_follower_gets_each_entry_once)
{
	uint64_t offset = 0;

	assert_ok(remark("one"));
	assert_string_equal(read_from(STORE_LOG, &offset), "0:one ");
	assert_ok(append(LINK_SESSION_OUTPUT, "\7\0\0\0\1two", 8));
	assert_string_equal(read_from(STORE_LOG, &offset), "7:two ");
	assert_string_equal(read_from(STORE_LOG, &offset), "");
}

TEST(a_guests_entry_that_is_short_unknown_or_claims_to_be_ours_is_skipped)
{
	assert_ok(append(LINK_SESSION_OUTPUT, "\0\0\0\0\2fake", 9));
	assert_ok(append(LINK_SESSION_ENDED, "\1\0\0\0\0", 5));
	assert_ok(append(LINK_SESSION_STARTED, NULL, 0));
	assert_ok(append(999, "\1\0\0\0", 4));
	assert_ok(remark("real"));
	assert_string_equal(read_all(STORE_LOG), "0:real ");
}

TEST(a_flood_keeps_two_files_of_whole_entries_with_the_newest_last)
{
	static char entry[FRAME_MAX_BYTES];
	const int per_file = JOURNAL_FILE_BYTES / sizeof(entry) + 1;

	for (int i = 0; i <= 2 * per_file; i++) {
		snprintf(entry, sizeof(entry), "%d", i - per_file);
		assert_ok(append(JOURNAL_REMARK, entry, sizeof(entry)));
		assert_true(journal.size_bytes < JOURNAL_FILE_BYTES + 2 * sizeof(entry));
	}
	assert_memory_equal(read_all(STORE_OLD_LOG), "0:0 0:1 ", 8);
	assert_int_equal(strtol(read_all(STORE_LOG) + 2, NULL, 10), per_file);
}

TEST(a_tail_torn_at_any_byte_is_cut_off_and_the_log_goes_on)
{
	const off_t first_end = 12 + 16 + 3, second_end = first_end + 16 + 3;

	for (off_t size = 0; size < second_end; size++) {
		unlink(STORE_LOG);
		reopen_after_crash();
		assert_ok(remark("one"));
		assert_ok(remark("two"));
		assert_int_equal(truncate(STORE_LOG, size), 0);
		/* A file system may have stored the new length but not the bytes. */
		if (size == first_end)
			assert_int_equal(truncate(STORE_LOG, 4096), 0);
		reopen_after_crash();
		assert_ok(remark("new"));
		assert_string_equal(read_all(STORE_LOG),
				    size < first_end ? "0:new " : "0:one 0:new ");
	}
}

TEST(a_new_log_that_a_power_cut_left_as_zeros_is_empty_and_spares_the_old_one)
{
	assert_ok(remark("old"));
	assert_int_equal(rename(STORE_LOG, STORE_OLD_LOG), 0);
	file_put_bytes(STORE_LOG, (char[4096]){0}, 4096);
	assert_string_equal(read_all(STORE_LOG), "");
	reopen_after_crash();
	assert_ok(remark("new"));
	assert_string_equal(read_all(STORE_OLD_LOG), "0:old ");
	assert_string_equal(read_all(STORE_LOG), "0:new ");
}

TEST(a_log_of_another_format_is_set_aside)
{
	file_put(STORE_LOG, "something else entirely");
	reopen_after_crash();
	assert_ok(remark("new"));
	assert_string_equal(read_all(STORE_LOG), "0:new ");
	assert_string_equal(file_text(STORE_OLD_LOG), "something else entirely");
}

TEST(no_changed_bit_in_the_head_of_an_entry_hides_a_later_one_in_silence)
{
	/* The second entry's size and version. */
	static const off_t places[] = {31, 32, 33, 34, 37, 38};

	for (size_t bit = 0; bit < 8 * ARRAY_SIZE(places); bit++) {
		unlink(STORE_LOG);
		reopen_after_crash();
		assert_ok(remark("one") | remark("two") | remark("three") | remark("last"));
		AUTO_CLOSE int fd = open(STORE_LOG, O_RDWR);
		uint8_t byte;

		assert_int_equal(pread(fd, &byte, 1, places[bit / 8]), 1);
		byte ^= 1 << bit % 8;
		assert_int_equal(pwrite(fd, &byte, 1, places[bit / 8]), 1);
		reopen_after_crash();
		assert_ok(remark("new"));
		assert_string_equal(read_all(STORE_LOG), "0:new ");
		const char *all = read_all(STORE_OLD_LOG);

		assert_non_null(strstr(all, "0:the log  "));
		assert_true(bit < 8 || strstr(all, "0:three 0:last "));
	}
}

TEST(a_full_disk_loses_one_entry_and_leaves_the_log_whole)
{
	struct rlimit before;

	assert_ok(remark("one"));
	getrlimit(RLIMIT_FSIZE, &before);
	setrlimit(RLIMIT_FSIZE, &(struct rlimit){journal.size_bytes + 30, before.rlim_max});
	int result = remark("an entry that fits only in part");

	setrlimit(RLIMIT_FSIZE, &before);
	assert_fails(result, "cannot write the log");
	assert_ok(remark("two"));
	assert_string_equal(read_all(STORE_LOG), "0:one 0:two ");
}

int main(void)
{
	return check_run(setup, teardown);
}
