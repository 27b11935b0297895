/* The arm64 machine's memory map, and the parts of this folder that build on any architecture. */
#pragma once

#include "vmm/arch.h"

/* The interrupt controller grows upwards, by one redistributor for each vCPU. */
#define ARM64_GIC_DISTRIBUTOR UINT64_C(0x30000000)
#define ARM64_GIC_DISTRIBUTOR_BYTES (64 * KIB)
#define ARM64_GIC_REDISTRIBUTORS (ARM64_GIC_DISTRIBUTOR + ARM64_GIC_DISTRIBUTOR_BYTES)
#define ARM64_GIC_REDISTRIBUTOR_BYTES (128 * KIB)
#define ARM64_BOOT_MARKER UINT64_C(0x40000000)
#define ARM64_SERIAL UINT64_C(0x40010000)
#define ARM64_VIRTIO UINT64_C(0x50000000)
#define ARM64_RAM UINT64_C(0x80000000)

/* The device tree counts shared interrupts from 0, and the GIC from this. */
#define ARM64_FIRST_SHARED_IRQ 32
#define ARM64_SERIAL_IRQ 0
#define ARM64_VIRTIO_IRQ 1

/* The largest page, since the kernel maps the tree by itself. */
#define ARM64_TREE_BYTES (64 * KIB)
#define ARM64_SEED_BYTES 32

/*
 * The address bits of a machine, given the most that KVM allows. Left to itself KVM takes 40, and
 * then fails on a CPU that has fewer, such as Apple's. 0 is for a KVM that names no limit.
 */
static inline unsigned long arm64_address_bits(int limit)
{
	return (unsigned long)MIN(MAX(limit, 0), 40);
}

/* Where the loader put things. */
struct arm64_places {
	uint64_t entry, tree, initrd, initrd_end;
};

/* loader.c: puts the kernel and the initramfs in memory, and leaves room for the device tree. */
int arm64_load(const struct guest_memory *memory, const struct boot_files *files,
	       struct arm64_places *places, struct error *err);

struct arm64_machine {
	uint32_t cpu_count;
	uint32_t affinities[MONITOR_MAX_CPUS]; /* the low three bytes of each MPIDR */
	uint64_t memory_bytes;
	size_t virtio_count;
	struct arm64_places places;
	const char *cmdline;
	uint8_t seed[ARM64_SEED_BYTES];
};

/* tree.c: `tree` has room for ARM64_TREE_BYTES. Returns the size of the device tree. */
int arm64_write_tree(const struct arm64_machine *machine, void *tree, struct error *err);

/* The registers that say where a vCPU finds its next instruction. */
struct arm64_position {
	uint64_t pc, pstate, sctlr, tcr, ttbr1;
};

/* halt.c: whether the kernel goes round a loop that does nothing, with interrupts masked. */
bool arm64_in_dead_loop(const struct guest_memory *memory, const struct arm64_position *position);
