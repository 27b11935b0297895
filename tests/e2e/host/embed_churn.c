/*
 * embed_churn WARM_UP COUNT [KEY VALUE]...: runs two batches of commands that end in every way, and
 * after each reports the sandbox's name and its own heap in use.
 */
#include <malloc.h>
#include <signal.h>

#include "embed.h"

static void run_one(tinyvm *vm, const tinyvm_config *on_terminal, unsigned long number)
{
	tinyvm_command *command;

	switch (number % 10) {
	case 0:
		expect_end(tinyvm_exec(vm, WORDS("/missing"), NULL, &err), "", 127);
		break;
	case 1:
		expect_end(tinyvm_exec(vm, WORDS("echo", "hi"), on_terminal, &err), "hi\r\n", 0);
		break;
	case 2:
		command = tinyvm_exec(vm, WORDS("cat"), NULL, &err);
		await(command, TINYVM_STARTED);
		MUST(tinyvm_command_signal(command, SIGKILL, &err) == 0);
		expect_end(command, "", 128 + SIGKILL);
		break;
	case 3:
		command = tinyvm_exec(vm, WORDS("cat"), NULL, &err);
		await(command, TINYVM_STARTED);
		tinyvm_command_close(command);
		break;
	case 4:
		tinyvm_command_close(tinyvm_exec(vm, WORDS("cat"), NULL, &err));
		break;
	default:
		command = tinyvm_exec(vm, WORDS("cat"), NULL, &err);
		MUST(command && tinyvm_command_write(command, "in", 2, &err) == 2);
		MUST(tinyvm_command_close_stdin(command, &err) == 0);
		expect_end(command, "in", 0);
	}
}

int main(int argc, const char **argv)
{
	MUST(argc > 2);
	tinyvm_config *on_terminal = configure(WORDS("tty", "true"));
	tinyvm *vm = tinyvm_create(configure(argv + 3), 0, &err);
	char line[128];

	MUST(vm && report("booted"));
	for (int batch = 1; batch <= 2; batch++) {
		for (unsigned long i = 0; i < strtoul(argv[batch], NULL, 10); i++)
			run_one(vm, on_terminal, i);
		snprintf(line, sizeof(line), "%s %zu", tinyvm_name(vm),
			 mallinfo2().uordblks + mallinfo2().hblkhd);
		report(line);
	}
	return 0;
}
