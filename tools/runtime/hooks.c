/* Runs the engine's hooks, in the runtime's own namespaces. */
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "common/io.h"
#include "tools/runtime/runtime.h"

/* free(3) it. */
static char **words_of(const json_t *array, const char *fallback)
{
	char **words = calloc(json_array_size(array) + 2, sizeof(*words));

	for (size_t i = 0; words && i < MAX(json_array_size(array), 1); i++)
		words[i] = (char *)(json_string_value(json_array_get(array, i)) ?: fallback);
	return words;
}

static pid_t start(const char *path, const json_t *argv, const json_t *environment, int input_fd,
		   int output_fd)
{
	AUTO_FREE char **words = words_of(argv, path), **variables = words_of(environment, NULL);
	posix_spawn_file_actions_t actions;
	pid_t pid = -1;

	posix_spawn_file_actions_init(&actions);
	for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
		posix_spawn_file_actions_adddup2(&actions, fd ? output_fd : input_fd, fd);
	errno = words && variables ? posix_spawn(&pid, path, &actions, NULL, words,
						 environment ? variables : environ)
				   : ENOMEM;
	if (errno)
		pid = -1;
	posix_spawn_file_actions_destroy(&actions);
	return pid;
}

int program_run(const char *path, const json_t *argv, const json_t *environment, const char *input,
		int timeout_s, struct error *err)
{
	AUTO_CLOSE int input_fd = memfd_create("input", MFD_CLOEXEC),
		       output_fd = memfd_create("output", MFD_CLOEXEC);
	pid_t pid = io_pwrite_all(input_fd, input, strlen(input), 0) < 0
			    ? -1
			    : start(path, argv, environment, input_fd, output_fd);
	char said[512] = "";
	int status = 0;

	if (pid < 0)
		return error_sys(err, "cannot run %s", path);
	AUTO_CLOSE int pid_fd = (int)syscall(SYS_pidfd_open, pid, 0);
	bool is_late = timeout_s > 0 &&
		       io_wait(pid_fd, POLLIN, now_ns() + (uint64_t)timeout_s * NS_PER_S) < 0;

	if (is_late)
		kill(pid, SIGKILL);
	if (waitpid(pid, &status, 0) == pid && !status)
		return 0;
	(void)!pread(output_fd, said, sizeof(said) - 1, 0);
	return error_set(err, EIO, "%s %s: %.*s", path, is_late ? "has timed out" : "has failed",
			 (int)strcspn(said, "\n"), said);
}

static int run_hook(const json_t *hook, const char *input, struct error *err)
{
	const char *path = member_text(hook, "path");

	if (!path || *path != '/' || !input)
		return error_set(err, EINVAL, "it needs an absolute path");
	return program_run(path, spec_at(hook, "args"), spec_at(hook, "env"), input,
			   (int)member_number(hook, "timeout"), err);
}

int hooks_run(const json_t *spec, const char *kind, const json_t *state, struct error *err)
{
	const json_t *hooks = json_object_get(spec_at(spec, "hooks"), kind);
	AUTO_JSON json_t *description = json_array_size(hooks) ? state_describe(state) : NULL;
	AUTO_FREE char *input = json_dumps(description, JSON_COMPACT);

	for (size_t i = 0; i < json_array_size(hooks); i++) {
		if (run_hook(json_array_get(hooks, i), input, err) == 0)
			continue;
		error_prefix(err, "hooks.%s", kind);
		if (strncmp(kind, "post", strlen("post")) != 0)
			return -1;
		log_line("warning", err);
	}
	return 0;
}
