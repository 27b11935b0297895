/* Copies an image, with a hole wherever it has one or a chunk of zeros. All of these set errno. */
#pragma once

#include "common/util.h"

/* Called often while a copy is made or waited for. False cancels it. */
typedef bool copy_progress_fn(uint64_t done_bytes, uint64_t total_bytes);

/* How much of the file takes room. */
uint64_t copy_data_bytes(int fd);
/* Tells `progress`, which may be NULL. If that cancels, errno is ECANCELED. */
bool copy_may_go_on(copy_progress_fn *progress, uint64_t done_bytes, uint64_t total_bytes);
/* Whether the file system has done it at once, by sharing the blocks. */
bool copy_by_reflink(int from_fd, int to_fd);
/* Of the bytes from `start` up to `end`, which `to_fd` has as zeros or already as they should be.
 */
int copy_range(int from_fd, int to_fd, off_t start, off_t end, copy_progress_fn *progress);
/* Into an empty file. */
int copy_sparse(int from_fd, int to_fd, copy_progress_fn *progress);
