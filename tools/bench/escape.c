/* Quotes text for CSV, XML and the shell. */
#include "tools/bench/escape.h"

#include <string.h>

#define SHELL_SAFE "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-+=/.,:@%"

/* Puts one character, or '?' for what is not a printable one, and returns how many bytes it took.
 */
static size_t put_printable(struct buf *out, const char *text)
{
	size_t length = text_utf8_length(text, strnlen(text, 4));
	char character[5] = "?";

	memcpy(character, text, length);
	text_make_printable(character, strlen(character));
	/* XML forbids these two as well. */
	if (!strcmp(character, "\xef\xbf\xbe") || !strcmp(character, "\xef\xbf\xbf"))
		memcpy(character, "?", 2);
	buf_printf(out, "%s", character);
	return MAX(length, 1);
}

void escape_csv(struct buf *out, const char *text)
{
	char first = text[strspn(text, " ")];

	buf_printf(out, "\"%s", first && strchr("=+-@", first) ? "'" : "");
	while (*text) {
		if (*text == '"')
			buf_printf(out, "\"");
		text += put_printable(out, text);
	}
	buf_printf(out, "\"");
}

void escape_xml(struct buf *out, const char *text, size_t max_characters)
{
	for (size_t count = 1; *text; count++) {
		size_t length = MAX(text_utf8_length(text, strnlen(text, 4)), 1);

		if (count == max_characters && text[length]) {
			buf_printf(out, "…");
			return;
		}
		if (strchr("<>&\"'", *text))
			buf_printf(out, "&#%d;", *text);
		else
			put_printable(out, text);
		text += length;
	}
}

void escape_shell(struct buf *out, const struct record *words)
{
	struct record_entry word;
	const char *separator = "";

	for (struct reader all = record_reader(words); record_next(&all, &word); separator = " ") {
		const char *quote =
			*word.value && !word.value[strspn(word.value, SHELL_SAFE)] ? "" : "'";

		buf_printf(out, "%s%s", separator, quote);
		for (const char *at = word.value; *at; at++) {
			if (*at == '\'')
				buf_printf(out, "'\\''");
			else
				buf_printf(out, "%c", *at);
		}
		buf_printf(out, "%s", quote);
	}
}
