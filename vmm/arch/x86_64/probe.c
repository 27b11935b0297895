/* Recognises a KVM that has no hardware behind it and cannot run Linux. */
#include <cpuid.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>

#include "vmm/arch/x86_64/x86.h"

#define MEMORY_BYTES (128 * KIB)
#define CODE_ADDRESS 0x1000
#define ECX_VMX (1U << 5)
#define ECX_SVM (1U << 2)

static bool has_hardware(void)
{
	unsigned eax, ebx, ecx, edx;

	return (__get_cpuid(1, &eax, &ebx, &ecx, &edx) && ecx & ECX_VMX) ||
	       (__get_cpuid(0x80000001, &eax, &ebx, &ecx, &edx) && ecx & ECX_SVM);
}

/* Runs an instruction that Linux needs and that KVM's emulator lacks. */
static bool runs_payload(int kvm_fd, uint8_t *host)
{
	static const uint8_t code[] = {
		0xf0, 0x48, 0x0f, 0xc7, 0x0e, /* lock cmpxchg16b (%rsi) */
		0xe6, 0x80,		      /* out %al, $0x80 */
	};
	const struct guest_memory memory = {{{0, MEMORY_BYTES, host}}};
	struct kvm_userspace_memory_region slot = {.memory_size = MEMORY_BYTES,
						   .userspace_addr = (uintptr_t)host};
	AUTO_CLOSE int vm_fd = ioctl(kvm_fd, KVM_CREATE_VM, 0);
	AUTO_CLOSE int vcpu_fd = ioctl(vm_fd, KVM_CREATE_VCPU, 0);
	struct kvm_run *run = mmap(NULL, sizeof(*run), PROT_READ, MAP_SHARED, vcpu_fd, 0);
	struct error ignored;

	if (run == MAP_FAILED)
		return false;
	memcpy(host + CODE_ADDRESS, code, sizeof(code));
	bool ran = ioctl(vm_fd, KVM_SET_USER_MEMORY_REGION, &slot) == 0 &&
		   x86_enter(&memory, vcpu_fd, (struct x86_entry){CODE_ADDRESS, false}, &ignored) ==
			   0 &&
		   ioctl(vcpu_fd, KVM_RUN, 0) == 0 && run->exit_reason == KVM_EXIT_IO;

	munmap(run, sizeof(*run));
	return ran;
}

int arch_check_host(int kvm_fd, struct error *err)
{
	if (ioctl(kvm_fd, KVM_GET_API_VERSION, 0) != KVM_API_VERSION)
		return error_set(
			err, ENODEV,
			"/dev/kvm is not a KVM device; to try tinyvm on an emulated host, run: tinyvm-lab -- tinyvm ...");
	if (has_hardware())
		return 0;
	uint8_t *host = mmap(NULL, MEMORY_BYTES, PROT_READ | PROT_WRITE,
			     MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	if (host == MAP_FAILED)
		return error_sys(err, "cannot probe KVM");
	bool works = runs_payload(kvm_fd, host);

	munmap(host, MEMORY_BYTES);
	if (!works)
		return error_set(
			err, ENODEV,
			"this machine's KVM cannot boot Linux, because the CPU has neither vmx nor svm; to try tinyvm on an emulated host, run: tinyvm-lab -- tinyvm ...");
	return 0;
}
