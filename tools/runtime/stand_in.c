/* The life of the host process that stands for one in the guest. */
#include <poll.h>
#include <signal.h>
#include <sys/signalfd.h>
#include <sys/socket.h>

#include "common/io.h"
#include "tools/runtime/runtime.h"

/* Where a stand-in has the connection to the command that made it. */
#define PEER_FD 3

void peer_tell(int peer_fd, const struct error *failure)
{
	io_send_all(peer_fd, failure ? failure->text : "", failure ? strlen(failure->text) + 1 : 1);
}

int peer_hear(int peer_fd, struct error *err)
{
	char text[sizeof(err->text)] = "";

	for (size_t length = 0; length < sizeof(text) - 1; length++) {
		if (read(peer_fd, text + length, 1) != 1)
			return error_set(err, EPIPE, "the container's process has ended");
		if (!text[length])
			break;
	}
	return *text ? error_set(err, EIO, "%s", text) : 0;
}

/* Returns as fork(2) does. An engine may wait for any descriptor that it gave `create` to close. */
static pid_t split(int *peer_fd, struct error *err)
{
	int ends[2];

	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
		return error_sys(err, "cannot start the container's process");
	pid_t pid = fork();

	if (!pid) {
		dup2(ends[1], PEER_FD);
		closefrom(PEER_FD + 1);
		return 0;
	}
	close(ends[1]);
	*peer_fd = ends[0];
	return pid < 0 ? error_sys(err, "cannot start the container's process") : pid;
}

static int take_stdio(const json_t *process, struct error *err)
{
	bool has_terminal = member_is_true(process, "terminal");
	bool is_apart = arguments.detaches || !strcmp(arguments.command, "create");

	if (arguments.console_socket && !has_terminal)
		return error_set(err, EINVAL, "--console-socket needs process.terminal");
	if (arguments.console_socket)
		return stdio_take_console(process, err);
	if (has_terminal && is_apart)
		return error_set(err, EINVAL, "process.terminal needs --console-socket");
	/* The command that waits for it passes signals on, which must not come twice. */
	if (!has_terminal)
		setsid();
	return 0;
}

static tinyvm *boot(const json_t *state, const json_t *spec, struct error *err)
{
	const tinyvm_context *context = state_context(err);
	AUTO_SETTINGS tinyvm_config *config = context ? tinyvm_config_new_in(context, err) : NULL;
	AUTO_FREE char *prefix = config ? tinyvm_prefix(err) : NULL;
	char image[PATH_MAX + 32], share[PATH_MAX];

	if (!prefix || spec_size_vm(spec, config, err) < 0 || network_make_tap(err) < 0)
		return NULL;
	snprintf(image, sizeof(image), "%s/share/tinyvm/images/pod.img", prefix);
	const char *const settings[][2] = {
		{"image", image},
		{"name", state_vm_name(state)},
		{"rm", "true"},
		{"start", "warm"},
		{"net", "tap:" TAP_NAME},
		{"true-owners", "true"},
		{"share", state_path(member_text(state, "id"), STATE_SHARE ":" POD_SHARE, share)},
	};

	for (size_t i = 0; i < ARRAY_SIZE(settings); i++) {
		if (tinyvm_config_set(config, settings[i][0], settings[i][1], err) < 0)
			return NULL;
	}
	return tinyvm_create(config, TINYVM_NO_WAIT, err);
}

/* Returns the connection of `start`. A signal that would end a process ends one that is waiting. */
static int await_start(int listen_fd, tinyvm_command *command, int signal_fd)
{
	const tinyvm_event *event;
	struct error err;
	int found;

	while ((found = tinyvm_command_read(command, &event, 0, &err)) >= 0 &&
	       (!found || event->type != TINYVM_EXITED)) {
		struct pollfd fds[] = {{listen_fd, POLLIN, 0},
				       {signal_fd, POLLIN, 0},
				       {tinyvm_command_fd(command), POLLIN, 0}};
		struct signalfd_siginfo signal = {0};

		poll(fds, ARRAY_SIZE(fds), found ? 0 : -1);
		if (fds[0].revents)
			return accept4(listen_fd, NULL, NULL, SOCK_CLOEXEC);
		if (fds[1].revents && read(signal_fd, &signal, sizeof(signal)) > 0 &&
		    signal.ssi_signo != SIGWINCH && signal.ssi_signo != SIGCHLD &&
		    signal.ssi_signo != SIGCONT && signal.ssi_signo != SIGURG)
			exit(128 + (int)signal.ssi_signo);
	}
	exit(128 + SIGKILL);
}

/* Some engines set up the network only after `create`. */
static int start(const json_t *state, const json_t *spec, tinyvm *vm, tinyvm_command *command,
		 struct error *err)
{
	AUTO_BUF struct buf steps = {0};

	if (state_owns_vm(state) &&
	    (network_connect(&steps, err) < 0 || resolver_forward(vm, err) < 0))
		return -1;
	if (spec_begins_pod(spec) && loopback_forward(vm, err) < 0)
		log_line("warning", err);
	return guest_ask(command, POD_START, &steps, err);
}

/* The caller hears of a failure until the container is created. */
static int be_container(const json_t *state, const json_t *spec, int signal_fd, struct error *err)
{
	const json_t *process = spec_at(spec, "process");
	AUTO_JSON json_t *mounts = json_object();
	AUTO_BUF struct buf plan = {0};
	char path[PATH_MAX];

	if (take_stdio(process, err) < 0 || (state_owns_vm(state) && network_enter(spec, err) < 0))
		return -1;
	peer_tell(PEER_FD, NULL);
	/* It is in its cgroup now, and the hooks have run. */
	if (peer_hear(PEER_FD, err) < 0 || plan_container(&plan, state, spec, mounts, err) < 0 ||
	    mounts_attach(state, mounts, err) < 0)
		return -1;
	tinyvm *vm = state_owns_vm(state) ? boot(state, spec, err) : state_open_vm(state, err);
	tinyvm_command *command = vm ? guest_begin(vm, &plan, err) : NULL;

	if (!command ||
	    mounts_settle(mounts, json_is_true(spec_at(spec, "root.readonly")), err) < 0)
		return -1;
	int listen_fd =
		socket_at(state_path(member_text(state, "id"), STATE_START_SOCKET, path), true);

	if (listen_fd < 0 || chdir("/") < 0)
		return error_sys(err, "cannot listen at %s", path);
	peer_tell(PEER_FD, NULL);
	/* If `create` has been killed, nobody knows of the container. */
	if (peer_hear(PEER_FD, err) < 0)
		return -1;
	int starter_fd = await_start(listen_fd, command, signal_fd);

	dup2(starter_fd, PEER_FD);
	close(starter_fd);
	close(listen_fd);
	if (start(state, spec, vm, command, err) < 0)
		return -1;
	unlink(path);
	peer_tell(PEER_FD, NULL);
	close(PEER_FD);
	return stdio_relay(command, member_is_true(process, "terminal"), signal_fd);
}

static int be_exec(const json_t *state, const json_t *spec, const json_t *process, int signal_fd,
		   struct error *err)
{
	AUTO_BUF struct buf plan = {0};

	if (take_stdio(process, err) < 0 || plan_exec(&plan, state, spec, process, err) < 0 ||
	    cgroup_join(state, getpid(), err) < 0)
		return -1;
	tinyvm *vm = state_open_vm(state, err);
	tinyvm_command *command = vm ? guest_begin(vm, &plan, err) : NULL;

	if (!command || guest_ask(command, POD_START, &(struct buf){0}, err) < 0)
		return -1;
	peer_tell(PEER_FD, NULL);
	close(PEER_FD);
	return stdio_relay(command, member_is_true(process, "terminal"), signal_fd);
}

pid_t stand_in_start(const json_t *state, const json_t *spec, const json_t *process, int *peer_fd,
		     struct error *err)
{
	pid_t pid = split(peer_fd, err);

	if (pid)
		return pid;
	int signal_fd = stdio_take_signals();
	int status = process ? be_exec(state, spec, process, signal_fd, err)
			     : be_container(state, spec, signal_fd, err);

	if (status < 0)
		peer_tell(PEER_FD, err);
	_exit(status < 0 ? EXIT_FAILURE : status);
}
