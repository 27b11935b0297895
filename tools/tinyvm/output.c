/* Prints messages, outside text and JSON. */
#include <stdarg.h>
#include <string.h>

#include "tools/tinyvm/cli.h"

#define PLAIN_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-+=/.,:@%"

void say(const char *format, ...)
{
	char text[2 * ERROR_TEXT_BYTES];
	va_list args;

	va_start(args, format);
	vsnprintf(text, sizeof(text), format, args);
	va_end(args);
	text_make_printable(text, strlen(text));
	fprintf(stderr, "tinyvm: %s\n", text);
}

void say_error(const struct error *err)
{
	char text[ERROR_LINE_BYTES];

	say("%s", error_for_user(err, text));
}

void print_safely(const char *text)
{
	AUTO_FREE char *copy = strdup(text);

	if (!copy)
		return;
	text_make_printable(copy, strlen(copy));
	fputs(copy, stdout);
}

int print_json(const tinyvm_record *record, struct error *err)
{
	AUTO_FREE char *json = tinyvm_record_json(record, err);

	return json && puts(json) != EOF ? 0 : json ? error_sys(err, "cannot write to stdout") : -1;
}

int print_json_value(const json_t *value, struct error *err)
{
	if (json_dumpf(value, stdout, JSON_STYLE) < 0 || putchar('\n') == EOF)
		return error_sys(err, "cannot write to stdout");
	return 0;
}

void print_word(const char *word)
{
	AUTO_FREE char *copy = strdup(word);

	if (!copy)
		return;
	const char *quote = *word && !word[strspn(word, PLAIN_CHARACTERS)] ? "" : "'";

	text_make_printable(copy, strlen(copy));
	fputs(quote, stdout);
	for (const char *letter = copy; *letter; letter++)
		printf(*letter == '\'' ? "'\\%c'" : "%c", *letter);
	fputs(quote, stdout);
}

void print_json_line(json_t *value)
{
	json_dumpf(value, stdout, JSON_ENSURE_ASCII);
	putchar('\n');
	json_decref(value);
}

void print_lines_safely(char *text, size_t size_bytes)
{
	for (size_t at = 0, end = 0; at < size_bytes; at = ++end) {
		while (end < size_bytes && text[end] != '\t' && text[end] != '\n')
			end++;
		text_make_printable(text + at, end - at);
	}
	if (size_bytes)
		fwrite(text, 1, size_bytes, stdout);
}
