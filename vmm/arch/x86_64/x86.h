/* The x86-64 machine's memory map, and what this folder's files share. */
#pragma once

#include "vmm/arch.h"

/* Low memory, as the kernel finds it. */
#define X86_WARM_BOOT_FLAG 0x472
#define X86_GDT 0x500
#define X86_BOOT_INFO 0x7000 /* the PVH start info, or the zero page */
#define X86_PAGE_TABLES 0x9000
#define X86_CMDLINE 0x20000
#define X86_MP_TABLE 0x9fc00 /* the last KiB of base memory, where kernels look for it */
#define X86_ACPI 0xe0000     /* likewise for these */
#define X86_HIGH_MEMORY 0x100000

/* The hole below 4 GiB. */
#define X86_HOLE UINT64_C(0xc0000000)
#define X86_VIRTIO UINT64_C(0xd0000000)
#define X86_IOAPIC 0xfec00000
#define X86_LAPIC 0xfee00000
#define X86_TSS 0xfffbd000
#define X86_HOLE_END (4 * GIB)

#define X86_IOAPIC_PINS 24
#define X86_SERIAL_IRQ 4
#define X86_VIRTIO_IRQ 5U

#define X86_SERIAL_PORT 0x3f8
/* ACPI's sleep control register, and the type of sleep that the tables give for power-off. */
#define X86_SLEEP_CONTROL_PORT 0x600
#define X86_SLEEP_TYPE_OFF 5

/* Where and how the boot CPU starts. */
struct x86_entry {
	uint64_t address;
	bool pvh; /* 32-bit protected mode; otherwise 64-bit, as Linux's boot protocol has it */
};

/* loader.c: puts the kernel, initramfs, command line and memory map in memory. No KVM call. */
int x86_load(const struct guest_memory *memory, const struct boot_files *files,
	     struct x86_entry *entry, struct error *err);

/* mptable.c */
void x86_write_mp_table(const struct guest_memory *memory, uint32_t cpu_count);
/* The byte that makes the sum of them all zero. */
uint8_t x86_checksum(const void *data, size_t size_bytes);

/* acpi.c */
void x86_write_acpi_tables(const struct guest_memory *memory, uint32_t cpu_count,
			   size_t virtio_count);

/* entry.c: writes the GDT and page tables, and sets the vCPU's registers. */
int x86_enter(const struct guest_memory *memory, int vcpu_fd, struct x86_entry entry,
	      struct error *err);

#define X86_MAX_LEAVES 256
#define X86_TOPOLOGY_LEVELS 3

/* A struct kvm_cpuid2, with room for its entries. */
struct x86_cpuid {
	struct kvm_cpuid2 list;
	struct kvm_cpuid_entry2 leaves[X86_MAX_LEAVES];
};

enum x86_register {
	X86_EAX,
	X86_EBX,
	X86_ECX,
	X86_EDX
};

/* cpuid.c */

/* Turns what KVM supports into what one vCPU sees. It may add X86_TOPOLOGY_LEVELS leaves. */
void x86_describe_cpu(struct x86_cpuid *cpuid, uint32_t id, uint32_t cpu_count);
/* 0 if there is no such leaf. */
uint32_t x86_cpuid_word(const struct x86_cpuid *cpuid, uint32_t leaf, uint32_t index,
			enum x86_register reg);
uint32_t x86_withheld_bits(uint32_t leaf, uint32_t index, enum x86_register reg);
/* Fails if the CPU cannot address so much RAM. */
int x86_check_memory(const struct x86_cpuid *cpuid, uint64_t memory_bytes, struct error *err);

/* features.c: fails unless a guest that has seen `saved` can go on with `here`. No KVM call. */
int x86_check_features(const struct x86_cpuid *saved, const struct x86_cpuid *here,
		       struct error *err);
