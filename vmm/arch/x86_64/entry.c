/* Puts the boot CPU in the mode that a kernel's entry point expects. */
#include <asm/processor-flags.h>
#include <sys/ioctl.h>

#include "vmm/arch/x86_64/x86.h"

/* The selectors that Linux's 64-bit boot protocol names. */
#define CODE_SELECTOR 0x10
#define DATA_SELECTOR 0x18
#define GDT_ENTRIES 4
#define GDT_CODE_32 UINT64_C(0x00cf9b000000ffff)
#define GDT_CODE_64 UINT64_C(0x00af9b000000ffff)
#define GDT_DATA UINT64_C(0x00cf93000000ffff)
#define SEGMENT_CODE 0xb
#define SEGMENT_DATA 0x3

#define EFER_LONG_MODE 0x500 /* enabled and active */
#define TABLE_ENTRIES 512
#define TABLE_BYTES 4096
#define PAGE_PRESENT_WRITABLE 0x3
#define PAGE_HUGE 0x80
#define MAPPED_GIB 4

/* Identity-maps the first 4 GiB in 2 MiB pages. */
static void write_page_tables(const struct guest_memory *memory)
{
	uint64_t *top = guest_range(memory, X86_PAGE_TABLES, (2 + MAPPED_GIB) * TABLE_BYTES);
	uint64_t *gibs = top + TABLE_ENTRIES, *pages = gibs + TABLE_ENTRIES;

	top[0] = (X86_PAGE_TABLES + TABLE_BYTES) | PAGE_PRESENT_WRITABLE;
	for (uint64_t i = 0; i < MAPPED_GIB; i++)
		gibs[i] = (X86_PAGE_TABLES + (2 + i) * TABLE_BYTES) | PAGE_PRESENT_WRITABLE;
	for (uint64_t i = 0; i < MAPPED_GIB * TABLE_ENTRIES; i++)
		pages[i] = i * 2 * MIB | PAGE_HUGE | PAGE_PRESENT_WRITABLE;
}

static struct kvm_segment flat_segment(uint16_t selector, uint8_t type, bool long_mode)
{
	return (struct kvm_segment){.limit = UINT32_MAX,
				    .selector = selector,
				    .type = type,
				    .present = 1,
				    .db = !long_mode,
				    .s = 1,
				    .l = long_mode,
				    .g = 1};
}

int x86_enter(const struct guest_memory *memory, int vcpu_fd, struct x86_entry entry,
	      struct error *err)
{
	uint64_t *gdt = guest_range(memory, X86_GDT, GDT_ENTRIES * sizeof(*gdt));
	struct kvm_regs regs = {.rip = entry.address,
				.rflags = X86_EFLAGS_FIXED,
				.rbx = X86_BOOT_INFO,
				.rsi = X86_BOOT_INFO,
				.rsp = X86_BOOT_INFO};
	struct kvm_sregs sregs;

	if (ioctl(vcpu_fd, KVM_GET_SREGS, &sregs) < 0)
		return error_sys(err, "cannot read the boot CPU's registers");
	gdt[CODE_SELECTOR / 8] = entry.pvh ? GDT_CODE_32 : GDT_CODE_64;
	gdt[DATA_SELECTOR / 8] = GDT_DATA;
	sregs.gdt = (struct kvm_dtable){.base = X86_GDT, .limit = GDT_ENTRIES * sizeof(*gdt) - 1};
	sregs.cs = flat_segment(CODE_SELECTOR, SEGMENT_CODE, !entry.pvh);
	sregs.ds = sregs.es = sregs.fs = sregs.gs = sregs.ss =
		flat_segment(DATA_SELECTOR, SEGMENT_DATA, false);
	sregs.cr0 = X86_CR0_PE | X86_CR0_ET;
	if (!entry.pvh) {
		write_page_tables(memory);
		sregs.cr0 |= X86_CR0_PG;
		sregs.cr3 = X86_PAGE_TABLES;
		sregs.cr4 = X86_CR4_PAE;
		sregs.efer = EFER_LONG_MODE;
	}
	if (ioctl(vcpu_fd, KVM_SET_SREGS, &sregs) < 0 || ioctl(vcpu_fd, KVM_SET_REGS, &regs) < 0)
		return error_sys(err, "cannot set the boot CPU's registers");
	return 0;
}
