/*
 * What CPUID tells a guest: the host's features, less those that are withheld, on one package of
 * single-threaded cores. It makes no KVM call.
 */
#include <inttypes.h>

#include "vmm/arch/x86_64/x86.h"

#define TOPOLOGY_LEAF 0xb
#define XSAVE_LEAF 0xd
/* The XSAVE components from here on are AMX's and later ones. */
#define FIRST_LARGE_COMPONENT 17
#define ADDRESS_SIZES_LEAF 0x80000008
/* What a CPU without that leaf has. */
#define FEWEST_ADDRESS_BITS 36

#define LEAF1_ECX_VMX (1U << 5)
#define LEAF1_ECX_TSC_DEADLINE (1U << 24)
#define LEAF1_ECX_HYPERVISOR (1U << 31)
#define LEAF1_EDX_HTT (1U << 28)
#define AMD_ECX_SVM (1U << 2)

#define BIT(number) (1U << (number))

/* Features that KVM may offer, and that a guest must not use. */
static const struct {
	uint32_t leaf, index;
	enum x86_register reg;
	uint32_t bits;
} withheld[] = {
	/*
	 * An invariant TSC. With it Linux prefers the TSC to kvmclock, which is the only clock that
	 * KVM keeps right when the host sleeps or a snapshot comes back at another rate.
	 */
	{0x80000007, 0, X86_EDX, BIT(8)},
	/*
	 * AMX, APX and any later XSAVE component. KVM_GET_XSAVE has no room for AMX's, and
	 * Linux 5.17 to 6.3 offer one of its two halves, on which a guest's XSETBV faults.
	 */
	{XSAVE_LEAF, 0, X86_EAX, ~(BIT(FIRST_LARGE_COMPONENT) - 1)},
	{XSAVE_LEAF, 0, X86_EDX, UINT32_MAX},
	{7, 0, X86_EDX, BIT(22) | BIT(24) | BIT(25)},
	{7, 1, X86_EAX, BIT(21)},
	{7, 1, X86_EDX, BIT(8) | BIT(21)},
	/* Shadow stacks, offered from Linux 6.18. Their pointer is in no state that we save. */
	{7, 0, X86_ECX, BIT(7)},
	/* SGX. The machine has no memory for enclaves. */
	{7, 0, X86_EBX, BIT(2)},
	{7, 0, X86_ECX, BIT(30)},
	/* Performance monitoring: Intel's debug store, capabilities, tracing and branch records. */
	{1, 0, X86_ECX, BIT(2) | BIT(15)},
	{1, 0, X86_EDX, BIT(21)},
	{7, 0, X86_EBX, BIT(25)},
	{7, 0, X86_EDX, BIT(19)},
	/* AMD's extended counters. */
	{0x80000001, 0, X86_ECX, BIT(23)},
};

uint32_t x86_withheld_bits(uint32_t leaf, uint32_t index, enum x86_register reg)
{
	uint32_t bits = 0;

	for (size_t i = 0; i < ARRAY_SIZE(withheld); i++) {
		if (withheld[i].leaf == leaf && withheld[i].index == index &&
		    withheld[i].reg == reg)
			bits |= withheld[i].bits;
	}
	return bits;
}

static void withhold_features(struct kvm_cpuid_entry2 *leaf)
{
	uint32_t *const registers[] = {&leaf->eax, &leaf->ebx, &leaf->ecx, &leaf->edx};

	for (size_t i = 0; i < ARRAY_SIZE(withheld); i++) {
		if (withheld[i].leaf == leaf->function && withheld[i].index == leaf->index)
			*registers[withheld[i].reg] &= ~withheld[i].bits;
	}
}

uint32_t x86_cpuid_word(const struct x86_cpuid *cpuid, uint32_t leaf, uint32_t index,
			enum x86_register reg)
{
	for (uint32_t i = 0; i < cpuid->list.nent; i++) {
		const struct kvm_cpuid_entry2 *entry = &cpuid->leaves[i];

		if (entry->function == leaf && entry->index == index)
			return (uint32_t[]){entry->eax, entry->ebx, entry->ecx, entry->edx}[reg];
	}
	return 0;
}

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
	case 0x1d:	 /* AMX's tiles */
	case 0x1e:	 /* AMX's multiplier */
	case 0x1f:	 /* a finer topology, which would override the one above */
		leaf->eax = leaf->ebx = leaf->ecx = leaf->edx = 0;
		break;
	case XSAVE_LEAF:
		if (leaf->index >= FIRST_LARGE_COMPONENT)
			leaf->eax = leaf->ebx = leaf->ecx = leaf->edx = 0;
		break;
	case 0x80000001:
		leaf->ecx &= ~AMD_ECX_SVM;
		break;
	case ADDRESS_SIZES_LEAF:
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
static void reserve_topology(struct x86_cpuid *cpuid)
{
	uint32_t kept = 0;

	for (uint32_t i = 0; i < cpuid->list.nent; i++) {
		if (cpuid->leaves[i].function != TOPOLOGY_LEAF)
			cpuid->leaves[kept++] = cpuid->leaves[i];
	}
	for (uint32_t level = 0; level < X86_TOPOLOGY_LEVELS; level++)
		cpuid->leaves[kept++] =
			(struct kvm_cpuid_entry2){.function = TOPOLOGY_LEAF, .index = level};
	cpuid->list.nent = kept;
}

void x86_describe_cpu(struct x86_cpuid *cpuid, uint32_t id, uint32_t cpu_count)
{
	reserve_topology(cpuid);
	for (uint32_t i = 0; i < cpuid->list.nent; i++) {
		adjust_leaf(&cpuid->leaves[i], id, cpu_count);
		withhold_features(&cpuid->leaves[i]);
	}
}

int x86_check_memory(const struct x86_cpuid *cpuid, uint64_t memory_bytes, struct error *err)
{
	uint32_t bits = x86_cpuid_word(cpuid, ADDRESS_SIZES_LEAF, 0, X86_EAX) & 0xff;

	bits = MIN(MAX(bits, FEWEST_ADDRESS_BITS), 63);
	uint64_t most_bytes = (UINT64_C(1) << bits) - (X86_HOLE_END - X86_HOLE);

	if (memory_bytes > most_bytes)
		return error_set(
			err, EINVAL,
			"this host's CPU has %u address bits; give a --mem of at most %" PRIu64 "G",
			bits, most_bytes / GIB);
	return 0;
}
