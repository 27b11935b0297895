/* embed_run SCRIPT [KEY VALUE]...: runs a shell script in a new sandbox, and stops the sandbox. */
#include "embed.h"

int main(int argc, const char **argv)
{
	MUST(argc >= 2);
	tinyvm *vm = tinyvm_create(configure(argv + 2), 0, &err);

	MUST(vm);
	int status = tinyvm_command_finish(start_script(vm, argv[1]), 1, 2, &err);

	MUST(status >= 0 && tinyvm_stop(vm, 0, &err) == 0);
	return status;
}
