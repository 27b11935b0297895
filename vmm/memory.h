/*
 * Guest RAM on the host: one range of addresses, in chunks. A chunk is anonymous, or else a private
 * mapping of a memory file, whose pages are read when first touched and shared until written.
 */
#pragma once

#include "common/error.h"

#define MEMORY_CHUNK_BYTES (2 * MIB)
#define MEMORY_MAX_CHUNKS (64 * GIB / MEMORY_CHUNK_BYTES)

enum memory_backing {
	MEMORY_ANONYMOUS,
	MEMORY_IN_SNAPSHOT,
	MEMORY_IN_SLEEP_FILE,
};

struct memory {
	uint8_t *host;
	uint64_t size_bytes;
	size_t chunk_count, page_bytes;
	int pagemap_fd;
	/*
	 * On tmpfs, reading a hole through a mapping takes a page. On a full one that fault fails,
	 * and KVM repeats it for ever. So there a chunk that is mapped must have all of its room
	 * already.
	 */
	bool holes_take_room;
	uint8_t backing[MEMORY_MAX_CHUNKS];
};

/* Before confinement. */
int memory_create(struct memory *memory, uint64_t size_bytes, struct error *err);
/* Gives the pages that lie wholly in the range back to the host. What they then hold is arbitrary.
 */
void memory_release(struct memory *memory, const uint8_t *host, size_t size_bytes);

/* The rest set errno. `used` has a byte for each chunk, which is 0 if the file has none of it. */

/* Writes those pages of a chunk that are not zero to a file that has none. The guest may run. */
int memory_save_ahead(const struct memory *memory, int fd, uint8_t *used, size_t chunk);
/* Does so for all chunks. Of those that `used` has already, it writes what has changed since. */
int memory_save(const struct memory *memory, int fd, uint8_t *used);
/* Makes RAM the file's. After a failure its contents are lost. */
int memory_map(struct memory *memory, int fd, const uint8_t *used);
/* Makes one chunk anonymous, with the same contents. After a failure it is as it was. */
int memory_copy_chunk(struct memory *memory, size_t chunk);
/*
 * Brings the sleep file up to date, and says in `backing` where each chunk can then live. One that
 * is still as the snapshot has it stays shared with that. Fails with ECANCELED, and no harm done,
 * once cancel_fd is readable.
 */
int memory_update(const struct memory *memory, int fd, int cancel_fd, uint8_t *backing);
/* Lets go of every page, after memory_update. After a failure the contents are lost. */
int memory_put_away(struct memory *memory, int fd, const uint8_t *backing);
