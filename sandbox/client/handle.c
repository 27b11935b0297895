/* Creates, opens, starts and closes sandbox handles. */
#include "sandbox/client/handle.h"

#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "common/agent_proto.h"
#include "common/io.h"
#include "sandbox/settings/install.h"

const char *tinyvm_version(void)
{
	return TINYVM_VERSION;
}

static tinyvm *allocate(struct error *err)
{
	tinyvm *vm = calloc(1, sizeof(*vm));
	pthread_condattr_t attributes;

	if (!vm) {
		error_set(err, ENOMEM, "out of memory");
		return NULL;
	}
	vm->console_fd = vm->watch_fd = vm->poll_fd = -1;
	pthread_mutex_init(&vm->lock, NULL);
	pthread_condattr_init(&attributes);
	pthread_condattr_setclock(&attributes, CLOCK_MONOTONIC);
	pthread_cond_init(&vm->news, &attributes);
	pthread_condattr_destroy(&attributes);
	if (store_locate(&vm->store, err) == 0)
		return vm;
	tinyvm_close(vm);
	return NULL;
}

void tinyvm_close(tinyvm *vm)
{
	if (!vm)
		return;
	watch_forget(vm);
	close_fd(&vm->poll_fd);
	close_fd(&vm->console_fd);
	pthread_cond_destroy(&vm->news);
	pthread_mutex_destroy(&vm->lock);
	free(vm);
}

/* Returns the keeper's end of a new pair, and stores ours. */
static int open_pair(int *own_fd, struct error *err)
{
	int ends[2];

	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
		return error_sys(err, "cannot start a sandbox");
	*own_fd = ends[0];
	return ends[1];
}

static int send_request(tinyvm *vm, const tinyvm_config *config, const char *mode,
			const char *prefix, unsigned flags)
{
	const char *bundle = getenv("SSL_CERT_FILE");
	AUTO_RECORD tinyvm_record request = {0};
	AUTO_BUF struct buf frame = {0};

	record_add(&request, RECORD_TEXT, "home", vm->store.home);
	record_add(&request, RECORD_TEXT, "prefix", prefix);
	record_add(&request, RECORD_TEXT, "mode", mode);
	/* A caller that waits for the boot, and dies first, has never learnt of the sandbox. */
	if (flags & TINYVM_NO_WAIT && !(flags & TINYVM_OWN_BOOT))
		record_add(&request, RECORD_LITERAL, "detach-at-launch", "true");
	if (bundle && *bundle == '/' && access(bundle, R_OK) == 0)
		record_add(&request, RECORD_TEXT, "ca-bundle", bundle);
	record_add_all(&request, "setting.", record_reader(&config->values));
	frame_put(&frame, KEEPER_REQUEST, buf_data(&request.entries), buf_size(&request.entries));
	errno = E2BIG;
	if (request.entries.failed || frame.failed ||
	    buf_size(&frame) > AGENT_MAX_REQUEST_BYTES / 2)
		return -1;
	return io_send_all(vm->watch_fd, buf_data(&frame), buf_size(&frame));
}

/* `whole` is `config` with any stored settings beneath it. */
static int launch(tinyvm *vm, const tinyvm_config *config, const tinyvm_config *whole,
		  const char *mode, unsigned flags, struct error *err)
{
	bool wants_console = flags & TINYVM_BARE && !config_text(config, "console");
	int watch_fd = -1;
	AUTO_CLOSE int owner_fd = open_pair(&watch_fd, err);
	AUTO_CLOSE int console_fd = wants_console ? open_pair(&vm->console_fd, err) : -1;
	AUTO_CLOSE int values_fd = -1;
	char prefix[PATH_MAX];

	if (owner_fd < 0 || watch_take_socket(vm, watch_fd, err) < 0 ||
	    (wants_console && console_fd < 0) || access_open_values(whole, &values_fd, err) < 0 ||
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
	int result = send_request(vm, config, mode, prefix, flags);

	if (result < 0) {
		error_sys(err, "cannot pass on the settings");
		shutdown(vm->watch_fd, SHUT_RDWR);
	}
	/* It forks and exits. If the caller's own SIGCHLD handling has reaped it, that is as good.
	 */
	while (waitpid(pid, NULL, 0) < 0 && errno == EINTR)
		;
	if (result < 0 || watch_wait_launched(vm, err) < 0)
		return -1;
	return flags & TINYVM_NO_WAIT || tinyvm_wait(vm, TINYVM_READY, -1, err) > 0 ? 0 : -1;
}

tinyvm *tinyvm_create(const tinyvm_config *config, unsigned flags, struct error *err)
{
	tinyvm *vm = allocate(err);

	if (!vm)
		return NULL;
	bool is_clone = config_text(config, "from") && !(flags & TINYVM_BARE);
	tinyvm_config whole = {0};

	vm->created = true;
	bool done = (!is_clone || snapshot_settings(&vm->store, config, &whole, err) == 0) &&
		    launch(vm, config, is_clone ? &whole : config,
			   flags & TINYVM_BARE ? "bare" : "create", flags, err) == 0;

	record_clear(&whole.values);
	if (done)
		return vm;
	tinyvm_close(vm);
	return NULL;
}

static int check_exists(const tinyvm *vm, struct error *err)
{
	if (store_has(&vm->store, STORE_SETTINGS) || store_is_locked(&vm->store))
		return 0;
	return error_set(err, ENOENT, "there is no sandbox named '%s'; `tinyvm ls` lists them",
			 vm->store.name);
}

tinyvm *tinyvm_open(const char *name, struct error *err)
{
	if (value_name(&(struct value){.text = name}, err) < 0) {
		error_prefix(err, "'%.200s' cannot name a sandbox", name);
		return NULL;
	}
	tinyvm *vm = allocate(err);

	if (!vm)
		return NULL;
	snprintf(vm->store.name, sizeof(vm->store.name), "%s", name);
	if (check_exists(vm, err) == 0)
		return vm;
	tinyvm_close(vm);
	return NULL;
}

int tinyvm_start(tinyvm *vm, const tinyvm_config *changes, unsigned flags, struct error *err)
{
	bool replace = flags & TINYVM_REPLACE_SETTINGS;
	tinyvm_config config = {0}, whole = {0};

	if (check_exists(vm, err) < 0)
		return -1;
	/* The handle must go on following it, and forgetting a run that it owns would stop that. */
	if ((vm->launched || (vm->watch_fd >= 0 && store_is_locked(&vm->store))) &&
	    tinyvm_wait(vm, TINYVM_ENDED, 0, err) == 0)
		return error_set(err, EBUSY, "sandbox '%s' is already running", vm->store.name);
	watch_forget(vm);
	vm->created = false;
	config_merge(&config, changes, 0);
	int result = tinyvm_config_set(&config, "name", vm->store.name, err);

	/* If they cannot be read, the keeper says why. */
	store_read_record(&vm->store, STORE_SETTINGS, &whole.values, &(struct error){0});
	config_restart(&whole, &config, replace);
	if (!result)
		result = launch(vm, &config, &whole, replace ? "replace" : "start",
				flags & (TINYVM_NO_WAIT | TINYVM_OWN_BOOT), err);
	record_clear(&whole.values);
	if (result < 0 && !vm->launched)
		watch_forget(vm);
	record_clear(&config.values);
	return result;
}

const char *tinyvm_name(const tinyvm *vm)
{
	return vm->store.name;
}

int tinyvm_console_fd(const tinyvm *vm)
{
	return vm->console_fd;
}
