/* Gives the devices their meter, and holds the vCPUs to their share of the host's CPU time. */
#include <sys/mman.h>

#include "vmm/vm.h"

/* How often the vCPUs' use is looked at, and the longest that they are parked between two looks. */
#define LOOK_NS (20 * NS_PER_MS)
#define LONGEST_PARK_NS (500 * NS_PER_MS)

static struct loop_timer retry, next_look;
static struct throttle cpu;
static uint64_t charged_cpu_ns;

static void kick_queues(void *context)
{
	const struct vm *vm = context;

	for (size_t i = 0; i < vm->virtio_count; i++) {
		struct virtio *virtio = vm->virtio[i];
		bool is_metered =
			virtio->ops->id == VIRTIO_ID_BLOCK || virtio->ops->id == VIRTIO_ID_NET;

		for (uint32_t queue = 0; is_metered && queue < virtio->ops->queue_count; queue++)
			virtq_kick(&virtio->queues[queue]);
	}
}

static void retry_within(void *context, uint64_t delay_ns)
{
	struct vm *vm = context;

	if (!retry.deadline_ns || now_ns() + delay_ns < retry.deadline_ns)
		loop_timer_start(&vm->loop, &retry, delay_ns);
}

/* Others unpark the vCPUs too. What those then use is charged at the next look. */
static void look(void *context)
{
	struct vm *vm = context;
	uint64_t used_ns = vcpus_cpu_ns(vm), now = now_ns();

	throttle_charge(&cpu, used_ns - charged_cpu_ns, now);
	charged_cpu_ns = used_ns;
	uint64_t wait_ns = throttle_wait_ns(&cpu, now);

	if (wait_ns)
		vcpus_park(vm);
	else
		vcpus_unpark(vm);
	loop_timer_start(&vm->loop, &next_look, wait_ns ? MIN(wait_ns, LONGEST_PARK_NS) : LOOK_NS);
}

int limits_init(struct vm *vm, const struct monitor_config *config, int counts_fd,
		struct error *err)
{
	static struct meter meter = {.retry = retry_within};

	retry = (struct loop_timer){.expired = kick_queues, .context = vm};
	next_look = (struct loop_timer){.expired = look, .context = vm};
	cpu.rate = config->cpu_percent * NS_PER_S / 100;
	if (counts_fd < 0)
		return 0;
	meter.context = vm;
	meter.counts = mmap(NULL, METER_COUNT * sizeof(uint64_t), PROT_READ | PROT_WRITE,
			    MAP_SHARED, counts_fd, 0);
	if (meter.counts == MAP_FAILED)
		return error_sys(err, "cannot share its counts with the keeper");
	close(counts_fd);
	meter_limit(&meter, config->limits);
	vm->host.meter = &meter;
	return 0;
}

void limits_watch_cpus(struct vm *vm, bool are_running)
{
	if (are_running && cpu.rate)
		loop_timer_start(&vm->loop, &next_look, LOOK_NS);
	else
		loop_timer_stop(&vm->loop, &next_look);
}
