/*
 * Parts a warm guest from its template. A file's pages are small, and a first write copies each of
 * them. That suits a short command, so the guest starts on the file. If it runs for longer, it gets
 * the huge pages that a boot would have given it, and the file is free to change or to go.
 */
#include "vmm/vm.h"

#define SHORT_RUN_NS (100 * NS_PER_MS)
/* The guest stands still for each step, and runs between them. */
#define CHUNKS_IN_STEP 16
#define STEP_NS (5 * NS_PER_MS)

static struct loop_timer next_step;
static size_t next_chunk;

/* Only a disk reaches the guest's memory without the lock. */
static bool is_disk_at_work(const struct vm *vm)
{
	for (size_t i = 0; i < vm->virtio_count; i++) {
		const struct virtio *virtio = vm->virtio[i];

		if (virtio->ops->id == VIRTIO_ID_BLOCK &&
		    virtio->queues[0].next_avail != virtio->queues[0].next_used)
			return true;
	}
	return false;
}

/* A chunk that cannot be copied goes on working as it is. */
static void copy_some(struct memory *memory)
{
	for (size_t count = 0; next_chunk < memory->chunk_count && count < CHUNKS_IN_STEP;
	     next_chunk++) {
		if (memory->backing[next_chunk] == MEMORY_IN_SNAPSHOT) {
			memory_copy_chunk(memory, next_chunk);
			count++;
		}
	}
}

static void take_step(void *context)
{
	struct vm *vm = context;

	vcpus_park(vm);
	if (!is_disk_at_work(vm))
		copy_some(&vm->memory);
	vcpus_unpark(vm);
	if (next_chunk < vm->memory.chunk_count)
		loop_timer_start(&vm->loop, &next_step, STEP_NS);
}

void template_leave_later(struct vm *vm)
{
	next_step.expired = take_step;
	next_step.context = vm;
	if (next_chunk < vm->memory.chunk_count)
		loop_timer_start(&vm->loop, &next_step, SHORT_RUN_NS);
}

void template_stay(struct vm *vm)
{
	loop_timer_stop(&vm->loop, &next_step);
}
