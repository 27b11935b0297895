/* The MP table, read back as a kernel reads it. */
#include "tests/support/check.h"
#include "vmm/arch/x86_64/x86.h"

static uint8_t ram[X86_MP_TABLE + KIB];

static uint8_t sum(const uint8_t *bytes, size_t size_bytes)
{
	uint8_t total = 0;

	while (size_bytes--)
		total += *bytes++;
	return total;
}

static uint32_t field(const uint8_t *at, size_t size_bytes)
{
	uint32_t value = 0;

	memcpy(&value, at, size_bytes);
	return value;
}

static void check_entries(const uint8_t *table, uint32_t cpu_count)
{
	const uint8_t *at = table + 44;
	uint32_t cpus = 0, pins = 0;

	for (uint32_t left = field(table + 34, 2); left--; at += *at ? 8 : 20) {
		if (*at == 0) {
			assert_int_equal(at[3], cpus ? 1 : 3);
			assert_int_equal(at[1], cpus++);
		} else if (*at == 2) {
			assert_int_equal(field(at + 4, 4), X86_IOAPIC);
		} else if (*at == 3) {
			assert_int_equal(at[5], at[7]);
			pins |= 1U << at[7];
		}
	}
	assert_ptr_equal(at, table + field(table + 4, 2));
	assert_int_equal(cpus, cpu_count);
	assert_int_equal(pins, (1U << X86_IOAPIC_PINS) - 1);
}

TEST(it_lists_every_cpu_and_pin_with_right_checksums)
{
	const struct guest_memory memory = {{{0, sizeof(ram), ram}}};

	for (uint32_t cpu_count = 1; cpu_count <= MONITOR_MAX_CPUS; cpu_count++) {
		x86_write_mp_table(&memory, cpu_count);
		const uint8_t *pointer = ram + X86_MP_TABLE, *table = ram + field(pointer + 4, 4);

		assert_memory_equal(pointer, "_MP_", 4);
		assert_int_equal(sum(pointer, 16), 0);
		assert_memory_equal(table, "PCMP", 4);
		assert_int_equal(sum(table, field(table + 4, 2)), 0);
		assert_int_equal(field(table + 36, 4), X86_LAPIC);
		check_entries(table, cpu_count);
	}
}

int main(void)
{
	return check_run(NULL, NULL);
}
