/* One side of a connection: a non-blocking socket, perhaps with TLS, between two buffers. */
#pragma once

#include <openssl/ssl.h>

#include "common/buf.h"

/* A buffer this full is not added to, which passes back-pressure on. */
#define STREAM_WINDOW_BYTES (64 * KIB)

struct stream {
	int fd;	  /* -1 until it is connected */
	SSL *tls; /* owned */
	struct buf in, out;
	bool finishing; /* set it to shut the sending direction once `out` is empty */
	bool shut;	/* nothing more can be sent, by our choice or the peer's */
	bool ended;	/* nothing more will be received */
	short awaited;	/* the poll(2) events that the last pump stopped for */
};

void stream_close(struct stream *stream);

/* Sends and receives what it can without waiting. Returns whether anything changed. */
bool stream_pump(struct stream *stream);
/*
 * Waits until one of two pumped streams can go on; the second may be NULL. Returns false at a
 * now_ns() deadline (0: none).
 */
bool stream_wait(struct stream *first, struct stream *second, uint64_t deadline_ns);

/* Pumps until `in` grows. Returns false if the stream ends or the deadline passes first. */
bool stream_await_input(struct stream *stream, uint64_t deadline_ns);
/* Sends the rest of `out` unless the deadline passes, and drops what the peer still sends. */
void stream_finish(struct stream *stream, uint64_t deadline_ns);
/* Returns false if the TLS handshake fails or the deadline passes. */
bool stream_handshake(struct stream *stream, uint64_t deadline_ns);
