/*
 * A growable queue of bytes, and a reader that takes fields back out of bytes. Integers are
 * little-endian. Both remember a failure, so a caller checks once after a run of calls.
 */
#pragma once

#include <sys/types.h>

#include "common/util.h"

/* Zero-initialise it. The caller caps its size. */
struct buf {
	uint8_t *memory;
	size_t start, end, capacity;
	bool failed; /* an allocation failed, and bytes are missing */
};

static inline uint8_t *buf_data(const struct buf *buf)
{
	return buf->memory ? buf->memory + buf->start : NULL;
}

static inline size_t buf_size(const struct buf *buf)
{
	return buf->end - buf->start;
}

/* Leaves it empty and ready for use. */
void buf_free(struct buf *buf);
#define AUTO_BUF __attribute__((cleanup(buf_free)))

/* Room for size_bytes more at the end, or NULL. Add to `end` what was written there. */
uint8_t *buf_reserve(struct buf *buf, size_t size_bytes);
void buf_consume(struct buf *buf, size_t size_bytes);

void buf_put(struct buf *buf, const void *data, size_t size_bytes);
void buf_put_u8(struct buf *buf, uint8_t value);
void buf_put_u16(struct buf *buf, uint16_t value);
void buf_put_u32(struct buf *buf, uint32_t value);
void buf_put_u64(struct buf *buf, uint64_t value);
/* With its terminating NUL. */
void buf_put_string(struct buf *buf, const char *text);
/* The text is followed by a NUL that the size does not count. */
void buf_printf(struct buf *buf, const char *format, ...) PRINTF_LIKE(2);

/* One read(2) of at most max_bytes onto the end. */
ssize_t buf_read(struct buf *buf, int fd, size_t max_bytes);
/* Sends to a socket what it takes without blocking. Returns -1, with errno, if it is broken. */
int buf_send(struct buf *buf, int socket_fd);

struct reader {
	const uint8_t *data;
	size_t size_bytes;
	bool failed; /* a field ran past the end; it read as zero or empty */
};

/* NULL if there are too few bytes. */
const void *reader_bytes(struct reader *reader, size_t size_bytes);
uint8_t reader_u8(struct reader *reader);
uint16_t reader_u16(struct reader *reader);
uint32_t reader_u32(struct reader *reader);
uint64_t reader_u64(struct reader *reader);
/* Points into the reader's bytes. */
const char *reader_string(struct reader *reader);
