/* Records, and their JSON. */
#include "common/json.h"
#include "tests/support/check.h"

static struct record record;

static void teardown(void)
{
	record_clear(&record);
}

static void expect_json(const char *expected)
{
	AUTO_FREE char *text = record_to_json(&record, &check_err);
	json_auto_t *parsed = json_loads(text, 0, NULL);
	AUTO_FREE char *compact = json_dumps(parsed, JSON_COMPACT | JSON_ENSURE_ASCII);

	assert_string_equal(compact, expected);
	for (const char *each = text; *each; each++)
		assert_true(*each == '\n' || (*each >= ' ' && !(*each & 0x80)));
}

TEST(removing_a_key_keeps_the_others_in_order)
{
	struct record_entry entry;

	record_remove(&record, "a");
	record_add(&record, RECORD_ITEM, "a", "1");
	record_add_number(&record, "ab", UINT64_MAX);
	record_add(&record, RECORD_ITEM, "a", "2");
	record_add_text(&record, "c", "%s", "");
	assert_string_equal(record_get(&record, "a", 1), "2");
	record_remove(&record, "a");
	assert_int_equal(record_number(&record, "ab"), UINT64_MAX);
	struct reader all = record_reader(&record);

	assert_true(record_next(&all, &entry) && record_next(&all, &entry));
	assert_string_equal(entry.key, "c");
	assert_false(record_next(&all, &entry));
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
	expect_json("{}");
	record_add_number(&record, "time.a", 1);
	record_add(&record, RECORD_ITEM, "list", "x");
	record_add(&record, RECORD_LITERAL, "time.b", "true");
	record_add(&record, RECORD_ITEM, "list", "{");
	expect_json("{\"time\":{\"a\":1,\"b\":true},\"list\":[\"x\",\"{\"]}");
}

TEST(outside_text_cannot_break_out_of_json)
{
	record_add(&record, RECORD_LITERAL, "k\"", "1, \"b\": 2");
	record_add(&record, RECORD_LITERAL, "n", "007");
	record_add(&record, RECORD_TEXT, "t", "\\\n\x7f\xc2\x9bé\xff\xc2");
	record_add_number(&record, "huge", UINT64_MAX);
	expect_json(
		"{\"k\\\"\":\"1, \\\"b\\\": 2\",\"n\":\"007\","
		"\"t\":\"\\\\\\n\x7f\\u009B\\u00E9\\uFFFD\\uFFFD\",\"huge\":\"18446744073709551615\"}");
}

int main(void)
{
	return check_run(NULL, teardown);
}
