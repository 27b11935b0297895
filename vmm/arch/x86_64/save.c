/* The saved state of the vCPUs, the interrupt controllers and the clock, in KVM's own structs. */
#include <string.h>
#include <sys/ioctl.h>

#include "vmm/arch/x86_64/x86.h"

#define MSR_TSC 0x10
#define MSR_TSC_DEADLINE 0x6e0
/* Two measurements of one crystal differ by less. */
#define TSC_TOLERANCE_PPM 500
#define FAR_TSC_TICKS (UINT64_C(1) << 48)
#define IRQCHIP_COUNT 3

const char arch_name[] = "x86_64";

/* In the order in which KVM needs them: the APIC's mode is among the special registers. */
static const struct {
	unsigned long get, set;
} parts[] = {
	{KVM_GET_MP_STATE, KVM_SET_MP_STATE}, {KVM_GET_REGS, KVM_SET_REGS},
	{KVM_GET_SREGS, KVM_SET_SREGS},	      {KVM_GET_XSAVE, KVM_SET_XSAVE},
	{KVM_GET_XCRS, KVM_SET_XCRS},	      {KVM_GET_DEBUGREGS, KVM_SET_DEBUGREGS},
	{KVM_GET_LAPIC, KVM_SET_LAPIC},	      {KVM_GET_VCPU_EVENTS, KVM_SET_VCPU_EVENTS},
};

/* Those that a Linux guest may have set. One that the host does not have is left out. */
/* clang-format off */
static const uint32_t msr_indexes[] = {
	0x174, 0x175, 0x176, 0xc0000081, 0xc0000082, 0xc0000083, 0xc0000084, /* system calls */
	0xc0000102, 0xc0000103, 0x3b,			  /* GS base, TSC_AUX, TSC_ADJUST */
	0x277, 0x2ff,					  /* memory types */
	0x3a, 0xe1, 0x140, 0x1a0, 0x1d9, 0xc0010015,	  /* switches */
	0x17a, 0x17b,					  /* machine checks */
	0x48, 0x122, 0xc001011f,			  /* speculation */
	0xda0, 0xd90, 0x1c4, 0x1c5,			  /* extended state */
	0x6a0, 0x6a2, 0x6a4, 0x6a5, 0x6a6, 0x6a7, 0x6a8,  /* shadow stacks */
	0x4b564d01, 0x4b564d03, 0x4b564d04, 0x4b564d05,	  /* kvmclock, steal time, EOI, polling */
	0x4b564d06, 0x4b564d02,				  /* asynchronous faults: vector, then switch */
	MSR_TSC_DEADLINE,				  /* after the APIC and the TSC */
};
/* clang-format on */

static bool access_msr(const struct vcpu *vcpu, unsigned long request, uint32_t index,
		       uint64_t *value)
{
	struct {
		struct kvm_msrs list;
		struct kvm_msr_entry entry;
	} one = {{.nmsrs = 1}, {.index = index, .data = *value}};
	bool done = ioctl(vcpu->fd, request, &one) == 1;

	*value = one.entry.data;
	return done;
}

static int get_cpuid(const struct vcpu *vcpu, struct x86_cpuid *cpuid)
{
	cpuid->list = (struct kvm_cpuid2){.nent = X86_MAX_LEAVES};
	return ioctl(vcpu->fd, KVM_GET_CPUID2, cpuid);
}

static int save_vcpu(const struct vcpu *vcpu, uint64_t tsc, struct buf *state)
{
	struct x86_cpuid cpuid;

	if (get_cpuid(vcpu, &cpuid) < 0)
		return -1;
	buf_put_u32(state, cpuid.list.nent);
	buf_put(state, cpuid.leaves, cpuid.list.nent * sizeof(cpuid.leaves[0]));
	for (size_t i = 0; i < ARRAY_SIZE(parts); i++) {
		struct kvm_xsave largest = {0};

		if (ioctl(vcpu->fd, parts[i].get, &largest) < 0)
			return -1;
		buf_put(state, &largest, _IOC_SIZE(parts[i].get));
	}
	for (size_t i = 0; i < ARRAY_SIZE(msr_indexes); i++) {
		uint64_t value = 0;

		if (!access_msr(vcpu, KVM_GET_MSRS, msr_indexes[i], &value))
			continue;
		buf_put_u32(state, msr_indexes[i]);
		/* A timer that has just fired may not have reached the APIC, so it fires again. */
		buf_put_u64(state, msr_indexes[i] == MSR_TSC_DEADLINE && !value ? tsc : value);
	}
	buf_put_u32(state, 0);
	return 0;
}

int arch_save(struct vm *vm, struct buf *state)
{
	int tsc_khz = ioctl(vm->vcpus[0].fd, KVM_GET_TSC_KHZ, 0);
	struct kvm_clock_data clock = {0};
	uint64_t tsc = 0;

	/* One reading stands for all vCPUs, so that time cannot go back between them. */
	if (tsc_khz < 0 || !access_msr(&vm->vcpus[0], KVM_GET_MSRS, MSR_TSC, &tsc) ||
	    ioctl(vm->fd, KVM_GET_CLOCK, &clock) < 0)
		return -1;
	buf_put_u32(state, (uint32_t)tsc_khz);
	buf_put_u64(state, tsc);
	buf_put_u64(state, clock.clock);
	for (uint32_t i = 0; i < vm->vcpu_count; i++) {
		if (save_vcpu(&vm->vcpus[i], tsc, state) < 0)
			return -1;
	}
	for (uint32_t id = 0; id < IRQCHIP_COUNT; id++) {
		struct kvm_irqchip chip = {.chip_id = id};

		if (ioctl(vm->fd, KVM_GET_IRQCHIP, &chip) < 0)
			return -1;
		buf_put(state, &chip, sizeof(chip));
	}
	return 0;
}

static int match_tsc_rate(const struct vm *vm, uint32_t saved_khz, struct error *err)
{
	int64_t own_khz = ioctl(vm->vcpus[0].fd, KVM_GET_TSC_KHZ, 0);

	if (llabs(own_khz - saved_khz) * 1000000 <= own_khz * TSC_TOLERANCE_PPM)
		return 0;
	bool scaled = saved_khz && ioctl(vm->fd, KVM_CHECK_EXTENSION, KVM_CAP_TSC_CONTROL) > 0;

	for (uint32_t i = 0; scaled && i < vm->vcpu_count; i++)
		scaled = ioctl(vm->vcpus[i].fd, KVM_SET_TSC_KHZ, (unsigned long)saved_khz) == 0;
	return scaled ? 0
		      : error_set(
				err, ENOTSUP,
				"the machine was saved with a TSC of %u kHz, and this host cannot scale its %d kHz; restore it on one like the first",
				saved_khz, (int)own_khz);
}

static int restore_clocks(const struct vm *vm, struct reader *state, struct error *err)
{
	uint32_t tsc_khz = reader_u32(state);
	uint64_t tsc = reader_u64(state);
	struct kvm_clock_data clock = {.clock = reader_u64(state)};
	bool done = true;

	if (match_tsc_rate(vm, tsc_khz, err) < 0)
		return -1;
	/*
	 * Before Linux 6.7, KVM takes a first value within a second of its own as a request to keep
	 * its own, which would set back the TSC of a young guest. So it is first sent far away.
	 */
	done &= access_msr(&vm->vcpus[0], KVM_SET_MSRS, MSR_TSC, &(uint64_t){tsc + FAR_TSC_TICKS});
	/* KVM takes one value, written to each vCPU in quick succession, as one counter. */
	for (uint32_t i = 0; i < vm->vcpu_count; i++) {
		done &= access_msr(&vm->vcpus[i], KVM_SET_MSRS, MSR_TSC, &tsc);
		done &= i || ioctl(vm->fd, KVM_SET_CLOCK, &clock) == 0;
	}
	return done ? 0 : error_set(err, EINVAL, "KVM refuses the saved machine's clock");
}

static int set_part(int fd, unsigned long request, struct reader *state)
{
	const void *bytes = reader_bytes(state, _IOC_SIZE(request));

	return bytes ? ioctl(fd, request, bytes) : -1;
}

static int restore_features(const struct vcpu *vcpu, struct reader *state, struct error *err)
{
	struct x86_cpuid here, saved = {.list.nent = reader_u32(state)};
	size_t size_bytes = saved.list.nent * sizeof(saved.leaves[0]);
	const void *leaves = reader_bytes(state, size_bytes);

	state->failed |= size_bytes > sizeof(saved.leaves);
	if (state->failed)
		return -1;
	memcpy(saved.leaves, leaves, size_bytes);
	if (!vcpu->index && get_cpuid(vcpu, &here) < 0)
		return error_sys(err, "KVM does not list the CPU's features");
	if (!vcpu->index && x86_check_features(&saved, &here, err) < 0)
		return -1;
	if (ioctl(vcpu->fd, KVM_SET_CPUID2, &saved) < 0)
		return error_sys(err, "KVM refuses the saved features of vCPU %u", vcpu->index);
	return 0;
}

static int restore_vcpu(const struct vcpu *vcpu, struct reader *state, struct error *err)
{
	if (restore_features(vcpu, state, err) < 0)
		return -1;
	for (size_t i = 0; i < ARRAY_SIZE(parts); i++) {
		if (set_part(vcpu->fd, parts[i].set, state) < 0)
			return error_sys(err, "KVM refuses the saved state of vCPU %u",
					 vcpu->index);
	}
	for (uint32_t index; (index = reader_u32(state));) {
		uint64_t value = reader_u64(state);

		if (!access_msr(vcpu, KVM_SET_MSRS, index, &value) && value)
			return error_set(
				err, ENOTSUP,
				"this host's CPU refuses the saved machine's MSR %#x; restore it on one like the first",
				index);
	}
	return 0;
}

int arch_restore(struct vm *vm, struct reader *state, struct error *err)
{
	if (restore_clocks(vm, state, err) < 0)
		return -1;
	for (uint32_t i = 0; i < vm->vcpu_count; i++) {
		if (restore_vcpu(&vm->vcpus[i], state, err) < 0)
			return -1;
	}
	for (uint32_t id = 0; id < IRQCHIP_COUNT; id++) {
		if (set_part(vm->fd, KVM_SET_IRQCHIP, state) < 0)
			return error_sys(err, "KVM refuses the saved interrupt controllers");
	}
	return 0;
}
