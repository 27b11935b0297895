/* Folds ASCII case, and the few other characters that Unicode folds to ASCII or ignores. */
#include "contracts/fs_fold.h"

#include <string.h>

#include "common/error.h"

static const struct {
	uint32_t first, last;
	const char *ascii;
} folds[] = {
	{0x00df, 0x00df, "ss"}, {0x017f, 0x017f, "s"},	 {0x1e9e, 0x1e9e, "ss"},
	{0x212a, 0x212a, "k"},	{0xfb00, 0xfb00, "ff"},	 {0xfb01, 0xfb01, "fi"},
	{0xfb02, 0xfb02, "fl"}, {0xfb03, 0xfb03, "ffi"}, {0xfb04, 0xfb04, "ffl"},
	{0xfb05, 0xfb06, "st"}, {0x00ad, 0x00ad, ""},	 {0x034f, 0x034f, ""},
	{0x061c, 0x061c, ""},	{0x115f, 0x1160, ""},	 {0x17b4, 0x17b5, ""},
	{0x180b, 0x180f, ""},	{0x200b, 0x200f, ""},	 {0x202a, 0x202e, ""},
	{0x2060, 0x206f, ""},	{0x3164, 0x3164, ""},	 {0xfe00, 0xfe0f, ""},
	{0xfeff, 0xfeff, ""},	{0xffa0, 0xffa0, ""},	 {0xfff0, 0xfff8, ""},
	{0x1bca0, 0x1bca3, ""}, {0x1d173, 0x1d17a, ""},	 {0xe0000, 0xe0fff, ""},
};

/* Folds one character that is not ASCII, or one stray byte, and returns how many bytes it took. */
static size_t fold_wide(const char *text, size_t length, char **out)
{
	size_t size = text_utf8_length(text, length) ?: 1;
	uint32_t code = (uint8_t)*text & 0x7fU >> size;

	for (size_t i = 1; i < size; i++)
		code = code << 6 | (text[i] & 0x3f);
	for (size_t i = 0; i < ARRAY_SIZE(folds); i++) {
		if (code >= folds[i].first && code <= folds[i].last) {
			*out = stpcpy(*out, folds[i].ascii);
			return size;
		}
	}
	*out = mempcpy(*out, text, size);
	return size;
}

void fs_fold_name(const char *name, size_t length, char *folded)
{
	for (size_t i = 0; i < length;) {
		unsigned char byte = (unsigned char)name[i];

		if (byte >= 0x80) {
			i += fold_wide(name + i, length - i, &folded);
			continue;
		}
		*folded++ = (char)(byte >= 'A' && byte <= 'Z' ? byte - 'A' + 'a' : byte);
		i++;
	}
	*folded = '\0';
}
