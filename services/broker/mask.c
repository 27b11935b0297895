/* Overwrites secrets in what a server sends back. */
#include "services/broker/mask.h"

#include <ctype.h>
#include <string.h>

void mask_reset(struct mask *mask)
{
	buf_free(&mask->patterns);
	buf_free(&mask->window);
	*mask = (struct mask){0};
}

void mask_add(struct mask *mask, const void *pattern, size_t size_bytes)
{
	if (size_bytes < MASK_MIN_BYTES)
		return;
	buf_put(&mask->patterns, pattern, size_bytes);
	buf_put_u8(&mask->patterns, 0);
	mask->longest_bytes = MAX(mask->longest_bytes, size_bytes);
}

void mask_text(const struct mask *mask, struct buf *text)
{
	struct reader patterns = {.data = buf_data(&mask->patterns),
				  .size_bytes = buf_size(&mask->patterns)};

	text->failed |= mask->patterns.failed;
	while (!text->failed && buf_size(text) && patterns.size_bytes) {
		const char *pattern = reader_string(&patterns);
		size_t length = strlen(pattern);
		uint8_t *end = buf_data(text) + buf_size(text);

		for (uint8_t *at = buf_data(text);
		     (at = memmem(at, (size_t)(end - at), pattern, length)); at += length)
			memset(at, '*', length);
	}
}

/*
 * Not only what begins a secret is held, but all that could begin any secret. Otherwise a guest
 * that has a server echo its guesses would learn from the delay which one was right.
 */
static size_t bytes_to_hold(const struct mask *mask)
{
	size_t size_bytes = buf_size(&mask->window);
	size_t most = MIN(size_bytes - mask->passed_bytes, mask->longest_bytes - 1);
	size_t held = 0;

	while (held < most && !iscntrl(buf_data(&mask->window)[size_bytes - held - 1]))
		held++;
	return held;
}

void mask_stream(struct mask *mask, struct buf *piece, bool flush)
{
	struct buf *window = &mask->window;

	if (!mask->longest_bytes)
		return;
	buf_put(window, buf_data(piece), buf_size(piece));
	buf_consume(piece, buf_size(piece));
	mask_text(mask, window);
	piece->failed |= window->failed;
	if (window->failed || !buf_size(window))
		return;
	size_t end = buf_size(window) - (flush ? 0 : bytes_to_hold(mask));

	buf_put(piece, buf_data(window) + mask->passed_bytes, end - mask->passed_bytes);
	/* If the start of a secret had to be passed on, keeping it still catches the rest. */
	mask->passed_bytes = MIN(end, mask->longest_bytes - 1);
	buf_consume(window, end - mask->passed_bytes);
}

bool mask_holds_bytes(const struct mask *mask)
{
	return buf_size(&mask->window) > mask->passed_bytes;
}
