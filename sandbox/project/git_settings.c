/* Gives the guest's git what it needs of the user's: identity, excludes, LFS, and a way to push. */
#include <stdio.h>
#include <string.h>

#include "contracts/rule.h"
#include "sandbox/project/project.h"
#include "sandbox/settings/share_links.h"

#define KEYS "^(user\\.(name|email)|core\\.(excludesfile|hookspath)|filter\\.lfs\\.clean)$"

struct host_git {
	struct buf output;
	const char *name, *email, *excludes, *hooks;
	bool has_lfs;
};

/* Each entry is a scope and a NUL, then a key, a newline, a value and a NUL. The last one counts.
 */
static void ask_git(const tinyvm_context *context, const char *project, struct host_git *git)
{
	/* A host without git has none of these. */
	if (GIT(&((struct host_call){context, project, {0}, 0, 0}), &git->output,
		&(struct error){0}, "config", "-z", "--show-scope", "--get-regexp", KEYS) < 0)
		return;
	struct reader all = {.data = buf_data(&git->output), .size_bytes = buf_size(&git->output)};

	while (all.size_bytes && !all.failed) {
		const char *scope = reader_string(&all), *key = reader_string(&all);
		const char *value = strchr(key, '\n');

		/* git_run gives that one itself. */
		if (!value++ || (!strcmp(scope, "command") && !strcmp(value, "/dev/null")))
			continue;
		if (!strncmp(key, "user.name\n", (size_t)(value - key)))
			git->name = value;
		else if (!strncmp(key, "user.email\n", (size_t)(value - key)))
			git->email = value;
		else if (!strncmp(key, "core.hookspath\n", (size_t)(value - key)))
			git->hooks = value;
		else if (!strncmp(key, "filter.", strlen("filter.")))
			git->has_lfs = true;
		else if (!strcmp(scope, "global") || !strcmp(scope, "system"))
			git->excludes = value;
	}
}

static bool has_variable(const tinyvm_config *config, const char *start)
{
	const char *own;

	for (size_t i = 0; (own = config_item(config, SETTING(env), i)); i++) {
		if (!strncmp(own, start, strlen(start)))
			return true;
	}
	return false;
}

/* Unless the user has set that variable. `start` is its name and the equals sign. */
static int add_variable(tinyvm_config *config, const char *start, const char *value,
			struct error *err)
{
	if (!value || !*value || has_variable(config, start))
		return 0;
	return config_put_format(config, SETTING(env), err, "%s%s", start, value);
}

/* `settings` has a key and a value, as strings, for each. */
static int add_settings(tinyvm_config *config, const struct buf *settings, struct error *err)
{
	struct reader all = {.data = buf_data(settings), .size_bytes = buf_size(settings)};
	unsigned count = 0;

	if (!all.size_bytes || has_variable(config, "GIT_CONFIG_COUNT="))
		return 0;
	for (; all.size_bytes && !all.failed; count++) {
		if (config_put_format(config, SETTING(env), err, "GIT_CONFIG_KEY_%u=%s", count,
				      reader_string(&all)) < 0 ||
		    config_put_format(config, SETTING(env), err, "GIT_CONFIG_VALUE_%u=%s", count,
				      reader_string(&all)) < 0)
			return -1;
	}
	return config_put_format(config, SETTING(env), err, "GIT_CONFIG_COUNT=%u", count);
}

static int add_excludes(tinyvm_config *config, const char *named, struct buf *settings,
			struct error *err)
{
	static const char setting[] = "core.excludesFile\0" GUEST_GIT_EXCLUDES;
	const char *config_home = context_variable(config->context, "XDG_CONFIG_HOME");
	bool has_config_home = config_home && *config_home == '/';

	if ((named && *named
		     ? config_put(config, SETTING(git_excludes), named, err)
		     : config_put_format(config, SETTING(git_excludes), err, "%s/git/ignore",
					 has_config_home ? config_home : "~/.config")) < 0)
		return -1;
	if (access(config_text(config, SETTING(git_excludes)), R_OK) == 0)
		buf_put(settings, setting, sizeof(setting));
	else
		config_remove(config, SETTING(git_excludes));
	return 0;
}

/* The guest's git then sends the placeholder as a password, which the broker replaces. */
static void put_credentials(struct buf *settings, const char *text)
{
	static const char tokens[] = " GITHUB_TOKEN GH_TOKEN GITLAB_TOKEN GIT_TOKEN ";
	struct rule_binding binding;
	char word[sizeof(binding.variable) + 2];

	if (rule_parse_binding(&binding, text, &(struct error){0}) < 0)
		return;
	snprintf(word, sizeof(word), " %s ", binding.variable);
	for (size_t i = 0; strstr(tokens, word) && i < binding.host_count; i++) {
		const struct rule *host = &binding.hosts[i];

		if (host->wildcard)
			continue;
		buf_printf(settings,
			   "credential.https://%s:%u.helper%c"
			   "!f() { echo username=x-access-token; echo \"password=$%s\"; }; f%c",
			   host->name, host->port, 0, binding.variable, 0);
		/* The guest has no SSH key. */
		if (host->port == RULE_PORT_HTTPS)
			buf_printf(settings, "url.https://%s/.insteadOf%cgit@%s:%c", host->name, 0,
				   host->name, 0);
	}
}

static int add_identity(tinyvm_config *config, const struct host_git *git, struct error *err)
{
	/* Required, so that an image without git-lfs fails rather than commits the files whole. */
	static const char lfs[] = "filter.lfs.process\0git-lfs filter-process\0"
				  "filter.lfs.required\0true";
	AUTO_BUF struct buf settings = {0};
	const char *secret;

	if (add_variable(config, "GIT_AUTHOR_NAME=", git->name, err) < 0 ||
	    add_variable(config, "GIT_COMMITTER_NAME=", git->name, err) < 0 ||
	    add_variable(config, "GIT_AUTHOR_EMAIL=", git->email, err) < 0 ||
	    add_variable(config, "GIT_COMMITTER_EMAIL=", git->email, err) < 0 ||
	    add_excludes(config, git->excludes, &settings, err) < 0)
		return -1;
	if (git->has_lfs)
		buf_put(&settings, lfs, sizeof(lfs));
	for (size_t i = 0; (secret = config_item(config, SETTING(secrets), i)); i++)
		put_credentials(&settings, secret);
	return add_settings(config, &settings, err);
}

/* The host's git would run what the guest puts there. */
static int shadow_hooks(tinyvm_config *config, const char *project, const char *hooks,
			struct error *err)
{
	char given[2 * PATH_MAX], resolved[PATH_MAX];
	const char *home = context_variable(config->context, "HOME");
	bool is_in_home = !strncmp(hooks, "~/", 2) && home;

	snprintf(given, sizeof(given), "%s%s%s",
		 is_in_home	 ? home
		 : *hooks == '/' ? ""
				 : project,
		 *hooks == '/' ? "" : "/",
		 hooks + (is_in_home || !strncmp(hooks, "./", 2) ? 2 : 0));
	const char *const paths[] = {given, realpath(given, resolved)};

	for (size_t i = 0; i < ARRAY_SIZE(paths) && paths[i]; i++) {
		const char *rest = path_beneath(project, paths[i]);

		if (rest && rest[0] && rest[1] && !strstr(rest, "/..") && !strstr(rest, "/./") &&
		    strcmp(rest, "/.") != 0 &&
		    workspace_add_pattern(config, SETTING(shadow), rest, "", err) < 0)
			return -1;
	}
	return 0;
}

int git_settings_add(tinyvm_config *config, const struct spec *spec, struct error *err)
{
	bool is_live = spec->workspace && !spec->branch;
	struct host_git git = {0};
	char project[PATH_MAX];
	int result = 0;

	if (!is_live && !spec->git_identity)
		return 0;
	if (project_directory(config->context, project, &(struct error){0}) < 0)
		memcpy(project, "/", sizeof("/"));
	ask_git(config->context, project, &git);
	if (is_live && git.hooks)
		result = shadow_hooks(config, project, git.hooks, err);
	if (result == 0 && spec->git_identity)
		result = add_identity(config, &git, err);
	buf_free(&git.output);
	return result;
}
