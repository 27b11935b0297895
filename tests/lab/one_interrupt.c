/* Gives a guest one interrupt, whose handler is busy for many timer ticks. Prints how often it ran.
 */
#include <err.h>
#include <fcntl.h>
#include <linux/kvm.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>

#define MEMORY_BYTES 0x10000
#define VECTOR 0x20
#define COUNT_ADDRESS 0x800
#define HANDLER_ADDRESS 0x1000
#define STACK_ADDRESS 0x3000

/* In real mode: inc byte [0x800]; mov ecx, 0x1000000; loop $; out 0x80, al */
static const uint8_t handler[] = {0xfe, 0x06, 0x00, 0x08, 0x66, 0xb9, 0,   0,
				  0,	1,    0x67, 0xe2, 0xfd, 0xe6, 0x80};

static int must(int result, const char *what)
{
	if (result < 0)
		err(1, "%s", what);
	return result;
}

int main(void)
{
	int kvm = must(open("/dev/kvm", O_RDWR | O_CLOEXEC), "/dev/kvm");
	int vm = must(ioctl(kvm, KVM_CREATE_VM, 0), "a VM");
	/* Without these, KVM forces an exit after each injection, which hides the flaw. */
	must(ioctl(vm, KVM_CREATE_IRQCHIP, 0), "interrupt controllers");
	int vcpu = must(ioctl(vm, KVM_CREATE_VCPU, 0), "a vCPU");
	uint8_t *memory = mmap(NULL, MEMORY_BYTES, PROT_READ | PROT_WRITE,
			       MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	struct kvm_userspace_memory_region region = {.memory_size = MEMORY_BYTES,
						     .userspace_addr = (uintptr_t)memory};
	struct kvm_sregs special;
	struct kvm_vcpu_events events = {.interrupt = {.injected = 1, .nr = VECTOR}};

	must(ioctl(vm, KVM_SET_USER_MEMORY_REGION, &region), "memory");
	((uint32_t *)memory)[VECTOR] = HANDLER_ADDRESS;
	memcpy(memory + HANDLER_ADDRESS, handler, sizeof(handler));
	must(ioctl(vcpu, KVM_GET_SREGS, &special), "segments");
	special.cs.base = special.cs.selector = 0;
	must(ioctl(vcpu, KVM_SET_SREGS, &special), "segments");
	/* The first round's page faults are exits too. */
	for (int round = 0; round < 3; round++) {
		struct kvm_regs registers = {.rsp = STACK_ADDRESS, .rflags = 0x202};

		memory[COUNT_ADDRESS] = 0;
		must(ioctl(vcpu, KVM_SET_REGS, &registers), "registers");
		must(ioctl(vcpu, KVM_SET_VCPU_EVENTS, &events), "an interrupt");
		must(ioctl(vcpu, KVM_RUN, 0), "running");
		printf("%u\n", memory[COUNT_ADDRESS]);
	}
	return 0;
}
