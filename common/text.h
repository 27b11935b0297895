/* Makes outside text printable, and guesses what a mistyped word meant. */
#pragma once

#include "common/util.h"

/* Replaces control characters and bytes that are not UTF-8, so that text cannot drive a terminal.
 */
void text_make_printable(char *text, size_t size_bytes);

/* The length of the well-formed UTF-8 character at text, or 0 if there is none. */
size_t text_utf8_length(const char *text, size_t size_bytes);

/* The name among the candidates, which end at NULL, that `word` most likely meant; NULL if none is
 * close. */
const char *text_nearest(const char *word, const char *(*candidate)(size_t index, void *context),
			 void *context);
