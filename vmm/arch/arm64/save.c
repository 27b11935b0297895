/* The saved state of the vCPUs: every register that KVM lists, those of the timers among them. */
#include <inttypes.h>
#include <string.h>
#include <sys/ioctl.h>

#include "vmm/arch/arm64/kvm.h"

#define MIDR_EL1 ARM64_SYS_REG(3, 0, 0, 0, 0)
#define MAX_REGISTERS 2048
#define MAX_REGISTER_BYTES 256
#define WAY_OUT "restore it on one like the first"

const char arch_name[] = "arm64";

static size_t register_bytes(uint64_t id)
{
	return (size_t)1 << ((id & KVM_REG_SIZE_MASK) >> KVM_REG_SIZE_SHIFT);
}

static int save_vcpu(const struct vcpu *vcpu, struct buf *state)
{
	struct {
		struct kvm_reg_list list;
		uint64_t ids[MAX_REGISTERS];
	} all = {.list.n = MAX_REGISTERS};
	struct kvm_vcpu_events events = {0};
	struct kvm_mp_state power;

	if (ioctl(vcpu->fd, KVM_GET_REG_LIST, &all) < 0)
		return -1;
	for (size_t i = 0; i < all.list.n; i++) {
		buf_put_u64(state, all.ids[i]);
		uint8_t *value = buf_reserve(state, register_bytes(all.ids[i]));

		if (!value || arm64_get_register(vcpu, all.ids[i], value) < 0)
			return -1;
		state->end += register_bytes(all.ids[i]);
	}
	buf_put_u64(state, 0);
	if (ioctl(vcpu->fd, KVM_GET_MP_STATE, &power) < 0 ||
	    ioctl(vcpu->fd, KVM_GET_VCPU_EVENTS, &events) < 0)
		return -1;
	buf_put(state, &power, sizeof(power));
	buf_put(state, &events, sizeof(events));
	return 0;
}

/* A guest sees the host's own rate, which KVM cannot scale. */
static uint64_t counter_hz(void)
{
	uint64_t hz;

	__asm__("mrs %0, cntfrq_el0" : "=r"(hz));
	return hz;
}

int arch_save(struct vm *vm, struct buf *state)
{
	buf_put_u64(state, arm64_read_register(vm->vcpus, MIDR_EL1));
	buf_put_u64(state, counter_hz());
	for (uint32_t i = 0; i < vm->vcpu_count; i++) {
		if (save_vcpu(&vm->vcpus[i], state) < 0)
			return -1;
	}
	return arm64_save_gic(vm, state);
}

/* The guest chose its workarounds by the CPU's model, and has read the counter's rate. */
static int check_host(const struct vm *vm, struct reader *state, struct error *err)
{
	uint64_t model = reader_u64(state), own_model = arm64_read_register(vm->vcpus, MIDR_EL1);
	uint64_t hz = reader_u64(state);

	if (model != own_model)
		return error_set(err, ENOTSUP,
				 "the machine was saved on CPU model %#" PRIx64
				 " (MIDR), and this host's is %#" PRIx64 "; " WAY_OUT,
				 model, own_model);
	if (hz != counter_hz())
		return error_set(err, ENOTSUP,
				 "the machine was saved with a counter of %" PRIu64
				 " Hz, and this host's runs at %" PRIu64 " Hz; " WAY_OUT,
				 hz, counter_hz());
	return 0;
}

/* Some can no longer be written, as SVE's vector lengths, and then only have to agree. */
static bool restore_register(const struct vcpu *vcpu, uint64_t id, const void *value)
{
	uint8_t own[MAX_REGISTER_BYTES];

	return arm64_set_register(vcpu, id, value) == 0 ||
	       (register_bytes(id) <= sizeof(own) && arm64_get_register(vcpu, id, own) == 0 &&
		!memcmp(own, value, register_bytes(id)));
}

/*
 * All vCPUs share one counter, which each one's registers set anew. The last was read last, so time
 * goes back for none of them.
 */
static int restore_vcpu(const struct vcpu *vcpu, struct reader *state, struct error *err)
{
	for (uint64_t id; (id = reader_u64(state));) {
		const void *value = reader_bytes(state, register_bytes(id));

		if (!value || !restore_register(vcpu, id, value))
			return error_set(
				err, ENOTSUP,
				"this host's KVM refuses the saved machine's register %#" PRIx64
				"; " WAY_OUT,
				id);
	}
	const void *power = reader_bytes(state, sizeof(struct kvm_mp_state));
	const void *events = reader_bytes(state, sizeof(struct kvm_vcpu_events));

	if (state->failed || ioctl(vcpu->fd, KVM_SET_MP_STATE, power) < 0 ||
	    ioctl(vcpu->fd, KVM_SET_VCPU_EVENTS, events) < 0)
		return error_sys(err, "KVM refuses the saved state of vCPU %u", vcpu->index);
	return 0;
}

int arch_restore(struct vm *vm, struct reader *state, struct error *err)
{
	if (check_host(vm, state, err) < 0)
		return -1;
	for (uint32_t i = 0; i < vm->vcpu_count; i++) {
		if (restore_vcpu(&vm->vcpus[i], state, err) < 0)
			return -1;
	}
	if (arm64_restore_gic(vm, state) < 0)
		return error_sys(err, "KVM refuses the saved interrupt controller");
	return 0;
}
