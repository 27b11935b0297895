/* Readers of a log that is being written and rotated. */
#include <poll.h>

#include "sandbox/state/journal.h"
#include "sandbox/state/store.h"
#include "tests/sandbox/client/fake_keeper.h"

#define NO_ENTRY (-1)
#define GAP (-2)

static tinyvm *vm;
static tinyvm_log *reader;
static struct journal journal;
static int written;

static void setup(void)
{
	fake_keeper_store(&(struct record){0});
	vm = tinyvm_open("box", &check_err);
	reader = tinyvm_log_open(vm, NULL, &check_err);
	assert_non_null(reader);
	journal_init(&journal, open("sandboxes/box", O_RDONLY | O_DIRECTORY), false);
	written = 0;
}

static void teardown(void)
{
	close_fd(&journal.fd);
	close_fd(&journal.dir_fd);
	tinyvm_log_close(reader);
	tinyvm_close(vm);
}

/* Each entry holds its own number. */
static void write_entry(bool rotate_first)
{
	if (rotate_first && written)
		journal.size_bytes = JOURNAL_FILE_BYTES;
	assert_ok(journal_append(&journal, JOURNAL_REMARK,
				 (struct reader){(uint8_t *)&written, sizeof(written), false},
				 &check_err));
	written++;
}

static int read_entry(void)
{
	const tinyvm_event *entry;
	uint64_t time_ns;
	int number = GAP, found = tinyvm_log_read(reader, &time_ns, &entry, 0, &check_err);

	assert_ok(found);
	if (found && entry->type != TINYVM_SKIPPED)
		memcpy(&number, entry->data, sizeof(number));
	return found ? number : NO_ENTRY;
}

static void reopen_at_cursor(void)
{
	tinyvm_log *next = tinyvm_log_open(vm, tinyvm_log_cursor(reader), &check_err);

	assert_non_null(next);
	tinyvm_log_close(reader);
	reader = next;
}

static bool has_news(void)
{
	return poll(&(struct pollfd){tinyvm_log_fd(reader, &check_err), POLLIN, 0}, 1, 0);
}

TEST(no_entry_comes_twice_and_none_is_lost_without_notice)
{
	bool may_skip = false;
	int expected = 1;

	write_entry(false);
	assert_int_equal(read_entry(), 0);
	FOR_SEEDS (3000) {
		uint32_t action = random_below(10);
		int number = action >= 5 ? read_entry() : GAP - 1;

		if (action < 4)
			write_entry(!random_below(3));
		if (action == 4)
			reopen_at_cursor();
		if (number == NO_ENTRY)
			assert_int_equal(expected, written);
		if (number >= 0) {
			assert_true(number == expected || (may_skip && number > expected));
			expected = number + 1;
		}
		may_skip = number == GAP || (may_skip && number < 0);
	}
}

TEST(a_reader_that_keeps_up_is_woken_for_each_entry_and_sees_no_gap)
{
	for (int i = 0; i < 6; i++) {
		has_news();
		assert_int_equal(read_entry(), NO_ENTRY);
		assert_false(has_news() && read_entry() != NO_ENTRY);
		assert_false(has_news());
		write_entry(i % 2);
		assert_true(has_news());
		assert_int_equal(read_entry(), i);
	}
}

TEST(a_deleted_sandboxs_last_entries_are_read_and_then_its_end)
{
	const tinyvm_event *entry;
	uint64_t time_ns;

	write_entry(false);
	assert_int_equal(read_entry(), 0);
	write_entry(false);
	assert_ok(tinyvm_remove(vm, &check_err));
	assert_int_equal(read_entry(), 1);
	assert_fails(tinyvm_log_read(reader, &time_ns, &entry, -1, &check_err), "is gone");
}

TEST(a_cursor_cannot_point_into_an_entry)
{
	char forged[64];

	write_entry(false);
	write_entry(false);
	assert_int_equal(read_entry(), 0);
	snprintf(forged, sizeof(forged), "%.*s-1d", (int)strcspn(tinyvm_log_cursor(reader), "-"),
		 tinyvm_log_cursor(reader));
	assert_null(tinyvm_log_open(vm, forged, &check_err));
	assert_contains(check_err.text, "not one of this log's");
	assert_null(tinyvm_log_open(vm, "yesterday", &check_err));
}

int main(void)
{
	return check_run(setup, teardown);
}
