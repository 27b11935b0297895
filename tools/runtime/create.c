/* The commands that start processes: create, start, run and exec. */
#include <fcntl.h>
#include <signal.h>
#include <sys/signalfd.h>
#include <sys/wait.h>

#include "common/io.h"
#include "tools/runtime/runtime.h"

static int write_pid_file(pid_t pid, struct error *err)
{
	char passing[PATH_MAX];

	if (!arguments.pid_file)
		return 0;
	snprintf(passing, sizeof(passing), "%s.new", arguments.pid_file);
	AUTO_CLOSE int fd = open(passing, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0644);

	if (fd < 0 || dprintf(fd, "%d", pid) < 0 || rename(passing, arguments.pid_file) < 0)
		return error_sys(err, "cannot write %s", arguments.pid_file);
	return 0;
}

static int set_up(json_t *state, const json_t *spec, struct error *err)
{
	AUTO_CLOSE int peer_fd = -1;
	pid_t pid = stand_in_start(state, spec, NULL, &peer_fd, err);

	if (pid < 0)
		return -1;
	state_set_stand_in(state, pid);
	if (cgroup_make(state, spec, pid, err) < 0 || peer_hear(peer_fd, err) < 0 ||
	    hooks_run(spec, "prestart", state, err) < 0 ||
	    hooks_run(spec, "createRuntime", state, err) < 0)
		return -1;
	peer_tell(peer_fd, NULL);
	json_object_set_new(state, "is_created", json_true());
	if (peer_hear(peer_fd, err) < 0 || state_store(state, err) < 0 ||
	    write_pid_file(pid, err) < 0)
		return -1;
	peer_tell(peer_fd, NULL);
	return 0;
}

static json_t *create(struct error *err)
{
	char bundle[PATH_MAX];

	if (!realpath(arguments.bundle, bundle)) {
		error_sys(err, "cannot find the bundle %s", arguments.bundle);
		return NULL;
	}
	AUTO_JSON json_t *spec = spec_load(bundle, err);

	if (spec && geteuid())
		error_set(err, EPERM,
			  "it needs root, to keep files' owners and to join the engine's network");
	AUTO_JSON json_t *state =
		spec && !geteuid() ? state_begin(arguments.id, bundle, spec, err) : NULL;

	if (!state || set_up(state, spec, err) == 0)
		return json_incref(state);
	container_destroy(state, &(struct error){0});
	return NULL;
}

int run_create(struct error *err)
{
	AUTO_JSON json_t *state = create(err);

	return state ? 0 : -1;
}

static int start(const json_t *state, struct error *err)
{
	AUTO_JSON json_t *spec = state_spec(state, err);
	const char *status = state_status(state);
	char path[PATH_MAX];

	if (strcmp(status, "created") != 0)
		return error_set(err, EINVAL, "cannot start a container that is %s", status);
	AUTO_CLOSE int fd = socket_at(state_path(arguments.id, STATE_START_SOCKET, path), false);

	if (fd < 0)
		return error_sys(err, "cannot reach the container's process");
	if (!spec || peer_hear(fd, err) < 0)
		return -1;
	return hooks_run(spec, "poststart", state, err);
}

int run_start(struct error *err)
{
	AUTO_JSON json_t *state = state_load(arguments.id, err);

	return state ? start(state, err) : -1;
}

/* Passes on the signals that a process sends. A terminal's reach the stand-in by themselves, or not
 * at all. */
static int wait_for(pid_t pid)
{
	sigset_t all;
	siginfo_t signal;
	int status = 0;

	sigfillset(&all);
	sigprocmask(SIG_SETMASK, &all, NULL);
	while (!waitpid(pid, &status, WNOHANG)) {
		if (sigwaitinfo(&all, &signal) > 0 && signal.si_signo != SIGCHLD)
			kill(pid, signal.si_signo);
	}
	return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}

int run_run(struct error *err)
{
	AUTO_JSON json_t *state = create(err);
	struct error trouble;

	if (!state)
		return -1;
	int status = start(state, err);

	if (status == 0 && arguments.detaches)
		return 0;
	status = status ?: wait_for((pid_t)member_number(state, "pid"));
	if (container_destroy(state, &trouble) < 0)
		log_line("warning", &trouble);
	return status;
}

static int set_user(json_t *process, const char *text, struct error *err)
{
	char *end;
	json_int_t uid = strtoll(text, &end, 10),
		   gid = *end == ':' ? strtoll(end + 1, &end, 10) : 0;

	if (!*text || *end)
		return error_set(err, EINVAL, "--user takes UID[:GID], in numbers");
	return json_object_set_new(process, "user", json_pack("{sIsI}", "uid", uid, "gid", gid));
}

/* The container's own, with what the command line changes. */
static json_t *process_of_arguments(const json_t *spec, struct error *err)
{
	AUTO_JSON json_t *process = json_deep_copy(spec_at(spec, "process")), *words = json_array(),
			 *variables = json_array();

	for (char **word = arguments.rest; *word; word++)
		json_array_append_new(words, json_of_text(*word));
	json_array_extend(variables, spec_at(process, "env"));
	json_array_extend(variables, arguments.variables);
	json_object_update_new(process,
			       json_pack("{sOsOsbss*}", "args", words, "env", variables, "terminal",
					 arguments.has_terminal, "cwd", arguments.cwd));
	return arguments.user && set_user(process, arguments.user, err) < 0 ? NULL
									    : json_incref(process);
}

int run_exec(struct error *err)
{
	AUTO_JSON json_t *state = state_load(arguments.id, err),
			 *spec = state ? state_spec(state, err) : NULL;
	AUTO_CLOSE int peer_fd = -1;

	if (!spec)
		return -1;
	const char *status = state_status(state);

	if (strcmp(status, "running") != 0 && strcmp(status, "created") != 0)
		return error_set(err, ESRCH, "cannot exec in a %s container", status);
	AUTO_JSON json_t *process = arguments.process_file
					    ? json_read_file(arguments.process_file, err)
					    : process_of_arguments(spec, err);
	pid_t pid = process && spec_check_process(process, err) == 0
			    ? stand_in_start(state, spec, process, &peer_fd, err)
			    : -1;

	if (pid < 0 || peer_hear(peer_fd, err) < 0 || write_pid_file(pid, err) < 0)
		return -1;
	return arguments.detaches ? 0 : wait_for(pid);
}
