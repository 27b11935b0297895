/* Runs its arguments as a command in a new sandbox: smallest uname -a */
#include <stdio.h>
#include <tinyvm.h>

int main(int argc, const char **argv)
{
	tinyvm_error err;
	tinyvm_config *config = tinyvm_config_new(&err);
	int configured = config && tinyvm_config_set(config, "image", "busybox", &err) == 0;
	tinyvm *vm = configured ? tinyvm_create(config, 0, &err) : NULL;
	tinyvm_command *command = vm ? tinyvm_exec(vm, argv + (argc > 0), NULL, &err) : NULL;
	int status = command ? tinyvm_command_finish(command, 1, 2, &err) : -1;

	if (err.text[0])
		fprintf(stderr, "smallest: %s\n", err.text);
	tinyvm_command_close(command);
	tinyvm_close(vm);
	tinyvm_config_free(config);
	return status < 0 ? 125 : status;
}
