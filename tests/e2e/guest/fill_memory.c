/* fill_memory MIB marks that many MiB page by page, checks them, and prints the MiB above 4 GiB. */
#include <err.h>
#include <fcntl.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#define PAGE_BYTES 4096
#define PAGES_PER_MIB 256
#define FIRST_HIGH_FRAME (UINT64_C(1) << 20)
#define FRAME_MASK ((UINT64_C(1) << 55) - 1)

struct page {
	volatile size_t mark;
	char rest[PAGE_BYTES - sizeof(size_t)];
};

static size_t count_high_pages(const struct page *pages, size_t count)
{
	int fd = open("/proc/self/pagemap", O_RDONLY);
	uint64_t entries[PAGES_PER_MIB];
	size_t high = 0;

	for (size_t i = 0; i < count; i += PAGES_PER_MIB) {
		off_t offset = (off_t)((uintptr_t)&pages[i] / PAGE_BYTES * sizeof(*entries));

		if (pread(fd, entries, sizeof(entries), offset) != sizeof(entries))
			err(1, "pagemap");
		for (size_t j = 0; j < PAGES_PER_MIB; j++)
			high += (entries[j] & FRAME_MASK) >= FIRST_HIGH_FRAME;
	}
	close(fd);
	return high;
}

int main(int argc, char **argv)
{
	if (argc != 2)
		errx(2, "usage: fill_memory MIB");
	size_t count = strtoul(argv[1], NULL, 10) * PAGES_PER_MIB;
	struct page *pages = mmap(NULL, count * PAGE_BYTES, PROT_READ | PROT_WRITE,
				  MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	if (pages == MAP_FAILED)
		err(1, "mmap");
	madvise(pages, count * PAGE_BYTES, MADV_HUGEPAGE);
	for (size_t i = 0; i < count; i++)
		pages[i].mark = ~i;
	for (size_t i = 0; i < count; i++) {
		if (pages[i].mark != ~i)
			errx(1, "page %zu has changed", i);
	}
	printf("%zu\n", count_high_pages(pages, count) / PAGES_PER_MIB);
	return 0;
}
