/* Describes the machine in a device tree (Linux's Documentation/devicetree/bindings). */
#include <inttypes.h>
#include <libfdt.h>
#include <stdio.h>

#include "devices/serial.h"
#include "vmm/arch/arm64/arm64.h"

#define MAX_CMDLINE_BYTES 2048
#define GIC_PHANDLE 1
#define SERIAL_CLOCK_HZ 1843200

/* An interrupt is three cells: its kind, its number among that kind, and its trigger. */
#define SHARED 0
#define PER_CPU 1
#define RISING_EDGE 1
#define HIGH_LEVEL 4

/* It remembers a failure, so that a caller checks once. */
struct writer {
	void *tree;
	int failure;
};

static void check(struct writer *out, int result)
{
	out->failure = out->failure ? out->failure : result;
}

static void begin(struct writer *out, const char *name)
{
	check(out, fdt_begin_node(out->tree, name));
}

static void end(struct writer *out)
{
	check(out, fdt_end_node(out->tree));
}

static void put(struct writer *out, const char *name, const void *value, size_t size_bytes)
{
	check(out, fdt_property(out->tree, name, value, (int)size_bytes));
}

static void put_text(struct writer *out, const char *name, const char *text)
{
	put(out, name, text, strlen(text) + 1);
}

static void put_flag(struct writer *out, const char *name)
{
	put(out, name, "", 0);
}

static void put_u32(struct writer *out, const char *name, uint32_t value)
{
	check(out, fdt_property_u32(out->tree, name, value));
}

static void begin_at(struct writer *out, const char *kind, uint64_t address)
{
	char name[64];

	snprintf(name, sizeof(name), "%s@%" PRIx64, kind, address);
	begin(out, name);
}

static void begin_range(struct writer *out, const char *kind, uint64_t address, uint64_t size_bytes)
{
	const fdt64_t range[] = {cpu_to_fdt64(address), cpu_to_fdt64(size_bytes)};

	begin_at(out, kind, address);
	put(out, "reg", range, sizeof(range));
}

/* Every device's interrupt is an edge. */
static void put_interrupt(struct writer *out, uint32_t irq)
{
	const fdt32_t cells[] = {cpu_to_fdt32(SHARED), cpu_to_fdt32(irq),
				 cpu_to_fdt32(RISING_EDGE)};

	put(out, "interrupts", cells, sizeof(cells));
}

static void add_chosen(struct writer *out, const struct arm64_machine *machine)
{
	const struct arm64_places *places = &machine->places;
	char console[32];

	snprintf(console, sizeof(console), "/serial@%" PRIx64, ARM64_SERIAL);
	begin(out, "chosen");
	put_text(out, "bootargs", machine->cmdline);
	put_text(out, "stdout-path", console);
	put(out, "rng-seed", machine->seed, sizeof(machine->seed));
	if (places->initrd_end > places->initrd) {
		check(out, fdt_property_u64(out->tree, "linux,initrd-start", places->initrd));
		check(out, fdt_property_u64(out->tree, "linux,initrd-end", places->initrd_end));
	}
	end(out);
}

static void add_cpus(struct writer *out, const struct arm64_machine *machine)
{
	static const char versions[] = "arm,psci-1.0\0arm,psci-0.2";

	begin(out, "cpus");
	put_u32(out, "#address-cells", 1);
	put_u32(out, "#size-cells", 0);
	for (uint32_t i = 0; i < machine->cpu_count; i++) {
		begin_at(out, "cpu", machine->affinities[i]);
		put_u32(out, "reg", machine->affinities[i]);
		put_text(out, "device_type", "cpu");
		put_text(out, "compatible", "arm,armv8");
		put_text(out, "enable-method", "psci");
		end(out);
	}
	end(out);

	begin(out, "psci");
	put(out, "compatible", versions, sizeof(versions));
	put_text(out, "method", "hvc");
	end(out);
}

static void add_gic(struct writer *out, uint32_t cpu_count)
{
	const fdt64_t ranges[] = {cpu_to_fdt64(ARM64_GIC_DISTRIBUTOR),
				  cpu_to_fdt64(ARM64_GIC_DISTRIBUTOR_BYTES),
				  cpu_to_fdt64(ARM64_GIC_REDISTRIBUTORS),
				  cpu_to_fdt64(cpu_count * ARM64_GIC_REDISTRIBUTOR_BYTES)};

	begin_at(out, "interrupt-controller", ARM64_GIC_DISTRIBUTOR);
	put(out, "reg", ranges, sizeof(ranges));
	put_text(out, "compatible", "arm,gic-v3");
	put_flag(out, "interrupt-controller");
	put_u32(out, "#interrupt-cells", 3);
	put_u32(out, "#address-cells", 0);
	put_u32(out, "phandle", GIC_PHANDLE);
	end(out);
}

static void add_timer(struct writer *out)
{
	/* The secure, physical, virtual and hypervisor timers, where KVM has them by default. */
	static const uint32_t irqs[] = {13, 14, 11, 10};
	fdt32_t cells[ARRAY_SIZE(irqs)][3];

	for (size_t i = 0; i < ARRAY_SIZE(irqs); i++) {
		cells[i][0] = cpu_to_fdt32(PER_CPU);
		cells[i][1] = cpu_to_fdt32(irqs[i]);
		cells[i][2] = cpu_to_fdt32(HIGH_LEVEL);
	}
	begin(out, "timer");
	put_text(out, "compatible", "arm,armv8-timer");
	put(out, "interrupts", cells, sizeof(cells));
	/* Otherwise Linux wants a second timer before it lets an idle CPU go without ticks. */
	put_flag(out, "always-on");
	end(out);
}

static void add_devices(struct writer *out, size_t virtio_count)
{
	begin_range(out, "serial", ARM64_SERIAL, SERIAL_REGISTER_COUNT);
	put_text(out, "compatible", "ns16550a");
	put_u32(out, "clock-frequency", SERIAL_CLOCK_HZ);
	put_interrupt(out, ARM64_SERIAL_IRQ);
	end(out);
	for (uint32_t i = 0; i < virtio_count; i++) {
		begin_range(out, "virtio", ARM64_VIRTIO + (uint64_t)i * VM_DEVICE_WINDOW_BYTES,
			    VM_DEVICE_WINDOW_BYTES);
		put_text(out, "compatible", "virtio,mmio");
		put_interrupt(out, ARM64_VIRTIO_IRQ + i);
		put_flag(out, "dma-coherent");
		end(out);
	}
}

int arm64_write_tree(const struct arm64_machine *machine, void *tree, struct error *err)
{
	struct writer out = {tree, fdt_create(tree, MONITOR_DEVICE_TREE_BYTES)};

	if (strlen(machine->cmdline) >= MAX_CMDLINE_BYTES)
		return error_set(err, E2BIG, "its command line is too long; shorten --cmdline");
	check(&out, fdt_finish_reservemap(tree));
	begin(&out, "");
	put_text(&out, "compatible", "linux,dummy-virt");
	put_text(&out, "model", "tinyvm");
	put_u32(&out, "#address-cells", 2);
	put_u32(&out, "#size-cells", 2);
	put_u32(&out, "interrupt-parent", GIC_PHANDLE);
	add_chosen(&out, machine);
	begin_range(&out, "memory", ARM64_RAM, machine->memory_bytes);
	put_text(&out, "device_type", "memory");
	end(&out);
	add_cpus(&out, machine);
	add_gic(&out, machine->cpu_count);
	add_timer(&out);
	add_devices(&out, machine->virtio_count);
	end(&out);
	check(&out, fdt_finish(tree));
	if (out.failure)
		return error_set(err, EINVAL, "cannot write its device tree: %s",
				 fdt_strerror(out.failure));
	return (int)fdt_totalsize(tree);
}
