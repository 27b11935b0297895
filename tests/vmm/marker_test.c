/* The boot marker's forms, and a text on the console against a plain search. */
#include "tests/support/check.h"
#include "vmm/vm.h"

static unsigned reached_count;

static void count(void)
{
	reached_count++;
}

static void begin(struct marker *marker, const char *text)
{
	reached_count = 0;
	marker_init(marker, text, count);
}

static void print(struct marker *marker, const char *text)
{
	while (*text)
		marker_take_output(marker, (uint8_t)*text++);
}

TEST(the_byte_or_the_word_marks_the_boot_once)
{
	struct marker marker;

	begin(&marker, "");
	marker_take_write(&marker, 122);
	assert_int_equal(reached_count, 0);
	marker_take_write(&marker, 123);
	print(&marker, "tinyvm-boot-marker");
	assert_int_equal(reached_count, 1);
	begin(&marker, "");
	print(&marker, "# tinyvm-boot-marker");
	assert_int_equal(reached_count, 1);
}

TEST(a_text_of_the_users_own_replaces_both)
{
	struct marker marker;

	begin(&marker, "login:");
	marker_take_write(&marker, 123);
	print(&marker, "tinyvm-boot-marker login");
	assert_int_equal(reached_count, 0);
	print(&marker, ":");
	assert_int_equal(reached_count, 1);
}

TEST(a_text_is_noticed_at_its_first_end)
{
	FOR_SEEDS (300) {
		char text[8] = "", output[65] = "";
		struct marker marker;

		for (size_t i = 1 + random_below(sizeof(text) - 1); i--;)
			text[i] = "ab"[random_below(2)];
		begin(&marker, text);
		for (size_t i = 0; i < sizeof(output) - 1; i++) {
			output[i] = "ab"[random_below(2)];
			print(&marker, output + i);
			assert_int_equal(reached_count, strstr(output, text) != NULL);
		}
	}
}

int main(void)
{
	return check_run(NULL, NULL);
}
