/* Describes the CPUs and interrupt lines in an MP table (MultiProcessor Specification 1.4, ch. 4).
 */
#include <string.h>

#include "vmm/arch/x86_64/x86.h"

#define SPEC_REVISION 4
#define LAPIC_VERSION 0x14
#define IOAPIC_VERSION 0x11
#define ALL_LAPICS 0xff

enum {
	ENTRY_CPU,
	ENTRY_BUS,
	ENTRY_IOAPIC,
	ENTRY_IO_INTERRUPT,
	ENTRY_LOCAL_INTERRUPT
};
enum {
	INTERRUPT_VECTORED,
	INTERRUPT_NMI,
	INTERRUPT_EXTERNAL = 3
};
enum {
	ENABLED = 1,
	BOOT_CPU = 2
};

struct floating_pointer {
	char signature[4];
	uint32_t table_address;
	uint8_t paragraphs, revision, checksum, features[5];
};

struct table_header {
	char signature[4];
	uint16_t size_bytes;
	uint8_t revision, checksum;
	char oem[8], product[12];
	uint32_t oem_table_address;
	uint16_t oem_table_bytes, entry_count;
	uint32_t lapic_address, extended;
};

struct cpu_entry {
	uint8_t type, lapic_id, lapic_version, flags;
	uint32_t unused[4];
};

#define SHORT_ENTRY_BYTES 8
#define SHORT_ENTRY_COUNT (X86_IOAPIC_PINS + 4)
#define MAX_BYTES \
	(sizeof(struct floating_pointer) + sizeof(struct table_header) + \
	 MONITOR_MAX_CPUS * sizeof(struct cpu_entry) + SHORT_ENTRY_COUNT * SHORT_ENTRY_BYTES)
_Static_assert(MAX_BYTES <= KIB, "the table fits in the last KiB of base memory");

uint8_t x86_checksum(const void *data, size_t size_bytes)
{
	uint8_t sum = 0;

	for (size_t i = 0; i < size_bytes; i++)
		sum -= ((const uint8_t *)data)[i];
	return sum;
}

#define PUT_SHORT_ENTRY(at, ...) \
	mempcpy(at, (uint8_t[SHORT_ENTRY_BYTES]){__VA_ARGS__}, SHORT_ENTRY_BYTES)

void x86_write_mp_table(const struct guest_memory *memory, uint32_t cpu_count)
{
	struct floating_pointer *pointer = guest_range(memory, X86_MP_TABLE, MAX_BYTES);
	struct table_header *header = (struct table_header *)(pointer + 1);
	uint8_t *at = (uint8_t *)(header + 1);
	const uint8_t ioapic_id = 0;

	for (uint32_t i = 0; i < cpu_count; i++) {
		struct cpu_entry cpu = {ENTRY_CPU, (uint8_t)i, LAPIC_VERSION,
					.flags = i ? ENABLED : ENABLED | BOOT_CPU};

		at = mempcpy(at, &cpu, sizeof(cpu));
	}
	at = PUT_SHORT_ENTRY(at, ENTRY_BUS, 0, 'I', 'S', 'A', ' ', ' ', ' ');
	at = PUT_SHORT_ENTRY(at, ENTRY_IOAPIC, ioapic_id, IOAPIC_VERSION, ENABLED, 0, 0,
			     X86_IOAPIC >> 16 & 0xff, X86_IOAPIC >> 24);
	/* Kind, two bytes of flags (as the bus has it: edge, high), bus, line, controller, pin. */
	for (uint8_t pin = 0; pin < X86_IOAPIC_PINS; pin++)
		at = PUT_SHORT_ENTRY(at, ENTRY_IO_INTERRUPT, INTERRUPT_VECTORED, 0, 0, 0, pin,
				     ioapic_id, pin);
	at = PUT_SHORT_ENTRY(at, ENTRY_LOCAL_INTERRUPT, INTERRUPT_EXTERNAL, 0, 0, 0, 0, 0, 0);
	at = PUT_SHORT_ENTRY(at, ENTRY_LOCAL_INTERRUPT, INTERRUPT_NMI, 0, 0, 0, 0, ALL_LAPICS, 1);

	*header = (struct table_header){
		.signature = {'P', 'C', 'M', 'P'},
		.size_bytes = (uint16_t)(at - (uint8_t *)header),
		.revision = SPEC_REVISION,
		.oem = "tinyvm",
		.product = "microVM",
		.entry_count = (uint16_t)(cpu_count + SHORT_ENTRY_COUNT),
		.lapic_address = X86_LAPIC,
	};
	header->checksum = x86_checksum(header, header->size_bytes);
	*pointer = (struct floating_pointer){.signature = {'_', 'M', 'P', '_'},
					     .table_address = X86_MP_TABLE + sizeof(*pointer),
					     .paragraphs = 1,
					     .revision = SPEC_REVISION};
	pointer->checksum = x86_checksum(pointer, sizeof(*pointer));
}
