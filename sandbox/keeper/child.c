/* Starts the confined processes, passes on what they say, and notices when they die. */
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/wait.h>

#include "common/confine.h"
#include "common/spawn.h"
#include "sandbox/keeper/keeper.h"

#define MAX_CHILDREN 8
#define FIRST_OWN_FD 3
#define EXIT_PATIENCE_S 5

static struct child *children[MAX_CHILDREN];
static size_t child_count;

static void take_line(struct child *child, const char *text, size_t length)
{
	char line[ERROR_LINE_BYTES];
	struct error warning;

	snprintf(line, sizeof(line), "%.*s", (int)length, text);
	if (strncmp(line, MONITOR_WARNING, strlen(MONITOR_WARNING)) != 0) {
		error_decode_untrusted(&child->last, line, EIO);
		return;
	}
	error_decode_untrusted(&warning, line + strlen(MONITOR_WARNING), EIO);
	if (!child->is_muted)
		events_warn(&warning);
}

static bool read_stderr(struct child *child)
{
	ssize_t got = buf_read(&child->line, child->stderr_fd, ERROR_LINE_BYTES);

	while (buf_size(&child->line)) {
		const char *text = (const char *)buf_data(&child->line);
		const char *newline = memchr(text, '\n', buf_size(&child->line));
		size_t length = newline ? (size_t)(newline - text) : buf_size(&child->line);

		if (!newline && got && length < ERROR_LINE_BYTES)
			break;
		take_line(child, text, length);
		buf_consume(&child->line, length + 1);
	}
	if (!got)
		loop_close(&keeper.loop, &child->stderr_fd);
	return got > 0;
}

static void on_stderr(void *context, uint32_t events)
{
	(void)events;
	read_stderr(context);
}

void child_catch_up(struct child *child)
{
	for (int reads = 0; reads < 64 && child->stderr_fd >= 0 && read_stderr(child);)
		reads++;
}

static const char **make_argv(const char *program, const struct buf *words)
{
	struct reader rest = {.data = words ? buf_data(words) : NULL,
			      .size_bytes = words ? buf_size(words) : 0};
	const char **argv =
		words && words->failed ? NULL : calloc(rest.size_bytes + 2, sizeof(*argv));

	for (size_t i = 0; argv && (!i || rest.size_bytes); i++)
		argv[i] = i ? reader_string(&rest) : program;
	return argv;
}

int child_start(struct child *child, const char *program, const struct buf *words, const int *fds,
		size_t fd_count, struct error *err)
{
	AUTO_FREE const char **argv = make_argv(program, words);
	int all_fds[SPAWN_MAX_FDS] = {-1, -1}, ends[2];

	if (!argv)
		return error_sys(err, "cannot start %s", program);

	bool is_new = !child->name;

	if ((is_new && child_count == MAX_CHILDREN) || fd_count > SPAWN_MAX_FDS - FIRST_OWN_FD)
		return error_set(err, EMFILE, "cannot start %s: too many descriptors", argv[0]);
	if (pipe2(ends, O_CLOEXEC | O_NONBLOCK) < 0)
		return error_sys(err, "cannot start %s", argv[0]);
	AUTO_CLOSE int theirs = ends[1];

	all_fds[STDERR_FILENO] = theirs;
	memcpy(all_fds + FIRST_OWN_FD, fds, fd_count * sizeof(*fds));
	if (!is_new)
		loop_close(&keeper.loop, &child->stderr_fd);
	buf_free(&child->line);
	*child = (struct child){.died = child->died,
				.replace = child->replace,
				.name = argv[0],
				.stderr_fd = ends[0]};
	pid_t pid = spawn_helper(keeper.prefix, argv, all_fds, FIRST_OWN_FD + fd_count, err);

	if (pid < 0) {
		close_fd(&child->stderr_fd);
		return -1;
	}
	child->pid = pid;
	if (is_new)
		children[child_count++] = child;
	if (loop_watch(&keeper.loop, child->stderr_fd, EPOLLIN, on_stderr, child) < 0)
		return error_sys(err, "cannot watch %s", argv[0]);
	return 0;
}

static void on_no_other_cause(void *cause)
{
	machine_halt("failed", cause);
}

/* A helper leaves in peace when its peer has died, and the peer may be reaped after it. */
static void await_cause(const struct error *otherwise)
{
	static struct error cause;
	static struct loop_timer patience = {.expired = on_no_other_cause, .context = &cause};

	cause = *otherwise;
	loop_timer_start(&keeper.loop, &patience, EXIT_PATIENCE_S * NS_PER_S);
}

static void on_death(struct child *child, int wait_status)
{
	struct error err;

	child->pid = 0;
	if (keeper.state == STATE_ENDED)
		return;
	child_catch_up(child);
	if (child->replace && child->replace(wait_status))
		return;
	if (WIFSIGNALED(wait_status))
		error_set(&err, EIO, "%s was killed by SIG%s%s", child->name,
			  sigabbrev_np(WTERMSIG(wait_status)),
			  WTERMSIG(wait_status) == SIGKILL ? "; the host may have run out of memory"
							   : "");
	else if (child->last.code)
		err = child->last;
	else
		error_set(&err, EIO, "%s ended with status %d", child->name,
			  WEXITSTATUS(wait_status));
	if (child->died)
		child->died(&err);
	else if (!wait_status)
		await_cause(&err);
	else
		machine_halt("failed", &err);
}

void child_kill(struct child *child)
{
	int wait_status;

	if (child->pid && kill(child->pid, SIGKILL) == 0 &&
	    waitpid(child->pid, &wait_status, 0) > 0)
		on_death(child, wait_status);
}

void children_reap(bool all)
{
	static const struct timespec patience = {.tv_sec = EXIT_PATIENCE_S};
	sigset_t child_signal;
	int wait_status;
	pid_t pid;

	sigemptyset(&child_signal);
	sigaddset(&child_signal, SIGCHLD);
	while ((pid = waitpid(-1, &wait_status, WNOHANG)) > 0 || (!pid && all)) {
		bool lingering = !pid && sigtimedwait(&child_signal, NULL, &patience) < 0;

		for (size_t i = 0; i < child_count; i++) {
			if (pid && children[i]->pid == pid)
				on_death(children[i], wait_status);
			else if (lingering)
				child_kill(children[i]);
		}
		all = all && !lingering;
	}
}

/* The monitor and tinyvm-net, which starts later, can open nothing with or without it. */
void children_check_landlock(void)
{
	struct error warning;

	if (child_count <= 1 || confine_probe().landlock_files)
		return;
	error_set(&warning, ENOTSUP,
		  "this host has no Landlock, so a flaw in a helper could reach your files");
	error_for_command(&warning, "see `tinyvm doctor`");
	events_warn(&warning);
}

const struct child *child_at(size_t index)
{
	return index < child_count ? children[index] : NULL;
}

void children_describe(struct record *record)
{
	/* A child takes every layer that the host offers, or else it does not run. */
	struct confine_support layers = confine_probe();
	char key[64];

	record_add_switch(record, "confinement.seccomp", layers.seccomp);
	record_add_switch(record, "confinement.landlock_files", layers.landlock_files);
	record_add_switch(record, "confinement.landlock_tcp", layers.landlock_tcp);
	record_add_switch(record, "confinement.landlock_scopes", layers.landlock_scopes);
	record_add_number(record, "pids.keeper", (uint64_t)getpid());
	for (size_t i = 0; i < child_count; i++) {
		snprintf(key, sizeof(key), "pids.%s", children[i]->name + strlen("tinyvm-"));
		if (children[i]->pid)
			record_add_number(record, key, (uint64_t)children[i]->pid);
	}
}
