/*
 * Preloaded into the lab's QEMU, to correct its VMRUN. After that has injected an interrupt, QEMU
 * still has the vector noted as a pending exception. If a timer falls due before the guest's next
 * exit, the guest gets the interrupt again, though it has masked them, and may lock up. So after
 * each VMRUN we return to QEMU's main loop by the way that forgets the note.
 */
#include <dlfcn.h>
#include <stdio.h>

typedef void vmrun_fn(void *state, int address_size, int instruction_bytes);

static vmrun_fn *qemus_vmrun;
static void *(*get_cpu)(int index);
static void (*leave_without_exception)(void *cpu);

static void corrected_vmrun(void *state, int address_size, int instruction_bytes)
{
	qemus_vmrun(state, address_size, instruction_bytes);
	leave_without_exception(get_cpu(0));
}

/* Translated code calls a helper through the first field of its description. */
__attribute__((constructor)) static void replace_vmrun(void)
{
	vmrun_fn **helper = dlsym(RTLD_DEFAULT, "helper_info_vmrun");

	qemus_vmrun = dlsym(RTLD_DEFAULT, "helper_vmrun");
	get_cpu = dlsym(RTLD_DEFAULT, "qemu_get_cpu");
	leave_without_exception = dlsym(RTLD_DEFAULT, "cpu_loop_exit_noexc");
	if (helper && *helper == qemus_vmrun && get_cpu && leave_without_exception)
		*helper = corrected_vmrun;
	else
		fprintf(stderr,
			"this QEMU's VMRUN cannot be corrected, so its guests may lock up\n");
}
