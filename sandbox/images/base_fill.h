/*
 * Fills the copy of a large image in the background, while guests read the image itself.
 *
 * An unfilled copy has its final size, superblock and label, is writable, and names the image in an
 * extended attribute. Whoever fills it holds flock on it, and a lease on the image, which makes
 * anyone who opens the image for writing wait. If that process dies, the next user goes on.
 */
#pragma once

#include "common/error.h"
#include "sandbox/images/sparse_copy.h"

#define BASE_SOURCE_ATTRIBUTE "user.tinyvm.source"

/* Makes an empty file an unfilled copy. False, and it is still empty, if that is not safe here. */
bool base_defer(int image_fd, int base_fd);
bool base_is_unfilled(int base_fd);
bool base_has_filler(int base_fd);
/* The image of an unfilled copy, with a lease until it is closed; or -1. It ignores SIGIO. */
int base_lease_image(int base_fd);
/* Unless there is one. It reads the image on that descriptor, which has a lease. */
void base_start_filler(int base_fd, int image_fd);

/* Returns once the copy is whole, and on disk. It may be so already. */
int base_fill(int base_fd, copy_progress_fn *progress, struct error *err);
/* The same, but it leaves to another process as much as a lease is sure to cover. */
int base_fill_behind(int base_fd, copy_progress_fn *progress, struct error *err);
