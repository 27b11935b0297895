/* Plays a session on libvterm's screen, and compares that screen from one moment to the next. */
#include "services/screen/screen.h"

#include <string.h>
#include <vterm.h>

#include "contracts/screen_proto.h"

/* For a log that does not say. Too large a screen garbles less than one that is too small. */
#define DEFAULT_ROWS 60
#define DEFAULT_COLUMNS 240
#define MAX_ROWS 500
#define MAX_COLUMNS 1000
#define MAX_LINE_BYTES (MAX_COLUMNS * VTERM_MAX_CHARS_PER_CELL * 6)
#define LEGIBLE_NS (500 * NS_PER_MS)
/* Of a line that only counts or blinks, such as "Working (12s)", one state in so long is told. */
#define TICKER_NS (60 * NS_PER_S)
/* Output that comes closer together than this is one repaint, and its middle was never seen. */
#define REPAINT_NS (5 * NS_PER_MS)

struct line {
	char *text; /* NULL if it is blank */
	uint64_t since_ns;
	uint64_t quiet_until_ns; /* standing for a while is not enough before then */
	bool is_told;
};

struct screen {
	VTerm *terminal;
	VTermScreen *cells;
	int row_count, column_count;
	struct line shown[MAX_ROWS]; /* at the last look */
	bool has_news;		     /* since that look */
	bool cursor_is_visible;
	uint64_t time_ns; /* of the last output */
	struct buf *out;
};

static void tell(struct screen *screen, uint64_t time_ns, const char *text)
{
	if (buf_size(screen->out) + MAX_LINE_BYTES + 16 > SCREEN_MAX_ANSWER_BYTES)
		return;
	buf_put_u64(screen->out, time_ns);
	buf_put_string(screen->out, text);
}

static void tell_line(struct screen *screen, struct line *line)
{
	if (line->text && !line->is_told)
		tell(screen, line->since_ns, line->text);
	line->is_told = true;
}

static char *read_row(const struct screen *screen, int row)
{
	char text[MAX_LINE_BYTES];
	VTermRect all = {.start_row = row, .end_row = row + 1, .end_col = screen->column_count};
	size_t length =
		MIN(vterm_screen_get_text(screen->cells, text, sizeof(text), all), sizeof(text));

	while (length && text[length - 1] == ' ')
		length--;
	return length ? strndup(text, length) : NULL;
}

/* Searches from `start` on and then from the top, so that equal lines keep their order. */
static int find_row(const struct line *lines, const bool *is_taken, int start, const char *text)
{
	for (int i = 0; i < MAX_ROWS; i++) {
		int row = (start + i) % MAX_ROWS;

		if (lines[row].text && !is_taken[row] && !strcmp(lines[row].text, text))
			return row;
	}
	return -1;
}

static const char *next_letter(const char *text)
{
	return text + strcspn(text, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ");
}

/* Whether both have the same words in Latin letters, and so differ only in digits and signs. */
static bool is_same_ticker(const char *old, const char *new)
{
	size_t count = 0;

	for (; *(old = next_letter(old)) == *(new = next_letter(new)) && *old; old++, new ++)
		count++;
	return count && *old == *new;
}

static struct line replacement_of(const struct screen *screen, const struct line *old,
				  const char *text)
{
	struct line line = {.since_ns = screen->time_ns};

	if (text && old->text && is_same_ticker(old->text, text))
		line.quiet_until_ns =
			old->is_told ? old->since_ns + TICKER_NS : old->quiet_until_ns;
	return line;
}

static void look(struct screen *screen)
{
	struct line now[MAX_ROWS] = {0};
	bool is_taken[MAX_ROWS] = {0}, has_matched = false;
	int scrolled_rows = 0;

	for (int row = 0, next = 0; row < screen->row_count; row++) {
		char *text = read_row(screen, row);
		int old = text ? find_row(screen->shown, is_taken, next, text) : -1;

		now[row] = old < 0 ? replacement_of(screen, &screen->shown[row], text)
				   : screen->shown[old];
		now[row].text = text;
		if (old < 0)
			continue;
		/* The first line that has moved up shows how far a repaint has scrolled. */
		if (!has_matched && old > row)
			scrolled_rows = old;
		has_matched |= old > row;
		is_taken[old] = true;
		next = old + 1;
	}
	for (int row = 0; row < MAX_ROWS; row++) {
		if (row < scrolled_rows && !is_taken[row])
			tell_line(screen, &screen->shown[row]);
		free(screen->shown[row].text);
	}
	memcpy(screen->shown, now, sizeof(now));
	screen->has_news = false;
}

/* The C library would need a locale for this, and a confined program cannot load one. */
static size_t put_utf8(char *out, uint32_t code)
{
	size_t length = code < 0x80 ? 1 : code < 0x800 ? 2 : code < 0x10000 ? 3 : 4;

	for (size_t i = length - 1; i; i--, code >>= 6)
		out[i] = (char)(0x80 | (code & 0x3f));
	*out = (char)(length == 1 ? code : 0xf00U >> length | code);
	return length;
}

static int on_scrolled_away(int column_count, const VTermScreenCell *cells, void *context)
{
	struct screen *screen = context;
	char text[MAX_LINE_BYTES + 1];
	size_t length = 0, kept = 0;

	for (int column = 0; column < MIN(column_count, MAX_COLUMNS);
	     column += MAX(cells[column].width, 1)) {
		const uint32_t *letters = cells[column].chars;

		if (!*letters)
			text[length++] = ' ';
		for (size_t i = 0; i < VTERM_MAX_CHARS_PER_CELL && letters[i]; i++)
			length += put_utf8(text + length, letters[i]);
		kept = *letters && *letters != ' ' ? length : kept;
	}
	text[kept] = '\0';
	int row = find_row(screen->shown, (bool[MAX_ROWS]){0}, 0, text);

	if (row >= 0) {
		tell_line(screen, &screen->shown[row]);
		free(screen->shown[row].text);
		screen->shown[row].text = NULL;
	} else if (kept) {
		tell(screen, screen->time_ns, text);
	}
	return 1;
}

static int on_property(VTermProp property, VTermValue *value, void *context)
{
	struct screen *screen = context;

	if (property == VTERM_PROP_CURSORVISIBLE)
		screen->cursor_is_visible = value->boolean;
	return 1;
}

/* A program's questions to its terminal were answered long ago. */
static void on_answer(const char *bytes, size_t size_bytes, void *context)
{
	(void)bytes;
	(void)size_bytes;
	(void)context;
}

struct screen *screen_new(void)
{
	static const VTermScreenCallbacks callbacks = {.settermprop = on_property,
						       .sb_pushline = on_scrolled_away};
	struct screen *screen = calloc(1, sizeof(*screen));

	if (!screen)
		return NULL;
	screen->row_count = DEFAULT_ROWS;
	screen->column_count = DEFAULT_COLUMNS;
	screen->terminal = vterm_new(DEFAULT_ROWS, DEFAULT_COLUMNS);
	vterm_set_utf8(screen->terminal, 1);
	vterm_output_set_callback(screen->terminal, on_answer, NULL);
	screen->cells = vterm_obtain_screen(screen->terminal);
	vterm_screen_set_callbacks(screen->cells, &callbacks, screen);
	vterm_screen_enable_altscreen(screen->cells, 1);
	vterm_screen_reset(screen->cells, 1);
	return screen;
}

void screen_free(struct screen *screen)
{
	for (int row = 0; row < MAX_ROWS; row++)
		free(screen->shown[row].text);
	vterm_free(screen->terminal);
	free(screen);
}

/* Lets the time pass in which the screen stood still. */
static void wait_until(struct screen *screen, uint64_t time_ns)
{
	VTermPos cursor;

	if (time_ns < screen->time_ns + REPAINT_NS)
		return;
	if (screen->has_news)
		look(screen);
	vterm_state_get_cursorpos(vterm_obtain_state(screen->terminal), &cursor);
	for (int row = 0; row < screen->row_count; row++) {
		bool is_being_typed = screen->cursor_is_visible && row == cursor.row;

		if (!is_being_typed && time_ns >= screen->shown[row].since_ns + LEGIBLE_NS &&
		    time_ns >= screen->shown[row].quiet_until_ns)
			tell_line(screen, &screen->shown[row]);
	}
}

void screen_end(struct screen *screen, struct buf *lines)
{
	screen->out = lines;
	if (screen->has_news)
		look(screen);
	for (int row = 0; row < screen->row_count; row++)
		tell_line(screen, &screen->shown[row]);
}

/* How many bytes come before the next sequence that wipes the whole screen. */
static size_t length_before_wipe(const char *bytes, size_t size_bytes)
{
	static const char *const wipes[] = {"\033[2J", "\033[H\033[J", "\033c", "\033[?1049",
					    "\033[?47"};

	for (size_t at = 0; at < size_bytes; at++) {
		for (size_t i = 0; bytes[at] == '\033' && i < ARRAY_SIZE(wipes); i++) {
			if (strlen(wipes[i]) <= size_bytes - at &&
			    !memcmp(bytes + at, wipes[i], strlen(wipes[i])))
				return at;
		}
	}
	return size_bytes;
}

void screen_write(struct screen *screen, uint64_t time_ns, const char *bytes, size_t size_bytes,
		  struct buf *lines)
{
	screen->out = lines;
	wait_until(screen, time_ns);
	while (size_bytes) {
		size_t length = length_before_wipe(bytes, size_bytes);

		if (!length) {
			screen_end(screen, lines);
			length = 1 + length_before_wipe(bytes + 1, size_bytes - 1);
		}
		screen->time_ns = time_ns;
		screen->has_news = true;
		vterm_input_write(screen->terminal, bytes, length);
		bytes += length;
		size_bytes -= length;
	}
}

void screen_resize(struct screen *screen, uint64_t time_ns, unsigned rows, unsigned columns,
		   struct buf *lines)
{
	screen_end(screen, lines);
	screen->row_count = (int)MIN(MAX(rows, 2), MAX_ROWS);
	screen->column_count = (int)MIN(MAX(columns, 2), MAX_COLUMNS);
	screen->time_ns = time_ns;
	screen->has_news = true;
	vterm_set_size(screen->terminal, screen->row_count, screen->column_count);
}
