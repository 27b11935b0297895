/* Picks a profile, and turns the settings that depend on this host and directory into plain ones.
 */
#include <fcntl.h>
#include <spawn.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "common/io.h"
#include "sandbox/settings/install.h"
#include "sandbox/settings/values.h"
#include "tools/tinyvm/cli.h"

#define GUEST_WORKSPACE "/workspace"

/* The user's own come first. Leaves `path` empty if there is none. */
static int find_profile(const char *name, struct buf *path, struct error *err)
{
	const char *config_home = getenv("XDG_CONFIG_HOME"), *home = getenv("HOME");
	char prefix[PATH_MAX];

	if (config_home && *config_home == '/')
		buf_printf(path, "%s/tinyvm/profiles/%s.ini", config_home, name);
	else if (home && *home == '/')
		buf_printf(path, "%s/.config/tinyvm/profiles/%s.ini", home, name);
	if (buf_size(path) && access((const char *)buf_data(path), F_OK) == 0)
		return 0;
	buf_free(path);
	if (install_prefix(prefix, err) < 0)
		return -1;
	buf_printf(path, "%s/share/tinyvm/profiles/%s.ini", prefix, name);
	if (buf_size(path) && access((const char *)buf_data(path), F_OK) < 0)
		buf_free(path);
	return 0;
}

/* Someone who names a network mode wants that mode, not the profile's limits on top of it. */
static int yield_to_network_mode(tinyvm_config *config, const tinyvm_config *own, struct error *err)
{
	const char *mode = tinyvm_config_get(own, "net", 0);

	if (mode && !tinyvm_config_get(own, "allow-list", 0) &&
	    (tinyvm_config_set(config, "allow", "", err) < 0 ||
	     tinyvm_config_set(config, "allow-mirrors", "", err) < 0 ||
	     tinyvm_config_set(config, "allow-list", "", err) < 0))
		return -1;
	return mode && strcmp(mode, "public") != 0
		       ? tinyvm_config_set(config, "secret-if-set", "", err)
		       : 0;
}

static int load_profile(struct invocation *call, struct error *err)
{
	const char *chosen = tinyvm_config_get(call->config, "profile", 0),
		   /* A snapshot has the settings of the profile that it was made with. */
		*command = tinyvm_config_get(call->config, "from", 0) ? NULL : call->command[0];
	const char *name = chosen			      ? chosen
			   : command && strrchr(command, '/') ? strrchr(command, '/') + 1
							      : command;
	AUTO_BUF struct buf path = {0};

	if (!name || !name_is_valid(name) || !strcmp(name, "none"))
		return 0;
	if (find_profile(name, &path, err) < 0)
		return -1;
	if (!buf_size(&path))
		return chosen ? error_set(
					err, ENOENT,
					"there is no profile '%s'; write one as ~/.config/tinyvm/profiles/%s.ini",
					name, name)
			      : 0;
	tinyvm_config *own = call->config;

	call->config = tinyvm_config_new(err);
	bool loaded = call->config &&
		      tinyvm_config_set(call->config, "config", (const char *)buf_data(&path),
					err) == 0 &&
		      args_apply(call, err) == 0 &&
		      yield_to_network_mode(call->config, own, err) == 0 &&
		      tinyvm_config_set(call->config, "profile", name, err) == 0;

	tinyvm_config_free(own);
	call->has_profile = loaded;
	return loaded ? 0 : -1;
}

/* What a program prints; nothing if it is missing. */
static void capture(const char *const *argv, struct buf *out)
{
	posix_spawn_file_actions_t actions;
	int ends[2];
	pid_t pid;

	if (pipe2(ends, O_CLOEXEC) < 0)
		return;
	posix_spawn_file_actions_init(&actions);
	posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
	posix_spawn_file_actions_adddup2(&actions, ends[1], STDOUT_FILENO);
	posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, "/dev/null", O_WRONLY, 0);
	int failure = posix_spawnp(&pid, argv[0], &actions, NULL, (char *const *)argv, environ);

	posix_spawn_file_actions_destroy(&actions);
	close(ends[1]);
	while (buf_read(out, ends[0], 4 * KIB) > 0)
		;
	close(ends[0]);
	if (!failure)
		waitpid(pid, NULL, 0);
	buf_put_u8(out, '\0');
}

static int add_git_identity(tinyvm_config *config, struct error *err)
{
	static const char *const fields[][2] = {{"user.name", "NAME"}, {"user.email", "EMAIL"}};
	static const char *const roles[] = {"AUTHOR", "COMMITTER"};

	for (size_t i = 0; i < ARRAY_SIZE(fields); i++) {
		AUTO_BUF struct buf value = {0};

		capture((const char *[]){"git", "config", fields[i][0], NULL}, &value);
		const char *text = buf_size(&value) ? (const char *)buf_data(&value) : "";

		for (size_t j = 0; j < ARRAY_SIZE(roles) && strcspn(text, "\n"); j++) {
			AUTO_BUF struct buf pair = {0};

			buf_printf(&pair, "GIT_%s_%s=%.*s", roles[j], fields[i][1],
				   (int)strcspn(text, "\n"), text);
			if (add_default_variable(config, (const char *)buf_data(&pair), err) < 0)
				return -1;
		}
	}
	return 0;
}

int profile_add_mirrors(tinyvm_config *config, struct error *err)
{
	AUTO_BUF struct buf script = {0}, lines = {0};
	char prefix[PATH_MAX];

	if (!tinyvm_config_number(config, "allow-mirrors"))
		return 0;
	if (install_prefix(prefix, err) < 0)
		return -1;
	buf_printf(&script, "%s/libexec/tinyvm/host-mirrors", prefix);
	capture((const char *[]){(const char *)buf_data(&script), NULL}, &lines);
	for (char *rest = (char *)buf_data(&lines), *line; (line = strsep(&rest, "\n"));) {
		const char *key = strsep(&line, " ");

		if (line && tinyvm_config_set(config, key, line, err) < 0)
			say("a package mirror is not allowed: %s", err->text);
	}
	return 0;
}

static int add_workspace(tinyvm_config *config, struct error *err)
{
	AUTO_FREE char *cwd = realpath(".", NULL);
	AUTO_FREE char *home = getenv("HOME") ? realpath(getenv("HOME"), NULL) : NULL;
	AUTO_BUF struct buf share = {0};

	if (!cwd)
		return error_sys(err, "cannot tell the working directory");
	if (!strcmp(cwd, "/") ||
	    (home && !strncmp(home, cwd, strlen(cwd)) && strchr("/", home[strlen(cwd)])))
		return error_set(
			err, EINVAL,
			"sharing %s would give the guest your whole home directory; run this in a project's directory, or add --workspace=false",
			cwd);
	buf_printf(&share, "%s:" GUEST_WORKSPACE, cwd);
	if (tinyvm_config_set(config, "share", (const char *)buf_data(&share), err) < 0)
		return -1;
	return tinyvm_config_get(config, "workdir", 0)
		       ? 0
		       : tinyvm_config_set(config, "workdir", GUEST_WORKSPACE, err);
}

/* Whether the binding's variable is set, and the user has not bound it elsewhere. */
static bool secret_is_wanted(const tinyvm_config *config, const char *binding)
{
	size_t length = strcspn(binding, "@");
	char name[NAME_MAX + 1];
	const char *text;

	for (size_t i = 0; (text = tinyvm_config_get(config, "secret", i)); i++) {
		if (!strncmp(text, binding, length + 1))
			return false;
	}
	snprintf(name, sizeof(name), "%.*s", (int)length, binding);
	text = getenv(name);
	return text && *text;
}

static int add_secrets_that_are_set(tinyvm_config *config, struct error *err)
{
	const char *binding;

	for (size_t i = 0; (binding = tinyvm_config_get(config, "secret-if-set", i)); i++) {
		if (secret_is_wanted(config, binding) &&
		    tinyvm_config_set(config, "secret", binding, err) < 0)
			return -1;
	}
	return 0;
}

static bool guest_has_path(const tinyvm_config *config, const char *path)
{
	const char *text;

	for (size_t i = 0; (text = tinyvm_config_get(config, "share", i)); i++) {
		struct share share = share_split(text);

		if (!strncmp(path, share.guest, share.guest_length) &&
		    strchr("/", path[share.guest_length]))
			return true;
	}
	return false;
}

/* Its repository lies elsewhere, and holds more than the user has offered, so it is only named. */
static void explain_linked_worktree(const tinyvm_config *config, const char *text)
{
	static const char label[] = "gitdir: ";
	int length = (int)share_split(text).host_length;
	AUTO_BUF struct buf path = {0}, link = {0};
	struct stat st;

	buf_printf(&path, "%.*s/.git", length, text);
	if (path.failed || lstat((char *)buf_data(&path), &st) < 0 || !S_ISREG(st.st_mode) ||
	    io_read_file(AT_FDCWD, (char *)buf_data(&path), PATH_MAX, &link) < 0 ||
	    buf_size(&link) <= strlen(label))
		return;
	char *repository = (char *)buf_data(&link) + strlen(label);
	char *end = strstr(repository, ".git/worktrees/");

	if (!end || *repository != '/')
		return;
	end[strlen(".git")] = '\0';
	if (!guest_has_path(config, repository))
		say("%.*s is a linked worktree; for git to work in the guest, add --share %s:%s",
		    length, text, repository, repository);
}

int profile_apply(struct invocation *call, struct error *err)
{
	if (load_profile(call, err) < 0)
		return -1;
	tinyvm_config *config = call->config;
	const char *share;

	if ((tinyvm_config_number(config, "workspace") && add_workspace(config, err) < 0) ||
	    (tinyvm_config_number(config, "git-identity") && add_git_identity(config, err) < 0))
		return -1;
	for (size_t i = 0; (share = tinyvm_config_get(config, "share", i)); i++)
		explain_linked_worktree(config, share);
	return add_secrets_that_are_set(config, err);
}

void profile_announce(const struct invocation *call, const char *sandbox, const char *remark)
{
	const tinyvm_config *config = call->config;
	AUTO_BUF struct buf line = {0};
	const char *secret;

	if (!call->has_profile)
		return;
	buf_printf(&line, "profile %s: sandbox %s%s", tinyvm_config_get(config, "profile", 0),
		   sandbox, remark);
	if (tinyvm_config_number(config, "workspace"))
		buf_printf(&line, ", this directory is " GUEST_WORKSPACE);
	buf_printf(&line, ", network: %s",
		   tinyvm_config_number(config, "allow-list") ? "allow-list"
							      : config_text(config, "net"));
	for (size_t i = 0; (secret = tinyvm_config_get(config, "secret", i)); i++)
		buf_printf(&line, ", %.*s stays on the host", (int)strcspn(secret, "@"), secret);
	say("%s (--profile none turns it off)", buf_data(&line));
}
