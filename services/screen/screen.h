/*
 * Turns what a full-screen program wrote into the lines that a reader saw, each once. A line counts
 * if it stayed for a moment, if it scrolled away, or if it was there when the screen was cleared.
 * So a spinner's frames, and the halves of a line that is being typed, are left out.
 */
#pragma once

#include "common/buf.h"

struct screen;

/* NULL without memory. */
struct screen *screen_new(void);
void screen_free(struct screen *screen);

/* Each appends to `lines`, in the form of SCREEN_LINES. */
void screen_write(struct screen *screen, uint64_t time_ns, const char *bytes, size_t size_bytes,
		  struct buf *lines);
void screen_resize(struct screen *screen, uint64_t time_ns, unsigned rows, unsigned columns,
		   struct buf *lines);
void screen_end(struct screen *screen, struct buf *lines);
