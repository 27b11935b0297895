/* The copies of images that named sandboxes share, counted by their hard links. */
#pragma once

#include "sandbox/images/sparse_copy.h"
#include "sandbox/state/store.h"

/*
 * Gives the sandbox or snapshot in that directory its own name for a copy of the image. `progress`
 * may be NULL. The copy may be one that is still being filled, as base_fill.h describes.
 */
int base_link(const struct store *store, int image_fd, int dir_fd, copy_progress_fn *progress,
	      struct error *err);
/* Gives a file that never changes one more name, or where that cannot be done a copy. */
int base_adopt(int fd, int dir_fd, const char *file, struct error *err);
/* Deletes those that no sandbox uses, and lists them under "removed". */
void base_collect(const struct store *store, struct record *removed);
