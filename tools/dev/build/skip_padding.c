/*
 * skip_padding VMLINUX: splits an x86-64 kernel's segments around their long runs of int3.
 *
 * Linux aligns parts of its text to 2 MiB, and fills the gaps with that instruction. They are
 * nearly a third of the file, which every boot would map and copy. No byte moves.
 */
#include <elf.h>
#include <err.h>
#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define PAGE_BYTES 4096
#define INT3 0xcc
#define MIN_GAP_BYTES (16 * PAGE_BYTES)
#define MAX_SEGMENTS 32

static Elf64_Phdr segments[MAX_SEGMENTS];
static Elf64_Half segment_count;

static void add(Elf64_Phdr segment)
{
	if (segment_count == MAX_SEGMENTS)
		errx(1, "the kernel has too many segments");
	segments[segment_count++] = segment;
}

/* In whole pages. */
static size_t padding_bytes(const unsigned char *start, size_t size_bytes)
{
	size_t count = 0;

	while (count < size_bytes && start[count] == INT3)
		count++;
	return count / PAGE_BYTES * PAGE_BYTES;
}

static void split(const unsigned char *file, Elf64_Phdr rest)
{
	for (size_t at = PAGE_BYTES; at < rest.p_filesz; at += PAGE_BYTES) {
		size_t gap_bytes = padding_bytes(file + rest.p_offset + at, rest.p_filesz - at);
		Elf64_Phdr before = rest;

		if (gap_bytes < MIN_GAP_BYTES || at + gap_bytes == rest.p_filesz)
			continue;
		before.p_filesz = before.p_memsz = at;
		add(before);
		rest.p_offset += at + gap_bytes;
		rest.p_vaddr += at + gap_bytes;
		rest.p_paddr += at + gap_bytes;
		rest.p_filesz -= at + gap_bytes;
		rest.p_memsz -= at + gap_bytes;
		at = 0;
	}
	add(rest);
}

int main(int argc, char **argv)
{
	int fd = argc == 2 ? open(argv[1], O_RDWR) : -1;
	size_t size_bytes = (size_t)lseek(fd, 0, SEEK_END);
	unsigned char *file = mmap(NULL, size_bytes, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);

	if (file == MAP_FAILED)
		err(1, "cannot open the kernel");
	Elf64_Ehdr *header = (Elf64_Ehdr *)file;
	Elf64_Phdr *table = (Elf64_Phdr *)(file + header->e_phoff);

	for (size_t i = 0; i < header->e_phnum; i++) {
		if (table[i].p_filesz && table[i].p_offset < header->e_phoff + sizeof(segments))
			errx(1, "the kernel has no room for more segments");
		if (table[i].p_type == PT_LOAD)
			split(file, table[i]);
		else
			add(table[i]);
	}
	memcpy(table, segments, segment_count * sizeof(*table));
	header->e_phnum = segment_count;
	return 0;
}
