/* Asynchronous file I/O for one disk, on io_uring or, where that is refused, on a thread. */
#pragma once

#include "common/loop.h"
#include "devices/span.h"

/* The caller keeps no more than this in flight. */
#define HOSTIO_DEPTH 128
#define HOSTIO_MAX_FILES 4

struct hostio_op {
	enum {
		HOSTIO_READ,
		HOSTIO_WRITE,
		HOSTIO_SYNC,
		HOSTIO_PUNCH
	} kind;
	unsigned file; /* an index into the engine's files */
	uint64_t offset;
	struct span data; /* of a punch, only the size */
	/* Runs from `run` or the loop, never from `submit`. It may submit more. */
	void (*done)(struct hostio_op *op);
	ssize_t result; /* bytes moved, which may be too few, or a negative errno value */
};

struct hostio {
	/* The operation and its buffers must live until it is done. */
	void (*submit)(struct hostio *io, struct hostio_op *op);
	/* Starts what was submitted and completes what is done; with `drain`, waits for it all. */
	void (*run)(struct hostio *io, bool drain);
	/* When nothing is in flight. The files stay open. */
	void (*destroy)(struct hostio *io);
};

struct hostio *hostio_uring_create(struct loop *loop, const int *files, size_t file_count,
				   struct error *err);
struct hostio *hostio_thread_create(struct loop *loop, const int *files, size_t file_count,
				    struct error *err);
