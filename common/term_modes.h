/* Follows the modes that a program turns on in a terminal, so that they can be replayed or undone.
 */
#pragma once

#include "common/buf.h"

/* Zero-initialise it. */
struct term_modes {
	uint32_t changed; /* one bit for each known mode that is not as a terminal starts */
	uint32_t named;	  /* the modes in the sequence being read */
	uint32_t number;
	uint8_t matched; /* how much of ESC [ ? has been seen */
};

void term_modes_scan(struct term_modes *modes, const uint8_t *output, size_t size_bytes);
/* Appends the sequences that take a fresh terminal to these modes, or from them back. */
void term_modes_replay(const struct term_modes *modes, struct buf *out);
void term_modes_undo(const struct term_modes *modes, struct buf *out);
