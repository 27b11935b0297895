/*
 * embed_owner [KEY VALUE]...: creates a sandbox and prints its name. At each line of stdin it takes
 * the next step: starting a child that outlives it, and closing the handle.
 */
#include <spawn.h>

#include "embed.h"

int main(int argc, const char **argv)
{
	tinyvm *vm = tinyvm_create(configure(argv + (argc > 0)), 0, &err);
	pid_t child;

	MUST(vm);
	expect_end(start_script(vm, "echo unsynced >/file"), "", 0);
	report(tinyvm_name(vm));
	/* It ends when nobody is left to write to our stdin, and reads nothing of it. */
	MUST(posix_spawnp(&child, "python3", NULL, NULL,
			  (char *const *)WORDS(
				  "python3", "-Sc",
				  "import select as s; p = s.poll(); p.register(0, 0); p.poll()"),
			  environ) == 0);
	report("spawned");
	tinyvm_close(vm);
	report("closed");
	return 0;
}
