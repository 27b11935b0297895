/* Tells a guest that is waiting for the world from one that is at work. */
#include "common/agent_proto.h"
#include "devices/vsock.h"
#include "vmm/vm.h"

/* Of one CPU. A kernel's timers, and a program that blinks its cursor, stay below it. */
#define BUSY_PERCENT 5

/* The link is left out, because it carries the question whether the guest is idle. */
static uint64_t traffic(const struct vm *vm)
{
	uint64_t sum = vsock_usage(vm->vsock, AGENT_LINK_PORT).traffic;

	for (size_t i = 0; i < vm->virtio_count; i++) {
		const struct virtio *virtio = vm->virtio[i];

		if (virtio == vm->vsock || virtio->ops->id == VIRTIO_ID_BALLOON)
			continue;
		for (uint32_t queue = 0; queue < virtio->ops->queue_count; queue++)
			sum += virtio->queues[queue].next_used;
	}
	return sum;
}

uint64_t idle_sample(struct idle *idle, const struct vm *vm)
{
	struct idle now = {now_ns(), vcpus_cpu_ns(vm), traffic(vm), idle->since_ns};

	if (!idle->sampled_ns || now.traffic != idle->traffic ||
	    (now.cpu_ns - idle->cpu_ns) * 100 > (now.sampled_ns - idle->sampled_ns) * BUSY_PERCENT)
		now.since_ns = now.sampled_ns;
	*idle = now;
	return now.sampled_ns - now.since_ns;
}

bool idle_still(const struct idle *idle, const struct vm *vm, uint64_t connection_count)
{
	return idle->traffic == traffic(vm) &&
	       vsock_usage(vm->vsock, AGENT_LINK_PORT).connection_count <= connection_count;
}

bool idle_has_news(const struct vm *vm)
{
	for (size_t i = 0; i < vm->virtio_count; i++) {
		if (vm->virtio[i]->has_news)
			return true;
	}
	return false;
}
