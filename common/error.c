/* Formats errors, and turns them into lines and back. */
#include "common/error.h"

#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#define HINT_MARK "; "
#define MAX_CODE 4095

/* Either part may point into the error itself. */
__attribute__((format(printf, 3, 0))) static void compose(struct error *err, const char *suffix,
							  const char *format, va_list args)
{
	char text[2 * PATH_MAX + ERROR_TEXT_BYTES];

	vsnprintf(text, sizeof(text), format, args);
	size_t length = strlen(text);

	if (*suffix && snprintf(text + length, sizeof(text) - length, ": %s", suffix) > 0)
		length = strlen(text);
	/* What makes a text too long is a name in its middle; the cause is at its end. */
	if (length >= ERROR_TEXT_BYTES) {
		const size_t half = ERROR_TEXT_BYTES / 2;

		memset(text + half - 3, '.', 3);
		memmove(text + half, text + length + 1 - half, half);
		length = ERROR_TEXT_BYTES - 1;
		if (err->hint_bytes + strlen(HINT_MARK) >= half)
			err->hint_bytes = 0;
	}
	text_make_printable(text, length);
	memcpy(err->text, text, length + 1);
}

/* The mark is sought in the format, so that no name or path can pass for a hint. */
__attribute__((format(printf, 1, 0))) static uint16_t measure_hint(const char *format, va_list args)
{
	const char *mark = strstr(format, HINT_MARK);
	char start[ERROR_TEXT_BYTES];
	va_list for_whole, for_start;

	if (!mark)
		return 0;
	snprintf(start, sizeof(start), "%.*s" HINT_MARK, (int)(mark - format), format);
	va_copy(for_whole, args);
	va_copy(for_start, args);
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wformat-nonliteral"
	int hint_bytes =
		vsnprintf(NULL, 0, format, for_whole) - vsnprintf(NULL, 0, start, for_start);
#pragma GCC diagnostic pop

	va_end(for_whole);
	va_end(for_start);
	return (uint16_t)MIN(hint_bytes, ERROR_TEXT_BYTES);
}

void error_format(struct error *err, int code, const char *format, ...)
{
	va_list args;

	va_start(args, format);
	err->code = code;
	err->hint_bytes = measure_hint(format, args);
	compose(err, "", format, args);
	err->command_hint[0] = '\0';
	va_end(args);
}

void error_format_errno(struct error *err, const char *format, ...)
{
	va_list args;

	va_start(args, format);
	err->code = errno;
	err->hint_bytes = 0;
	compose(err, strerror(err->code), format, args);
	err->command_hint[0] = '\0';
	va_end(args);
}

void error_format_prefix(struct error *err, const char *format, ...)
{
	va_list args;

	va_start(args, format);
	compose(err, err->text, format, args);
	va_end(args);
}

void error_format_command_hint(struct error *err, const char *format, ...)
{
	va_list args;

	va_start(args, format);
	/* Half of a command would be worse than the plain hint. */
	if (vsnprintf(err->command_hint, sizeof(err->command_hint), format, args) >=
	    (int)sizeof(err->command_hint))
		err->command_hint[0] = '\0';
	text_make_printable(err->command_hint, strlen(err->command_hint));
	va_end(args);
}

size_t error_message_bytes(const struct error *err)
{
	size_t length = strlen(err->text), tail_bytes = err->hint_bytes + strlen(HINT_MARK);

	return err->hint_bytes && tail_bytes <= length ? length - tail_bytes : length;
}

const char *error_hint(const struct error *err)
{
	const char *end = err->text + error_message_bytes(err);

	return *end ? end + strlen(HINT_MARK) : end;
}

const char *error_encode(const struct error *err, char line[ERROR_LINE_BYTES])
{
	const char *hint = error_hint(err), *command_hint = err->command_hint;

	snprintf(line, ERROR_LINE_BYTES, "%d %.*s%s%s%s%s", err->code,
		 (int)error_message_bytes(err), err->text, *hint || *command_hint ? "\t" : "", hint,
		 *command_hint ? "\t" : "", command_hint);
	return line;
}

void error_print(const struct error *err)
{
	char line[ERROR_LINE_BYTES];

	fprintf(stderr, "%s\n", error_encode(err, line));
}

int error_decode(struct error *err, const char *line, int plain_code)
{
	char *message;
	unsigned long code = strtoul(line, &message, 10);

	if (*line < '0' || *line > '9' || code > MAX_CODE || *message++ != ' ')
		return error_set(err, plain_code, "%s", line);
	int message_bytes = (int)strcspn(message, "\t");
	const char *hint = message + message_bytes + !!message[message_bytes];
	int hint_bytes = (int)strcspn(hint, "\t");

	if (hint_bytes)
		error_set(err, (int)code, "%.*s; %.*s", message_bytes, message, hint_bytes, hint);
	else
		error_set(err, (int)code, "%.*s", message_bytes, message);
	return error_for_command(err, "%s", hint + hint_bytes + !!hint[hint_bytes]);
}

int error_decode_untrusted(struct error *err, const char *line, int plain_code)
{
	error_decode(err, line, plain_code);
	if (!err->code || err->code == ESRCH || err->code == ECONNRESET || err->code == ETIMEDOUT ||
	    err->code == ECANCELED)
		err->code = plain_code;
	return -1;
}
