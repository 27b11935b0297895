/*
 * The machine, and the map of the monitor.
 *
 * One thread runs each vCPU and one runs the event loop. `lock` guards the devices and every field
 * that changes after start-up. The loop's thread holds it except while it waits, and calls every
 * function here unless its comment says otherwise.
 */
#pragma once

#include <linux/kvm.h>

#include "common/monitor_proto.h"
#include "devices/meter.h"
#include "devices/virtio.h"
#include "vmm/memory.h"

#define VM_MAX_DEVICES 16
#define VM_DEVICE_WINDOW_BYTES 4096

struct vcpu {
	struct vm *vm;
	uint32_t index;
	int fd;
	struct kvm_run *run;
	pthread_t thread;
};

struct marker {
	void (*reached)(void); /* called once, on a vCPU's thread with the lock */
	const char *text;
	size_t length;
	bool takes_byte;
	uint8_t recent[MONITOR_MARKER_BYTES]; /* the last `length` bytes of the console */
};

struct vm {
	int kvm_fd, fd;
	pthread_mutex_t lock;
	struct loop loop;
	struct device_host host;

	struct device *serial;
	struct virtio *virtio[VM_MAX_DEVICES];
	size_t virtio_count;
	struct virtio *vsock;			  /* a bare machine may have none */
	struct kvm_coalesced_mmio_ring *deferred; /* writes that KVM holds for us; may be NULL */
	struct iovec device_tree; /* if it has one; at most MONITOR_DEVICE_TREE_BYTES */

	struct vcpu vcpus[MONITOR_MAX_CPUS];
	uint32_t vcpu_count, parked_count;
	bool parking;
	bool starts_parked; /* it was restored, or is not to run */
	pthread_cond_t all_parked, unparked;

	enum monitor_end end;
	int ended_fd; /* an eventfd, written when `end` is set */
	uint64_t first_instruction_ns;
	struct marker marker;

	struct memory memory;
};

/* vm.c: KVM and memory. A machine lasts as long as the process, so nothing here is undone. */

/* Afterwards the machine has memory, interrupt controllers and vCPUs, and the caller the lock. */
int vm_create(struct vm *vm, int kvm_fd, uint32_t cpu_count, uint64_t memory_bytes,
	      struct error *err);
/* Records the first reason given. Any thread that holds the lock may call it. */
void vm_end(struct vm *vm, enum monitor_end reason);

/* vcpu.c: the vCPUs' threads. */

int vcpu_create(struct vm *vm, struct vcpu *vcpu, struct error *err);
int vcpus_start(struct vm *vm, struct error *err);
/* Returns once no vCPU runs and none is in the middle of an instruction. */
void vcpus_park(struct vm *vm);
void vcpus_unpark(struct vm *vm);
/* The host's CPU time that all of them have used. */
uint64_t vcpus_cpu_ns(const struct vm *vm);

/* bus.c: where the devices are. */

/* Both accept NULL, and then fail, so that a constructor's result can be passed straight in. */
int bus_add_serial(struct vm *vm, struct device *serial);
int bus_add_virtio(struct vm *vm, struct virtio *virtio, struct error *err);
/* The devices' `interrupt`. */
void bus_interrupt(void *context, uint32_t line);
/* From a vCPU's thread, with the lock. `data` holds size_bytes, at most 8, little-endian. */
void bus_access(struct device *device, uint64_t offset, void *data, size_t size_bytes, bool write);
void bus_mmio(struct vm *vm, struct kvm_run *run);
/* With the vCPUs parked. */
void bus_quiesce(struct vm *vm);
void bus_resume(struct vm *vm);

/* marker.c. A text that is not empty takes the place of every other form of the boot marker. */

void marker_init(struct marker *marker, const char *text, void (*reached)(void));
/* A byte that the guest has written to the marker's address or port; or to the console. */
void marker_take_write(struct marker *marker, uint8_t byte);
void marker_take_output(struct marker *marker, uint8_t byte);

/* state.c: the whole machine in files. Its vCPUs are parked or have not started. */

/*
 * Takes the descriptors of a MONITOR_SAVE, with -1 for one that is absent, and `used` as
 * memory_save does. Sets errno.
 */
int state_save(struct vm *vm, const int fds[MONITOR_SAVE_FDS], uint8_t *used);
/* Into a machine that was built as the saved one was. It leaves the devices quiesced. */
int state_restore(struct vm *vm, int state_fd, int memory_fd, struct error *err);

/* template.c: moves a warm guest's memory out of its template, in steps, while the guest runs. */

/* Each time the vCPUs begin to run. */
void template_leave_later(struct vm *vm);
/* Each time they stop. */
void template_stay(struct vm *vm);

/* limits.c */

/* Takes the descriptor, which may be -1. */
int limits_init(struct vm *vm, const struct monitor_config *config, int counts_fd,
		struct error *err);
/* Each time the vCPUs begin to run, and each time they are to stop. */
void limits_watch_cpus(struct vm *vm, bool are_running);

/* idle.c: whether the guest is doing anything. Zero-initialise it. */

struct idle {
	uint64_t sampled_ns, cpu_ns, traffic, since_ns;
};

/* Takes a sample, and returns how long the guest has used neither its CPUs nor its devices. */
uint64_t idle_sample(struct idle *idle, const struct vm *vm);
/* No device has been used since the last sample, and at most so many connections are open. */
bool idle_still(const struct idle *idle, const struct vm *vm, uint64_t connection_count);
/* With the devices quiesced: one of them has something for the guest. */
bool idle_has_news(const struct vm *vm);

/* counters.c */

/* Appends a "name value" line for each of KVM's counters that is not zero, summed over vCPUs. */
void counters_describe(const struct vm *vm, struct buf *out);
