/* Starts a program of the host's, and collects what it says. */
#include "sandbox/project/host_programs.h"

#include <fcntl.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include "common/dir.h"
#include "sandbox/state/store.h"

const char **words_to_vector(const struct buf *words)
{
	struct reader all = {.data = buf_data(words), .size_bytes = buf_size(words)};
	struct buf vector = {0};

	for (bool is_last = false; !is_last;) {
		is_last = !all.size_bytes || all.failed;
		const char *word = is_last ? NULL : reader_string(&all);

		buf_put(&vector, (const void *)&word, sizeof(word));
	}
	if (vector.failed || words->failed)
		buf_free(&vector);
	return (const char **)(void *)vector.memory;
}

/* A hook or a script of git's may have set these for another repository. */
static bool chooses_repository(const char *pair)
{
	static const char *const starts[] = {"GIT_DIR=",	"GIT_WORK_TREE=", "GIT_INDEX_FILE=",
					     "GIT_COMMON_DIR=", "GIT_OBJECT_",	  "GIT_ALTERNATE_",
					     "GIT_NAMESPACE=",	"GIT_PREFIX="};

	for (size_t i = 0; i < ARRAY_SIZE(starts); i++) {
		if (!strncmp(pair, starts[i], strlen(starts[i])))
			return true;
	}
	return false;
}

static bool is_given(const struct host_call *call, const char *pair)
{
	const char *const *own = call->variables;

	while (*own && strncmp(*own, pair, strcspn(*own, "=") + 1) != 0)
		own++;
	return *own;
}

static void put_environment(const struct host_call *call, struct buf *pairs)
{
	for (const char *const *own = call->variables; *own; own++)
		buf_put_string(pairs, *own);
	for (char *const *pair = context_environment(call->context); *pair; pair++) {
		if (!chooses_repository(*pair) && !is_given(call, *pair))
			buf_put_string(pairs, *pair);
	}
}

/* Returns an errno value. */
static int start(const struct host_call *call, const char *const *argv, int stdout_fd,
		 int stderr_fd, pid_t *pid)
{
	AUTO_BUF struct buf pairs = {0};
	posix_spawn_file_actions_t actions;
	posix_spawnattr_t attributes;
	sigset_t none;

	put_environment(call, &pairs);
	AUTO_FREE const char **environment = words_to_vector(&pairs);

	if (!environment)
		return ENOMEM;
	sigemptyset(&none);
	posix_spawnattr_init(&attributes);
	posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK);
	posix_spawnattr_setsigmask(&attributes, &none);
	posix_spawn_file_actions_init(&actions);
	posix_spawn_file_actions_adddup2(&actions, stdout_fd, STDOUT_FILENO);
	posix_spawn_file_actions_adddup2(&actions, stderr_fd, STDERR_FILENO);
	if (call->input_fd)
		posix_spawn_file_actions_adddup2(&actions, call->input_fd, STDIN_FILENO);
	else
		posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
	posix_spawn_file_actions_addclosefrom_np(&actions, STDERR_FILENO + 1);
	posix_spawn_file_actions_addchdir_np(&actions, call->directory);
	int failure = posix_spawnp(pid, argv[0], &actions, &attributes, (char *const *)argv,
				   (char *const *)environment);

	posix_spawn_file_actions_destroy(&actions);
	posix_spawnattr_destroy(&attributes);
	return failure;
}

static char *read_back(int fd, struct buf *text)
{
	buf_consume(text, SIZE_MAX);
	lseek(fd, 0, SEEK_SET);
	while (buf_read(text, fd, 64 * KIB) > 0)
		;
	buf_printf(text, "%s", "");
	return text->failed ? NULL : (char *)buf_data(text);
}

int host_run(const struct host_call *call, const char *const *argv, struct buf *out,
	     struct error *err)
{
	AUTO_CLOSE int stdout_fd = memfd_create("stdout", MFD_CLOEXEC);
	AUTO_CLOSE int stderr_fd = memfd_create("stderr", MFD_CLOEXEC);
	AUTO_BUF struct buf complaints = {0};
	int wait_status = 0;
	pid_t pid = -1, reaped;

	if (stdout_fd < 0 || stderr_fd < 0 ||
	    (errno = start(call, argv, call->output_fd ?: stdout_fd, stderr_fd, &pid)))
		return error_sys(err, "cannot run %s in %s", argv[0], call->directory);
	while ((reaped = waitpid(pid, &wait_status, 0)) < 0 && errno == EINTR)
		;
	char *text = read_back(stderr_fd, &complaints);

	if (!text || (out && !read_back(stdout_fd, out)))
		return error_set(err, ENOMEM, "out of memory");
	/* An embedder's SIGCHLD handling may have taken the status. */
	if (reaped < 0 ? !strstr(text, "fatal: ") : !wait_status)
		return 0;
	const char *line = strstr(text, "error: ") ?: strstr(text, "fatal: ") ?: text;

	error_set(err, EIO, "%s failed: %.*s", argv[0], (int)MIN(strcspn(line, "\n"), 400), line);
	return WIFEXITED(wait_status) && wait_status ? WEXITSTATUS(wait_status) : -1;
}

int git_run(const struct host_call *call, const char *const *arguments, struct buf *out,
	    struct error *err)
{
	static const char start_words[] =
		"git\0--git-dir=.git\0-c\0core.hooksPath=/dev/null\0-c\0core.fsmonitor=false";
	AUTO_BUF struct buf words = {0};

	buf_put(&words, start_words, sizeof(start_words));
	for (; *arguments; arguments++)
		buf_put_string(&words, *arguments);
	AUTO_FREE const char **argv = words_to_vector(&words);

	return argv ? host_run(call, argv, out, err) : error_set(err, ENOMEM, "out of memory");
}

bool git_is_id(const char *text)
{
	size_t digits = strspn(text, "0123456789abcdef");

	return !text[digits] && (digits == 40 || digits == GIT_ID_BYTES - 1);
}

int scratch_make(const tinyvm_context *context, struct scratch *scratch, struct error *err)
{
	struct store home = {0};
	char path[PATH_MAX];

	if (context_home(context, home.home, err) < 0)
		return -1;
	AUTO_CLOSE int area_fd = store_open_area(&home, STORE_SCRATCH, err);

	if (area_fd < 0)
		return -1;
	snprintf(path, sizeof(path), "%.*s/" STORE_SCRATCH "/XXXXXX", CONTEXT_MAX_HOME_BYTES,
		 home.home);
	if (!mkdtemp(path))
		return error_sys(err, "cannot make a directory in %s", home.home);
	memcpy(scratch->path, path, sizeof(path));
	return 0;
}

void scratch_delete(struct scratch *scratch)
{
	if (*scratch->path)
		dir_delete(AT_FDCWD, scratch->path);
}
