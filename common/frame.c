/* Writes and reads frames. */
#include "common/frame.h"

#include <poll.h>

#include "common/io.h"

size_t frame_begin(struct buf *out, uint16_t type)
{
	size_t begun = buf_size(out);

	buf_put_u32(out, 0);
	buf_put_u16(out, type);
	buf_put_u16(out, FRAME_VERSION);
	return begun;
}

void frame_end(struct buf *out, size_t begun)
{
	size_t size_bytes = buf_size(out) - begun - FRAME_HEADER_BYTES;

	for (size_t i = 0; out->memory && !out->failed && i < sizeof(uint32_t); i++)
		out->memory[out->start + begun + i] = (uint8_t)(size_bytes >> (8 * i));
}

void frame_put(struct buf *out, uint16_t type, const void *payload, size_t size_bytes)
{
	size_t begun = frame_begin(out, type);

	buf_put(out, payload, size_bytes);
	frame_end(out, begun);
}

void frame_put_u32(struct buf *out, uint16_t type, uint32_t value)
{
	size_t begun = frame_begin(out, type);

	buf_put_u32(out, value);
	frame_end(out, begun);
}

int frame_next(struct buf *in, size_t max_bytes, struct frame *frame, struct error *err)
{
	struct reader bytes = {.data = buf_data(in), .size_bytes = buf_size(in)};
	uint32_t size_bytes = reader_u32(&bytes);
	uint16_t type = reader_u16(&bytes), version = reader_u16(&bytes);

	if (bytes.failed)
		return 0;
	if (version != FRAME_VERSION)
		return error_set(err, EPROTO, "a garbled frame, of version %u rather than %u",
				 version, FRAME_VERSION);
	if (size_bytes > max_bytes)
		return error_set(err, EPROTO,
				 "an oversized frame, of %u bytes where %zu is the limit",
				 size_bytes, max_bytes);
	if (size_bytes > bytes.size_bytes)
		return 0;
	*frame = (struct frame){type, {.data = bytes.data, .size_bytes = size_bytes}};
	buf_consume(in, FRAME_HEADER_BYTES + (size_t)size_bytes);
	return 1;
}

int frame_receive(int fd, struct buf *in, size_t max_bytes, uint64_t deadline_ns,
		  struct frame *frame, struct error *err)
{
	int found;

	while (!(found = frame_next(in, max_bytes, frame, err))) {
		if (io_wait(fd, POLLIN, deadline_ns) < 0)
			return error_sys(err, "no answer");
		ssize_t got = buf_read(in, fd, FRAME_MAX_BYTES);

		if (!got || (got < 0 && errno == ECONNRESET))
			return error_set(err, ECONNRESET, "the connection closed early");
		if (got < 0 && errno != EAGAIN)
			return error_sys(err, "cannot read");
	}
	return found < 0 ? -1 : 0;
}
