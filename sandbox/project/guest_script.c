/* Runs a shell script of the library's own in a guest, and boots a stopped sandbox for that. */
#include <string.h>

#include "sandbox/project/project.h"

#define MAX_OUTPUT_BYTES (4 * MIB)

static int collect(tinyvm_command *command, const char *what, struct buf *out, struct error *err)
{
	AUTO_BUF struct buf complaints = {0};
	const tinyvm_event *event;

	do {
		if (tinyvm_command_read(command, &event, -1, err) < 0)
			return -1;
		if (event->type == TINYVM_STDOUT && out)
			buf_put(out, event->data, event->size);
		if (event->type == TINYVM_STDERR && buf_size(&complaints) < ERROR_TEXT_BYTES)
			buf_put(&complaints, event->data, event->size);
		if (out && buf_size(out) > MAX_OUTPUT_BYTES)
			return error_set(err, EPROTO, "%s printed too much in the guest", what);
	} while (event->type != TINYVM_EXITED && event->type != TINYVM_DETACHED);
	buf_put(&complaints, event->data, event->size);
	buf_put_u8(&complaints, '\0');
	if (out)
		buf_printf(out, "%s", "");
	if (complaints.failed || (out && out->failed))
		return error_set(err, ENOMEM, "out of memory");
	const char *text = (const char *)buf_data(&complaints);

	return event->status
		       ? error_set(err, EREMOTEIO, "%s failed in the guest, with status %d: %.*s",
				   what, event->status, (int)MIN(strcspn(text, "\n"), 300), text)
		       : 0;
}

int guest_script_run(tinyvm *vm, const struct guest_script *script, struct buf *out,
		     struct error *err)
{
	/* In a variable, so that the log shows the script's name and not its text. */
	static const char start_words[] = "/bin/sh\0-ec\0eval \"$TINYVM_SCRIPT\"";
	AUTO_BUF struct buf words = {0}, variable = {0};
	AUTO_CONFIG tinyvm_config config = {0};
	bool next_is_main = vm->next_is_main;

	buf_put(&words, start_words, sizeof(start_words));
	buf_put_string(&words, script->name);
	if (script->arguments)
		buf_put(&words, buf_data(script->arguments), buf_size(script->arguments));
	buf_printf(&variable, "TINYVM_SCRIPT=%s", script->text);
	AUTO_FREE const char **argv = words_to_vector(&words);

	if (!argv || variable.failed)
		return error_set(err, ENOMEM, "out of memory");
	config_append(&config, SETTING(env), (const char *)buf_data(&variable));
	config_append(&config, SETTING(timeout_ms), "10m");
	if (script->workdir)
		config_append(&config, SETTING(workdir), script->workdir);
	if (next_is_main)
		vm->next_is_main = false;
	tinyvm_command *command = tinyvm_exec(vm, argv, &config, err);

	if (next_is_main)
		vm->next_is_main = true;
	int result = command && tinyvm_command_close_stdin(command, err) == 0
			     ? collect(command, script->name, out, err)
			     : -1;

	tinyvm_command_close(command);
	return result;
}

tinyvm *guest_reach(const tinyvm *sandbox, struct error *err)
{
	AUTO_HANDLE tinyvm *vm = tinyvm_open_in(sandbox->context, sandbox->store.name, err);
	AUTO_RECORD struct record facts = {0};

	if (!vm || inventory_describe(vm, &facts, err) < 0)
		return NULL;
	const char *state = record_text(&facts, "state");
	bool is_stopping = !strcmp(state, "stopping");

	if (is_stopping && tinyvm_wait(vm, TINYVM_ENDED, -1, err) < 0)
		return NULL;
	if ((is_stopping || !strcmp(state, "stopped")) && launch_visit(vm, err) < 0)
		return NULL;
	return handle_take(&vm);
}

void guest_leave(tinyvm **vm)
{
	if (*vm && (*vm)->is_visit)
		tinyvm_stop(*vm, 0, &(struct error){0});
	tinyvm_close(*vm);
}
