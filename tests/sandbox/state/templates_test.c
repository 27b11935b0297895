/* The cache of templates: one maker at a time, whole files only, and its bounds. */
#include "sandbox/state/templates.h"

#include <sys/stat.h>

#include "common/io.h"
#include "tests/support/check.h"

static struct store home;

static void setup(void)
{
	snprintf(home.home, sizeof(home.home), "%s", scratch_path("home"));
}

static struct template_file named(uint32_t number)
{
	AUTO_BUF struct buf shape = {0};
	struct template_file entry;

	buf_put_u32(&shape, number);
	template_name(&entry, &home, 128 * MIB, &shape);
	return entry;
}

static const char *path_of(uint32_t number, const char *suffix)
{
	static char path[PATH_MAX];
	struct template_file entry = named(number);

	snprintf(path, sizeof(path), "home/templates/%s%s", entry.name, suffix);
	return path;
}

static void make(uint32_t number)
{
	struct template_file entry = named(number);

	assert_ok(template_claim(&entry, 0, &check_err));
	assert_int_equal(io_write_all(entry.draft_fd, "whole", 5), 0);
	assert_ok(template_commit(&entry, &check_err));
}

static bool is_usable(uint32_t number)
{
	struct template_file entry = named(number);
	AUTO_CLOSE int fd = template_open(&entry);

	return fd >= 0;
}

static void set_last_use(uint32_t number, time_t seconds)
{
	const struct timespec times[] = {{.tv_sec = seconds}, {.tv_nsec = UTIME_OMIT}};

	assert_int_equal(utimensat(AT_FDCWD, path_of(number, ""), times, 0), 0);
}

TEST(a_template_has_one_maker_and_is_usable_only_once_committed)
{
	struct template_file first = named(1), second = named(1);

	assert_ok(template_claim(&first, 0, &check_err));
	assert_int_equal(template_claim(&second, 0, &check_err), -1);
	assert_int_equal(check_err.code, EBUSY);
	assert_false(is_usable(1));
	assert_ok(template_commit(&first, &check_err));
	assert_true(is_usable(1));
	assert_false(is_usable(2));
	assert_int_equal(template_claim(&second, 0, &check_err), -1);
	assert_int_equal(check_err.code, EEXIST);
	assert_int_equal(access(path_of(1, ".new"), F_OK), -1);
}

TEST(a_template_that_was_written_or_cut_is_made_again)
{
	make(1);
	file_put(path_of(1, ""), "other");
	assert_false(is_usable(1));
	make(1);
	assert_true(is_usable(1));
	assert_int_equal(truncate(path_of(1, ""), 1), 0);
	assert_false(is_usable(1));
	make(1);
	assert_string_equal(file_text(path_of(1, "")), "whole");
}

TEST(a_fifo_in_its_place_holds_nothing_up)
{
	make(2);
	assert_int_equal(mkfifo(path_of(1, ""), 0600), 0);
	assert_false(is_usable(1));
	make(1);
	assert_true(is_usable(1));
}

TEST(a_dead_makers_draft_is_emptied_or_deleted)
{
	make(1);
	file_put(path_of(2, ".new"), "half of a longer one");
	file_put(path_of(3, ".new"), "half");
	make(2);
	assert_string_equal(file_text(path_of(2, "")), "whole");
	assert_int_equal(access(path_of(3, ".new"), F_OK), -1);
}

TEST(none_is_begun_on_a_disk_with_little_room)
{
	struct template_file entry = named(1);

	assert_fails(template_claim(&entry, UINT64_MAX, &check_err), "No space left");
	assert_int_equal(access(path_of(1, ".new"), F_OK), -1);
}

TEST(the_least_recently_used_one_makes_way)
{
	for (uint32_t number = 0; number < TEMPLATES_MAX_COUNT; number++) {
		make(number);
		set_last_use(number, 1000 + number);
	}
	assert_true(is_usable(0));
	make(TEMPLATES_MAX_COUNT);
	for (uint32_t number = 0; number <= TEMPLATES_MAX_COUNT; number++)
		assert_int_equal(is_usable(number), number != 1);
}

TEST(emptying_lists_them_and_foils_a_maker)
{
	AUTO_RECORD struct record removed = {0};
	struct template_file late = named(2);

	templates_empty(&home, &removed);
	assert_null(record_get(&removed, "removed", 0));
	make(1);
	assert_ok(template_claim(&late, 0, &check_err));
	templates_empty(&home, &removed);
	assert_contains(record_get(&removed, "removed", 1), "templates/128M-");
	assert_fails(template_commit(&late, &check_err), "cannot keep a template");
	assert_int_equal(rmdir("home/templates"), 0);
}

int main(void)
{
	return check_run(setup, NULL);
}
