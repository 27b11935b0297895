/* Sets up arm64 vCPUs, and reads their registers. */
#include <sys/ioctl.h>

#include "vmm/arch/arm64/kvm.h"

#define MPIDR_EL1 ARM64_SYS_REG(3, 0, 0, 0, 5)
#define SCTLR_EL1 ARM64_SYS_REG(3, 0, 1, 0, 0)
#define TTBR1_EL1 ARM64_SYS_REG(3, 0, 2, 0, 1)
#define TCR_EL1 ARM64_SYS_REG(3, 0, 2, 0, 2)
#define MPIDR_AFFINITY 0xffffff

int arm64_get_register(const struct vcpu *vcpu, uint64_t id, void *value)
{
	return ioctl(vcpu->fd, KVM_GET_ONE_REG, &(struct kvm_one_reg){id, (uintptr_t)value});
}

int arm64_set_register(const struct vcpu *vcpu, uint64_t id, const void *value)
{
	return ioctl(vcpu->fd, KVM_SET_ONE_REG, &(struct kvm_one_reg){id, (uintptr_t)value});
}

uint64_t arm64_read_register(const struct vcpu *vcpu, uint64_t id)
{
	uint64_t value = 0;

	arm64_get_register(vcpu, id, &value);
	return value;
}

uint32_t arm64_affinity(const struct vcpu *vcpu)
{
	return arm64_read_register(vcpu, MPIDR_EL1) & MPIDR_AFFINITY;
}

/* KVM hides these from a guest unless it is asked. */
static uint32_t optional_features(const struct vm *vm)
{
	uint32_t features = 0;

	if (ioctl(vm->fd, KVM_CHECK_EXTENSION, KVM_CAP_ARM_SVE) > 0)
		features |= 1U << KVM_ARM_VCPU_SVE;
	if (ioctl(vm->fd, KVM_CHECK_EXTENSION, KVM_CAP_ARM_PTRAUTH_ADDRESS) > 0 &&
	    ioctl(vm->fd, KVM_CHECK_EXTENSION, KVM_CAP_ARM_PTRAUTH_GENERIC) > 0)
		features |= 1U << KVM_ARM_VCPU_PTRAUTH_ADDRESS | 1U << KVM_ARM_VCPU_PTRAUTH_GENERIC;
	return features;
}

/* All but the first are off until the guest starts them through PSCI, which KVM implements. */
int arch_configure_vcpus(struct vm *vm, struct error *err)
{
	struct kvm_vcpu_init init;

	if (ioctl(vm->fd, KVM_ARM_PREFERRED_TARGET, &init) < 0)
		return error_sys(err, "KVM does not know this CPU");
	init.features[0] |= 1U << KVM_ARM_VCPU_PSCI_0_2 | optional_features(vm);
	for (uint32_t i = 0; i < vm->vcpu_count; i++) {
		if (ioctl(vm->vcpus[i].fd, KVM_ARM_VCPU_INIT, &init) < 0 ||
		    (init.features[0] & 1U << KVM_ARM_VCPU_SVE &&
		     ioctl(vm->vcpus[i].fd, KVM_ARM_VCPU_FINALIZE, &(int){KVM_ARM_VCPU_SVE}) < 0))
			return error_sys(err, "KVM cannot set up vCPU %u", i);
		init.features[0] |= 1U << KVM_ARM_VCPU_POWER_OFF;
	}
	return arm64_start_gic(err);
}

bool arch_vcpu_halted(const struct vcpu *vcpu)
{
	struct kvm_mp_state state;
	const struct arm64_position position = {
		arm64_read_register(vcpu, ARM64_CORE_REGISTER(pc)),
		arm64_read_register(vcpu, ARM64_CORE_REGISTER(pstate)),
		arm64_read_register(vcpu, SCTLR_EL1), arm64_read_register(vcpu, TCR_EL1),
		arm64_read_register(vcpu, TTBR1_EL1)};

	return (ioctl(vcpu->fd, KVM_GET_MP_STATE, &state) == 0 &&
		state.mp_state == KVM_MP_STATE_STOPPED) ||
	       arm64_in_dead_loop(&vcpu->vm->host.memory, &position);
}

/* KVM has no such message on arm64. */
void arch_after_pause(struct vm *vm)
{
	(void)vm;
}
