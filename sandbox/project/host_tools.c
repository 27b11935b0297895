/* Asks the host's git who the user is, and its package tools which mirrors they use. */
#include <fcntl.h>
#include <spawn.h>
#include <stdio.h>
#include <string.h>

#include "common/spawn.h"
#include "sandbox/project/project.h"
#include "sandbox/settings/install.h"

/* What a program prints in the context's directory and environment; "" if it is missing. */
static char *capture(const tinyvm_context *context, const char *const *argv, struct buf *out)
{
	posix_spawn_file_actions_t actions;
	char directory[PATH_MAX];
	int ends[2];
	pid_t pid;

	if (context_directory(context, directory, &(struct error){0}) < 0)
		memcpy(directory, "/", sizeof("/"));
	if (pipe2(ends, O_CLOEXEC) < 0)
		return NULL;
	posix_spawn_file_actions_init(&actions);
	posix_spawn_file_actions_adddup2(&actions, ends[1], STDOUT_FILENO);
	posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
	posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, "/dev/null", O_WRONLY, 0);
	posix_spawn_file_actions_addclosefrom_np(&actions, STDERR_FILENO + 1);
	posix_spawn_file_actions_addchdir_np(&actions, directory);
	int failure = posix_spawnp(&pid, argv[0], &actions, NULL, (char *const *)argv,
				   context_environment(context));

	posix_spawn_file_actions_destroy(&actions);
	close(ends[1]);
	while (buf_read(out, ends[0], 4 * KIB) > 0)
		;
	close(ends[0]);
	spawn_reap(failure ? -1 : pid);
	buf_put_u8(out, '\0');
	return out->failed ? NULL : (char *)buf_data(out);
}

/* Unless the user has set that variable. */
static int add_git_variable(tinyvm_config *config, const char *role, const char *field,
			    const char *line, struct error *err)
{
	AUTO_BUF struct buf pair = {0};
	const char *own;

	buf_printf(&pair, "GIT_%s_%s=%.*s", role, field, (int)strcspn(line, "\n"), line);
	if (pair.failed)
		return error_set(err, ENOMEM, "out of memory");
	const char *text = (const char *)buf_data(&pair);

	for (size_t i = 0; (own = config_item(config, SETTING(env), i)); i++) {
		if (!strncmp(own, text, strcspn(text, "=") + 1))
			return 0;
	}
	return config_put(config, SETTING(env), text, err);
}

int host_tools_add_git_identity(tinyvm_config *config, struct error *err)
{
	static const char *const fields[][2] = {{"user.name", "NAME"}, {"user.email", "EMAIL"}};

	for (size_t i = 0; i < ARRAY_SIZE(fields); i++) {
		AUTO_BUF struct buf output = {0};
		const char *line =
			capture(config->context,
				(const char *[]){"git", "config", fields[i][0], NULL}, &output);

		if (!line)
			return error_sys(err, "cannot ask git for %s", fields[i][0]);
		if (strcspn(line, "\n") &&
		    (add_git_variable(config, "AUTHOR", fields[i][1], line, err) < 0 ||
		     add_git_variable(config, "COMMITTER", fields[i][1], line, err) < 0))
			return -1;
	}
	return 0;
}

int host_tools_add_mirrors(tinyvm_config *config, struct record *advice, struct error *err)
{
	char prefix[PATH_MAX], script[PATH_MAX + 32];
	AUTO_BUF struct buf output = {0};
	struct error refusal;

	if (install_prefix(prefix, err) < 0)
		return -1;
	snprintf(script, sizeof(script), "%s/libexec/tinyvm/host-mirrors", prefix);
	char *rest = capture(config->context, (const char *[]){script, NULL}, &output);

	if (!rest)
		return error_sys(err, "cannot look for the host's package mirrors");
	/* Each line is a key, a space and a value. */
	for (char *line; (line = strsep(&rest, "\n"));) {
		const struct option_entry *setting = option_find(strsep(&line, " "));

		if (setting && line && config_put(config, setting, line, &refusal) < 0) {
			error_prefix(&refusal, "a package mirror is not allowed");
			project_advise(advice, &refusal);
		}
	}
	return 0;
}
