/* Starts a keeper, for a new sandbox or for one that is stopped. */
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>

#include "common/io.h"
#include "common/spawn.h"
#include "sandbox/client/handle.h"
#include "sandbox/settings/install.h"
#include "sandbox/state/saved_machine.h"

struct start_request {
	const char *mode; /* as KEEPER_REQUEST lists them */
	unsigned flags;
	const tinyvm_config *given;
	struct spec whole; /* the given settings, with any stored ones beneath them */
};

/* Returns the keeper's end of a new pair, and stores ours. */
static int open_pair(int *own_fd, struct error *err)
{
	int ends[2];

	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
		return error_sys(err, "cannot start a sandbox");
	*own_fd = ends[0];
	return ends[1];
}

static int send_request(tinyvm *vm, const struct start_request *start, const char *prefix)
{
	const char *bundle = context_variable(vm->context, "SSL_CERT_FILE");
	AUTO_RECORD struct record request = {0};
	AUTO_BUF struct buf frame = {0};

	record_add(&request, RECORD_TEXT, "home", vm->store.home);
	record_add(&request, RECORD_TEXT, "prefix", prefix);
	record_add(&request, RECORD_TEXT, "mode", start->mode);
	/* A caller that waits for the boot, and dies first, has never learnt of the sandbox. */
	if (start->flags & TINYVM_NO_WAIT && !(start->flags & TINYVM_OWN_BOOT))
		record_add_switch(&request, "detach-at-launch", true);
	if (bundle && *bundle == '/' && access(bundle, R_OK) == 0)
		record_add(&request, RECORD_TEXT, "ca-bundle", bundle);
	if (vm->progress.report)
		record_add_switch(&request, "progress", true);
	secrets_list_absent(vm->context, &start->whole, &request);
	record_add_all(&request, "setting.", record_reader(&start->given->values));
	frame_put(&frame, KEEPER_REQUEST, buf_data(&request.entries), buf_size(&request.entries));
	errno = E2BIG;
	if (request.entries.failed || frame.failed ||
	    buf_size(&frame) > AGENT_MAX_REQUEST_BYTES / 2)
		return -1;
	return io_send_all(vm->watch_fd, buf_data(&frame), buf_size(&frame));
}

static int start_keeper(tinyvm *vm, const struct start_request *start, struct error *err)
{
	bool wants_console = start->flags & TINYVM_BARE && !start->whole.console;
	int watch_fd = -1;
	AUTO_CLOSE int owner_fd = open_pair(&watch_fd, err);
	AUTO_CLOSE int console_fd = wants_console ? open_pair(&vm->console_fd, err) : -1;
	AUTO_CLOSE int values_fd = -1;
	char prefix[PATH_MAX];

	if (owner_fd < 0 || run_take_socket(vm, watch_fd, err) < 0 ||
	    (wants_console && console_fd < 0) ||
	    secrets_open(vm->context, &start->whole, &values_fd, err) < 0 ||
	    install_prefix(prefix, err) < 0)
		return -1;
	const int fds[] = {-1,
			   -1,
			   -1,
			   [KEEPER_OWNER_FD] = owner_fd,
			   [KEEPER_CONSOLE_FD] = console_fd,
			   [KEEPER_VALUES_FD] = values_fd};
	pid_t pid = spawn_helper(prefix, (const char *[]){"tinyvm-keeper", NULL}, fds,
				 ARRAY_SIZE(fds), err);

	if (pid < 0)
		return -1;
	close_fd(&owner_fd);
	int result = send_request(vm, start, prefix);

	if (result < 0) {
		error_sys(err, "cannot pass on the settings");
		shutdown(vm->watch_fd, SHUT_RDWR);
	}
	/* This first process forks the keeper and exits. */
	spawn_reap(pid);
	return result < 0 ? -1 : run_wait_launched(vm, err);
}

static int launch(tinyvm *vm, struct start_request *start, const tinyvm_config *whole,
		  struct error *err)
{
	int result = spec_parse(&start->whole, whole, err) < 0 ? -1 : start_keeper(vm, start, err);

	spec_free(&start->whole);
	vm->progress = (struct config_progress){0};
	if (result < 0 || start->flags & TINYVM_NO_WAIT)
		return result;
	return tinyvm_wait(vm, TINYVM_READY, -1, err) > 0 ? 0 : -1;
}

/* The settings that a clone will have. `whole` starts empty. */
static int clone_settings(const tinyvm *vm, const char *from, const tinyvm_config *given,
			  tinyvm_config *whole, struct error *err)
{
	struct store snapshot = store_sibling(&vm->store, from, true);
	AUTO_RECORD struct record manifest = {0};

	if (saved_read(&snapshot, &manifest, whole, err) < 0)
		return -1;
	return saved_settings_clone(whole, given, err) < 0 ? saved_blame(&snapshot, err) : 0;
}

static tinyvm *new_creator(const tinyvm_config *config, struct error *err)
{
	tinyvm *vm = handle_new(config->context, err);

	if (vm) {
		vm->origin = TINYVM_CREATED;
		vm->next_is_main = true;
		vm->progress = config->progress;
	}
	return vm;
}

tinyvm *launch_new(const tinyvm_config *config, unsigned flags, struct error *err)
{
	struct start_request start = {flags & TINYVM_BARE ? "bare" : "create", flags,
				      .given = config};
	const char *from = flags & TINYVM_BARE ? NULL : config_text(config, SETTING(from));
	AUTO_HANDLE tinyvm *vm = new_creator(config, err);
	AUTO_CONFIG tinyvm_config whole = {0};

	if (!vm || (from && clone_settings(vm, from, config, &whole, err) < 0) ||
	    launch(vm, &start, from ? &whole : config, err) < 0)
		return NULL;
	return handle_take(&vm);
}

tinyvm *launch_new_stopped(const tinyvm_config *config, struct error *err)
{
	struct start_request start = {"create-stopped", TINYVM_NO_WAIT, .given = config};
	AUTO_HANDLE tinyvm *vm = new_creator(config, err);

	/* Its secrets are not needed until it starts. */
	if (!vm || launch(vm, &start, NULL, err) < 0 || tinyvm_wait(vm, TINYVM_GONE, -1, err) < 0)
		return NULL;
	run_forget(vm);
	return handle_take(&vm);
}

int launch_again(tinyvm *vm, const tinyvm_config *changes, unsigned flags, struct error *err)
{
	bool replace = flags & TINYVM_REPLACE_SETTINGS;
	AUTO_CONFIG tinyvm_config given = {0}, whole = {0};
	struct start_request start = {replace ? "replace" : "start",
				      flags & (TINYVM_NO_WAIT | TINYVM_OWN_BOOT), .given = &given};

	if (!store_exists(&vm->store))
		return store_report_missing(&vm->store, err);
	/* The handle must go on following it, and forgetting a run that it owns would stop that. */
	if ((vm->launched || (vm->watch_fd >= 0 && store_is_locked(&vm->store))) &&
	    tinyvm_wait(vm, TINYVM_ENDED, 0, err) == 0)
		return error_set(err, EBUSY, "sandbox '%s' is already running", vm->store.name);
	vm->next_is_main &= !vm->launched;
	run_forget(vm);
	config_copy(&given, changes, 0);
	if (config_put(&given, SETTING(name), vm->store.name, err) < 0)
		return -1;
	/* If they cannot be read, the keeper says why. */
	store_read_record(&vm->store, STORE_SETTINGS, &whole.values, &(struct error){0});
	config_restart(&whole, &given, replace);
	int result = launch(vm, &start, &whole, err);

	if (result < 0 && !vm->launched)
		run_forget(vm);
	return result;
}

int launch_visit(tinyvm *vm, struct error *err)
{
	AUTO_CONFIG tinyvm_config given = {0};
	struct start_request start = {"visit", .given = &given};

	run_forget(vm);
	vm->is_visit = true;
	if (config_put(&given, SETTING(name), vm->store.name, err) < 0)
		return -1;
	return launch(vm, &start, NULL, err);
}
