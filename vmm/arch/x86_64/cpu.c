/* Sets up x86-64 vCPUs, and reads their state. */
#include <asm/processor-flags.h>
#include <sys/ioctl.h>

#include "vmm/arch/x86_64/x86.h"

#define MSR_MISC_ENABLE 0x1a0
#define MISC_ENABLE_FAST_STRINGS 1
#define MSR_MTRR_DEFAULT_TYPE 0x2ff
#define MTRR_ENABLED_WRITE_BACK 0x806

/* What firmware would set. */
static int set_msrs(const struct vcpu *vcpu)
{
	struct {
		struct kvm_msrs list;
		struct kvm_msr_entry entries[2];
	} msrs = {{.nmsrs = 2},
		  {{.index = MSR_MISC_ENABLE, .data = MISC_ENABLE_FAST_STRINGS},
		   {.index = MSR_MTRR_DEFAULT_TYPE, .data = MTRR_ENABLED_WRITE_BACK}}};

	return ioctl(vcpu->fd, KVM_SET_MSRS, &msrs);
}

int arch_configure_vcpus(struct vm *vm, struct error *err)
{
	struct x86_cpuid cpuid;

	cpuid.list = (struct kvm_cpuid2){.nent = X86_MAX_LEAVES - X86_TOPOLOGY_LEVELS};
	if (ioctl(vm->kvm_fd, KVM_GET_SUPPORTED_CPUID, &cpuid) < 0)
		return error_sys(err, "KVM does not list the CPU's features");
	if (x86_check_memory(&cpuid, vm->memory.size_bytes, err) < 0)
		return -1;
	for (uint32_t id = 0; id < vm->vcpu_count; id++) {
		x86_describe_cpu(&cpuid, id, vm->vcpu_count);
		if (ioctl(vm->vcpus[id].fd, KVM_SET_CPUID2, &cpuid) < 0 ||
		    set_msrs(&vm->vcpus[id]) < 0)
			return error_sys(err, "KVM refuses the features of vCPU %u", id);
	}
	return 0;
}

bool arch_vcpu_halted(const struct vcpu *vcpu)
{
	struct kvm_mp_state state;
	struct kvm_regs regs;

	if (ioctl(vcpu->fd, KVM_GET_MP_STATE, &state) < 0 ||
	    state.mp_state == KVM_MP_STATE_RUNNABLE)
		return false;
	return state.mp_state != KVM_MP_STATE_HALTED ||
	       (ioctl(vcpu->fd, KVM_GET_REGS, &regs) == 0 && !(regs.rflags & X86_EFLAGS_IF));
}

void arch_after_pause(struct vm *vm)
{
	/* It fails, harmlessly, for a vCPU that has not set up kvmclock. */
	for (uint32_t i = 0; i < vm->vcpu_count; i++)
		ioctl(vm->vcpus[i].fd, KVM_KVMCLOCK_CTRL, 0);
}
