/*
 * Frames on a byte stream: a u32 payload size, a u16 type and a u16 version, then the payload.
 * The agent, the keeper's events and the session log all use them.
 */
#pragma once

#include "common/buf.h"
#include "common/error.h"

#define FRAME_VERSION 1
#define FRAME_HEADER_BYTES 8
/* The most data in one frame, and the largest frame that the host takes from a guest. */
#define FRAME_DATA_BYTES (64 * KIB)
#define FRAME_MAX_BYTES (FRAME_DATA_BYTES + 64)

struct frame {
	uint16_t type;
	struct reader payload;
};

/* Append the payload between the two calls. */
size_t frame_begin(struct buf *out, uint16_t type);
void frame_end(struct buf *out, size_t begun);
void frame_put(struct buf *out, uint16_t type, const void *payload, size_t size_bytes);
void frame_put_u32(struct buf *out, uint16_t type, uint32_t value);

/*
 * Takes the first frame out of `in`: 1 if there was a whole one, 0 if not, -1 if it is garbled or
 * over max_bytes. The payload is valid until `in` is next added to.
 */
int frame_next(struct buf *in, size_t max_bytes, struct frame *frame, struct error *err);

/* Reads until there is a frame. Fails with ECONNRESET at the end, ETIMEDOUT at the deadline. */
int frame_receive(int fd, struct buf *in, size_t max_bytes, uint64_t deadline_ns,
		  struct frame *frame, struct error *err);
