/* Text stays text in every report. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "tools/bench/bench.h"
#include "tools/bench/escape.h"

static void assert_csv(const char *text, const char *expected)
{
	AUTO_BUF struct buf out = {0};

	escape_csv(&out, text);
	assert_string_equal(buf_data(&out), expected);
}

static void assert_xml(const char *text, size_t max_characters, const char *expected)
{
	AUTO_BUF struct buf out = {0};

	escape_xml(&out, text, max_characters);
	assert_string_equal(buf_data(&out), expected);
}

static void a_csv_field_holds_commas_and_quotes_on_one_line(void **state)
{
	(void)state;
	assert_csv("", "\"\"");
	assert_csv("a,\"é\"\r\nb", "\"a,\"\"é\"\"??b\"");
}

static void a_csv_field_is_never_a_formula(void **state)
{
	(void)state;
	assert_csv("=1+1", "\"'=1+1\"");
	assert_csv("--net none", "\"'--net none\"");
	assert_csv(" @sum", "\"' @sum\"");
	assert_csv("\t+1", "\"?+1\"");
}

static void xml_text_has_no_markup_and_no_forbidden_character(void **state)
{
	(void)state;
	assert_xml("<a b='\"'>&", 80, "&#60;a b=&#39;&#34;&#39;&#62;&#38;");
	assert_xml("\x01\xff\xef\xbf\xbf日", 80, "???日");
}

static void xml_text_is_cut_between_characters(void **state)
{
	(void)state;
	assert_xml("日本語", 3, "日本語");
	assert_xml("日本語&", 3, "日本…");
}

static void a_quoted_command_line_splits_back_into_its_words(void **state)
{
	static const char *const given[] = {"sh", "-c", "it's $HOME; *", "", "--mem=1G"};
	AUTO_RECORD struct record words = {0}, again = {0};
	AUTO_BUF struct buf line = {0};
	struct error err;

	(void)state;
	for (size_t i = 0; i < ARRAY_SIZE(given); i++)
		record_add(&words, RECORD_TEXT, "word", given[i]);
	escape_shell(&line, &words);
	assert_int_equal(split_words((const char *)buf_data(&line), &again, &err), 0);
	for (size_t i = 0; i < ARRAY_SIZE(given); i++)
		assert_string_equal(record_get(&again, "word", i), given[i]);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_csv_field_holds_commas_and_quotes_on_one_line),
		cmocka_unit_test(a_csv_field_is_never_a_formula),
		cmocka_unit_test(xml_text_has_no_markup_and_no_forbidden_character),
		cmocka_unit_test(xml_text_is_cut_between_characters),
		cmocka_unit_test(a_quoted_command_line_splits_back_into_its_words),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
