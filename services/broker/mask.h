/* Overwrites secrets with '*' in what a server sends back, keeping the length. */
#pragma once

#include "common/buf.h"

/* Anything shorter would match by chance and damage downloads. */
#define MASK_MIN_BYTES 8

/* Zero-initialise it. */
struct mask {
	struct buf patterns; /* each with its NUL */
	size_t longest_bytes;
	struct buf window; /* the end of what was passed on, then what is held back */
	size_t passed_bytes;
};

/* Forgets the patterns and the stream, and leaves it ready for use. */
void mask_reset(struct mask *mask);
void mask_add(struct mask *mask, const void *pattern, size_t size_bytes);

/* Masks text that is complete, in place. */
void mask_text(const struct mask *mask, struct buf *text);

/*
 * Replaces the next piece of a stream with what may be passed on now. Unless `flush` is set, an
 * end that could begin a secret is held back for the next call.
 */
void mask_stream(struct mask *mask, struct buf *piece, bool flush);
bool mask_holds_bytes(const struct mask *mask);
