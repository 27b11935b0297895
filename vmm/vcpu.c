/* Runs each vCPU on its own thread, and parks them all on request. */
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>

#include "vmm/arch.h"

#define KICK_SIGNAL SIGUSR1
#define STACK_BYTES (256 * KIB)

int vcpu_create(struct vm *vm, struct vcpu *vcpu, struct error *err)
{
	int run_bytes = ioctl(vm->kvm_fd, KVM_GET_VCPU_MMAP_SIZE, 0);

	vcpu->vm = vm;
	vcpu->index = (uint32_t)(vcpu - vm->vcpus);
	vcpu->fd = ioctl(vm->fd, KVM_CREATE_VCPU, (unsigned long)vcpu->index);
	if (vcpu->fd >= 0)
		vcpu->run = mmap(NULL, (size_t)run_bytes, PROT_READ | PROT_WRITE, MAP_SHARED,
				 vcpu->fd, 0);
	if (vcpu->fd < 0 || vcpu->run == MAP_FAILED)
		return error_sys(err, "KVM cannot create vCPU %u", vcpu->index);
	return 0;
}

static void set_immediate_exit(struct vcpu *vcpu, bool value)
{
	__atomic_store_n(&vcpu->run->immediate_exit, value, __ATOMIC_RELAXED);
}

static void handle_exit(struct vcpu *vcpu)
{
	struct kvm_run *run = vcpu->run;

	if (run->exit_reason == KVM_EXIT_MMIO) {
		bus_mmio(vcpu->vm, run);
	} else if (!arch_handle_exit(vcpu) && !vcpu->vm->end) {
		fprintf(stderr, "KVM cannot go on running vCPU %u: exit reason %u, detail %u\n",
			vcpu->index, run->exit_reason, run->internal.suberror);
		vm_end(vcpu->vm, MONITOR_END_ERROR);
	}
}

/*
 * EAGAIN tells a later vCPU that the guest has started it. To the first it means that KVM could not
 * start the thread of its own that it has from Linux 6.13, and trying again would only spin.
 */
static void handle_failure(struct vcpu *vcpu, int failure)
{
	if (failure == EAGAIN && vcpu->index)
		return;
	fprintf(stderr, "KVM cannot run vCPU %u: %s%s\n", vcpu->index, strerror(failure),
		failure == EAGAIN ? "; raise the limit on processes (ulimit -u, or pids.max)" : "");
	vm_end(vcpu->vm, MONITOR_END_ERROR);
}

static void park(struct vcpu *vcpu)
{
	struct vm *vm = vcpu->vm;

	if (++vm->parked_count == vm->vcpu_count)
		pthread_cond_signal(&vm->all_parked);
	while (vm->parking || vm->end)
		pthread_cond_wait(&vm->unparked, &vm->lock);
	vm->parked_count--;
	set_immediate_exit(vcpu, false);
}

static void *run_vcpu(void *context)
{
	struct vcpu *vcpu = context;
	struct vm *vm = vcpu->vm;

	if (vm->starts_parked) {
		pthread_mutex_lock(&vm->lock);
		park(vcpu);
		pthread_mutex_unlock(&vm->lock);
	}
	if (!vcpu->index)
		vm->first_instruction_ns = now_ns();
	for (;;) {
		int failure = ioctl(vcpu->fd, KVM_RUN, 0) < 0 ? errno : 0;

		pthread_mutex_lock(&vm->lock);
		if (!failure) {
			handle_exit(vcpu);
		} else if (failure != EINTR && !vm->end) {
			handle_failure(vcpu, failure);
		}
		/* An I/O instruction completes in the next KVM_RUN, which then returns EINTR. */
		if (vm->end || (vm->parking && failure == EINTR))
			park(vcpu);
		pthread_mutex_unlock(&vm->lock);
	}
	return NULL;
}

/* The signal's only job is to end KVM_RUN. */
static void on_kick(int signal)
{
	(void)signal;
}

int vcpus_start(struct vm *vm, struct error *err)
{
	pthread_attr_t attributes;
	int failure = 0;

	sigaction(KICK_SIGNAL, &(struct sigaction){.sa_handler = on_kick}, NULL);
	pthread_attr_init(&attributes);
	pthread_attr_setstacksize(&attributes, STACK_BYTES);
	for (uint32_t i = 0; i < vm->vcpu_count && !failure; i++)
		failure =
			pthread_create(&vm->vcpus[i].thread, &attributes, run_vcpu, &vm->vcpus[i]);
	pthread_attr_destroy(&attributes);
	errno = failure;
	return failure ? error_sys(err, "cannot start a vCPU's thread") : 0;
}

void vcpus_park(struct vm *vm)
{
	vm->parking = true;
	for (uint32_t i = 0; i < vm->vcpu_count && vm->parked_count < vm->vcpu_count; i++) {
		set_immediate_exit(&vm->vcpus[i], true);
		pthread_kill(vm->vcpus[i].thread, KICK_SIGNAL);
	}
	while (vm->parked_count < vm->vcpu_count)
		pthread_cond_wait(&vm->all_parked, &vm->lock);
}

uint64_t vcpus_cpu_ns(const struct vm *vm)
{
	uint64_t sum_ns = 0;
	clockid_t clock;

	for (uint32_t i = 0; i < vm->vcpu_count; i++) {
		if (!pthread_getcpuclockid(vm->vcpus[i].thread, &clock))
			sum_ns += clock_ns(clock);
	}
	return sum_ns;
}

void vcpus_unpark(struct vm *vm)
{
	vm->parking = false;
	pthread_cond_broadcast(&vm->unparked);
}
