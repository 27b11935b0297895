/* Turns arguments into the server's rules and shares. */
#include "services/fs/options.h"

#include <string.h>

static bool is_share(const char *option)
{
	return !strcmp(option, "--share") || !strcmp(option, "--share-ro");
}

static int add_rule(struct fs_server *server, const char *option, const char *pattern,
		    struct error *err)
{
	static const char *const options[] = {
		[FS_HIDE] = "--hide",
		[FS_PROTECT] = "--protect",
		[FS_UNPROTECT] = "--unprotect",
	};

	for (enum fs_rule_kind kind = 0; kind < ARRAY_SIZE(options); kind++) {
		if (strcmp(option, options[kind]) != 0)
			continue;
		if (fs_rules_add(&server->rules, kind, pattern, err) < 0)
			return error_prefix(err, "%s", option);
		return 0;
	}
	return error_set(err, EINVAL, "unknown option %s; tinyvm starts this program", option);
}

int fs_options_apply(struct fs_server *server, char *const *arguments, int first_share_fd,
		     struct error *err)
{
	int fd = first_share_fd;

	for (char *const *pair = arguments; pair[0]; pair += 2) {
		if (!pair[1])
			return error_set(err, EINVAL, "%s needs a value", pair[0]);
		if (!strcmp(pair[0], "--handover"))
			server->handover_fd = (int)strtol(pair[1], NULL, 10);
		else if (!is_share(pair[0]) && add_rule(server, pair[0], pair[1], err) < 0)
			return -1;
	}
	for (char *const *pair = arguments; pair[0]; pair += 2) {
		bool read_only = !strcmp(pair[0], "--share-ro");

		if (is_share(pair[0]) &&
		    fs_server_add_share(server, fd++, pair[1], read_only, err) < 0)
			return -1;
	}
	if (!server->share_count)
		return error_set(err, EINVAL, "nothing to share; tinyvm starts this program");
	return 0;
}
