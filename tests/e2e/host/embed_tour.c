/* embed_tour [KEY VALUE]...: does through the library what the command does, in the current folder.
 */
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <sys/wait.h>

#include "embed.h"

static void expect_fact(tinyvm_record *record, const char *key, const char *value)
{
	MUST(record && tinyvm_record_get(record, key, 0));
	MUST(!strcmp(tinyvm_record_get(record, key, 0), value));
	tinyvm_record_free(record);
}

static void pump_by_polling(tinyvm *vm)
{
	static const char zeros[1 << 20];
	tinyvm_command *command = start_script(vm, "cat");
	struct pollfd watch = {tinyvm_command_fd(command), POLLIN, 0};
	const tinyvm_event *event;
	size_t sent = 0, received = 0;

	while (received < sizeof(zeros)) {
		int got = tinyvm_command_read(command, &event, 0, &err);

		MUST(got >= 0);
		if (!got) {
			MUST(poll(&watch, 1, -1) == 1);
		} else if (event->type == TINYVM_STDOUT) {
			received += event->size;
		} else if (event->type == TINYVM_STARTED || event->type == TINYVM_WRITABLE) {
			ssize_t taken =
				tinyvm_command_write(command, zeros, sizeof(zeros) - sent, &err);

			MUST(taken >= 0);
			sent += (size_t)taken;
		}
	}
	MUST(tinyvm_command_finish(command, -1, -1, &err) == 0 && !err.text[0]);
	tinyvm_command_close(command);
}

static void detach_and_attach(tinyvm *vm)
{
	tinyvm_command *command = start_script(vm, "echo before; cat");
	uint32_t session = await(command, TINYVM_STARTED)->session;

	MUST(tinyvm_command_detach(command, &err) == 0);
	await(command, TINYVM_DETACHED);
	tinyvm_command_close(command);
	command = tinyvm_attach(vm, session, NULL, &err);
	MUST(command && tinyvm_command_write(command, "after", 5, &err) == 5);
	MUST(tinyvm_command_close_stdin(command, &err) == 0);
	expect_end(command, "before\nafter", 0);
}

static void pause_and_resume(tinyvm *vm)
{
	MUST(tinyvm_pause(vm, &err) == 0);
	expect_fact(tinyvm_inspect(vm, &err), "state", "paused");
	tinyvm_command *command = start_script(vm, "true");

	MUST(tinyvm_command_finish(command, -1, -1, &err) < 0 && err.code == EBUSY);
	tinyvm_command_close(command);
	MUST(tinyvm_resume(vm, &err) == 0);
	MUST(tinyvm_connect(vm, 5000, &err) < 0 && err.code == ECONNREFUSED);
}

/* Neither a reader that has gone nor a guest that has may raise SIGPIPE. */
static void write_to_the_departed(tinyvm *vm)
{
	tinyvm_command *command = start_script(vm, "echo unread");
	int ends[2];

	MUST(pipe(ends) == 0 && close(ends[0]) == 0);
	MUST(tinyvm_command_finish(command, ends[1], -1, &err) < 0 && err.code == EPIPE);
	close(ends[1]);
	tinyvm_command_close(command);
	command = start_script(vm, "sync; echo synced; cat");
	await(command, TINYVM_STDOUT);
	MUST(tinyvm_kill(vm, &err) == 0 && tinyvm_wait(vm, TINYVM_GONE, -1, &err) == 1);
	MUST(tinyvm_command_write(command, "late", 4, &err) == 4);
	MUST(tinyvm_command_finish(command, -1, -1, &err) < 0 && err.code == ECONNRESET);
	tinyvm_command_close(command);
	expect_fact(tinyvm_outcome(vm, &err), "reason", "killed");
}

/* A handle that saw the run before this one. */
static void catch_up_and_stop(tinyvm *vm, tinyvm_command *from_before)
{
	int fd = tinyvm_fd(vm, &err);

	MUST(tinyvm_wait(vm, TINYVM_ENDED, 0, &err) == 1);
	MUST(tinyvm_stop(vm, 1000, &err) == 0 && tinyvm_fd(vm, &err) == fd);
	expect_fact(tinyvm_inspect(vm, &err), "state", "stopped");
	expect_fact(tinyvm_outcome(vm, &err), "reason", "stopped");
	MUST(tinyvm_command_finish(from_before, -1, -1, &err) < 0 && strstr(err.text, "has ended"));
	tinyvm_command_close(from_before);
	tinyvm_close(vm);
}

static int find_exit(void *found, uint64_t time_ns, const tinyvm_event *entry)
{
	return *(int *)found = time_ns && entry->type == TINYVM_EXITED;
}

static void tour(const tinyvm_config *config)
{
	tinyvm *vm = tinyvm_create(config, TINYVM_NO_WAIT, &err);
	tinyvm_config *changes = configure(WORDS("cpus", "2", "kernel", "default"));
	int found = 0;

	MUST(vm && tinyvm_wait(vm, TINYVM_ENDED, 0, &err) == 0);
	expect_end(start_script(vm, "exit 4"), "", 4);
	MUST(tinyvm_wait(vm, TINYVM_MAIN_ENDED, -1, &err) == 1);
	expect_fact(tinyvm_list(&err), "name", tinyvm_name(vm));
	MUST(!tinyvm_create(config, 0, &err) && err.code == EEXIST);
	MUST(tinyvm_remove(vm, &err) < 0 && err.code == EBUSY);
	pump_by_polling(vm);
	detach_and_attach(vm);
	pause_and_resume(vm);
	MUST(tinyvm_copy_out(vm, "/etc/group", "copied", NULL, NULL, &err) == 0);
	MUST(tinyvm_copy_in(vm, "copied", "/", NULL, NULL, &err) == 0);
	tinyvm *other = tinyvm_open(tinyvm_name(vm), &err);

	MUST(other);
	tinyvm_command *unread = start_script(other, "cat");

	await(unread, TINYVM_STARTED);
	MUST(tinyvm_start(other, NULL, 0, &err) < 0 && err.code == EBUSY);
	write_to_the_departed(vm);
	MUST(tinyvm_pause(vm, &err) < 0 && err.code == ESRCH);
	MUST(tinyvm_logs(vm, 0, find_exit, &found, &err) == 0 && found);

	MUST(tinyvm_start(vm, changes, 0, &err) == 0);
	expect_end(start_script(vm, "cmp /copied /etc/group && nproc"), "2\n", 0);
	catch_up_and_stop(other, unread);
	MUST(tinyvm_stop(vm, 1000, &err) == 0 && tinyvm_remove(vm, &err) == 0);
	MUST(!tinyvm_open(tinyvm_name(vm), &err) && err.code == ENOENT);
	tinyvm_close(vm);
	tinyvm_config_free(changes);
}

int main(int argc, const char **argv)
{
	tinyvm_config *config = configure(argv + (argc > 0));

	MUST(tinyvm_config_set(config, "mem", "512", &err) < 0 && err.code == EINVAL);
	report("before");
	tour(config);
	MUST(waitpid(-1, NULL, WNOHANG | __WALL) < 0 && errno == ECHILD);
	report("after");
	return 0;
}
