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

int memory_create(struct memory *memory, uint64_t size_bytes, struct error *err)
{
	uint8_t *mapping = size_bytes > MEMORY_MAX_CHUNKS * CHUNK
				   ? MAP_FAILED
				   : mmap(NULL, size_bytes + CHUNK, PROT_READ | PROT_WRITE,
					  PRIVATE | MAP_ANONYMOUS, -1, 0);

	if (mapping == MAP_FAILED)
		return error_set(err, ENOMEM,
				 "the host will not reserve %" PRIu64 " MiB; try a smaller --mem",
				 size_bytes / MIB);
	memory->host = mapping + (-(uintptr_t)mapping & (CHUNK - 1));
	memory->size_bytes = size_bytes;
	memory->chunk_count = ALIGN_UP(size_bytes, CHUNK) / CHUNK;
	memory->page_bytes = (size_t)sysconf(_SC_PAGESIZE);
	memory->file_fd = -1;
	/* If the host has none, only saving fails. */
	memory->pagemap_fd = open("/proc/self/pagemap", O_RDONLY | O_CLOEXEC);
	/* Only speed depends on it. */
	madvise(memory->host, size_bytes, MADV_HUGEPAGE);
	return 0;
}

static size_t bytes_in(const struct memory *memory, size_t first, size_t end)
{
	return MIN(end * CHUNK, memory->size_bytes) - first * CHUNK;
}

/* An fd of -1 makes the chunks anonymous. */
static int map_chunks(struct memory *memory, size_t first, size_t end, int fd)
{
	uint8_t *host = memory->host + first * CHUNK;
	size_t size_bytes = bytes_in(memory, first, end);

	if (mmap(host, size_bytes, PROT_READ | PROT_WRITE,
		 PRIVATE | MAP_FIXED | (fd < 0 ? MAP_ANONYMOUS : 0), fd,
		 fd < 0 ? 0 : (off_t)(MONITOR_MEMORY_OFFSET + first * CHUNK)) == MAP_FAILED)
		return -1;
	if (fd < 0)
		madvise(host, size_bytes, MADV_HUGEPAGE);
	memset(memory->in_file + first, fd >= 0, end - first);
	return 0;
}

int memory_map(struct memory *memory, int fd, const uint8_t *used)
{
	memory->file_fd = fd;
	for (size_t first = 0, end = 0; first < memory->chunk_count; first = end) {
		while (end < memory->chunk_count && !used[end] == !used[first])
			end++;
		if (map_chunks(memory, first, end, used[first] ? fd : -1) < 0)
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
		if (memory->in_file[chunk])
			map_chunks(memory, chunk, chunk + 1, -1);
	}
}

static bool is_zero(const uint8_t *page, size_t size_bytes)
{
	return !page[0] && !memcmp(page, page + 1, size_bytes - 1);
}

/* Returns how many pages it wrote. With `only_changes` the file already has the others. */
static ssize_t write_chunk(const struct memory *memory, size_t chunk, int fd, bool only_changes)
{
	const uint8_t *host = memory->host + chunk * CHUNK;
	size_t page_bytes = memory->page_bytes, run = 0, written = 0;
	size_t count = bytes_in(memory, chunk, chunk + 1) / page_bytes;
	uint64_t entries[MAX_PAGES_IN_CHUNK];

	if (io_pread_all(memory->pagemap_fd, entries, count * sizeof(*entries),
			 (uintptr_t)host / page_bytes * sizeof(*entries)) < 0)
		return -1;
	for (size_t page = 0; page <= count; page++) {
		bool exists = page < count && entries[page] & PAGE_EXISTS;
		bool wanted = only_changes ? exists && !(entries[page] & PAGE_IS_FILES)
					   : (exists || (page < count && memory->in_file[chunk])) &&
						     !is_zero(host + page * page_bytes, page_bytes);
		size_t start = (page - run) * page_bytes;

		if (!wanted && io_pwrite_all(fd, host + start, run * page_bytes,
					     MONITOR_MEMORY_OFFSET + chunk * CHUNK + start) < 0)
			return -1;
		run = wanted ? run + 1 : 0;
		written += wanted;
	}
	return (ssize_t)written;
}

int memory_save(const struct memory *memory, int fd, uint8_t *used)
{
	for (size_t chunk = 0; chunk < memory->chunk_count; chunk++) {
		ssize_t written = write_chunk(memory, chunk, fd, false);

		if (written < 0)
			return -1;
		used[chunk] = written > 0;
	}
	return 0;
}

int memory_update(const struct memory *memory, int fd, int cancel_fd, uint8_t *used)
{
	for (size_t chunk = 0; chunk < memory->chunk_count; chunk++) {
		bool mapped = fd == memory->file_fd && memory->in_file[chunk];

		errno = ECANCELED;
		if (poll(&(struct pollfd){cancel_fd, POLLIN, 0}, 1, 0) > 0 ||
		    (!mapped &&
		     fallocate(fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
			       (off_t)(MONITOR_MEMORY_OFFSET + chunk * CHUNK), CHUNK) < 0))
			return -1;
		ssize_t written = write_chunk(memory, chunk, fd, mapped);

		if (written < 0)
			return -1;
		used[chunk] = mapped || written;
	}
	return 0;
}
