/* Starts the confined processes, passes on what they say, and notices when they die. */
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/wait.h>

#include "common/confine.h"
#include "sandbox/keeper/keeper.h"
#include "sandbox/settings/install.h"

#define MAX_CHILDREN 8
#define FIRST_OWN_FD 3
#define EXIT_PATIENCE_S 5

static struct child *children[MAX_CHILDREN];
static size_t child_count;

static bool read_stderr(struct child *child)
{
	ssize_t got = buf_read(&child->line, child->stderr_fd, ERROR_TEXT_BYTES);

	while (buf_size(&child->line)) {
		const char *text = (const char *)buf_data(&child->line);
		const char *newline = memchr(text, '\n', buf_size(&child->line));
		size_t length = newline ? (size_t)(newline - text) : buf_size(&child->line);

		if (!newline && got && length < ERROR_TEXT_BYTES)
			break;
		struct error said;

		error_set(&said, EIO, "%.*s", (int)length, text);
		buf_consume(&child->line, length + 1);
		if (strncmp(said.text, MONITOR_WARNING, strlen(MONITOR_WARNING)) != 0)
			child->last = said;
		else
			events_warn(said.text + strlen(MONITOR_WARNING));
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

void child_add_options(struct buf *words, const char *key)
{
	const char *value;

	for (size_t i = 0; (value = tinyvm_config_get(&keeper.config, key, i)); i++) {
		buf_put(words, "--", 2);
		setup_put(words, key, value);
	}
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

	if (child_count == MAX_CHILDREN || fd_count > SPAWN_MAX_FDS - FIRST_OWN_FD)
		return error_set(err, EMFILE, "cannot start %s: too many descriptors", argv[0]);
	if (pipe2(ends, O_CLOEXEC | O_NONBLOCK) < 0)
		return error_sys(err, "cannot start %s", argv[0]);
	AUTO_CLOSE int theirs = ends[1];

	all_fds[STDERR_FILENO] = theirs;
	memcpy(all_fds + FIRST_OWN_FD, fds, fd_count * sizeof(*fds));
	*child = (struct child){.name = argv[0], .stderr_fd = ends[0]};
	pid_t pid = spawn_helper(keeper.prefix, argv, all_fds, FIRST_OWN_FD + fd_count, err);

	if (pid < 0) {
		close_fd(&child->stderr_fd);
		return -1;
	}
	child->pid = pid;
	children[child_count++] = child;
	if (loop_watch(&keeper.loop, child->stderr_fd, EPOLLIN, on_stderr, child) < 0)
		return error_sys(err, "cannot watch %s", argv[0]);
	return 0;
}

static void on_no_other_cause(void *cause)
{
	life_end("failed", cause);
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
	bool no_kvm = child == &keeper.monitor && WEXITSTATUS(wait_status) == MONITOR_STATUS_NO_KVM;
	struct error err;

	child->pid = 0;
	if (keeper.state == ENDED)
		return;
	child_catch_up(child);
	if (WIFSIGNALED(wait_status))
		error_set(&err, EIO, "%s was killed by SIG%s%s", child->name,
			  sigabbrev_np(WTERMSIG(wait_status)),
			  WTERMSIG(wait_status) == SIGKILL ? "; the host may have run out of memory"
							   : "");
	else if (child->last.code)
		error_set(&err, no_kvm ? ENODEV : EIO, "%s", child->last.text);
	else
		error_set(&err, EIO, "%s ended with status %d", child->name,
			  WEXITSTATUS(wait_status));
	if (child == &keeper.monitor && keeper.cloned && keeper.state == BOOTING &&
	    store_has(&keeper.origin, STORE_MANIFEST))
		saved_blame(&keeper.origin, &err);
	if (child == &keeper.monitor)
		keeper.state = ENDED;
	if (child != &keeper.monitor && !wait_status)
		await_cause(&err);
	else
		life_end("failed", &err);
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
	if (child_count > 1 && !confine_probe().landlock_files)
		events_warn(
			"this host has no Landlock, so a flaw in a helper could reach your files; see `tinyvm doctor`");
}

static void describe_layer(tinyvm_record *record, const char *key, bool is_on)
{
	record_add(record, RECORD_LITERAL, key, is_on ? "true" : "false");
}

void children_describe(tinyvm_record *record)
{
	/* A child takes every layer that the host offers, or else it does not run. */
	struct confine_support layers = confine_probe();
	char key[64];

	describe_layer(record, "confinement.seccomp", layers.seccomp);
	describe_layer(record, "confinement.landlock_files", layers.landlock_files);
	describe_layer(record, "confinement.landlock_tcp", layers.landlock_tcp);
	describe_layer(record, "confinement.landlock_scopes", layers.landlock_scopes);
	record_add_number(record, "pids.keeper", (uint64_t)getpid());
	for (size_t i = 0; i < child_count; i++) {
		snprintf(key, sizeof(key), "pids.%s", children[i]->name + strlen("tinyvm-"));
		if (children[i]->pid)
			record_add_number(record, key, (uint64_t)children[i]->pid);
	}
}
