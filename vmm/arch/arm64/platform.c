/* The arm64 board: memory layout, how a kernel starts, and how it ends. */
#include <sys/ioctl.h>
#include <sys/random.h>

#include "vmm/arch/arm64/kvm.h"

/* The headers of Linux before 5.18 lack it. */
#ifndef KVM_SYSTEM_EVENT_RESET_FLAG_PSCI_RESET2
#define KVM_SYSTEM_EVENT_RESET_FLAG_PSCI_RESET2 1
#endif

/*
 * A panic asks for a warm reset, which is how we tell it from a reboot. No device is limited to
 * 32-bit addresses, so no bounce buffers. KVM cannot tell an arm64 guest that it was paused, so RCU
 * would report each long pause as a stall.
 */
#define CMDLINE \
	"console=ttyS0 reboot=panic_warm panic=-1 swiotlb=noforce " \
	"rcupdate.rcu_cpu_stall_suppress=1"

const struct arch_layout arch_layout = {
	.boot_marker_address = ARM64_BOOT_MARKER,
	.serial_address = ARM64_SERIAL,
	.virtio_address = ARM64_VIRTIO,
	.virtio_irq = ARM64_VIRTIO_IRQ,
	.serial_irq = ARM64_SERIAL_IRQ,
	.first_line = KVM_ARM_IRQ_TYPE_SPI << KVM_ARM_IRQ_TYPE_SHIFT | ARM64_FIRST_SHARED_IRQ,
};

unsigned long arch_machine_type(int kvm_fd)
{
	return arm64_address_bits(ioctl(kvm_fd, KVM_CHECK_EXTENSION, KVM_CAP_ARM_VM_IPA_SIZE));
}

struct guest_memory arch_place_memory(uint8_t *host, uint64_t size_bytes)
{
	return (struct guest_memory){{{ARM64_RAM, size_bytes, host}}};
}

void arch_begin_cmdline(const struct vm *vm, bool with_defaults, struct buf *cmdline)
{
	(void)vm;
	buf_printf(cmdline, "%s", with_defaults ? CMDLINE " " : "");
}

int arch_boot(struct vm *vm, const struct boot_files *files, struct error *err)
{
	const struct guest_memory *memory = &vm->host.memory;
	struct arm64_machine machine = {.cpu_count = vm->vcpu_count,
					.memory_bytes = memory->regions[0].size_bytes,
					.virtio_count = vm->virtio_count,
					.cmdline = files->cmdline};

	for (uint32_t i = 0; i < vm->vcpu_count; i++)
		machine.affinities[i] = arm64_affinity(&vm->vcpus[i]);
	if (getrandom(machine.seed, sizeof(machine.seed), 0) < 0)
		return error_sys(err, "cannot make its random seed");
	if (arm64_load(memory, files, &machine.places, err) < 0)
		return -1;
	void *tree = guest_range(memory, machine.places.tree, ARM64_TREE_BYTES);
	int tree_bytes = arm64_write_tree(&machine, tree, err);

	if (tree_bytes < 0)
		return -1;
	vm->device_tree = (struct iovec){tree, (size_t)tree_bytes};
	/* KVM resets a vCPU to the rest of what a kernel expects: EL1, no MMU and no interrupts. */
	if (arm64_set_register(vm->vcpus, ARM64_CORE_REGISTER(pc), &machine.places.entry) < 0 ||
	    arm64_set_register(vm->vcpus, ARM64_CORE_REGISTER(regs[0]), &machine.places.tree) < 0)
		return error_sys(err, "KVM refuses the first vCPU's registers");
	return 0;
}

bool arch_handle_exit(struct vcpu *vcpu)
{
	const struct kvm_run *run = vcpu->run;

	if (run->exit_reason != KVM_EXIT_SYSTEM_EVENT)
		return false;
	if (run->system_event.type == KVM_SYSTEM_EVENT_SHUTDOWN)
		vm_end(vcpu->vm, MONITOR_END_HALT);
	else if (run->system_event.type != KVM_SYSTEM_EVENT_RESET)
		return false;
	else if (run->system_event.flags & KVM_SYSTEM_EVENT_RESET_FLAG_PSCI_RESET2)
		vm_end(vcpu->vm, MONITOR_END_PANIC);
	else
		vm_end(vcpu->vm, MONITOR_END_REBOOT);
	return true;
}
