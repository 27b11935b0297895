/* Snapshots, forks and hibernates a sandbox through the library, and prints what it sees. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <tinyvm.h>

static tinyvm_error err;

static void require(int condition, const char *step)
{
	if (condition)
		return;
	fprintf(stderr, "%s: %s\n", step, err.text);
	exit(1);
}

static tinyvm_command *start(tinyvm *vm, const char *script)
{
	tinyvm_command *command =
		tinyvm_exec(vm, (const char *[]){"sh", "-c", script, NULL}, NULL, &err);

	require(command != NULL, script);
	return command;
}

static void finish(tinyvm_command *command)
{
	fflush(stdout);
	require(tinyvm_command_finish(command, 1, 2, &err) == 0, "finish");
	tinyvm_command_close(command);
}

static void fork_twice(tinyvm *vm)
{
	tinyvm *clones[2];

	require(tinyvm_fork(vm, NULL, 2, NULL, clones, &err) == 0, "fork");
	for (int i = 0; i < 2; i++) {
		finish(start(clones[i], "cat /dev/shm/note; echo changed >/dev/shm/note"));
		require(tinyvm_stop(clones[i], 0, &err) == 0, "stop");
		tinyvm_close(clones[i]);
	}
}

static void hibernate_and_go_on(tinyvm *vm, tinyvm_config *config)
{
	tinyvm_command *command = start(vm, "echo before; read -r line; echo \"$line\"");
	const tinyvm_event *event;
	char offset[32];

	do
		require(tinyvm_command_read(command, &event, -1, &err) == 1, "read");
	while (event->type != TINYVM_STDOUT);
	uint32_t session = event->session;

	snprintf(offset, sizeof(offset), "%llu",
		 (unsigned long long)tinyvm_command_offset(command));
	printf("offset %s\n", offset);
	require(tinyvm_hibernate(vm, &err) == 0, "hibernate");
	tinyvm_command_close(command);
	require(tinyvm_resume(vm, &err) == 0 &&
			tinyvm_config_set(config, "offset", offset, &err) == 0 &&
			(command = tinyvm_attach(vm, session, config, &err)) &&
			tinyvm_command_write(command, "after\n", 6, &err) == 6,
		"resume");
	finish(command);
}

int main(int argc, char **argv)
{
	tinyvm *vm = argc == 2 ? tinyvm_open(argv[1], &err) : NULL;
	tinyvm_config *config = tinyvm_config_new(&err);

	require(vm && config, "open");
	finish(start(vm, "echo kept >/dev/shm/note"));
	require(tinyvm_snapshot(vm, "embedded", &err) == 0 &&
			tinyvm_snapshot_verify("embedded", &err) == 0,
		"snapshot");
	fork_twice(vm);
	require(tinyvm_snapshot_remove("embedded", &err) == 0, "remove");
	require(!tinyvm_snapshot_inspect("embedded", &err), "inspect");
	printf("%s\n", strerror(err.code));
	hibernate_and_go_on(vm, config);
	tinyvm_config_free(config);
	tinyvm_close(vm);
	return 0;
}
