/* Copies to and from scattered buffers. */
#include "devices/span.h"

#include <string.h>

static size_t consume(struct span *span, char *to, const char *from, size_t size_bytes)
{
	size_t total = MIN(size_bytes, span->size_bytes);

	for (size_t done = 0; done < total;) {
		struct iovec *part = span->parts;
		size_t step = MIN(part->iov_len, total - done);

		if (to)
			memcpy(to + done, part->iov_base, step);
		if (from)
			memcpy(part->iov_base, from + done, step);
		done += step;
		part->iov_base = (char *)part->iov_base + step;
		part->iov_len -= step;
		if (!part->iov_len) {
			span->parts++;
			span->count--;
		}
	}
	span->size_bytes -= total;
	return total;
}

size_t span_read(struct span *span, void *to, size_t size_bytes)
{
	return consume(span, to, NULL, size_bytes);
}

size_t span_write(struct span *span, const void *from, size_t size_bytes)
{
	return consume(span, NULL, from, size_bytes);
}

size_t span_skip(struct span *span, size_t size_bytes)
{
	return consume(span, NULL, NULL, size_bytes);
}

void span_truncate(struct span *span, size_t size_bytes)
{
	while (span->size_bytes > size_bytes) {
		struct iovec *last = &span->parts[span->count - 1];
		size_t cut = MIN(last->iov_len, span->size_bytes - size_bytes);

		last->iov_len -= cut;
		span->size_bytes -= cut;
		if (!last->iov_len)
			span->count--;
	}
}
