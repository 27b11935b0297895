/* Formats errors, and keeps outside text in them printable. */
#include "common/error.h"

#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

size_t text_utf8_length(const char *text, size_t size_bytes)
{
	static const uint32_t smallest[] = {0, 0, 0x80, 0x800, 0x10000};
	const uint8_t *bytes = (const uint8_t *)text;

	if (!size_bytes || (bytes[0] >= 0x80 && bytes[0] < 0xc0) || bytes[0] >= 0xf8)
		return 0;
	if (bytes[0] < 0x80)
		return 1;
	size_t length = bytes[0] >= 0xf0 ? 4 : bytes[0] >= 0xe0 ? 3 : 2;
	uint32_t point = bytes[0] & (0x7fU >> length);

	if (length > size_bytes)
		return 0;
	for (size_t i = 1; i < length; i++) {
		if ((bytes[i] & 0xc0) != 0x80)
			return 0;
		point = point << 6 | (bytes[i] & 0x3fU);
	}
	bool surrogate = point >= 0xd800 && point < 0xe000;

	return point < smallest[length] || point > 0x10ffff || surrogate ? 0 : length;
}

void text_make_printable(char *text, size_t size_bytes)
{
	for (size_t i = 0; i < size_bytes;) {
		size_t length = text_utf8_length(text + i, size_bytes - i);
		uint8_t first = (uint8_t)text[i];
		bool c1_control = length == 2 && first == 0xc2 && (uint8_t)text[i + 1] < 0xa0;

		if (!length || first < ' ' || first == 0x7f || c1_control)
			text[i++] = '?';
		else
			i += length;
	}
}

/* Either part may point into the error itself. */
static void compose(struct error *err, const char *suffix, const char *format, va_list args)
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
	}
	text_make_printable(text, length);
	memcpy(err->text, text, length + 1);
}

void error_format(struct error *err, int code, const char *format, ...)
{
	va_list args;

	va_start(args, format);
	err->code = code;
	compose(err, "", format, args);
	va_end(args);
}

void error_format_errno(struct error *err, const char *format, ...)
{
	va_list args;

	va_start(args, format);
	err->code = errno;
	compose(err, strerror(err->code), format, args);
	va_end(args);
}

void error_format_prefix(struct error *err, const char *format, ...)
{
	va_list args;

	va_start(args, format);
	compose(err, err->text, format, args);
	va_end(args);
}
