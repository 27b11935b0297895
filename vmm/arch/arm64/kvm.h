/* What the files of this folder that call KVM share. They build only for arm64. */
#pragma once

#include "vmm/arch/arm64/arm64.h"

#define ARM64_CORE_REGISTER(name) \
	(KVM_REG_ARM64 | KVM_REG_SIZE_U64 | KVM_REG_ARM_CORE | KVM_REG_ARM_CORE_REG(regs.name))

/* cpu.c. `value` has the size that the register's id gives. Failures set errno. */
int arm64_get_register(const struct vcpu *vcpu, uint64_t id, void *value);
int arm64_set_register(const struct vcpu *vcpu, uint64_t id, const void *value);
/* A 64-bit register that every vCPU has. */
uint64_t arm64_read_register(const struct vcpu *vcpu, uint64_t id);
/* The number by which PSCI and the interrupt controller know the vCPU. */
uint32_t arm64_affinity(const struct vcpu *vcpu);

/* gic.c: after all vCPUs exist, and before any interrupt. */
int arm64_start_gic(struct error *err);
/* With the vCPUs parked. They set errno. */
int arm64_save_gic(const struct vm *vm, struct buf *state);
int arm64_restore_gic(const struct vm *vm, struct reader *state);
