/* The x86-64 board: memory layout, interrupt controllers, I/O ports and the kernel's arguments. */
#include <inttypes.h>
#include <string.h>
#include <sys/ioctl.h>

#include "devices/serial.h"
#include "vmm/arch/x86_64/x86.h"

/* Where the guests of the Firecracker paper write the boot marker. */
#define MARKER_PORT 0x3f0
#define POWER_OFF_COMMAND (1 << 5 | X86_SLEEP_TYPE_OFF << 2)
#define RTC_DATA_PORT 0x71
#define KEYBOARD_STATUS_PORT 0x64
#define KEYBOARD_RESET_COMMAND 0xfe
/* Ready for a command, so a reset does not wait; never out of data, so a probe gives up at once. */
#define KEYBOARD_STATUS 0x01
#define WARM_BOOT_MAGIC 0x1234

/* The headers of Linux before 5.18 lack these. */
#ifndef KVM_CAP_PMU_CAPABILITY
#define KVM_CAP_PMU_CAPABILITY 212
#define KVM_PMU_CAP_DISABLE 1
#endif

/*
 * A reset goes through the keyboard controller, and a panic marks its reset as warm, which is how
 * we tell them apart. No device is limited to 32-bit addresses, so no bounce buffers.
 */
#define CMDLINE "console=ttyS0 reboot=k,panic_warm panic=-1 swiotlb=noforce pci=off"

const struct arch_layout arch_layout = {
	.boot_marker_address = X86_HOLE,
	.virtio_address = X86_VIRTIO,
	.virtio_irq = X86_VIRTIO_IRQ,
	.serial_irq = X86_SERIAL_IRQ,
};

struct guest_memory arch_place_memory(uint8_t *host, uint64_t size_bytes)
{
	uint64_t low_bytes = MIN(size_bytes, X86_HOLE);

	return (struct guest_memory){
		{{0, low_bytes, host}, {X86_HOLE_END, size_bytes - low_bytes, host + low_bytes}}};
}

unsigned long arch_machine_type(int kvm_fd)
{
	(void)kvm_fd;
	return 0;
}

/*
 * CPUID cannot hide the counters on AMD, where every CPU has four. Before Linux 5.18 they cannot be
 * turned off either, so they are allowed to count no event.
 */
static int turn_off_counters(const struct vm *vm)
{
	const struct kvm_enable_cap off = {KVM_CAP_PMU_CAPABILITY, .args = {KVM_PMU_CAP_DISABLE}};
	const struct kvm_pmu_event_filter no_event = {.action = KVM_PMU_EVENT_ALLOW};

	if (ioctl(vm->fd, KVM_ENABLE_CAP, &off) == 0)
		return 0;
	return ioctl(vm->fd, KVM_SET_PMU_EVENT_FILTER, &no_event);
}

int arch_create_platform(struct vm *vm, struct error *err)
{
	if (turn_off_counters(vm) < 0)
		return error_sys(err, "KVM cannot turn off the performance counters");
	if (ioctl(vm->fd, KVM_SET_TSS_ADDR, (unsigned long)X86_TSS) < 0 ||
	    ioctl(vm->fd, KVM_CREATE_IRQCHIP, 0) < 0)
		return error_sys(err, "KVM cannot create the interrupt controllers");
	return 0;
}

void arch_begin_cmdline(const struct vm *vm, bool with_defaults, struct buf *cmdline)
{
	buf_printf(cmdline, "%s", with_defaults ? CMDLINE " " : "");
	for (size_t i = 0; i < vm->virtio_count; i++)
		buf_printf(cmdline, "virtio_mmio.device=4K@%#" PRIx64 ":%zu ",
			   X86_VIRTIO + i * VM_DEVICE_WINDOW_BYTES, X86_VIRTIO_IRQ + i);
}

int arch_boot(struct vm *vm, const struct boot_files *files, struct error *err)
{
	struct x86_entry entry;

	if (x86_load(&vm->host.memory, files, &entry, err) < 0)
		return -1;
	x86_write_mp_table(&vm->host.memory, vm->vcpu_count);
	x86_write_acpi_tables(&vm->host.memory, vm->vcpu_count, vm->virtio_count);
	return x86_enter(&vm->host.memory, vm->vcpus[0].fd, entry, err);
}

static void access_port(struct vm *vm, uint16_t port, uint8_t *data, size_t size_bytes, bool write)
{
	if (port >= X86_SERIAL_PORT && port < X86_SERIAL_PORT + SERIAL_REGISTER_COUNT) {
		bus_access(vm->serial, port - X86_SERIAL_PORT, data, size_bytes, write);
	} else if (!write) {
		/* A clock that reads as all ones is for ever in the middle of an update. */
		memset(data, port == RTC_DATA_PORT ? 0 : 0xff, size_bytes);
		if (port == KEYBOARD_STATUS_PORT)
			data[0] = KEYBOARD_STATUS;
	} else if (port == MARKER_PORT) {
		marker_take_write(&vm->marker, data[0]);
	} else if (port == X86_SLEEP_CONTROL_PORT && data[0] == POWER_OFF_COMMAND) {
		vm_end(vm, MONITOR_END_HALT);
	} else if (port == KEYBOARD_STATUS_PORT && data[0] == KEYBOARD_RESET_COMMAND) {
		const uint16_t *flag = guest_range(&vm->host.memory, X86_WARM_BOOT_FLAG, 2);

		vm_end(vm, *flag == WARM_BOOT_MAGIC ? MONITOR_END_PANIC : MONITOR_END_REBOOT);
	}
}

bool arch_handle_exit(struct vcpu *vcpu)
{
	struct kvm_run *run = vcpu->run;

	if (run->exit_reason == KVM_EXIT_SHUTDOWN) {
		vm_end(vcpu->vm, MONITOR_END_TRIPLE_FAULT);
		return true;
	}
	if (run->exit_reason != KVM_EXIT_IO)
		return false;
	for (size_t i = 0; i < run->io.count; i++)
		access_port(vcpu->vm, run->io.port,
			    (uint8_t *)run + run->io.data_offset + i * run->io.size, run->io.size,
			    run->io.direction == KVM_EXIT_IO_OUT);
	return true;
}
