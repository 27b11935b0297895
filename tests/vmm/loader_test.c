/* The x86-64 kernel loader, on small made-up kernels. */
#include <asm/bootparam.h>
#include <elf.h>

#include "tests/support/check.h"
#include "vmm/arch/x86_64/x86.h"

#define RAM_BYTES (4 * MIB)
#define LOAD_AT (2 * MIB)
#define CODE_BYTES 1024
#define PVH_ENTRY (LOAD_AT + 64)

static struct elf_kernel {
	Elf64_Ehdr header;
	Elf64_Phdr notes_segment, code_segment;
	struct {
		Elf64_Nhdr linux_header;
		char linux_name[8];
		Elf64_Nhdr xen_header;
		char xen_name[4];
		uint32_t pvh_entry;
	} notes;
	uint8_t code[CODE_BYTES];
} elf;

static union {
	struct boot_params params;
	uint8_t bytes[2 * KIB + CODE_BYTES];
} bz;

#define BZ_CODE (bz.bytes + 2 * KIB)

static uint8_t *ram;
static struct guest_memory memory;
static struct boot_files files;
static struct x86_entry entry;

static void make_kernels(void)
{
	elf = (struct elf_kernel){
		{{ELFMAG0, ELFMAG1, ELFMAG2, ELFMAG3, ELFCLASS64},
		 .e_machine = EM_X86_64,
		 .e_entry = LOAD_AT,
		 .e_phoff = sizeof(elf.header),
		 .e_phnum = 2},
		{PT_NOTE, .p_offset = offsetof(struct elf_kernel, notes),
		 .p_filesz = sizeof(elf.notes)},
		{PT_LOAD, .p_offset = offsetof(struct elf_kernel, code), .p_paddr = LOAD_AT,
		 .p_filesz = CODE_BYTES, .p_memsz = MIB},
		.notes = {{sizeof("Linux"), 0, 1},
			  "Linux",
			  {sizeof("Xen"), 4, 18},
			  "Xen",
			  PVH_ENTRY},
	};
	memset(&bz, 0, sizeof(bz));
	bz.params.hdr = (struct setup_header){.setup_sects = 3,
					      .syssize = CODE_BYTES / 16,
					      .header = 0x53726448,
					      .version = 0x20f,
					      .xloadflags = XLF_KERNEL_64,
					      .pref_address = LOAD_AT,
					      .init_size = MIB,
					      .initrd_addr_max = INT32_MAX,
					      .cmdline_size = 255};
	random_fill(elf.code, CODE_BYTES);
	random_fill(BZ_CODE, CODE_BYTES);
}

static void setup(void)
{
	ram = calloc(1, RAM_BYTES);
	memory = (struct guest_memory){{{0, RAM_BYTES, ram}}};
	files = (struct boot_files){.initrd = {"initrd", 6}, .cmdline = "quiet"};
	make_kernels();
}

static void teardown(void)
{
	free(ram);
}

/* From a copy of the exact size, so that ASan sees a read past its end. */
static int load(const void *kernel, size_t size_bytes)
{
	AUTO_FREE void *copy = size_bytes ? malloc(size_bytes) : NULL;

	if (copy)
		memcpy(copy, kernel, size_bytes);
	files.kernel = (struct iovec){copy, size_bytes};
	return x86_load(&memory, &files, &entry, &check_err);
}

static int load_elf(void)
{
	return load(&elf, sizeof(elf));
}

static int load_bzimage(void)
{
	return load(&bz, sizeof(bz.bytes));
}

static uint64_t u64_at(uint64_t address)
{
	return reader_u64(&(struct reader){ram + address, 8, false});
}

static const struct boot_params *zero_page(void)
{
	const struct boot_params *params = (struct boot_params *)(ram + X86_BOOT_INFO);

	assert_false(entry.pvh);
	assert_string_equal((char *)ram + params->hdr.cmd_line_ptr, "quiet");
	assert_memory_equal(ram + params->hdr.ramdisk_image, "initrd", params->hdr.ramdisk_size);
	assert_int_equal(params->e820_table[1].addr + params->e820_table[1].size, RAM_BYTES);
	return params;
}

TEST(an_elf_with_a_pvh_note_starts_there_with_start_info)
{
	assert_ok(load_elf());
	assert_true(entry.pvh);
	assert_int_equal(entry.address, PVH_ENTRY);
	assert_memory_equal(ram + LOAD_AT, elf.code, CODE_BYTES);
	/* The offsets are those of Xen's struct hvm_start_info. */
	assert_int_equal(u64_at(X86_BOOT_INFO), 0x1336ec578);
	assert_memory_equal(ram + u64_at(u64_at(X86_BOOT_INFO + 16)), "initrd", 6);
	assert_string_equal((char *)ram + u64_at(X86_BOOT_INFO + 24), "quiet");
	assert_int_equal(u64_at(u64_at(X86_BOOT_INFO + 40) + 24), MIB);
	assert_int_equal(u64_at(X86_BOOT_INFO + 48), 2);
}

TEST(an_elf_without_one_starts_at_its_64_bit_entry_with_a_zero_page)
{
	elf.notes.xen_header.n_type = 1;
	assert_ok(load_elf());
	assert_int_equal(entry.address, LOAD_AT);
	assert_int_equal(zero_page()->e820_entries, 2);
}

TEST(a_bzimage_goes_where_it_prefers_and_learns_of_memory_above_the_hole)
{
	memory.regions[1] = (struct guest_region){X86_HOLE_END, GIB, NULL};
	assert_ok(load_bzimage());
	assert_int_equal(entry.address, LOAD_AT + 0x200);
	assert_memory_equal(ram + LOAD_AT, BZ_CODE, CODE_BYTES);
	assert_int_equal(zero_page()->e820_table[2].addr, X86_HOLE_END);
}

TEST(the_initramfs_stays_below_the_kernels_limit)
{
	bz.params.hdr.initrd_addr_max = 3 * MIB + 8191;
	assert_ok(load_bzimage());
	assert_int_equal(zero_page()->hdr.ramdisk_image, 3 * MIB + 4096);
}

TEST(a_kernel_cut_at_any_length_is_refused)
{
	for (size_t size = 0; size < sizeof(elf); size++)
		assert_fails(load(&elf, size), !size		? "empty"
					       : size < SELFMAG ? "not a Linux"
								: "cut short");
	/* The header gives the size only to 16 bytes. */
	for (size_t size = 1; size <= sizeof(bz.bytes) - 16; size++)
		assert_fails(load(&bz, size), size < KIB ? "; " : "cut short");
}

TEST(other_architectures_programs_and_archives_are_named)
{
	elf.notes_segment.p_type = PT_NULL;
	assert_fails(load_elf(), "a program, not a kernel");
	elf.header.e_machine = EM_AARCH64;
	assert_fails(load_elf(), "another architecture");
	bz.params.hdr.xloadflags = 0;
	assert_fails(load_bzimage(), "no 64-bit entry");
	assert_fails(load((char[64]){[0x38] = 'A', 'R', 'M', 0x64}, 64), "arm64");
	assert_fails(load("\x1f\x8b\x08\x00", 4), "gzip");
}

TEST(too_little_memory_names_the_option)
{
	elf.code_segment.p_memsz = RAM_BYTES - LOAD_AT;
	assert_fails(load_elf(), "initramfs; raise --mem");
	elf.code_segment.p_memsz++;
	assert_fails(load_elf(), "raise --mem");
	files.initrd.iov_len = SIZE_MAX;
	assert_fails(load_bzimage(), "initramfs; raise --mem");
}

TEST(a_segment_over_the_boot_tables_or_larger_than_its_room_is_refused)
{
	elf.code_segment.p_paddr = X86_BOOT_INFO;
	assert_fails(load_elf(), "loads at");
	elf.code_segment.p_paddr = RAM_BYTES - 1;
	elf.code_segment.p_memsz = 1;
	assert_fails(load_elf(), "loads at");
}

TEST(an_entry_point_outside_what_was_loaded_is_refused)
{
	elf.notes.pvh_entry = LOAD_AT + MIB;
	assert_fails(load_elf(), "entry point");
	bz.params.hdr.syssize = 0;
	assert_fails(load(&bz, 2 * KIB + 0x200), "cut short");
}

TEST(the_command_line_is_held_to_the_kernels_limit)
{
	char line[257] = "";

	files.cmdline = memset(line, 'x', 255);
	assert_ok(load_bzimage());
	line[255] = 'x';
	assert_fails(load_bzimage(), "shorten --cmdline");
}

TEST(corrupt_headers_load_inside_memory_or_are_refused)
{
	FOR_SEEDS (5000) {
		make_kernels();
		for (unsigned count = 1 + random_below(4); count; count--) {
			uint8_t byte = random_below(2) ? 0xff : (uint8_t)random_below(256);

			((uint8_t *)&elf)[random_below(offsetof(struct elf_kernel, code))] = byte;
			((uint8_t *)&bz.params.hdr)[random_below(sizeof(bz.params.hdr))] = byte;
		}
		if (load_elf() == 0)
			assert_in_range(entry.address, X86_HIGH_MEMORY, RAM_BYTES - 1);
		if (load_bzimage() == 0)
			assert_in_range(entry.address, X86_HIGH_MEMORY, RAM_BYTES - 1);
	}
}

int main(void)
{
	return check_run(setup, teardown);
}
