/* The virtual CPU: the host's features, as one package of single-threaded cores. */
#include <asm/processor-flags.h>
#include <sys/ioctl.h>

#include "vmm/arch/x86_64/x86.h"

#define TOPOLOGY_LEAF 0xb

#define LEAF1_ECX_VMX (1U << 5)
#define LEAF1_ECX_TSC_DEADLINE (1U << 24)
#define LEAF1_ECX_HYPERVISOR (1U << 31)
#define LEAF1_EDX_HTT (1U << 28)
#define AMD_ECX_SVM (1U << 2)
#define AMD_ECX_PERF_COUNTERS (1U << 23)

#define MSR_MISC_ENABLE 0x1a0
#define MISC_ENABLE_FAST_STRINGS 1
#define MSR_MTRR_DEFAULT_TYPE 0x2ff
#define MTRR_ENABLED_WRITE_BACK 0x806

/* Bits of the APIC id that number the cores. */
static uint32_t core_bits(uint32_t cpu_count)
{
	return cpu_count > 1 ? 32 - (uint32_t)__builtin_clz(cpu_count - 1) : 0;
}

/* Only the last level is shared. */
static uint32_t with_cache_sharing(uint32_t eax, uint32_t cpu_count)
{
	return (eax & 0x3fff) | ((eax >> 5 & 7) == 3 ? (cpu_count - 1) << 14 : 0);
}

static void adjust_leaf(struct kvm_cpuid_entry2 *leaf, uint32_t id, uint32_t cpu_count)
{
	switch (leaf->function) {
	case 1:
		leaf->ebx = (leaf->ebx & 0xffff) | cpu_count << 16 | id << 24;
		/* No nested virtualization: it is KVM's largest attack surface. */
		leaf->ecx &= ~LEAF1_ECX_VMX;
		leaf->ecx |= LEAF1_ECX_HYPERVISOR | LEAF1_ECX_TSC_DEADLINE;
		leaf->edx |= LEAF1_EDX_HTT;
		break;
	case 4:
		if (leaf->eax)
			leaf->eax = with_cache_sharing(leaf->eax, cpu_count) | (cpu_count - 1)
										       << 26;
		break;
	case TOPOLOGY_LEAF:
		leaf->flags = KVM_CPUID_FLAG_SIGNIFCANT_INDEX;
		leaf->eax = leaf->index == 1 ? core_bits(cpu_count) : 0;
		leaf->ebx = leaf->index == 1 ? cpu_count : !leaf->index;
		leaf->ecx = leaf->index | (leaf->index < 2 ? (leaf->index + 1) << 8 : 0);
		leaf->edx = id;
		break;
	case 0xa:	 /* performance counters */
	case 0x80000022: /* AMD's */
	case 0x1f:	 /* a finer topology, which would override the one above */
		leaf->eax = leaf->ebx = leaf->ecx = leaf->edx = 0;
		break;
	case 0x80000001:
		leaf->ecx &= ~(AMD_ECX_SVM | AMD_ECX_PERF_COUNTERS);
		break;
	case 0x80000008:
		leaf->ecx = core_bits(cpu_count) << 12 | (cpu_count - 1);
		break;
	case 0x8000001d:
		leaf->eax = with_cache_sharing(leaf->eax, cpu_count);
		break;
	case 0x8000001e:
		leaf->eax = leaf->ebx = id;
		leaf->ecx = 0;
		break;
	default:
		break;
	}
}

/* KVM lists the topology leaf with one level or with the host's. Ours has two, and an end. */
static void reserve_topology(struct kvm_cpuid2 *cpuid)
{
	uint32_t kept = 0;

	for (uint32_t i = 0; i < cpuid->nent; i++) {
		if (cpuid->entries[i].function != TOPOLOGY_LEAF)
			cpuid->entries[kept++] = cpuid->entries[i];
	}
	for (uint32_t level = 0; level < 3; level++)
		cpuid->entries[kept++] =
			(struct kvm_cpuid_entry2){.function = TOPOLOGY_LEAF, .index = level};
	cpuid->nent = kept;
}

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
	AUTO_FREE struct kvm_cpuid2 *cpuid =
		calloc(1, sizeof(*cpuid) + X86_MAX_LEAVES * sizeof(cpuid->entries[0]));

	if (cpuid)
		cpuid->nent = X86_MAX_LEAVES - 3;
	if (!cpuid || ioctl(vm->kvm_fd, KVM_GET_SUPPORTED_CPUID, cpuid) < 0)
		return error_sys(err, "KVM does not list the CPU's features");
	reserve_topology(cpuid);
	for (uint32_t id = 0; id < vm->vcpu_count; id++) {
		for (uint32_t i = 0; i < cpuid->nent; i++)
			adjust_leaf(&cpuid->entries[i], id, vm->vcpu_count);
		if (ioctl(vm->vcpus[id].fd, KVM_SET_CPUID2, cpuid) < 0 ||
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
