/* A run of bytes scattered over an iovec array, consumed from the front. Using it edits the array.
 */
#pragma once

#include <sys/uio.h>

#include "common/util.h"

struct span {
	struct iovec *parts;
	size_t count;
	size_t size_bytes;
};

/* Each consumes at most size_bytes, and returns how many it did. */
size_t span_read(struct span *span, void *to, size_t size_bytes);
size_t span_write(struct span *span, const void *from, size_t size_bytes);
size_t span_skip(struct span *span, size_t size_bytes);

/* Drops all but the first size_bytes. */
void span_truncate(struct span *span, size_t size_bytes);
