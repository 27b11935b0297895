/* Which lines of a full-screen session its reader is taken to have seen. */
#include "services/screen/screen.h"

#include "tests/support/check.h"

static struct screen *screen;
static struct buf lines;
static uint64_t clock_ms;

static void begin(void)
{
	screen = screen_new();
	screen_resize(screen, clock_ms = 0, 4, 20, &lines);
}

static void end(void)
{
	screen_free(screen);
	buf_free(&lines);
}

static void after(uint64_t delay_ms, const char *bytes)
{
	screen_write(screen, (clock_ms += delay_ms) * NS_PER_MS, bytes, strlen(bytes), &lines);
}

static const char *seen(void)
{
	static char text[256];

	screen_end(screen, &lines);
	*text = '\0';
	for (struct reader all = {buf_data(&lines), buf_size(&lines), false}; all.size_bytes;) {
		reader_u64(&all);
		snprintf(strchr(text, '\0'), sizeof(text) - strlen(text), "%s|",
			 reader_string(&all));
	}
	return text;
}

TEST(text_is_placed_where_the_cursor_was_sent)
{
	after(10,
	      "\033[?1049h\033[2;7Hworld\033[2;1Hhello\033[1;1H\033[1mtitle\033[m \xe2\x9c\x93");
	after(10, "\033[?1049lbye");
	assert_string_equal(seen(), "title \xe2\x9c\x93|hello world|bye|");
}

TEST(a_spinner_leaves_only_its_last_frame_and_a_standing_line_comes_once)
{
	char frame[64];

	for (int i = 0; i < 50; i++) {
		snprintf(frame, sizeof(frame), "\033[?25l\033[Hprompt\r\n\033[Kworking %d", i);
		after(100, frame);
	}
	assert_string_equal(seen(), "prompt|working 49|");
}

TEST(a_line_that_counts_the_seconds_comes_once_a_minute_and_at_its_end)
{
	char frame[64];

	for (int i = 0; i < 100; i++) {
		snprintf(frame, sizeof(frame), "\033[?25l\033[H\033[K%c Working (%ds)", "*+"[i % 2],
			 i);
		after(1000, frame);
	}
	assert_string_equal(seen(), "* Working (0s)|+ Working (59s)|+ Working (99s)|");
}

TEST(a_line_that_stood_for_a_while_is_kept_when_it_is_painted_over)
{
	after(10, "\033[Hquestion\r\n");
	after(2000, "\033[H\033[Kanswer\r\n");
	assert_string_equal(seen(), "question|answer|");
}

TEST(a_line_that_is_being_typed_comes_once_it_is_whole)
{
	after(10, "\033[H> ");
	after(2000, "he");
	after(2000, "llo");
	after(2000, "\r\n");
	assert_string_equal(seen(), "> hello|");
}

TEST(lines_that_scroll_away_are_kept_in_order_however_fast)
{
	after(10, "\033[H1\r\n2\r\n");
	after(1000, "3\r\n\xe4\xb8\xad x\r\n5\r\n6\r\n7\r\n8\r\n9");
	assert_string_equal(seen(), "1|2|3|\xe4\xb8\xad x|5|6|7|8|9|");
}

TEST(lines_that_a_repaint_moves_off_the_top_are_kept)
{
	after(10, "\033[?1049h\033[H1\r\n2\r\n3\r\n4");
	after(20, "\033[H3\r\n4\r\n5\r\n6");
	after(20, "\033[H5\r\n6\r\n7\r\n8");
	assert_string_equal(seen(), "1|2|3|4|5|6|7|8|");
}

int main(void)
{
	return check_run(begin, end);
}
