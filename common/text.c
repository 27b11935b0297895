/* Makes outside text printable, and guesses what a mistyped word meant. */
#include "common/text.h"

#include <string.h>

#define MAX_NAME_BYTES 32
#define MIN_START_BYTES 3
/* A word of this length may have two slips, and a shorter one only one. */
#define LONG_WORD_BYTES 7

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

/* Insertions, deletions, changes and swaps of neighbours, over the first MAX_NAME_BYTES of each. */
static size_t edit_distance(const char *a, const char *b)
{
	size_t height = strnlen(a, MAX_NAME_BYTES), width = strnlen(b, MAX_NAME_BYTES);
	uint8_t cost[MAX_NAME_BYTES + 1][MAX_NAME_BYTES + 1];

	for (size_t i = 0; i <= height; i++) {
		for (size_t j = 0; j <= width; j++) {
			size_t best = i + j;

			if (i && j)
				best = MIN(MIN(cost[i - 1][j], cost[i][j - 1]) + 1U,
					   cost[i - 1][j - 1] + (a[i - 1] != b[j - 1] ? 1U : 0U));
			if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1])
				best = MIN(best, cost[i - 2][j - 2] + 1U);
			cost[i][j] = (uint8_t)best;
		}
	}
	return cost[height][width];
}

static bool one_starts_the_other(const char *a, const char *b)
{
	size_t shorter = MIN(strlen(a), strlen(b));

	return shorter >= MIN_START_BYTES && !strncmp(a, b, shorter);
}

const char *text_nearest(const char *word, const char *(*candidate)(size_t index, void *context),
			 void *context)
{
	/* Scores are doubled, so that a common start can rank between one slip and two. */
	size_t limit = strlen(word) >= LONG_WORD_BYTES ? 4 : 3;
	const char *best = NULL, *name;

	for (size_t i = 0; (name = candidate(i, context)); i++) {
		size_t score = MIN(2 * edit_distance(word, name),
				   one_starts_the_other(word, name) ? 3 : SIZE_MAX);

		if (*name && score <= limit && strlen(word) > 1) {
			best = name;
			limit = score ? score - 1 : 0;
		}
	}
	return best;
}
