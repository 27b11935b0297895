/*
 * Recognises a halted kernel. arm64 has no instruction for that: Linux masks interrupts and loops.
 * An idle CPU waits with interrupts masked too, so only the code around it tells the two apart.
 */
#include <string.h>

#include "vmm/arch/arm64/arm64.h"

#define PSTATE_IRQS_MASKED (1U << 7)
#define SCTLR_MMU_ON 1U
#define ADDRESS_BITS 48
#define DESCRIPTOR_VALID 1U
#define DESCRIPTOR_TABLE 2U

#define INSTRUCTION_BYTES 4
#define MAX_LOOP_INSTRUCTIONS 8
/* Hints are NOP, WFE, WFI and the like. */
#define HINT_MASK 0xfffff01f
#define HINT 0xd503201f
#define BRANCH_MASK 0xfc000000
#define BRANCH 0x14000000

static uint64_t low_bits(uint64_t value, unsigned count)
{
	return value & ((UINT64_C(1) << count) - 1);
}

static bool peek(const struct guest_memory *memory, uint64_t address, void *to, size_t size_bytes)
{
	const void *from = guest_range(memory, address, size_bytes);

	if (from)
		memcpy(to, from, size_bytes);
	return from;
}

/* Walks the kernel's page tables (Arm ARM, D8.2). Returns 0, which is not RAM, if that fails. */
static uint64_t translate(const struct guest_memory *memory, const struct arm64_position *position,
			  uint64_t address)
{
	static const unsigned page_bits_by_tg1[] = {12, 14, 12, 16};
	unsigned page_bits = page_bits_by_tg1[position->tcr >> 30 & 3], level_bits = page_bits - 3;
	unsigned bits = 64 - (unsigned)low_bits(position->tcr >> 16, 6);
	uint64_t table = low_bits(position->ttbr1, ADDRESS_BITS) & ~UINT64_C(1), descriptor;

	if (!(position->sctlr & SCTLR_MMU_ON))
		return address;
	if (bits == 64 || bits <= page_bits || ~address >> bits)
		return 0;
	do {
		unsigned below = page_bits + (bits - page_bits - 1) / level_bits * level_bits;

		if (!peek(memory, table + (low_bits(address, bits) >> below) * sizeof(descriptor),
			  &descriptor, sizeof(descriptor)) ||
		    !(descriptor & DESCRIPTOR_VALID))
			return 0;
		table = low_bits(descriptor, ADDRESS_BITS) >> page_bits << page_bits;
		bits = below;
	} while (bits > page_bits && descriptor & DESCRIPTOR_TABLE);
	return table | low_bits(address, bits);
}

bool arm64_in_dead_loop(const struct guest_memory *memory, const struct arm64_position *position)
{
	uint64_t pc = position->pc;
	uint32_t instruction;

	for (int i = 0; i < MAX_LOOP_INSTRUCTIONS && position->pstate & PSTATE_IRQS_MASKED; i++) {
		if (!peek(memory, translate(memory, position, pc), &instruction, INSTRUCTION_BYTES))
			return false;
		if ((instruction & HINT_MASK) == HINT)
			pc += INSTRUCTION_BYTES;
		else if ((instruction & BRANCH_MASK) == BRANCH)
			pc += (uint64_t)(int64_t)((int32_t)(instruction << 6) >> 4);
		else
			return false;
		if (pc == position->pc)
			return true;
	}
	return false;
}
