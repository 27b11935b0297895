/*
 * Tells whoever listens that a sandbox's state has changed. There is no daemon: each listener has a
 * FIFO in the home, and whoever makes a change writes a line "NAME STATE TIME_NS" to all of them.
 */
#pragma once

#include "sandbox/state/store.h"

#define ANNOUNCE_LINE_BYTES 128

/* It never blocks or fails. A listener whose FIFO is full misses the line. */
void announce_state(const struct store *sandbox, const char *state);
