/*
 * Names the settings that will have no effect. It only warns, because one config file may serve
 * several subcommands, and one script both a terminal and a pipe.
 */
#include "tools/tinyvm/cli.h"

/* The other flags lie above these. */
#define FOR_ANY (TINYVM_REPEATABLE - 1)

void needless_check_keys(const struct invocation *call)
{
	AUTO_BUF struct buf keys = {0};
	const tinyvm_option *option;

	for (size_t i = 0;
	     record_get(&call->settings, "config", 0) && (option = tinyvm_option_at(i)); i++) {
		if (option->flags & FOR_ANY && !(option->flags & call->subcommand->settings) &&
		    tinyvm_config_get(call->config, option->name, 0))
			buf_printf(&keys, "%s%s", buf_size(&keys) ? ", " : "", option->name);
	}
	if (buf_size(&keys))
		say("--config: `tinyvm %s` has no use for %s", call->subcommand->name,
		    buf_data(&keys));
}

void needless_check_terminal(const struct invocation *call)
{
	bool has_terminal = tinyvm_config_number(call->config, "tty");

	if (!has_terminal && record_get(&call->settings, "tty-size", 0))
		say("--tty-size has no effect without a terminal; add --tty");
	if ((!has_terminal || tinyvm_config_number(call->config, "detach")) &&
	    record_get(&call->settings, "detach-keys", 0))
		say("--detach-keys has no effect unless you are attached to a terminal");
}

int needless_check_no_command(const struct invocation *call, struct error *err)
{
	static const char *const keys[] = {"timeout", "pid1"};

	for (size_t i = 0; i < ARRAY_SIZE(keys); i++) {
		if (tinyvm_config_number(call->config, keys[i]))
			return error_set(
				err, EINVAL,
				"--%s is for a command, and there is none; give one after --",
				keys[i]);
	}
	needless_check_terminal(call);
	return 0;
}
