/*
 * Describes the machine in hardware-reduced ACPI tables (ACPI 6.5, chapters 5, 6 and 20), for
 * kernels that know no other way to find CPUs and devices. The shipped kernels do not read them.
 */
#include <string.h>

#include "devices/serial.h"
#include "vmm/arch/x86_64/x86.h"

/* About 1.5 KiB are used with the most CPUs and devices. */
#define TABLES_BYTES (4 * KIB)
#define TABLE_ALIGNMENT 16
#define OEM "TINYVM"

struct __attribute__((packed)) root_pointer {
	char signature[8];
	uint8_t first_checksum;
	char oem[6];
	uint8_t revision;
	uint32_t rsdt_address, size_bytes;
	uint64_t xsdt_address;
	uint8_t checksum, reserved[3];
};

struct __attribute__((packed)) header {
	char signature[4];
	uint32_t size_bytes;
	uint8_t revision, checksum;
	char oem[6], oem_table[8];
	uint32_t oem_revision;
	char creator[4];
	uint32_t creator_revision;
};

struct __attribute__((packed)) generic_address {
	uint8_t space, bit_width, bit_offset, access_size;
	uint64_t address;
};

/* What follows the FADT's header. The rest of it is about hardware that is not here. */
struct __attribute__((packed)) fadt {
	uint8_t legacy[73];
	uint16_t boot_flags;
	uint8_t reserved;
	uint32_t flags;
	uint8_t reset[15], minor_revision;
	uint64_t facs_address, dsdt_address;
	struct generic_address legacy_registers[8], sleep_control, sleep_status;
	char hypervisor[8];
};
_Static_assert(sizeof(struct header) + sizeof(struct fadt) == 276, "as in revision 6");

#define BOOT_NO_VGA (1 << 2)
#define BOOT_NO_RTC (1 << 5)
#define FADT_NO_POWER_BUTTON (1 << 4)
#define FADT_NO_SLEEP_BUTTON (1 << 5)
#define FADT_HARDWARE_REDUCED (1 << 20)
#define SPACE_IO 1
#define ACCESS_BYTE 1

enum {
	MADT_CPU,
	MADT_IOAPIC
};

enum {
	AML_NAME = 0x08,
	AML_BYTE = 0x0a,
	AML_STRING = 0x0d,
	AML_SCOPE = 0x10,
	AML_BUFFER = 0x11,
	AML_PACKAGE = 0x12,
	AML_EXTENDED = 0x5b,
	AML_DEVICE = 0x82,
};

enum {
	RESOURCE_PORTS = 0x47,
	RESOURCE_END = 0x79,
	RESOURCE_MEMORY = 0x86,
	RESOURCE_INTERRUPT = 0x89,
};

#define PORTS_16_BIT 1
#define MEMORY_WRITABLE 1
#define INTERRUPT_CONSUMED_ON_RISING_EDGE 3

struct writer {
	uint8_t *start, *at;
};

#define BYTES(...) (const uint8_t[]){__VA_ARGS__}, sizeof((const uint8_t[]){__VA_ARGS__})
#define LE16(value) (uint8_t)(value), (uint8_t)((value) >> 8)
#define LE32(value) LE16(value), LE16((value) >> 16)

static void put(struct writer *out, const void *data, size_t size_bytes)
{
	out->at = mempcpy(out->at, data, size_bytes);
}

static struct header *begin_table(struct writer *out, const char *signature, uint8_t revision)
{
	out->at = out->start + ALIGN_UP((size_t)(out->at - out->start), TABLE_ALIGNMENT);
	struct header *header = (struct header *)out->at;

	*header = (struct header){.revision = revision, .oem_revision = 1, .creator_revision = 1};
	memcpy(header->signature, signature, sizeof(header->signature));
	memcpy(header->oem, OEM, sizeof(header->oem));
	memcpy(header->oem_table, "MICROVM ", sizeof(header->oem_table));
	memcpy(header->creator, OEM, sizeof(header->creator));
	out->at += sizeof(*header);
	return header;
}

/* Returns the table's address in the guest. */
static uint64_t end_table(struct writer *out, struct header *header)
{
	header->size_bytes = (uint32_t)(out->at - (uint8_t *)header);
	header->checksum = x86_checksum(header, header->size_bytes);
	return X86_ACPI + (uint64_t)((uint8_t *)header - out->start);
}

/* Leaves room for an object's length, always in its form of two bytes. */
static uint8_t *begin_object(struct writer *out, uint8_t opcode)
{
	put(out, BYTES(opcode, 0, 0));
	return out->at - 2;
}

static void end_object(const struct writer *out, uint8_t *length)
{
	size_t size_bytes = (size_t)(out->at - length);

	length[0] = (uint8_t)(1 << 6 | (size_bytes & 0xf));
	length[1] = (uint8_t)(size_bytes >> 4);
}

/* Its value comes next. */
static void put_name(struct writer *out, const char *name)
{
	put(out, BYTES(AML_NAME));
	put(out, name, 4);
}

/* `registers` is the descriptor of its ports or its memory. */
static void put_device(struct writer *out, const char *name, const char *id, uint8_t index,
		       uint32_t irq, const uint8_t *registers, size_t registers_bytes)
{
	const uint8_t rest[] = {
		RESOURCE_INTERRUPT, LE16(6), INTERRUPT_CONSUMED_ON_RISING_EDGE, 1, LE32(irq),
		RESOURCE_END,	    0};

	put(out, BYTES(AML_EXTENDED));
	uint8_t *device = begin_object(out, AML_DEVICE);

	put(out, name, 4);
	put_name(out, "_HID");
	put(out, BYTES(AML_STRING));
	put(out, id, strlen(id) + 1);
	put_name(out, "_UID");
	put(out, BYTES(AML_BYTE, index));
	put_name(out, "_CRS");
	uint8_t *resources = begin_object(out, AML_BUFFER);

	put(out, BYTES(AML_BYTE, (uint8_t)(registers_bytes + sizeof(rest))));
	put(out, registers, registers_bytes);
	put(out, rest, sizeof(rest));
	end_object(out, resources);
	end_object(out, device);
}

static uint64_t put_dsdt(struct writer *out, size_t virtio_count)
{
	struct header *table = begin_table(out, "DSDT", 2);
	uint8_t *scope = begin_object(out, AML_SCOPE);

	put(out, "\\_SB_", 5);
	put_device(out, "COM1", "PNP0501", 0, X86_SERIAL_IRQ,
		   BYTES(RESOURCE_PORTS, PORTS_16_BIT, LE16(X86_SERIAL_PORT), LE16(X86_SERIAL_PORT),
			 1, SERIAL_REGISTER_COUNT));
	for (uint32_t i = 0; i < virtio_count; i++) {
		const char name[] = {'V', 'I', 'O', (char)('A' + i)};
		uint64_t address = X86_VIRTIO + (uint64_t)i * VM_DEVICE_WINDOW_BYTES;

		put_device(out, name, "LNRO0005", (uint8_t)i, X86_VIRTIO_IRQ + i,
			   BYTES(RESOURCE_MEMORY, LE16(9), MEMORY_WRITABLE, LE32(address),
				 LE32(VM_DEVICE_WINDOW_BYTES)));
	}
	end_object(out, scope);
	put_name(out, "_S5_");
	uint8_t *power_off = begin_object(out, AML_PACKAGE);

	put(out, BYTES(2, AML_BYTE, X86_SLEEP_TYPE_OFF, AML_BYTE, 0));
	end_object(out, power_off);
	return end_table(out, table);
}

static uint64_t put_fadt(struct writer *out, uint64_t dsdt_address)
{
	struct header *table = begin_table(out, "FACP", 6);
	const struct fadt fadt = {
		.boot_flags = BOOT_NO_VGA | BOOT_NO_RTC,
		.flags = FADT_HARDWARE_REDUCED | FADT_NO_POWER_BUTTON | FADT_NO_SLEEP_BUTTON,
		.minor_revision = 5,
		.dsdt_address = dsdt_address,
		.sleep_control = {SPACE_IO, 8, 0, ACCESS_BYTE, X86_SLEEP_CONTROL_PORT},
		.sleep_status = {SPACE_IO, 8, 0, ACCESS_BYTE, X86_SLEEP_CONTROL_PORT + 1},
		.hypervisor = OEM,
	};

	put(out, &fadt, sizeof(fadt));
	return end_table(out, table);
}

static uint64_t put_madt(struct writer *out, uint32_t cpu_count)
{
	struct header *table = begin_table(out, "APIC", 6);

	put(out, BYTES(LE32(X86_LAPIC), LE32(0)));
	/* Kind, length, the processor's id, its APIC's id, and the flag that it is enabled. */
	for (uint32_t i = 0; i < cpu_count; i++)
		put(out, BYTES(MADT_CPU, 8, (uint8_t)i, (uint8_t)i, LE32(1)));
	/* Kind, length, id, a reserved byte, address, and the number of its first interrupt. */
	put(out, BYTES(MADT_IOAPIC, 12, 0, 0, LE32(X86_IOAPIC), LE32(0)));
	return end_table(out, table);
}

void x86_write_acpi_tables(const struct guest_memory *memory, uint32_t cpu_count,
			   size_t virtio_count)
{
	struct root_pointer *root = guest_range(memory, X86_ACPI, TABLES_BYTES);
	struct writer out = {(uint8_t *)root, (uint8_t *)(root + 1)};
	uint64_t addresses[2];

	addresses[0] = put_fadt(&out, put_dsdt(&out, virtio_count));
	addresses[1] = put_madt(&out, cpu_count);
	struct header *xsdt = begin_table(&out, "XSDT", 1);

	put(&out, addresses, sizeof(addresses));
	*root = (struct root_pointer){
		.revision = 2, .size_bytes = sizeof(*root), .xsdt_address = end_table(&out, xsdt)};
	memcpy(root->signature, "RSD PTR ", sizeof(root->signature));
	memcpy(root->oem, OEM, sizeof(root->oem));
	root->first_checksum = x86_checksum(root, offsetof(struct root_pointer, size_bytes));
	root->checksum = x86_checksum(root, sizeof(*root));
}
