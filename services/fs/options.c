/* Turns arguments into the server's rules and shares. */
#include "services/fs/options.h"

#include <string.h>

static const struct share_option {
	const char *name;
	bool read_only;
	enum fs_guards guards;
} share_options[] = {
	{"--share", false, FS_GUARDS_PROTECT},	      {"--share-ro", true, FS_GUARDS_PROTECT},
	{"--share-project", false, FS_GUARDS_SHADOW}, {"--share-open", false, FS_GUARDS_OFF},
	{"--share-true", false, FS_GUARDS_OFF},
};

static const struct share_option *find_share_option(const char *option)
{
	for (size_t i = 0; i < ARRAY_SIZE(share_options); i++) {
		if (!strcmp(option, share_options[i].name))
			return &share_options[i];
	}
	return NULL;
}

/* False if the option names none. */
static bool take_descriptor(struct fs_server *server, const char *option, const char *value)
{
	int fd = (int)strtol(value, NULL, 10);

	if (!strcmp(option, "--handover"))
		server->handover_fd = fd;
	else if (!strcmp(option, "--shadows"))
		server->shadows_fd = fd;
	else if (!strcmp(option, "--checkpoint"))
		server->checkpoint.fd = fd;
	else if (!strcmp(option, "--changes"))
		server->host_changes.report_fd = fd;
	else
		return false;
	return true;
}

static int add_rule(struct fs_server *server, const char *option, const char *pattern,
		    struct error *err)
{
	static const char *const options[] = {
		[FS_HIDE] = "--hide",
		[FS_PROTECT] = "--protect",
		[FS_UNPROTECT] = "--unprotect",
		[FS_SHADOW] = "--shadow",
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
	struct checkpoint *checkpoint = &server->checkpoint;
	int fd = first_share_fd;

	for (char *const *pair = arguments; pair[0]; pair += 2) {
		if (!pair[1])
			return error_set(err, EINVAL, "%s needs a value", pair[0]);
		if (take_descriptor(server, pair[0], pair[1]))
			continue;
		if (!strcmp(pair[0], "--checkpoint-bytes"))
			checkpoint->limit_bytes = strtoull(pair[1], NULL, 10);
		else if (!find_share_option(pair[0]) && add_rule(server, pair[0], pair[1], err) < 0)
			return -1;
	}
	/* A server that died may have left half an entry. */
	if (checkpoint->fd >= 0 &&
	    (checkpoint_load(checkpoint, checkpoint->fd, checkpoint->limit_bytes) < 0 ||
	     (checkpoint->size_bytes &&
	      ftruncate(checkpoint->fd, (off_t)checkpoint->size_bytes) < 0)))
		return error_sys(err, "cannot go on with the checkpoint");
	for (char *const *pair = arguments; pair[0]; pair += 2) {
		const struct share_option *share = find_share_option(pair[0]);

		server->has_true_owners |= !strcmp(pair[0], "--share-true");
		if (share && fs_server_add_share(server, fd++, pair[1], share->read_only,
						 share->guards, err) < 0)
			return -1;
	}
	if (!server->share_count)
		return error_set(err, EINVAL, "nothing to share; tinyvm starts this program");
	return 0;
}
