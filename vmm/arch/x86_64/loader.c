/* Loads an ELF vmlinux or a bzImage (Documentation/arch/x86/boot.rst, and Xen's PVH boot ABI). */
#include <asm/bootparam.h>
#include <asm/e820.h>
#include <elf.h>
#include <inttypes.h>
#include <string.h>
#include <sys/mman.h>

#include "vmm/arch/x86_64/x86.h"

#define PAGE_BYTES 4096
#define HUGE_PAGE_BYTES (2 * MIB)
#define LONE_SEGMENT_BYTES (64 * KIB)
#define SECTOR_BYTES 512
#define MAX_RAM_RANGES 3
#define MAX_CMDLINE_BYTES 2048

#define SETUP_MAGIC 0x53726448 /* "HdrS" */
#define SETUP_BOOT_FLAG 0xaa55
#define SETUP_VERSION_WITH_64_BIT_ENTRY 0x020c
#define SETUP_LOADER_UNKNOWN 0xff
#define BZIMAGE_64_BIT_ENTRY 0x200
#define ARM64_MAGIC_OFFSET 0x38

#define PVH_MAGIC 0x336ec578
#define PVH_ENTRY_NOTE 18

/* The start info with its one module and its memory map. Linux does not export these structs. */
struct pvh_info {
	uint32_t magic, version, flags, module_count;
	uint64_t modules_address, cmdline_address, rsdp_address, ranges_address;
	uint32_t range_count, reserved;
	struct {
		uint64_t address, size_bytes, cmdline_address, reserved;
	} module;
	struct {
		uint64_t address, size_bytes;
		uint32_t type, reserved;
	} ranges[MAX_RAM_RANGES];
};

struct load {
	const struct guest_memory *memory;
	struct iovec file;
	struct x86_entry entry;
	struct setup_header setup;
	uint64_t kernel_end, initrd_address, initrd_bytes;
};

static const void *file_range(struct iovec file, uint64_t offset, uint64_t size_bytes)
{
	if (offset > file.iov_len || size_bytes > file.iov_len - offset || !file.iov_base)
		return NULL;
	return (const uint8_t *)file.iov_base + offset;
}

static bool file_read(struct iovec file, uint64_t offset, void *to, size_t size_bytes)
{
	const void *from = file_range(file, offset, size_bytes);

	if (from)
		memcpy(to, from, size_bytes);
	return from;
}

static int cut_short(struct error *err)
{
	return error_set(err, EINVAL, "the file is cut short; copy or build it again");
}

/* Copies part of the file to where the kernel wants memory_bytes. Fresh memory is already zero. */
static int place(struct load *load, uint64_t offset, uint64_t file_bytes, uint64_t address,
		 uint64_t memory_bytes, struct error *err)
{
	const void *from = file_range(load->file, offset, file_bytes);
	void *to = guest_range(load->memory, address, memory_bytes);

	if (!from)
		return cut_short(err);
	if (address < X86_HIGH_MEMORY || address >= X86_HOLE || memory_bytes > X86_HOLE ||
	    file_bytes > memory_bytes)
		return error_set(err, EINVAL, "it is not a Linux kernel: it loads at %#" PRIx64,
				 address);
	if (!to)
		return error_set(err, ENOMEM, "it needs more than %" PRIu64 " MiB; raise --mem",
				 (address + memory_bytes) / MIB);
	/* Linux gives its few pages of entry code a huge page, which the host need not clear. */
	bool is_lone = address % HUGE_PAGE_BYTES == 0 && memory_bytes <= LONE_SEGMENT_BYTES;

	if (is_lone)
		madvise(to, memory_bytes, MADV_NOHUGEPAGE);
	memcpy(to, from, file_bytes);
	/* The pages stay small, and guest RAM is one mapping again. */
	if (is_lone)
		madvise(to, memory_bytes, MADV_HUGEPAGE);
	load->kernel_end = MAX(load->kernel_end, address + memory_bytes);
	return 0;
}

/* True if the segment has a note of Linux's own. Takes the PVH entry point if there is one. */
static bool read_notes(struct load *load, const Elf64_Phdr *segment)
{
	const void *start = file_range(load->file, segment->p_offset, segment->p_filesz);
	struct reader notes = {.data = start, .size_bytes = start ? segment->p_filesz : 0};
	bool is_linux = false;

	while (notes.size_bytes) {
		uint64_t name_bytes = reader_u32(&notes), value_bytes = reader_u32(&notes);
		uint32_t type = reader_u32(&notes);
		const char *name = reader_bytes(&notes, ALIGN_UP(name_bytes, 4));
		struct reader value = {.data = reader_bytes(&notes, ALIGN_UP(value_bytes, 4)),
				       .size_bytes = value_bytes};

		if (notes.failed)
			break;
		if (type == PVH_ENTRY_NOTE && name_bytes == sizeof("Xen") &&
		    !memcmp(name, "Xen", 4))
			load->entry = (struct x86_entry){reader_u32(&value), true};
		is_linux |= name_bytes == sizeof("Linux") && !memcmp(name, "Linux", 6);
	}
	return is_linux;
}

static int load_elf(struct load *load, struct error *err)
{
	Elf64_Ehdr header;
	Elf64_Phdr segment;
	bool is_linux = false;

	if (!file_read(load->file, 0, &header, sizeof(header)))
		return cut_short(err);
	if (header.e_ident[EI_CLASS] != ELFCLASS64 || header.e_machine != EM_X86_64)
		return error_set(err, EINVAL,
				 "it is for another architecture; use an x86-64 kernel");
	load->entry.address = header.e_entry;
	for (size_t i = 0; i < header.e_phnum; i++) {
		if (!file_read(load->file, header.e_phoff + i * sizeof(segment), &segment,
			       sizeof(segment)) ||
		    !file_range(load->file, segment.p_offset, segment.p_filesz))
			return cut_short(err);
		if (segment.p_type == PT_NOTE)
			is_linux |= read_notes(load, &segment);
	}
	if (!is_linux && !load->entry.pvh)
		return error_set(err, EINVAL,
				 "it is a program, not a kernel; use a vmlinux or a bzImage");
	for (size_t i = 0; i < header.e_phnum; i++) {
		file_read(load->file, header.e_phoff + i * sizeof(segment), &segment,
			  sizeof(segment));
		if (segment.p_type == PT_LOAD && segment.p_memsz &&
		    place(load, segment.p_offset, segment.p_filesz, segment.p_paddr,
			  segment.p_memsz, err) < 0)
			return -1;
	}
	if (load->entry.address < X86_HIGH_MEMORY || load->entry.address >= load->kernel_end)
		return error_set(err, EINVAL, "its entry point is outside it; build it again");
	load->setup = (struct setup_header){.boot_flag = SETUP_BOOT_FLAG,
					    .header = SETUP_MAGIC,
					    .initrd_addr_max = UINT32_MAX,
					    .cmdline_size = MAX_CMDLINE_BYTES - 1};
	return 0;
}

static int load_bzimage(struct load *load, struct error *err)
{
	const struct setup_header *setup = &load->setup;
	uint64_t offset = ((setup->setup_sects ? setup->setup_sects : 4) + 1U) * SECTOR_BYTES;
	uint64_t size_bytes = load->file.iov_len - MIN(offset, load->file.iov_len);

	if (setup->version < SETUP_VERSION_WITH_64_BIT_ENTRY ||
	    !(setup->xloadflags & XLF_KERNEL_64))
		return error_set(err, EINVAL, "it has no 64-bit entry point; use an x86-64 kernel");
	/* syssize is rounded up to 16 bytes. */
	if (ALIGN_UP(size_bytes, 16) < (uint64_t)setup->syssize * 16 ||
	    size_bytes <= BZIMAGE_64_BIT_ENTRY)
		return cut_short(err);
	load->entry.address = setup->pref_address + BZIMAGE_64_BIT_ENTRY;
	return place(load, offset, size_bytes, setup->pref_address,
		     MAX(size_bytes, setup->init_size), err);
}

static int load_kernel(struct load *load, struct error *err)
{
	const char *start = file_range(load->file, 0, SELFMAG);
	const char *arm64 = file_range(load->file, ARM64_MAGIC_OFFSET, 4);

	if (start && !memcmp(start, ELFMAG, SELFMAG))
		return load_elf(load, err);
	if (file_read(load->file, offsetof(struct boot_params, hdr), &load->setup,
		      sizeof(load->setup)) &&
	    load->setup.header == SETUP_MAGIC)
		return load_bzimage(load, err);
	if (arm64 && !memcmp(arm64, "ARM\x64", 4))
		return error_set(err, EINVAL, "it is for arm64; use an x86-64 kernel");
	if (start && !memcmp(start, "\x1f\x8b", 2))
		return error_set(err, EINVAL, "it is compressed with gzip; unpack it first");
	return error_set(err, EINVAL, "it is %s; use an ELF vmlinux or a bzImage",
			 load->file.iov_len ? "not a Linux kernel" : "empty");
}

static int load_initrd(struct load *load, struct iovec initrd, struct error *err)
{
	uint64_t top = MIN(load->memory->regions[0].size_bytes, load->setup.initrd_addr_max + 1ULL);
	uint64_t address = (top - MIN(top, initrd.iov_len)) / PAGE_BYTES * PAGE_BYTES;

	if (!initrd.iov_len)
		return 0;
	if (address < load->kernel_end)
		return error_set(err, ENOMEM, "no room is left for the initramfs; raise --mem");
	memcpy(guest_range(load->memory, address, initrd.iov_len), initrd.iov_base, initrd.iov_len);
	load->initrd_address = address;
	load->initrd_bytes = initrd.iov_len;
	return 0;
}

static uint8_t list_ram(const struct guest_memory *memory, struct boot_e820_entry *ranges)
{
	const struct guest_region *low = &memory->regions[0], *high = &memory->regions[1];

	ranges[0] = (struct boot_e820_entry){0, X86_MP_TABLE, E820_RAM};
	ranges[1] = (struct boot_e820_entry){X86_HIGH_MEMORY, low->size_bytes - X86_HIGH_MEMORY,
					     E820_RAM};
	ranges[2] = (struct boot_e820_entry){high->address, high->size_bytes, E820_RAM};
	return high->size_bytes ? 3 : 2;
}

static void write_pvh_info(const struct load *load)
{
	struct pvh_info *info = guest_range(load->memory, X86_BOOT_INFO, sizeof(*info));
	struct boot_e820_entry ram[MAX_RAM_RANGES];

	*info = (struct pvh_info){
		.magic = PVH_MAGIC,
		.version = 1,
		.module_count = load->initrd_bytes ? 1 : 0,
		.modules_address = X86_BOOT_INFO + offsetof(struct pvh_info, module),
		.cmdline_address = X86_CMDLINE,
		.rsdp_address = X86_ACPI,
		.ranges_address = X86_BOOT_INFO + offsetof(struct pvh_info, ranges),
		.range_count = list_ram(load->memory, ram),
		.module = {.address = load->initrd_address, .size_bytes = load->initrd_bytes},
	};
	for (size_t i = 0; i < info->range_count; i++) {
		info->ranges[i].address = ram[i].addr;
		info->ranges[i].size_bytes = ram[i].size;
		info->ranges[i].type = ram[i].type;
	}
}

static void write_zero_page(const struct load *load)
{
	struct boot_params *params = guest_range(load->memory, X86_BOOT_INFO, sizeof(*params));

	params->hdr = load->setup;
	params->hdr.type_of_loader = SETUP_LOADER_UNKNOWN;
	params->hdr.cmd_line_ptr = X86_CMDLINE;
	params->hdr.ramdisk_image = (uint32_t)load->initrd_address;
	params->hdr.ramdisk_size = (uint32_t)load->initrd_bytes;
	params->e820_entries = list_ram(load->memory, params->e820_table);
}

int x86_load(const struct guest_memory *memory, const struct boot_files *files,
	     struct x86_entry *entry, struct error *err)
{
	struct load load = {.memory = memory, .file = files->kernel};
	size_t cmdline_bytes = strlen(files->cmdline) + 1;

	if (load_kernel(&load, err) < 0 || load_initrd(&load, files->initrd, err) < 0)
		return -1;
	if (cmdline_bytes > MIN(load.setup.cmdline_size + 1ULL, MAX_CMDLINE_BYTES))
		return error_set(err, E2BIG, "its command line is too long; shorten --cmdline");
	memcpy(guest_range(memory, X86_CMDLINE, cmdline_bytes), files->cmdline, cmdline_bytes);
	if (load.entry.pvh)
		write_pvh_info(&load);
	else
		write_zero_page(&load);
	*entry = load.entry;
	return 0;
}
