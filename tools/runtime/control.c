/* The commands that act on a container that is there: kill, pause, resume, ps and delete. */
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include "common/dir.h"
#include "common/io.h"
#include "common/signal_name.h"
#include "tools/runtime/runtime.h"

#define END_PATIENCE_NS (30 * NS_PER_S)

/* Runs a script in the container's cgroup directory in the guest. It gets `value` as $1. */
static int in_guest(const json_t *state, const char *script, int value, int output_fd,
		    struct error *err)
{
	AUTO_VM tinyvm *vm = state_open_vm(state, err);
	AUTO_SETTINGS tinyvm_config *config = vm ? tinyvm_config_new(err) : NULL;
	char group[PATH_MAX], number[16];

	snprintf(group, sizeof(group), POD_GROUPS "/%s", member_text(state, "id"));
	snprintf(number, sizeof(number), "%d", value);
	if (!config || tinyvm_config_set(config, "workdir", group, err) < 0 ||
	    tinyvm_config_set(config, "timeout", "20s", err) < 0)
		return -1;
	AUTO_COMMAND tinyvm_command *command = tinyvm_exec(
		vm, (const char *[]){"sh", "-c", script, "sh", number, NULL}, config, err);
	int status = command ? tinyvm_command_finish(command, output_fd, -1, err) : -1;

	return status > 0
		       ? error_set(err, EIO, "the guest has failed at this, with status %d", status)
		       : status;
}

static json_t *load_living(struct error *err)
{
	AUTO_JSON json_t *state = state_load(arguments.id, err);

	if (!state || strcmp(state_status(state), "stopped") != 0)
		return json_incref(state);
	/* Engines look for these words. */
	error_set(err, ESRCH, "container not running");
	return NULL;
}

static void signal_stand_in(const json_t *state, int signal)
{
	AUTO_CLOSE int fd = state_open_stand_in(state);

	syscall(SYS_pidfd_send_signal, fd, signal, NULL, 0);
	if (fd >= 0 && signal == SIGKILL)
		io_wait(fd, POLLIN, now_ns() + END_PATIENCE_NS);
}

/* A guest that does not obey cannot keep the stand-in alive. One that owns its VM takes that along.
 */
static void kill_outright(const json_t *state)
{
	if (!state_owns_vm(state))
		in_guest(state, "echo 1 >cgroup.kill", 0, -1, &(struct error){0});
	signal_stand_in(state, SIGKILL);
}

int run_kill(struct error *err)
{
	int signal = *arguments.rest ? signal_of_name(*arguments.rest) : SIGTERM;
	AUTO_JSON json_t *state =
		arguments.is_for_all ? state_load(arguments.id, err) : load_living(err);

	if (signal < 0)
		return error_set(err, EINVAL, "there is no signal %.40s", *arguments.rest);
	if (!state)
		return -1;
	bool runs = !strcmp(state_status(state), "running");

	if (signal == SIGKILL)
		kill_outright(state);
	else if (runs && arguments.is_for_all)
		return in_guest(state, "kill -$1 $(cat cgroup.procs) || true", signal, -1, err);
	else if (signal == SIGSTOP)
		return in_guest(state, "kill -$1 $(readlink /run/pod/${PWD##*/})", signal, -1, err);
	else
		signal_stand_in(state, signal);
	return 0;
}

/* A lone container's whole VM is paused. Only the guest can pause one of a pod's. */
static int set_paused(bool pauses, struct error *err)
{
	AUTO_JSON json_t *state = load_living(err), *spec = state ? state_spec(state, err) : NULL;
	AUTO_VM tinyvm *vm = spec ? state_open_vm(state, err) : NULL;
	char path[PATH_MAX];

	if (!vm)
		return -1;
	if (strcmp(state_status(state), pauses ? "running" : "paused") != 0)
		return error_set(err, EINVAL, "container not %s", pauses ? "running" : "paused");
	if ((spec_pod(spec) || spec_begins_pod(spec)
		     ? in_guest(state, "echo $1 >cgroup.freeze", pauses, -1, err)
		     : (pauses ? tinyvm_pause : tinyvm_resume)(vm, err)) < 0)
		return -1;
	state_path(arguments.id, STATE_PAUSED, path);
	return (pauses ? mknod(path, S_IFREG, 0) : unlink(path)) < 0
		       ? error_sys(err, "cannot change %s", path)
		       : 0;
}

int run_pause(struct error *err)
{
	return set_paused(true, err);
}

int run_resume(struct error *err)
{
	return set_paused(false, err);
}

/* Engines take the JSON for pids of the host's, and may signal them. */
int run_ps(struct error *err)
{
	AUTO_JSON json_t *state = state_load(arguments.id, err);

	if (!state)
		return -1;
	bool has_stopped = !strcmp(state_status(state), "stopped");

	if (!strcmp(arguments.format, "json"))
		return printf(has_stopped ? "[]\n" : "[%d]\n", (int)member_number(state, "pid")) <
		       0;
	if (has_stopped)
		return error_set(err, ESRCH, "container not running");
	return in_guest(
		state,
		"ps -o pid,ppid,args | awk 'NR == FNR { own[$1] = 1; next } FNR == 1 || own[$1]' cgroup.procs -",
		0, STDOUT_FILENO, err);
}

/* Its last process has to be gone before the TAP device and the cgroup are free. */
static void end_vm(const json_t *state)
{
	struct error ignored;
	AUTO_VM tinyvm *vm = state_open_vm(state, &ignored);

	if (!vm)
		return;
	tinyvm_kill(vm, &ignored);
	tinyvm_discard(vm, &ignored);
}

int container_destroy(const json_t *state, struct error *err)
{
	AUTO_JSON json_t *spec = state_spec(state, err);
	char path[PATH_MAX];

	kill_outright(state);
	if (state_owns_vm(state))
		end_vm(state);
	else
		in_guest(state, "group=$PWD; cd ..; until rmdir $group; do sleep 0.1; done", 0, -1,
			 err);
	cgroup_remove(state);
	if (state_owns_vm(state))
		network_clean(spec);
	mounts_remove(state);
	if (dir_delete(AT_FDCWD, state_path(member_text(state, "id"), "", path)) < 0)
		return error_sys(err, "cannot delete %s", path);
	return hooks_run(spec, "poststop", state, err);
}

int run_delete(struct error *err)
{
	AUTO_JSON json_t *state = state_load(arguments.id, err);
	char path[PATH_MAX];

	/* A `create` that was killed early has left only a directory. */
	if (!state && arguments.forces)
		dir_delete(AT_FDCWD, state_path(arguments.id, "", path));
	if (!state)
		return arguments.forces ? 0 : -1;
	const char *status = state_status(state);

	if (!arguments.forces && strcmp(status, "stopped") != 0 && strcmp(status, "created") != 0)
		return error_set(
			err, EBUSY,
			"cannot delete container %s, which is %s; kill it first, or use --force",
			arguments.id, status);
	return container_destroy(state, err);
}
