/* The detach keys are found in typed input, and all else reaches the guest. */
#include "tests/support/check.h"
#include "tools/tinyvm/terminal.h"

#define CTRL_P "\020"
#define CTRL_Q "\021"

static struct key_watch watch;
static struct buf out;

static void setup(void)
{
	watch = (struct key_watch){.keys = 0x1110};
}

static void teardown(void)
{
	buf_free(&watch.held);
	buf_free(&out);
}

static bool type(const char *text)
{
	return key_watch_scan(&watch, (const uint8_t *)text, strlen(text), &out);
}

static const char *passed_on(void)
{
	buf_printf(&out, "%s", "");
	return (char *)buf_data(&out);
}

TEST(the_keys_detach_across_reads_and_are_not_passed_on)
{
	assert_false(type("ls" CTRL_P));
	assert_true(type(CTRL_Q));
	assert_string_equal(passed_on(), "ls");
}

TEST(a_false_start_is_passed_on_in_order)
{
	assert_true(type(CTRL_Q CTRL_P "x" CTRL_P CTRL_P CTRL_Q));
	assert_string_equal(passed_on(), CTRL_Q CTRL_P "x" CTRL_P);
}

TEST(keys_that_overlap_themselves_are_found_after_a_false_start)
{
	watch.keys = 0x111010;
	assert_true(type(CTRL_P CTRL_P "x\033[112;5u" CTRL_P CTRL_P CTRL_Q));
	assert_string_equal(passed_on(), CTRL_P CTRL_P "x\033[112;5u");
}

TEST(a_false_start_of_several_keys_is_passed_on_only_as_far_as_it_is_false)
{
	watch.keys = 'a' | 'a' << 8 | 'b' << 16 | 'c' << 24;
	assert_true(type("aabaaabc"));
	assert_string_equal(passed_on(), "aaba");
}

TEST(a_first_key_on_its_own_is_passed_on_after_a_while)
{
	assert_false(type(CTRL_P));
	assert_true(watch.release_ns > 0);
	key_watch_release(&watch, &out);
	assert_false(type(CTRL_Q));
	assert_string_equal(passed_on(), CTRL_P CTRL_Q);
}

TEST(the_keys_work_while_a_program_has_extended_key_reports_on)
{
	assert_true(type("\033[112;5ux\033[112;5u\033[27;5;113~"));
	assert_string_equal(passed_on(), "\033[112;5ux");
}

TEST(with_no_keys_every_byte_is_passed_on)
{
	watch.keys = 0;
	assert_false(key_watch_scan(&watch, (const uint8_t *)"\0" CTRL_P CTRL_Q, 3, &out));
	assert_int_equal(buf_size(&out), 3);
}

int main(void)
{
	return check_run(setup, teardown);
}
