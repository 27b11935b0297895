/* An I/O engine that completes operations only when told, in any order, and logs each change. */
#pragma once

#include "devices/hostio.h"
#include "tests/support/check.h"

#define FAKE_IO_MAX_LOG 2048

struct logged_op {
	unsigned kind, file;
	uint64_t offset;
	size_t size_bytes;
	uint8_t *bytes;	      /* of a write */
	size_t durable_count; /* of a sync: the entries that were done when it was submitted */
};

struct fake_io {
	struct hostio io;
	int files[HOSTIO_MAX_FILES];
	struct hostio_op *pending[HOSTIO_DEPTH];
	size_t log_count_at_submit[HOSTIO_DEPTH], pending_count;
	bool unsteady; /* transfers are cut short and interrupted at random */
	bool logging;
	struct logged_op log[FAKE_IO_MAX_LOG];
	size_t log_count;
};

extern struct fake_io fake_io;

/* Starts afresh. Destroying the engine frees the log. */
struct hostio *fake_io_create(const int files[HOSTIO_MAX_FILES]);
/* Performs the index-th oldest operation, or fails it with an errno value other than 0. */
void fake_io_complete(size_t index, int failure);
/* Checks what the only pending operation is, and completes it so. */
void fake_io_expect(unsigned kind, unsigned file, int failure);
