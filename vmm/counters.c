/* Reads KVM's per-vCPU statistics, which count exits by reason and page faults. */
#include <inttypes.h>
#include <sys/ioctl.h>

#include "common/io.h"
#include "vmm/vm.h"

#define MAX_COUNTERS 128
#define MAX_NAME_BYTES 64

struct counter {
	struct kvm_stats_desc desc;
	char name[MAX_NAME_BYTES + 1];
};

/* Every vCPU lists the same counters in the same order. */
static size_t add_vcpu(const struct vcpu *vcpu, struct counter *counters, uint64_t *totals)
{
	AUTO_CLOSE int fd = ioctl(vcpu->fd, KVM_GET_STATS_FD, 0);
	struct kvm_stats_header header;

	if (fd < 0 || io_pread_all(fd, &header, sizeof(header), 0) < 0 ||
	    header.name_size > MAX_NAME_BYTES)
		return 0;
	size_t stride = sizeof(struct kvm_stats_desc) + header.name_size;
	size_t count = MIN(header.num_desc, MAX_COUNTERS);

	for (size_t i = 0; i < count; i++) {
		const struct kvm_stats_desc *desc = &counters[i].desc;
		uint64_t value;

		if (io_pread_all(fd, &counters[i], stride, header.desc_offset + i * stride) < 0 ||
		    io_pread_all(fd, &value, sizeof(value), header.data_offset + desc->offset) < 0)
			return 0;
		if ((desc->flags & KVM_STATS_TYPE_MASK) == KVM_STATS_TYPE_CUMULATIVE &&
		    (desc->flags & KVM_STATS_UNIT_MASK) == KVM_STATS_UNIT_NONE)
			totals[i] += value;
	}
	return count;
}

void counters_describe(const struct vm *vm, struct buf *out)
{
	struct counter counters[MAX_COUNTERS] = {0};
	uint64_t totals[MAX_COUNTERS] = {0};
	size_t count = 0;

	for (uint32_t i = 0; i < vm->vcpu_count; i++)
		count = add_vcpu(&vm->vcpus[i], counters, totals);
	for (size_t i = 0; i < count; i++) {
		if (totals[i])
			buf_printf(out, "%s %" PRIu64 "\n", counters[i].name, totals[i]);
	}
}
