/* The copies of images that named sandboxes share, counted by their hard links. */
#pragma once

#include "sandbox/state/store.h"

/* Called often while a copy is made or waited for. False cancels it. */
typedef bool base_progress_fn(uint64_t done_bytes, uint64_t total_bytes);

/*
 * Gives the sandbox or snapshot in that directory its own name for a copy of the image. `progress`
 * may be NULL.
 */
int base_link(const struct store *store, int image_fd, int dir_fd, base_progress_fn *progress,
	      struct error *err);
/* Gives a file that never changes one more name, or where that cannot be done a copy. */
int base_adopt(int fd, int dir_fd, const char *file, struct error *err);
/* Into an empty file, with a hole wherever the source has one or a chunk of zeros. Sets errno. */
int base_copy_sparse(int from_fd, int to_fd);
/* Deletes those that no sandbox uses, and lists them under "removed". */
void base_collect(const struct store *store, struct record *removed);
