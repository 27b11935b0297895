/* The ACPI tables, as iasl reads them. */
#include "tests/support/check.h"
#include "vmm/arch/x86_64/x86.h"

static uint8_t ram[X86_HIGH_MEMORY];

static uint64_t field(uint64_t address, size_t size_bytes)
{
	uint64_t value = 0;

	assert_in_range(address, X86_ACPI, sizeof(ram) - size_bytes);
	memcpy(&value, ram + address, size_bytes);
	return value;
}

static const char *run(const char *command)
{
	char line[256];

	snprintf(line, sizeof(line), "{ %s; } >said 2>&1", command);
	/* NOLINTNEXTLINE(cert-env33-c): the command is the test's own */
	if (system(line))
		fail_msg("%s: %s", command, file_text("said"));
	return file_text("said");
}

/* Its source, without comments or repeated spaces. iasl must compile that again with no complaint.
 */
static const char *disassemble(uint64_t address)
{
	size_t size_bytes = field(address + 4, 4);

	assert_int_equal(x86_checksum(ram + address, size_bytes), 0);
	file_put_bytes("table.dat", ram + address, size_bytes);
	assert_null(strstr(run("iasl -d table.dat"), "rror"));
	assert_contains(run("iasl -we table.dsl"), " 0 Errors, 0 Warnings");
	return run("sed 's,//.*,,; s,/\\*[^*]*\\*/,,g' table.dsl | tr -s ' \\n' ' '");
}

static size_t count_of(const char *text, const char *part)
{
	size_t count = 0;

	for (; (text = strstr(text, part)); text++)
		count++;
	return count;
}

static void check_machine(uint32_t cpu_count, size_t virtio_count, const char *last_device)
{
	struct guest_memory memory = {{{0, sizeof(ram), ram}}};

	memset(ram, 0, sizeof(ram));
	x86_write_acpi_tables(&memory, cpu_count, virtio_count);
	assert_memory_equal(ram + X86_ACPI, "RSD PTR ", 8);
	assert_int_equal(x86_checksum(ram + X86_ACPI, 20) | x86_checksum(ram + X86_ACPI, 36), 0);
	uint64_t xsdt = field(X86_ACPI + 24, 8), fadt = field(xsdt + 36, 8);

	assert_int_equal(count_of(disassemble(xsdt), "ACPI Table Address"), 2);
	assert_contains(disassemble(fadt), "Hardware Reduced (V5) : 1");
	assert_int_equal(field(fadt + 248, 8), X86_SLEEP_CONTROL_PORT);
	const char *text = disassemble(field(xsdt + 44, 8));

	assert_int_equal(count_of(text, "Processor Enabled : 1"), cpu_count);
	assert_contains(text, "Address : FEC00000");
	text = disassemble(field(fadt + 140, 8));
	assert_int_equal(count_of(text, "\"LNRO0005\""), virtio_count);
	assert_contains(
		text,
		"IO (Decode16, 0x03F8, 0x03F8, 0x01, 0x08, ) Interrupt (ResourceConsumer, Edge, ActiveHigh, Exclusive, ,, ) { 0x00000004, }");
	assert_contains(text, last_device);
	assert_contains(text, "Name (_S5, Package (0x02) { 0x05, 0x00 })");
}

TEST(the_smallest_machine_has_its_cpu_its_serial_port_and_power_off)
{
	check_machine(1, 0, "\"PNP0501\"");
}

TEST(the_largest_machine_has_every_cpu_and_device)
{
	check_machine(
		MONITOR_MAX_CPUS, VM_MAX_DEVICES,
		"0xD000F000, 0x00001000, ) Interrupt (ResourceConsumer, Edge, ActiveHigh, Exclusive, ,, ) { 0x00000014, }");
}

int main(void)
{
	return check_run(NULL, NULL);
}
