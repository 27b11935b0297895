/* Opens and closes sandbox handles. */
#include "sandbox/client/handle.h"

#include <stdio.h>

tinyvm *handle_new(const tinyvm_context *context, struct error *err)
{
	tinyvm *vm = calloc(1, sizeof(*vm));
	pthread_condattr_t attributes;

	if (!vm) {
		error_set(err, ENOMEM, "out of memory");
		return NULL;
	}
	vm->context = context;
	vm->console_fd = vm->watch_fd = vm->poll_fd = -1;
	pthread_mutex_init(&vm->lock, NULL);
	pthread_condattr_init(&attributes);
	pthread_condattr_setclock(&attributes, CLOCK_MONOTONIC);
	pthread_cond_init(&vm->news, &attributes);
	pthread_condattr_destroy(&attributes);
	if (context_home(context, vm->store.home, err) == 0)
		return vm;
	tinyvm_close(vm);
	return NULL;
}

void tinyvm_close(tinyvm *vm)
{
	if (!vm)
		return;
	run_forget(vm);
	close_fd(&vm->poll_fd);
	close_fd(&vm->console_fd);
	pthread_cond_destroy(&vm->news);
	pthread_mutex_destroy(&vm->lock);
	free(vm);
}

tinyvm *tinyvm_open_in(const tinyvm_context *context, const char *name, struct error *err)
{
	AUTO_HANDLE tinyvm *vm =
		name_check(name, "sandbox", err) < 0 ? NULL : handle_new(context, err);

	if (!vm)
		return NULL;
	snprintf(vm->store.name, sizeof(vm->store.name), "%s", name);
	if (store_exists(&vm->store))
		return handle_take(&vm);
	store_report_missing(&vm->store, err);
	return NULL;
}

tinyvm_origin tinyvm_origin_of(const tinyvm *vm)
{
	return vm->origin;
}

const char *tinyvm_name(const tinyvm *vm)
{
	return vm->store.name;
}

int tinyvm_console_fd(const tinyvm *vm)
{
	return vm->console_fd;
}
