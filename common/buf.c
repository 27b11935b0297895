/* A growable queue of bytes, and a reader of fields. */
#include "common/buf.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>

void buf_free(struct buf *buf)
{
	free(buf->memory);
	*buf = (struct buf){0};
}

uint8_t *buf_reserve(struct buf *buf, size_t size_bytes)
{
	size_t used = buf_size(buf);

	if (buf->memory && buf->capacity - buf->end >= size_bytes)
		return buf->memory + buf->end;
	/* Sliding down only past at least as many consumed bytes keeps appends linear. */
	if (buf->memory && buf->start >= used) {
		memmove(buf->memory, buf->memory + buf->start, used);
		buf->start = 0;
		buf->end = used;
		if (buf->capacity - used >= size_bytes)
			return buf->memory + used;
	}
	size_t capacity = MAX(MAX(buf->end + size_bytes, 2 * buf->capacity), (size_t)256);
	uint8_t *memory = size_bytes > SIZE_MAX / 4 ? NULL : realloc(buf->memory, capacity);

	if (!memory) {
		buf->failed = true;
		errno = ENOMEM;
		return NULL;
	}
	buf->memory = memory;
	buf->capacity = capacity;
	return memory + buf->end;
}

void buf_consume(struct buf *buf, size_t size_bytes)
{
	buf->start += MIN(size_bytes, buf_size(buf));
	if (buf->start == buf->end)
		buf->start = buf->end = 0;
}

void buf_put(struct buf *buf, const void *data, size_t size_bytes)
{
	uint8_t *room = size_bytes ? buf_reserve(buf, size_bytes) : NULL;

	if (!room)
		return;
	memcpy(room, data, size_bytes);
	buf->end += size_bytes;
}

static void put_integer(struct buf *buf, uint64_t value, size_t size_bytes)
{
	uint8_t bytes[sizeof(value)];

	for (size_t i = 0; i < size_bytes; i++)
		bytes[i] = (uint8_t)(value >> (8 * i));
	buf_put(buf, bytes, size_bytes);
}

void buf_put_u8(struct buf *buf, uint8_t value)
{
	put_integer(buf, value, sizeof(value));
}

void buf_put_u16(struct buf *buf, uint16_t value)
{
	put_integer(buf, value, sizeof(value));
}

void buf_put_u32(struct buf *buf, uint32_t value)
{
	put_integer(buf, value, sizeof(value));
}

void buf_put_u64(struct buf *buf, uint64_t value)
{
	put_integer(buf, value, sizeof(value));
}

void buf_put_string(struct buf *buf, const char *text)
{
	buf_put(buf, text, strlen(text) + 1);
}

void buf_printf(struct buf *buf, const char *format, ...)
{
	va_list args;

	va_start(args, format);
	size_t length = (size_t)vsnprintf(NULL, 0, format, args);

	va_end(args);
	char *room = (char *)buf_reserve(buf, MAX(length, length + 1));

	if (!room)
		return;
	va_start(args, format);
	vsnprintf(room, length + 1, format, args);
	va_end(args);
	buf->end += length;
}

ssize_t buf_read(struct buf *buf, int fd, size_t max_bytes)
{
	uint8_t *room = buf_reserve(buf, max_bytes);
	ssize_t got;

	if (!room)
		return -1;
	do
		got = read(fd, room, max_bytes);
	while (got < 0 && errno == EINTR);
	if (got > 0)
		buf->end += (size_t)got;
	return got;
}

int buf_send(struct buf *buf, int socket_fd)
{
	if (buf->failed) {
		errno = ENOMEM;
		return -1;
	}
	while (buf_size(buf)) {
		ssize_t sent =
			send(socket_fd, buf_data(buf), buf_size(buf), MSG_DONTWAIT | MSG_NOSIGNAL);

		if (sent < 0)
			return errno == EAGAIN ? 0 : -1;
		buf_consume(buf, (size_t)sent);
	}
	return 0;
}

const void *reader_bytes(struct reader *reader, size_t size_bytes)
{
	const uint8_t *bytes = reader->data;

	if (reader->failed || size_bytes > reader->size_bytes) {
		reader->failed = true;
		return NULL;
	}
	if (size_bytes)
		reader->data += size_bytes;
	reader->size_bytes -= size_bytes;
	return bytes;
}

static uint64_t take_integer(struct reader *reader, size_t size_bytes)
{
	const uint8_t *bytes = reader_bytes(reader, size_bytes);
	uint64_t value = 0;

	for (size_t i = 0; bytes && i < size_bytes; i++)
		value |= (uint64_t)bytes[i] << (8 * i);
	return value;
}

uint8_t reader_u8(struct reader *reader)
{
	return (uint8_t)take_integer(reader, sizeof(uint8_t));
}

uint16_t reader_u16(struct reader *reader)
{
	return (uint16_t)take_integer(reader, sizeof(uint16_t));
}

uint32_t reader_u32(struct reader *reader)
{
	return (uint32_t)take_integer(reader, sizeof(uint32_t));
}

uint64_t reader_u64(struct reader *reader)
{
	return take_integer(reader, sizeof(uint64_t));
}

const char *reader_string(struct reader *reader)
{
	size_t length =
		reader->size_bytes ? strnlen((const char *)reader->data, reader->size_bytes) : 0;
	const char *text = reader_bytes(reader, length + 1);

	return text ? text : "";
}
