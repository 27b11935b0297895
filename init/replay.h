/* The latest output of a command, both streams in order, addressed by offset from its first byte.
 */
#pragma once

#include <sys/uio.h>

#include "common/util.h"

#define REPLAY_BYTES (512 * KIB)
#define REPLAY_RUNS 1024

/* Zero-initialise it. */
struct replay {
	uint64_t start, end; /* the offsets that are still held */
	/* Stretches of one stream, by where each starts. The streams take turns. */
	uint64_t first_run, run_count;
	uint64_t run_starts[REPLAY_RUNS];
	uint8_t bytes[REPLAY_BYTES];
};

/* Where more output may be written without losing any byte from keep_from on. It may be empty. */
struct iovec replay_room(struct replay *replay, uint64_t keep_from);
/* Takes in what was written there, and forgets the oldest output as needed. Streams are 0 and 1. */
void replay_commit(struct replay *replay, unsigned stream, size_t size_bytes);

/* The bytes of one stream from an offset between start and end. */
struct iovec replay_at(struct replay *replay, uint64_t offset, unsigned *stream);
