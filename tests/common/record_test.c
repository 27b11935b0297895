/* Records, and their JSON. */
#include "common/record.h"
#include "tests/support/check.h"

static tinyvm_record record;

static void teardown(void)
{
	record_clear(&record);
}

static void expect_json(const char *expected)
{
	AUTO_FREE char *json = tinyvm_record_json(&record, &check_err);

	assert_string_equal(json, expected);
}

TEST(removing_a_key_keeps_the_others_in_order)
{
	const char *value;

	record_remove(&record, "a");
	record_add(&record, RECORD_ITEM, "a", "1");
	record_add_number(&record, "ab", UINT64_MAX);
	record_add(&record, RECORD_ITEM, "a", "2");
	record_add_text(&record, "c", "%s", "");
	assert_string_equal(tinyvm_record_get(&record, "a", 1), "2");
	record_remove(&record, "a");
	assert_int_equal(record_number(&record, "ab"), UINT64_MAX);
	assert_string_equal(tinyvm_record_entry(&record, 1, &value), "c");
	assert_null(tinyvm_record_entry(&record, 2, &value));
}

TEST(entries_that_are_cut_short_are_refused)
{
	static const uint8_t entry[] = "tkey\0value";

	for (size_t size = 1; size <= sizeof(entry); size++)
		assert_int_equal(
			record_add_all(&record, "in.", (struct reader){entry, size, false}),
			size == sizeof(entry));
	assert_string_equal(record_text(&record, "in.key"), "value");
}

TEST(json_gathers_lists_and_groups)
{
	expect_json("{\n}");
	record_add_number(&record, "time.a", 1);
	record_add(&record, RECORD_ITEM, "list", "x");
	record_add(&record, RECORD_LITERAL, "time.b", "true");
	record_add(&record, RECORD_ITEM, "list", "{");
	expect_json(
		"{\n  \"time\": {\n    \"a\": 1,\n    \"b\": true\n  },\n  \"list\": [\"x\", \"{\"]\n}");
}

TEST(outside_text_cannot_break_out_of_json)
{
	record_add(&record, RECORD_LITERAL, "k\"", "1, \"b\": 2");
	record_add(&record, RECORD_LITERAL, "n", "007");
	record_add(&record, RECORD_TEXT, "t", "\\\n\x7f\xc2\x9bé\xff\xc2");
	expect_json("{\n  \"k\\\"\": \"1, \\\"b\\\": 2\",\n  \"n\": \"007\",\n"
		    "  \"t\": \"\\\\\\u000a\\u007f\\u009bé\\ufffd\\ufffd\"\n}");
}

int main(void)
{
	return check_run(NULL, teardown);
}
