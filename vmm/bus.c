/* Gives devices their addresses and interrupt lines, and routes the guest's accesses to them. */
#include <string.h>
#include <sys/ioctl.h>

#include "devices/serial.h"
#include "vmm/arch.h"

/* Not by irqfd, which reaches an I/O APIC only through a worker thread of the host's kernel. */
void bus_interrupt(void *context, uint32_t line)
{
	const struct vm *vm = context;

	ioctl(vm->fd, KVM_IRQ_LINE, &(struct kvm_irq_level){.irq = line, .level = 1});
	ioctl(vm->fd, KVM_IRQ_LINE, &(struct kvm_irq_level){.irq = line, .level = 0});
}

int bus_add_serial(struct vm *vm, struct device *serial)
{
	vm->serial = serial;
	if (!serial)
		return -1;
	serial->line = arch_layout.first_line + arch_layout.serial_irq;
	return 0;
}

static uint64_t window_of(size_t index)
{
	return arch_layout.virtio_address + index * VM_DEVICE_WINDOW_BYTES;
}

/* KVM then signals the loop itself, and the vCPU goes on without leaving the kernel. */
static int route_kicks(const struct vm *vm, size_t index, struct error *err)
{
	const struct virtio *virtio = vm->virtio[index];

	for (uint32_t queue = 0; queue < virtio->ops->queue_count; queue++) {
		struct kvm_ioeventfd kick = {
			.datamatch = queue,
			.addr = window_of(index) + VIRTIO_MMIO_QUEUE_NOTIFY,
			.len = 4,
			.fd = virtio->queues[queue].kick_fd,
			.flags = KVM_IOEVENTFD_FLAG_DATAMATCH,
		};

		if (ioctl(vm->fd, KVM_IOEVENTFD, &kick) < 0)
			return error_sys(err, "KVM refuses an ioeventfd");
	}
	return 0;
}

/* KVM then notes each acknowledgement in a ring, and we read that before the next access. */
static void defer_acknowledgements(const struct vm *vm, size_t index)
{
	struct kvm_coalesced_mmio_zone zone = {.addr = window_of(index) + VIRTIO_MMIO_INTERRUPT_ACK,
					       .size = 4};

	/* Only speed depends on it. */
	if (vm->deferred)
		ioctl(vm->fd, KVM_REGISTER_COALESCED_MMIO, &zone);
}

int bus_add_virtio(struct vm *vm, struct virtio *virtio, struct error *err)
{
	size_t index = vm->virtio_count;

	if (!virtio)
		return -1;
	if (index == VM_MAX_DEVICES)
		return error_set(err, ENOSPC, "a machine has at most %d devices", VM_MAX_DEVICES);
	vm->virtio[vm->virtio_count++] = virtio;
	virtio->device.line = arch_layout.first_line + arch_layout.virtio_irq + (uint32_t)index;
	defer_acknowledgements(vm, index);
	return virtio->ops->is_notified_in_place ? 0 : route_kicks(vm, index, err);
}

void bus_access(struct device *device, uint64_t offset, void *data, size_t size_bytes, bool write)
{
	uint64_t value = 0;

	if (write) {
		memcpy(&value, data, size_bytes);
		device->ops->write(device, offset, size_bytes, value);
	} else {
		value = device->ops->read(device, offset, size_bytes);
		memcpy(data, &value, size_bytes);
	}
}

/* False if the address is no virtio device's. */
static bool access_virtio(struct vm *vm, uint64_t address, void *data, size_t size_bytes,
			  bool write)
{
	uint64_t offset = address - arch_layout.virtio_address;

	if (offset / VM_DEVICE_WINDOW_BYTES >= vm->virtio_count)
		return false;
	bus_access(&vm->virtio[offset / VM_DEVICE_WINDOW_BYTES]->device,
		   offset % VM_DEVICE_WINDOW_BYTES, data, size_bytes, write);
	return true;
}

static void take_deferred_writes(struct vm *vm)
{
	struct kvm_coalesced_mmio_ring *ring = vm->deferred;
	uint32_t last = ring ? __atomic_load_n(&ring->last, __ATOMIC_ACQUIRE) : 0;

	while (ring && ring->first != last) {
		struct kvm_coalesced_mmio *write = &ring->coalesced_mmio[ring->first];
		size_t capacity = (vm->memory.page_bytes - sizeof(*ring)) / sizeof(*write);

		access_virtio(vm, write->phys_addr, write->data,
			      MIN(write->len, sizeof(write->data)), true);
		__atomic_store_n(&ring->first, (ring->first + 1) % capacity, __ATOMIC_RELEASE);
	}
}

void bus_mmio(struct vm *vm, struct kvm_run *run)
{
	uint64_t serial_offset = run->mmio.phys_addr - arch_layout.serial_address;
	size_t size_bytes = MIN(run->mmio.len, sizeof(run->mmio.data));

	take_deferred_writes(vm);
	if (access_virtio(vm, run->mmio.phys_addr, run->mmio.data, size_bytes, run->mmio.is_write))
		return;
	if (arch_layout.serial_address && serial_offset < SERIAL_REGISTER_COUNT) {
		bus_access(vm->serial, serial_offset, run->mmio.data, size_bytes,
			   run->mmio.is_write);
	} else if (!run->mmio.is_write) {
		memset(run->mmio.data, 0xff, size_bytes);
	} else if (run->mmio.phys_addr == arch_layout.boot_marker_address) {
		marker_take_write(&vm->marker, run->mmio.data[0]);
	}
}

void bus_quiesce(struct vm *vm)
{
	take_deferred_writes(vm);
	vm->serial->ops->quiesce(vm->serial);
	for (size_t i = 0; i < vm->virtio_count; i++)
		vm->virtio[i]->device.ops->quiesce(&vm->virtio[i]->device);
}

void bus_resume(struct vm *vm)
{
	vm->serial->ops->resume(vm->serial);
	for (size_t i = 0; i < vm->virtio_count; i++)
		vm->virtio[i]->device.ops->resume(&vm->virtio[i]->device);
}
