/* A sandbox's checkpoints: numbered files, one for each run or undo. */
#pragma once

#include "sandbox/state/store.h"

#define CHECKPOINTS_KEPT 20

struct checkpoint_numbers {
	unsigned newest_first[CHECKPOINTS_KEPT + 2];
	size_t count;
};

/* `dir_fd` is the sandbox's directory, in all of these. */
void checkpoints_list(int dir_fd, struct checkpoint_numbers *numbers);
/* Sets errno. */
int checkpoints_open(int dir_fd, unsigned number, int flags);
/*
 * For the holder of the lock: opens an empty checkpoint for writing, or with `go_on` the newest.
 * An old one is deleted once the newer ones take more than `limit_bytes` together.
 */
int checkpoints_begin(int dir_fd, uint64_t limit_bytes, bool go_on, struct error *err);
