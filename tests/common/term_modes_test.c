/* Terminal modes are followed through a program's output. */
#include "common/term_modes.h"
#include "tests/support/check.h"

static void expect(const char *output, const char *replayed, const char *undone)
{
	for (size_t cut = 0; cut <= strlen(output); cut++) {
		AUTO_BUF struct buf replay = {0}, undo = {0};
		struct term_modes modes = {0};

		term_modes_scan(&modes, (const uint8_t *)output, cut);
		term_modes_scan(&modes, (const uint8_t *)output + cut, strlen(output) - cut);
		term_modes_replay(&modes, &replay);
		term_modes_undo(&modes, &undo);
		assert_string_equal(buf_size(&replay) ? (char *)buf_data(&replay) : "", replayed);
		assert_string_equal(buf_size(&undo) ? (char *)buf_data(&undo) : "", undone);
	}
}

TEST(modes_are_replayed_and_undone_wherever_the_output_is_cut)
{
	expect("a\033[?1049h\033[?25lb", "\033[?1049h\033[?25l", "\033[?1049l\033[?25h");
	expect("\033[?1000;9;1006h", "\033[?1000h\033[?1006h", "\033[?1000l\033[?1006l");
}

TEST(a_mode_that_was_put_back_needs_nothing)
{
	expect("\033[?2004h\033[?2004l\033[?25h", "", "");
}

TEST(queries_other_sequences_and_huge_numbers_change_nothing)
{
	expect("\033[?2026$ph \033[1049h [?1049h \033[?4294968345h", "", "");
}

TEST(an_escape_abandons_the_sequence_before_it)
{
	expect("\033[?1049;\033\033[?2004h", "\033[?2004h", "\033[?2004l");
}

int main(void)
{
	return check_run(NULL, NULL);
}
