/* Telling a halted arm64 kernel from an idle one, through page tables that the guest controls. */
#include "tests/support/check.h"
#include "vmm/arch/arm64/arm64.h"

#define MASKED 0x3c5
#define WFE 0xd503205f
#define WFI 0xd503207f
#define NOP 0xd503201f
#define RET 0xd65f03c0
#define BRANCH_BY(instructions) (0x14000000 | ((uint32_t)(instructions)&0x3ffffff))
#define CODE_AT 0x1230
#define TABLE_BYTES (64 * KIB)
#define TCR(tg1, address_bits) ((uint64_t)(tg1) << 30 | (64 - (address_bits)) << 16)

static uint64_t ram[5 * TABLE_BYTES / sizeof(uint64_t)];
static const struct guest_memory memory = {{{ARM64_RAM, sizeof(ram), (uint8_t *)ram}}};
static struct arm64_position position;

#define put_code(...) \
	memcpy((char *)ram + CODE_AT, (uint32_t[]){__VA_ARGS__}, sizeof((uint32_t[]){__VA_ARGS__}))

static void setup(void)
{
	memset(ram, 0, sizeof(ram));
	position = (struct arm64_position){.pc = ARM64_RAM + CODE_AT, .pstate = MASKED};
}

/* Maps the address to the start of RAM, through entries at these indexes. */
static void map(uint64_t address, uint64_t tcr, const size_t *indexes, size_t count, uint64_t kind)
{
	setup();
	put_code(BRANCH_BY(0));
	position = (struct arm64_position){address + CODE_AT, MASKED, 1, tcr,
					   UINT64_C(7) << 48 | (ARM64_RAM + TABLE_BYTES) | 1};
	for (size_t level = 1; level <= count; level++)
		ram[level * TABLE_BYTES / 8 + indexes[level - 1]] =
			level < count ? ARM64_RAM + (level + 1) * TABLE_BYTES + 3
				      : UINT64_C(1) << 54 | ARM64_RAM | 0x700 | kind;
}

static bool halted(void)
{
	return arm64_in_dead_loop(&memory, &position);
}

TEST(a_loop_of_nothing_is_a_halt_wherever_in_it_the_vcpu_stands)
{
	put_code(WFE, WFI, BRANCH_BY(-2), BRANCH_BY(0));
	for (int i = 0; i < 4; i++, position.pc += 4)
		assert_true(halted());
}

TEST(it_is_not_while_an_interrupt_can_end_it)
{
	put_code(BRANCH_BY(0));
	position.pstate = 0x5;
	assert_false(halted());
}

TEST(idling_and_patched_out_code_are_not)
{
	put_code(WFI, RET);
	assert_false(halted());
	put_code(NOP, NOP, NOP, NOP, NOP, NOP, NOP, NOP, NOP, NOP);
	assert_false(halted());
}

TEST(the_code_is_found_through_pages_and_blocks_of_every_size)
{
	map(0xffff800080600000, TCR(2, 48), (size_t[]){256, 2, 3}, 3, 1);
	assert_true(halted());
	map(0xffffffc080604000, TCR(2, 39), (size_t[]){258, 3, 5}, 3, 3);
	ram[3 * TABLE_BYTES / 8 + 5] += 0x1000;
	assert_true(halted());
	map(0xffff800002004000, TCR(1, 48), (size_t[]){1, 0, 1, 1}, 4, 3);
	assert_true(halted());
	map(0xffff800020030000, TCR(3, 48), (size_t[]){32, 1, 3}, 3, 3);
	assert_true(halted());
	ram[3 * TABLE_BYTES / 8 + 3]--;
	assert_false(halted());
}

TEST(nonsense_in_registers_and_tables_is_no_halt)
{
	FOR_SEEDS (2000) {
		random_fill(&position, sizeof(position));
		position.pc |= UINT64_MAX << random_below(64);
		position.ttbr1 = ARM64_RAM;
		for (size_t i = 0; i < 512; i++)
			ram[i] = ARM64_RAM + random_below(4);
		assert_false(halted());
	}
}

int main(void)
{
	return check_run(setup, NULL);
}
