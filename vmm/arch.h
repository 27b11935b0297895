/* What each folder under arch/ provides. */
#pragma once

#include "vmm/vm.h"

struct arch_layout {
	uint64_t boot_marker_address;
	uint64_t serial_address; /* 0 if it is not in memory */
	uint64_t virtio_address; /* of the first window; the others follow it */
	uint32_t virtio_irq;	 /* likewise */
	uint32_t serial_irq;
	uint32_t first_line; /* what KVM_IRQ_LINE calls the guest's interrupt 0 */
};

extern const struct arch_layout arch_layout;
extern const char arch_name[];

struct boot_files {
	struct iovec kernel, initrd;
	const char *cmdline;
};

/* Fails, saying why, if this KVM cannot run Linux. */
int arch_check_host(int kvm_fd, struct error *err);
/* The argument of KVM_CREATE_VM. */
unsigned long arch_machine_type(int kvm_fd);
/* Gives addresses to the RAM at `host`. */
struct guest_memory arch_place_memory(uint8_t *host, uint64_t size_bytes);
/* After memory, before vCPUs. */
int arch_create_platform(struct vm *vm, struct error *err);
/* After all vCPUs exist. */
int arch_configure_vcpus(struct vm *vm, struct error *err);
/* After all devices exist: the first of the kernel's arguments, each with a space behind it. */
void arch_begin_cmdline(const struct vm *vm, bool with_defaults, struct buf *cmdline);
/* After all devices exist: loads the kernel, describes the machine, and sets vCPU 0 to start it. */
int arch_boot(struct vm *vm, const struct boot_files *files, struct error *err);

/* On the vCPU's thread, with the lock. False if the exit is not one that it knows. */
bool arch_handle_exit(struct vcpu *vcpu);
/* With the vCPUs parked: whether this one sleeps in a way that no interrupt can end. */
bool arch_vcpu_halted(const struct vcpu *vcpu);
/* With the vCPUs parked: tells the guest that it was stopped, not stuck. */
void arch_after_pause(struct vm *vm);

/* With the vCPUs parked: appends their state, the interrupt controllers' and the clock's. Sets
 * errno. */
int arch_save(struct vm *vm, struct buf *state);
/* In place of arch_boot, once memory is restored. It refuses, by name, a CPU that will not do. */
int arch_restore(struct vm *vm, struct reader *state, struct error *err);
