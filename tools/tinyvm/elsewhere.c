/* Subcommands that are programs of their own, and so add nothing to the start-up of the others. */
#include <limits.h>
#include <string.h>

#include "tools/tinyvm/cli.h"

int run_elsewhere(char **argv, struct error *err)
{
	AUTO_FREE char *prefix = tinyvm_prefix(err);
	char path[PATH_MAX + 64];

	if (!prefix)
		return -1;
	snprintf(path, sizeof(path), "%s/libexec/tinyvm/tinyvm-%.32s", prefix, argv[0]);
	argv[0] = path;
	execv(path, argv);
	return error_sys(err, "cannot start %s", path);
}

/* These are about the one command that `run` has. */
static int refuse_command_options(const struct invocation *call, struct error *err)
{
	static const char *const keys[] = {
		"detach",     "tty",	  "tty-size",  "detach-keys", "detach-on-hangup",
		"entrypoint", "timeline", "initcalls", "status-file"};

	for (size_t i = 0; i < ARRAY_SIZE(keys); i++) {
		if (record_get(&call->settings, keys[i], 0))
			return error_set(err, EINVAL,
					 "--%s has no meaning for a server; leave it out", keys[i]);
	}
	return 0;
}

/* It gets the settings as KEY=VALUE, in the order in which they are to be applied. */
int run_mcp(struct invocation *call, struct error *err)
{
	AUTO_BUF struct buf text = {0};
	struct record_entry entry;
	size_t count = 1;

	if (refuse_command_options(call, err) < 0)
		return -1;
	if (call->operand_count)
		record_add(&call->settings, RECORD_TEXT, "image", call->operands[0]);
	for (int files = 1; files >= 0; files--) {
		for (struct reader all = record_reader(&call->settings);
		     record_next(&all, &entry);) {
			if (setting_is_file(entry.key) != files)
				continue;
			buf_printf(&text, "%s=", entry.key);
			buf_put_string(&text, entry.value);
			count++;
		}
	}
	AUTO_FREE char **argv = calloc(count + 1, sizeof(*argv));
	struct reader words = {.data = buf_data(&text), .size_bytes = buf_size(&text)};

	if (!argv || text.failed)
		return error_set(err, ENOMEM, "out of memory");
	argv[0] = "mcp";
	for (size_t i = 1; i < count; i++)
		argv[i] = (char *)reader_string(&words);
	return run_elsewhere(argv, err);
}
