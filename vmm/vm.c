/* Creates the KVM machine and its memory. */
#include "vmm/vm.h"

#include <sys/eventfd.h>
#include <sys/ioctl.h>

#include "vmm/arch.h"

static int create_memory(struct vm *vm, uint64_t size_bytes, struct error *err)
{
	if (memory_create(&vm->memory, size_bytes, err) < 0)
		return -1;
	vm->host.memory = arch_place_memory(vm->memory.host, size_bytes);
	for (uint32_t i = 0; i < ARRAY_SIZE(vm->host.memory.regions); i++) {
		const struct guest_region *region = &vm->host.memory.regions[i];
		struct kvm_userspace_memory_region slot = {
			.slot = i,
			.guest_phys_addr = region->address,
			.memory_size = region->size_bytes,
			.userspace_addr = (uintptr_t)region->host,
		};

		if (!region->size_bytes || ioctl(vm->fd, KVM_SET_USER_MEMORY_REGION, &slot) == 0)
			continue;
		/* That is how arm64 refuses memory beyond the machine's address bits. */
		if (errno == EFAULT)
			return error_set(
				err, EINVAL,
				"this host's CPU has too few address bits for so much memory; try a smaller --mem");
		return error_sys(err, "KVM refuses the guest's memory");
	}
	return 0;
}

int vm_create(struct vm *vm, int kvm_fd, uint32_t cpu_count, uint64_t memory_bytes,
	      struct error *err)
{
	pthread_mutex_init(&vm->lock, NULL);
	pthread_cond_init(&vm->all_parked, NULL);
	pthread_cond_init(&vm->unparked, NULL);
	pthread_mutex_lock(&vm->lock);
	if (loop_init(&vm->loop, err) < 0)
		return -1;
	vm->loop.lock = &vm->lock;
	vm->host.loop = &vm->loop;
	vm->host.context = vm;
	vm->kvm_fd = kvm_fd;
	vm->ended_fd = eventfd(0, EFD_CLOEXEC);
	do
		vm->fd = ioctl(kvm_fd, KVM_CREATE_VM, arch_machine_type(kvm_fd));
	while (vm->fd < 0 && errno == EINTR);
	if (vm->fd < 0 && errno == EBUSY)
		return error_set(err, EBUSY, "another hypervisor is using the CPU; stop it first");
	if (vm->fd < 0 || vm->ended_fd < 0)
		return error_sys(err, "KVM cannot create a machine");
	if (create_memory(vm, memory_bytes, err) < 0 || arch_create_platform(vm, err) < 0)
		return -1;
	for (; vm->vcpu_count < cpu_count; vm->vcpu_count++) {
		if (vcpu_create(vm, &vm->vcpus[vm->vcpu_count], err) < 0)
			return -1;
	}
	int ring_page = ioctl(kvm_fd, KVM_CHECK_EXTENSION, KVM_CAP_COALESCED_MMIO);

	if (ring_page > 0)
		vm->deferred = (void *)((uint8_t *)vm->vcpus[0].run +
					(size_t)ring_page * vm->memory.page_bytes);
	return arch_configure_vcpus(vm, err);
}

void vm_end(struct vm *vm, enum monitor_end reason)
{
	if (vm->end)
		return;
	vm->end = reason;
	eventfd_write(vm->ended_fd, 1);
}
