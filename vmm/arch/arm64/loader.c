/* Loads an arm64 Image (Documentation/arch/arm64/booting.rst). */
#include <elf.h>
#include <inttypes.h>
#include <string.h>

#include "vmm/arch/arm64/arm64.h"

#define IMAGE_MAGIC "ARM\x64"
#define IMAGE_BIG_ENDIAN 1
#define LARGEST_PAGE_BYTES (64 * KIB)
#define KERNEL_ALIGNMENT_BYTES (2 * MIB)
#define BZIMAGE_MAGIC_OFFSET 0x202

struct image_header {
	uint32_t code[2];
	uint64_t text_offset, memory_bytes, flags, reserved[3];
	char magic[4];
	uint32_t pe_offset;
};

static bool has_at(struct iovec file, size_t offset, const char *text)
{
	return file.iov_len >= offset + strlen(text) &&
	       !memcmp((const char *)file.iov_base + offset, text, strlen(text));
}

static int refuse(struct iovec file, struct error *err)
{
	bool is_elf = has_at(file, 0, ELFMAG);
	size_t machine_at = offsetof(Elf64_Ehdr, e_machine);

	if (has_at(file, BZIMAGE_MAGIC_OFFSET, "HdrS") ||
	    (is_elf && has_at(file, machine_at, (const char[]){EM_X86_64, '\0'})))
		return error_set(err, EINVAL, "it is for x86-64; use an arm64 kernel");
	if (is_elf)
		return error_set(err, EINVAL, "it is an ELF file; use arch/arm64/boot/Image");
	if (has_at(file, 0, "\x1f\x8b"))
		return error_set(err, EINVAL, "it is compressed with gzip; unpack it first");
	if (has_at(file, 4, "zimg"))
		return error_set(err, EINVAL, "it is compressed for EFI; use the Image inside it");
	return error_set(err, EINVAL, "it is %s; use an arm64 Image",
			 file.iov_len ? "not a Linux kernel" : "empty");
}

/* Everything lies close together, so that the host fills as few huge pages as it can. */
int arm64_load(const struct guest_memory *memory, const struct boot_files *files,
	       struct arm64_places *places, struct error *err)
{
	struct iovec kernel = files->kernel, initrd = files->initrd;
	struct image_header header;

	if (!has_at(kernel, offsetof(struct image_header, magic), IMAGE_MAGIC) ||
	    kernel.iov_len < sizeof(header))
		return refuse(kernel, err);
	memcpy(&header, kernel.iov_base, sizeof(header));
	if (header.flags & IMAGE_BIG_ENDIAN)
		return error_set(err, EINVAL, "it is big-endian; use a little-endian kernel");
	if (!header.memory_bytes || header.memory_bytes > GIB ||
	    header.text_offset >= KERNEL_ALIGNMENT_BYTES || header.text_offset % sizeof(uint32_t))
		return error_set(err, EINVAL,
				 "its header is damaged, or older than Linux 3.17; build it again");
	places->entry = ARM64_RAM + header.text_offset;
	places->tree = ALIGN_UP(places->entry + MAX(header.memory_bytes, kernel.iov_len),
				LARGEST_PAGE_BYTES);
	places->initrd = places->tree + ARM64_TREE_BYTES;
	places->initrd_end = places->initrd + initrd.iov_len;

	uint8_t *start = guest_range(memory, places->entry, places->initrd - places->entry);

	if (!start)
		return error_set(err, ENOMEM, "it needs more than %" PRIu64 " MiB; raise --mem",
				 (places->tree - ARM64_RAM) / MIB);
	if (!guest_range(memory, places->entry, places->initrd_end - places->entry))
		return error_set(err, ENOMEM, "no room is left for the initramfs; raise --mem");
	memcpy(start, kernel.iov_base, kernel.iov_len);
	if (initrd.iov_len)
		memcpy(start + (places->initrd - places->entry), initrd.iov_base, initrd.iov_len);
	return 0;
}
