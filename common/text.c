/* Makes outside text printable, and guesses what a mistyped word meant. */
#include "common/text.h"

#include <string.h>

#define MAX_NAME_BYTES 32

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

/* Levenshtein's, over the first MAX_NAME_BYTES of each. */
static size_t edit_distance(const char *a, const char *b)
{
	size_t row[MAX_NAME_BYTES + 1], width = strnlen(b, MAX_NAME_BYTES);

	for (size_t j = 0; j <= MAX_NAME_BYTES; j++)
		row[j] = j;
	for (size_t i = 0; i < MAX_NAME_BYTES && a[i]; i++) {
		size_t diagonal = row[0]++;

		for (size_t j = 0; j < width; j++) {
			size_t best = MIN(MIN(row[j], row[j + 1]) + 1, diagonal + (a[i] != b[j]));

			diagonal = row[j + 1];
			row[j + 1] = best;
		}
	}
	return row[width];
}

const char *text_nearest(const char *word, const char *(*candidate)(size_t index, void *context),
			 void *context)
{
	const char *best = NULL, *name;
	size_t best_distance = SIZE_MAX;

	for (size_t i = 0; (name = candidate(i, context)); i++) {
		bool related = strstr(word, name) == word || strstr(name, word) == name;
		size_t distance = MIN(2 * edit_distance(word, name), related ? 3 : SIZE_MAX);

		if (*name && distance < best_distance) {
			best = name;
			best_distance = distance;
		}
	}
	return best;
}
