/* The arm64 machine's device tree, as libfdt and dtc read it. */
#include <libfdt.h>

#include "tests/support/check.h"
#include "vmm/arch/arm64/arm64.h"

static struct arm64_machine machine;
static uint64_t tree[ARM64_TREE_BYTES / sizeof(uint64_t)];

static void setup(void)
{
	machine = (struct arm64_machine){.cpu_count = MONITOR_MAX_CPUS,
					 .memory_bytes = 5 * GIB,
					 .virtio_count = VM_MAX_DEVICES,
					 .places = {.initrd = 0x81000000, .initrd_end = 0x81000123},
					 .cmdline = "quiet"};
	for (uint32_t i = 0; i < machine.cpu_count; i++)
		machine.affinities[i] = i / 16 << 8 | i % 16;
	random_fill(machine.seed, sizeof(machine.seed));
	assert_ok(arm64_write_tree(&machine, tree, &check_err));
}

static const void *property(const char *path, const char *name, int *size_bytes)
{
	return fdt_getprop(tree, fdt_path_offset(tree, path), name, size_bytes);
}

static const char *text(const char *path, const char *name)
{
	const char *value = property(path, name, NULL);

	return value ? value : "missing";
}

/* In hexadecimal, as dtc shows them. */
static const char *cells(const char *path, const char *name)
{
	static char shown[256];
	int size_bytes, length = 0;
	const fdt32_t *value = property(path, name, &size_bytes);

	for (int i = 0; value && i < size_bytes / 4; i++)
		length += sprintf(shown + length, " %x", fdt32_ld(value + i));
	return length ? shown + 1 : "missing";
}

static int count_compatible(const char *compatible)
{
	int count = 0;

	for (int at = -1; (at = fdt_node_offset_by_compatible(tree, at, compatible)) >= 0;)
		count++;
	return count;
}

TEST(dtc_reads_the_largest_and_the_smallest_machine_without_a_warning)
{
	const struct arm64_machine machines[] = {
		machine, {.cpu_count = 1, .memory_bytes = 64 * MIB, .cmdline = ""}};

	for (size_t i = 0; i < ARRAY_SIZE(machines); i++) {
		int size_bytes = arm64_write_tree(&machines[i], tree, &check_err);

		assert_ok(size_bytes);
		file_put_bytes("tree.dtb", tree, (size_t)size_bytes);
		assert_int_equal(system("dtc -I dtb -O dts -o tree.dts tree.dtb 2>warnings"), 0);
		assert_string_equal(file_text("warnings"), "");
		assert_contains(file_text("tree.dts"), "model = \"tinyvm\";");
	}
}

TEST(a_machine_has_40_address_bits_unless_the_host_has_fewer)
{
	assert_int_equal(arm64_address_bits(48), 40);
	assert_int_equal(arm64_address_bits(36), 36);
	assert_int_equal(arm64_address_bits(0), 0);
	assert_int_equal(arm64_address_bits(-1), 0);
}

TEST(memory_is_one_range_even_beyond_4_gib)
{
	assert_string_equal(text("/memory@80000000", "device_type"), "memory");
	assert_string_equal(cells("/memory@80000000", "reg"), "0 80000000 1 40000000");
}

TEST(cpus_are_known_by_their_affinity_and_start_through_psci)
{
	assert_int_equal(count_compatible("arm,armv8"), MONITOR_MAX_CPUS);
	assert_string_equal(cells("/cpus/cpu@f", "reg"), "f");
	assert_string_equal(cells("/cpus/cpu@10f", "reg"), "10f");
	assert_string_equal(text("/cpus/cpu@100", "enable-method"), "psci");
	assert_int_equal(count_compatible("arm,psci-0.2"), 1);
	assert_string_equal(text("/psci", "method"), "hvc");
}

TEST(every_interrupt_goes_to_a_gic_with_a_redistributor_for_each_cpu)
{
	const char *gic = "/interrupt-controller@30000000";

	assert_string_equal(text(gic, "compatible"), "arm,gic-v3");
	assert_string_equal(cells(gic, "reg"), "0 30000000 0 10000 0 30010000 0 400000");
	assert_int_equal(fdt_node_offset_by_phandle(
				 tree, (uint32_t)strtoul(cells("/", "interrupt-parent"), NULL, 16)),
			 fdt_path_offset(tree, gic));
}

TEST(the_timer_has_kvms_interrupts_and_never_stops)
{
	assert_string_equal(cells("/timer", "interrupts"), "1 d 4 1 e 4 1 b 4 1 a 4");
	assert_non_null(property("/timer", "always-on", NULL));
}

TEST(the_console_is_the_16550)
{
	const char *console = text("/chosen", "stdout-path");

	assert_string_equal(text(console, "compatible"), "ns16550a");
	assert_string_equal(cells(console, "reg"), "0 40010000 0 8");
	assert_string_equal(cells(console, "interrupts"), "0 0 1");
}

TEST(each_virtio_device_has_its_own_window_and_edge_interrupt)
{
	assert_int_equal(count_compatible("virtio,mmio"), VM_MAX_DEVICES);
	assert_string_equal(cells("/virtio@50000000", "interrupts"), "0 1 1");
	assert_string_equal(cells("/virtio@5000f000", "reg"), "0 5000f000 0 1000");
	assert_string_equal(cells("/virtio@5000f000", "interrupts"), "0 10 1");
	assert_non_null(property("/virtio@5000f000", "dma-coherent", NULL));
}

TEST(the_kernel_gets_the_seed_and_the_users_arguments_last)
{
	assert_memory_equal(property("/chosen", "rng-seed", NULL), machine.seed, ARM64_SEED_BYTES);
	assert_string_equal(text("/chosen", "bootargs"), "quiet");
}

TEST(an_initramfs_is_named_only_if_there_is_one)
{
	assert_string_equal(cells("/chosen", "linux,initrd-start"), "0 81000000");
	assert_string_equal(cells("/chosen", "linux,initrd-end"), "0 81000123");
	machine.places.initrd_end = machine.places.initrd;
	assert_ok(arm64_write_tree(&machine, tree, &check_err));
	assert_string_equal(cells("/chosen", "linux,initrd-start"), "missing");
}

TEST(a_command_line_that_linux_would_cut_is_refused)
{
	char cmdline[2049] = "";

	machine.cmdline = memset(cmdline, 'x', sizeof(cmdline) - 1);
	assert_fails(arm64_write_tree(&machine, tree, &check_err), "shorten --cmdline");
}

int main(void)
{
	return check_run(setup, NULL);
}
