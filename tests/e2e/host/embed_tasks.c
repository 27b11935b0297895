/*
 * embed_tasks [KEY VALUE]...: takes a named sandbox through its life as an event loop would, which
 * blocks only in poll.
 */
#include <fcntl.h>
#include <poll.h>
#include <stdbool.h>

#include "embed.h"

#define GRACE_MS 600000

static tinyvm *vm;

static void await_readable(int fd)
{
	MUST(poll(&(struct pollfd){fd, POLLIN, 0}, 1, -1) == 1);
}

/* Returns what the task's call returned, or -1. */
static int64_t finish(tinyvm_task *task)
{
	int state;

	MUST(task);
	while ((state = tinyvm_task_wait(task, 0, &err)) == 0)
		await_readable(tinyvm_task_fd(task));
	int64_t result = state < 0 ? -1 : tinyvm_task_result(task);

	tinyvm_task_close(task);
	return result;
}

static void expect_state(const char *state)
{
	tinyvm_record *facts = tinyvm_inspect(vm, &err);

	MUST(facts && !strcmp(tinyvm_record_get(facts, "state", 0), state));
	tinyvm_record_free(facts);
}

/* The next output in the log must be this. */
static void expect_logged(tinyvm_log *log, const char *text)
{
	int fd = tinyvm_log_fd(log, &err), result;
	const tinyvm_event *entry;
	uint64_t time_ns;

	MUST(fd >= 0);
	do {
		MUST((result = tinyvm_log_read(log, &time_ns, &entry, 0, &err)) >= 0);
		if (!result)
			await_readable(fd);
	} while (!result || entry->type != TINYVM_STDOUT);
	MUST(entry->size == strlen(text) && !memcmp(entry->data, text, entry->size));
}

/* A write from a pipe cannot end before the pipe does, so beginning it must not wait. */
static void check_copies(void)
{
	char text[8];
	int pipe_fds[2];

	MUST(pipe2(pipe_fds, O_CLOEXEC) == 0);
	tinyvm_task *task = tinyvm_begin_file_write_fd(vm, "/file", pipe_fds[0], 0, 0, NULL, &err);

	MUST(task && close(pipe_fds[0]) == 0 && tinyvm_task_wait(task, 0, &err) == 0);
	MUST(write(pipe_fds[1], "piped", 5) == 5 && close(pipe_fds[1]) == 0);
	MUST(finish(task) == 5);

	MUST(finish(tinyvm_begin_copy_out(vm, "/file", "copied", &err)) == 0);
	MUST(finish(tinyvm_begin_copy_in(vm, "copied", "/again", &err)) == 0);
	MUST_FAIL(finish(tinyvm_begin_copy_out(vm, "/absent", "never", &err)) < 0, ENOENT);

	MUST(pipe2(pipe_fds, O_CLOEXEC) == 0);
	MUST(finish(tinyvm_begin_file_read_fd(vm, "/again", 99, pipe_fds[1], NULL, &err)) == 5);
	MUST(read(pipe_fds[0], text, sizeof(text)) == 5 && !memcmp(text, "piped", 5));
}

/* A stop that the guest holds up shows that neither the caller nor the keeper is blocked. */
static void check_slow_stop(void)
{
	tinyvm_command *stubborn = start_script(vm, "trap 'echo term' TERM; echo; read _; read _");
	const tinyvm_event *event;

	await(stubborn, TINYVM_STDOUT);
	tinyvm_task *task = tinyvm_begin_stop(vm, GRACE_MS, &err);

	MUST(task);
	await(stubborn, TINYVM_STDOUT);
	expect_state("stopping");
	MUST(tinyvm_task_wait(task, 0, &err) == 0);
	MUST(tinyvm_command_close_stdin(stubborn, &err) == 0);
	while (tinyvm_command_read(stubborn, &event, -1, &err) == 1 && event->type != TINYVM_EXITED)
		continue;
	tinyvm_command_close(stubborn);
	MUST(finish(task) == 0);
	expect_state("stopped");
}

int main(int argc, const char **argv)
{
	MUST((vm = tinyvm_create_stopped(configure(argv + (argc > 0)), &err)));
	expect_state("stopped");
	tinyvm_log *log = tinyvm_log_open(vm, NULL, &err);

	MUST(log && tinyvm_start(vm, NULL, 0, &err) == 0);
	expect_end(start_script(vm, "echo first"), "first\n", 0);
	expect_logged(log, "first\n");
	char *cursor = strdup(tinyvm_log_cursor(log));

	check_copies();
	MUST(finish(tinyvm_begin_snapshot(vm, "taken", &err)) == 0);
	MUST(tinyvm_snapshot_verify("taken", &err) == 0 && !tinyvm_snapshot_remove("taken", &err));
	MUST(finish(tinyvm_begin_hibernate(vm, &err)) == 0);
	expect_state("hibernated");
	MUST(tinyvm_start(vm, NULL, 0, &err) == 0);
	expect_end(start_script(vm, "cat /again"), "piped", 0);
	expect_logged(log, "piped");
	tinyvm_log_close(log);
	check_slow_stop();

	MUST((log = tinyvm_log_open(vm, cursor, &err)));
	expect_logged(log, "piped");
	tinyvm_log_close(log);
	free(cursor);
	return 0;
}
