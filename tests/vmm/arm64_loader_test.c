/* The arm64 kernel loader, on small made-up kernels. */
#include <elf.h>

#include "tests/support/check.h"
#include "vmm/arch/arm64/arm64.h"

#define RAM_BYTES (4 * MIB)

static uint8_t ram[RAM_BYTES];
static const struct guest_memory memory = {{{ARM64_RAM, RAM_BYTES, ram}}};
static struct iovec initrd;
static struct arm64_places places;
static struct {
	uint64_t code, text_offset, memory_bytes, flags, reserved[3];
	char magic[8];
	uint8_t rest[64];
} image;

static void setup(void)
{
	random_fill(&image, sizeof(image));
	memcpy(image.magic, "ARM\x64", 5);
	image.text_offset = 0x80000;
	image.memory_bytes = MIB + 1;
	image.flags = 0xa;
	initrd = (struct iovec){"initrd", 6};
}

/* From a copy of the exact size, so that ASan sees a read past its end. */
static int load(const void *kernel, size_t size_bytes)
{
	AUTO_FREE void *copy = size_bytes ? memcpy(malloc(size_bytes), kernel, size_bytes) : NULL;

	return arm64_load(&memory, &(struct boot_files){{copy, size_bytes}, initrd, ""}, &places,
			  &check_err);
}

TEST(the_kernel_the_tree_and_the_initramfs_follow_each_other_on_pages_of_their_own)
{
	assert_ok(load(&image, sizeof(image)));
	assert_int_equal(places.entry, ARM64_RAM + 0x80000);
	assert_memory_equal(ram + 0x80000, &image, sizeof(image));
	assert_int_equal(places.tree, ARM64_RAM + 0x190000);
	assert_int_equal(places.initrd, places.tree + ARM64_TREE_BYTES);
	assert_int_equal(places.initrd_end, places.initrd + 6);
	assert_memory_equal(ram + (places.initrd - ARM64_RAM), "initrd", 6);
}

TEST(other_files_are_refused_for_what_they_are)
{
	Elf64_Ehdr elf = {ELFMAG, .e_machine = EM_X86_64};

	assert_fails(load(&elf, sizeof(elf)), "for x86-64");
	assert_fails(load((char[0x206]){[0x202] = 'H', 'd', 'r', 'S'}, 0x206), "for x86-64");
	elf.e_machine = EM_AARCH64;
	assert_fails(load(&elf, sizeof(elf)), "arch/arm64/boot/Image");
	assert_fails(load("\x1f\x8b", 2), "gzip");
	assert_fails(load("MZ\0\0zimg", 8), "EFI");
	assert_fails(load("", 0), "empty");
	for (size_t size_bytes = 1; size_bytes < offsetof(typeof(image), rest); size_bytes++)
		assert_fails(load(&image, size_bytes), "not a Linux kernel");
}

TEST(a_header_that_cannot_be_obeyed_is_refused)
{
	image.text_offset = -ARM64_RAM;
	assert_fails(load(&image, sizeof(image)), "damaged");
	image.text_offset = 0;
	image.memory_bytes = UINT64_MAX;
	assert_fails(load(&image, sizeof(image)), "damaged");
	image.flags |= 1;
	assert_fails(load(&image, sizeof(image)), "big-endian");
}

TEST(too_little_memory_says_what_did_not_fit)
{
	initrd = (struct iovec){ram, 3 * MIB};
	assert_fails(load(&image, sizeof(image)), "initramfs; raise --mem");
	image.memory_bytes = RAM_BYTES;
	assert_fails(load(&image, sizeof(image)), "more than 4 MiB; raise --mem");
}

int main(void)
{
	return check_run(setup, NULL);
}
