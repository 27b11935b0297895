/* Maps guest RAM, writes it to files, and gives it back. It makes no KVM call. */
#include "vmm/memory.h"

#include <fcntl.h>
#include <inttypes.h>
#include <poll.h>
#include <string.h>
#include <sys/mman.h>

#include "common/io.h"
#include "common/monitor_proto.h"

#define CHUNK MEMORY_CHUNK_BYTES
#define MAX_PAGES_IN_CHUNK (CHUNK / (4 * KIB))
#define PRIVATE (MAP_PRIVATE | MAP_NORESERVE)

/* Bits of an entry in /proc/self/pagemap. Unlike mincore, it knows of pages in swap. */
#define PAGE_EXISTS (UINT64_C(3) << 62)
#define PAGE_IS_FILES (UINT64_C(1) << 61)

/* Anonymous memory that starts where a huge page can; NULL if there is none. */
static uint8_t *reserve(size_t size_bytes)
{
	uint8_t *mapping = mmap(NULL, size_bytes + CHUNK, PROT_READ | PROT_WRITE,
				PRIVATE | MAP_ANONYMOUS, -1, 0);

	if (mapping == MAP_FAILED)
		return NULL;
	size_t skipped_bytes = -(uintptr_t)mapping & (CHUNK - 1);
	uint8_t *start = mapping + skipped_bytes;

	if (skipped_bytes)
		munmap(mapping, skipped_bytes);
	munmap(start + size_bytes, CHUNK - skipped_bytes);
	/* Only speed depends on it. */
	madvise(start, size_bytes, MADV_HUGEPAGE);
	return start;
}

int memory_create(struct memory *memory, uint64_t size_bytes, struct error *err)
{
	memory->host = size_bytes > MEMORY_MAX_CHUNKS * CHUNK ? NULL : reserve(size_bytes);
	if (!memory->host)
		return error_set(err, ENOMEM,
				 "the host will not reserve %" PRIu64 " MiB; try a smaller --mem",
				 size_bytes / MIB);
	memory->size_bytes = size_bytes;
	memory->chunk_count = ALIGN_UP(size_bytes, CHUNK) / CHUNK;
	memory->page_bytes = (size_t)sysconf(_SC_PAGESIZE);
	/* If the host has none, only saving fails. */
	memory->pagemap_fd = open("/proc/self/pagemap", O_RDONLY | O_CLOEXEC);
	return 0;
}

static size_t bytes_in(const struct memory *memory, size_t first, size_t end)
{
	return MIN(end * CHUNK, memory->size_bytes) - first * CHUNK;
}

static int map_chunks(struct memory *memory, size_t first, size_t end, enum memory_backing backing,
		      int fd)
{
	uint8_t *host = memory->host + first * CHUNK;
	size_t size_bytes = bytes_in(memory, first, end);
	bool anonymous = backing == MEMORY_ANONYMOUS;

	if (mmap(host, size_bytes, PROT_READ | PROT_WRITE,
		 PRIVATE | MAP_FIXED | (anonymous ? MAP_ANONYMOUS : 0), anonymous ? -1 : fd,
		 anonymous ? 0 : (off_t)(MONITOR_MEMORY_OFFSET + first * CHUNK)) == MAP_FAILED)
		return -1;
	if (anonymous)
		madvise(host, size_bytes, MADV_HUGEPAGE);
	memset(memory->backing + first, (int)backing, end - first);
	return 0;
}

static off_t offset_of(size_t chunk)
{
	return (off_t)(MONITOR_MEMORY_OFFSET + chunk * CHUNK);
}

/* Not if the file has holes that would take room: it was saved elsewhere, and copied here. */
static bool can_be_mapped(const struct memory *memory, int fd, const uint8_t *used)
{
	uint64_t needed_bytes = 0;
	struct stat info;

	if (!memory->holes_take_room)
		return true;
	for (size_t chunk = 0; chunk < memory->chunk_count; chunk++)
		needed_bytes += used[chunk] ? bytes_in(memory, chunk, chunk + 1) : 0;
	return stat_descriptor(fd, &info) == 0 &&
	       (uint64_t)info.st_blocks * S_BLKSIZE >= needed_bytes;
}

int memory_map(struct memory *memory, int fd, const uint8_t *used)
{
	bool maps = can_be_mapped(memory, fd, used);

	for (size_t first = 0, end = 0; first < memory->chunk_count; first = end) {
		while (end < memory->chunk_count && !used[end] == !used[first])
			end++;
		if (map_chunks(memory, first, end,
			       used[first] && maps ? MEMORY_IN_SNAPSHOT : MEMORY_ANONYMOUS, fd) < 0)
			return -1;
		if (used[first] && !maps &&
		    io_pread_all(fd, memory->host + first * CHUNK, bytes_in(memory, first, end),
				 (uint64_t)offset_of(first)) < 0)
			return -1;
	}
	return 0;
}

int memory_copy_chunk(struct memory *memory, size_t chunk)
{
	size_t size_bytes = bytes_in(memory, chunk, chunk + 1);
	uint8_t *host = memory->host + chunk * CHUNK, *copy = reserve(size_bytes);

	if (!copy)
		return -1;
	memcpy(copy, host, size_bytes);
	if (mremap(copy, size_bytes, size_bytes, MREMAP_MAYMOVE | MREMAP_FIXED, host) != host) {
		munmap(copy, size_bytes);
		return -1;
	}
	memory->backing[chunk] = MEMORY_ANONYMOUS;
	return 0;
}

int memory_put_away(struct memory *memory, int fd, const uint8_t *backing)
{
	for (size_t first = 0, end = 0; first < memory->chunk_count; first = end) {
		while (end < memory->chunk_count && backing[end] == backing[first])
			end++;
		if (backing[first] == MEMORY_IN_SNAPSHOT)
			madvise(memory->host + first * CHUNK, bytes_in(memory, first, end),
				MADV_DONTNEED);
		else if (map_chunks(memory, first, end, backing[first], fd) < 0)
			return -1;
	}
	return 0;
}

void memory_release(struct memory *memory, const uint8_t *host, size_t size_bytes)
{
	size_t page_bytes = memory->page_bytes, offset = (size_t)(host - memory->host);
	size_t start = ALIGN_UP(offset, page_bytes);
	size_t end = (offset + size_bytes) / page_bytes * page_bytes;

	if (start < end)
		madvise(memory->host + start, end - start, MADV_DONTNEED);
	/* Those pages would now read as the file's, and so be saved again. */
	for (size_t chunk = ALIGN_UP(start, CHUNK) / CHUNK; chunk < end / CHUNK; chunk++) {
		if (memory->backing[chunk] != MEMORY_ANONYMOUS)
			map_chunks(memory, chunk, chunk + 1, MEMORY_ANONYMOUS, -1);
	}
}

static bool is_zero(const uint8_t *page, size_t size_bytes)
{
	return !page[0] && !memcmp(page, page + 1, size_bytes - 1);
}

/* One chunk's entries in the page map. */
struct pages {
	size_t chunk, count;
	uint64_t entries[MAX_PAGES_IN_CHUNK];
};

static int look_at(const struct memory *memory, size_t chunk, struct pages *pages)
{
	uintptr_t first = (uintptr_t)(memory->host + chunk * CHUNK) / memory->page_bytes;

	pages->chunk = chunk;
	pages->count = bytes_in(memory, chunk, chunk + 1) / memory->page_bytes;
	return io_pread_all(memory->pagemap_fd, pages->entries, pages->count * sizeof(uint64_t),
			    first * sizeof(uint64_t));
}

static bool is_changed(uint64_t entry)
{
	return entry & PAGE_EXISTS && !(entry & PAGE_IS_FILES);
}

static bool has_changes(const struct pages *pages)
{
	for (size_t page = 0; page < pages->count; page++) {
		if (is_changed(pages->entries[page]))
			return true;
	}
	return false;
}

/* What a file has of a chunk already. */
struct stored {
	bool is_mapped;	      /* so it lacks only the pages that have been changed */
	const uint8_t *bytes; /* if it is not mapped: a copy, or NULL for zeros */
};

static bool needs_writing(const struct memory *memory, const struct pages *pages, size_t page,
			  struct stored stored)
{
	size_t page_bytes = memory->page_bytes;
	const uint8_t *now = memory->host + pages->chunk * CHUNK + page * page_bytes;

	if (stored.is_mapped)
		return is_changed(pages->entries[page]);
	const uint8_t *before = stored.bytes ? stored.bytes + page * page_bytes : NULL;

	if (memory->backing[pages->chunk] == MEMORY_ANONYMOUS &&
	    !(pages->entries[page] & PAGE_EXISTS))
		return before && !is_zero(before, page_bytes);
	return before ? memcmp(now, before, page_bytes) != 0 : !is_zero(now, page_bytes);
}

/* Returns how many pages it wrote. */
static ssize_t write_chunk(const struct memory *memory, const struct pages *pages, int fd,
			   struct stored stored)
{
	size_t offset = pages->chunk * CHUNK, page_bytes = memory->page_bytes, run = 0, written = 0;
	const uint8_t *host = memory->host + offset;

	for (size_t page = 0; page <= pages->count; page++) {
		bool wanted = page < pages->count && needs_writing(memory, pages, page, stored);
		size_t start = (page - run) * page_bytes;

		if (!wanted && io_pwrite_all(fd, host + start, run * page_bytes,
					     MONITOR_MEMORY_OFFSET + offset + start) < 0)
			return -1;
		run = wanted ? run + 1 : 0;
		written += wanted;
	}
	if (written && !stored.is_mapped && !stored.bytes && memory->holes_take_room &&
	    fallocate(fd, 0, offset_of(pages->chunk), (off_t)(pages->count * page_bytes)) < 0)
		return -1;
	return (ssize_t)written;
}

int memory_save_ahead(const struct memory *memory, int fd, uint8_t *used, size_t chunk)
{
	struct pages pages;
	ssize_t written = look_at(memory, chunk, &pages)
				  ?: write_chunk(memory, &pages, fd, (struct stored){0});

	used[chunk] = written > 0;
	return written < 0 ? -1 : 0;
}

int memory_save(const struct memory *memory, int fd, uint8_t *used)
{
	AUTO_FREE uint8_t *earlier = malloc(CHUNK);
	struct pages pages;

	for (size_t chunk = 0; earlier && chunk < memory->chunk_count; chunk++) {
		if (!used[chunk]) {
			if (memory_save_ahead(memory, fd, used, chunk) < 0)
				return -1;
		} else if (look_at(memory, chunk, &pages) < 0 ||
			   io_pread_all(fd, earlier, bytes_in(memory, chunk, chunk + 1),
					(uint64_t)offset_of(chunk)) < 0 ||
			   write_chunk(memory, &pages, fd, (struct stored){.bytes = earlier}) < 0) {
			return -1;
		}
	}
	return earlier ? 0 : -1;
}

static int punch_chunk(int fd, size_t chunk)
{
	return fallocate(fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, offset_of(chunk), CHUNK);
}

/* After a failure, of the chunks up to `last`. Leaves errno alone. */
static void give_room_back(const struct memory *memory, int fd, size_t last)
{
	int cause = errno;

	for (size_t chunk = 0; chunk <= last; chunk++) {
		if (memory->backing[chunk] != MEMORY_IN_SLEEP_FILE)
			punch_chunk(fd, chunk);
	}
	errno = cause;
}

/* Returns where the chunk can now live, or -1. */
static int update_chunk(const struct memory *memory, const struct pages *pages, int fd)
{
	enum memory_backing backing = memory->backing[pages->chunk];
	bool mapped = backing == MEMORY_IN_SLEEP_FILE;

	if (backing == MEMORY_IN_SNAPSHOT && !has_changes(pages))
		return MEMORY_IN_SNAPSHOT;
	if (!mapped && punch_chunk(fd, pages->chunk) < 0)
		return -1;
	ssize_t written = write_chunk(memory, pages, fd, (struct stored){.is_mapped = mapped});

	if (written < 0)
		return -1;
	return mapped || written ? MEMORY_IN_SLEEP_FILE : MEMORY_ANONYMOUS;
}

int memory_update(const struct memory *memory, int fd, int cancel_fd, uint8_t *backing)
{
	struct pages pages;

	for (size_t chunk = 0; chunk < memory->chunk_count; chunk++) {
		errno = ECANCELED;
		if (poll(&(struct pollfd){cancel_fd, POLLIN, 0}, 1, 0) > 0)
			return -1;
		int place = look_at(memory, chunk, &pages) ?: update_chunk(memory, &pages, fd);

		if (place < 0) {
			give_room_back(memory, fd, chunk);
			return -1;
		}
		backing[chunk] = (uint8_t)place;
	}
	return 0;
}
