/* The fake keeper's process. It serves one connection at a time, and keeps them all open. */
#include "tests/sandbox/client/fake_keeper.h"

#include <signal.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "common/agent_proto.h"
#include "common/io.h"
#include "sandbox/state/keeper_proto.h"
#include "sandbox/state/store.h"

#define DIRECTORY "sandboxes/box"

static pid_t pids[4];
static size_t pid_count;

static void send_frame(int fd, uint16_t type, const void *payload, size_t size_bytes)
{
	AUTO_BUF struct buf frame = {0};

	frame_put(&frame, type, payload, size_bytes);
	if (io_send_all(fd, buf_data(&frame), buf_size(&frame)) < 0 && type == AGENT_STDOUT)
		_exit(EXIT_SUCCESS);
}

static void say(int fd, const char *line)
{
	io_send_all(fd, line, strlen(line));
}

static void end_run(int watch_fd, const char *message)
{
	AUTO_RECORD struct record outcome = {0};

	record_add(&outcome, RECORD_TEXT, "message", message);
	send_frame(watch_fd, KEEPER_MILESTONE + TINYVM_ENDED, buf_data(&outcome.entries),
		   buf_size(&outcome.entries));
}

static void play_command(int fd, enum fake_command command, int watch_fd,
			 const struct fake_keeper *script)
{
	static const uint8_t output[FRAME_DATA_BYTES];
	static const uint32_t exit_fields[] = {3, 0, 0};

	say(fd, "OK 1\n");
	if (command == FAKE_FLOOD && !fork()) {
		for (;;)
			send_frame(fd, AGENT_STDOUT, output, sizeof(output));
	} else if (command == FAKE_ANSWER) {
		send_frame(fd, AGENT_STDOUT, "answer", strlen("answer"));
		send_frame(fd, AGENT_EXIT, exit_fields, sizeof(exit_fields));
	} else if (command == FAKE_END_OF_RUN) {
		end_run(watch_fd, script->message);
		close(fd);
	} else if (command == FAKE_FRAMES) {
		io_send_all(fd, buf_data(&script->frames), buf_size(&script->frames));
	}
}

static _Noreturn void serve(const struct fake_keeper *script, int listener_fd)
{
	const enum fake_command *command = script->commands;

	for (int watch_fd = -1;;) {
		int fd = accept(listener_fd, NULL, NULL);
		char line[128] = "";

		for (size_t i = 0;
		     i < sizeof(line) - 1 && read(fd, line + i, 1) == 1 && line[i] != '\n';)
			i++;
		if (!strcmp(line, "WATCH\n")) {
			say(watch_fd = fd, script->watch_answer ?: "OK running\n");
			/* As a real keeper does, it repeats what a new watcher has missed. */
			if (command > script->commands && command[-1] == FAKE_END_OF_RUN)
				end_run(watch_fd, script->message);
		} else if (!strncmp(line, "CONNECT", strlen("CONNECT"))) {
			play_command(fd, *command++, watch_fd, script);
		} else {
			say(fd, script->answer);
		}
	}
}

void fake_keeper_start(const struct fake_keeper *script)
{
	int listening[2];
	char ignored;

	assert_int_equal(pipe(listening), 0);
	pid_t pid = fork();

	/* It listens itself, because a client knows a keeper by the process that did. */
	if (!pid) {
		prctl(PR_SET_PDEATHSIG, SIGKILL);
		unlink(DIRECTORY "/" STORE_SOCKET);
		int fd = store_socket(open(DIRECTORY, O_PATH), STORE_SOCKET, true, 0);

		close(listening[1]);
		serve(script, fd);
	}
	assert_true(pid > 0);
	pids[pid_count++] = pid;
	close(listening[1]);
	assert_int_equal(read(listening[0], &ignored, 1), 0);
	close(listening[0]);
}

void fake_keepers_kill(void)
{
	while (pid_count) {
		kill(pids[--pid_count], SIGKILL);
		waitpid(pids[pid_count], NULL, 0);
	}
}

void fake_keeper_store(const struct record *settings)
{
	struct store store = {.name = "box"};
	struct claim claim;

	setenv("TINYVM_HOME", scratch_path("."), 1);
	assert_ok(context_home(NULL, store.home, &check_err));
	assert_ok(store_claim(&store, true, &claim, &check_err));
	assert_ok(store_write_record(claim.dir_fd, STORE_SETTINGS, settings, &check_err));
	store_release(&claim);
}
