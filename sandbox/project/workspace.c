/* Gives the guest the user's project. */
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "common/io.h"
#include "sandbox/project/project.h"
#include "sandbox/settings/share_links.h"

/* `*rest` is the way from the project to the working directory: empty, or from a slash on. */
static int locate(const tinyvm_context *context, char project[PATH_MAX], char directory[PATH_MAX],
		  const char **rest, struct error *err)
{
	if (project_directory(context, project, err) < 0 ||
	    context_directory(context, directory, err) < 0)
		return -1;
	*rest = path_beneath(project, directory) ?: "";
	return 0;
}

int workspace_add(tinyvm_config *config, const struct spec *spec, struct error *err)
{
	char project[PATH_MAX], directory[PATH_MAX];
	const char *rest;

	if (locate(config->context, project, directory, &rest, err) < 0)
		return -1;
	if (project_holds_home(config->context, project))
		return error_set(
			err, EINVAL,
			"sharing %s would give the guest your whole home directory; run this in a project's directory, or add --workspace=false",
			project);
	if (config_put(config, SETTING(project), project, err) < 0 ||
	    (!spec->branch &&
	     config_put_format(config, SETTING(shares), err, "%s:" GUEST_WORKSPACE, project) < 0))
		return -1;
	/* An agent files its transcripts by directory, so projects that share those must differ. */
	return spec->workdir
		       ? 0
		       : config_put_format(config, SETTING(workdir), err, "%s%s",
					   spec->shared_login ? project : GUEST_WORKSPACE, rest);
}

int workspace_add_pattern(tinyvm_config *config, const struct option_entry *setting,
			  const char *path, const char *pattern, struct error *err)
{
	AUTO_BUF struct buf text = {0};

	fs_put_literal(&text, path);
	buf_put_string(&text, pattern);
	if (text.failed)
		return error_set(err, ENOMEM, "out of memory");
	return config_has_item(config, setting, (const char *)buf_data(&text))
		       ? 0
		       : config_put(config, setting, (const char *)buf_data(&text), err);
}

int workspace_anchor_patterns(tinyvm_config *config, struct error *err)
{
	const struct option_entry *const settings[] = {SETTING(hide), SETTING(shadow),
						       SETTING(protect), SETTING(unprotect)};
	char project[PATH_MAX], directory[PATH_MAX];
	AUTO_CONFIG tinyvm_config given = {0};
	const char *rest, *pattern;

	if (locate(config->context, project, directory, &rest, err) < 0 ||
	    config_duplicate(&given, config, err) < 0)
		return -1;
	for (size_t i = 0; *rest && i < ARRAY_SIZE(settings); i++) {
		for (size_t j = 0; (pattern = config_item(&given, settings[i], j)); j++) {
			pattern += !strncmp(pattern, "./", 2);
			if (*pattern == '/' &&
			    workspace_add_pattern(config, settings[i], rest, pattern, err) < 0)
				return -1;
		}
	}
	return 0;
}

static bool guest_has_path(struct texts shares, const char *path)
{
	for (size_t i = 0; i < shares.count; i++) {
		struct share share = share_split(shares.items[i]);

		if (!strncmp(path, share.guest, share.guest_length) &&
		    strchr("/", path[share.guest_length]))
			return true;
	}
	return false;
}

/* The repository of a linked worktree, which points into `link`; or NULL. */
static const char *find_repository(const char *worktree, struct buf *link)
{
	static const char label[] = "gitdir: ";
	char path[PATH_MAX + sizeof("/.git")];
	struct stat info;

	snprintf(path, sizeof(path), "%s/.git", worktree);
	if (lstat(path, &info) < 0 || !S_ISREG(info.st_mode) ||
	    io_read_file(AT_FDCWD, path, PATH_MAX, link) < 0 || buf_size(link) <= strlen(label))
		return NULL;
	char *repository = (char *)buf_data(link) + strlen(label);
	char *end = strstr(repository, ".git/worktrees/");

	if (!end || *repository != '/')
		return NULL;
	end[strlen(".git")] = '\0';
	return repository;
}

/* The repository holds more than the user has offered, so it is only named, and not shared. */
void workspace_check_worktrees(struct texts shares, struct record *advice)
{
	char directory[PATH_MAX];
	struct error missing;

	for (size_t i = 0; i < shares.count; i++) {
		AUTO_BUF struct buf link = {0};

		share_host_directory(shares.items[i], directory);
		const char *repository = find_repository(directory, &link);

		if (!repository || guest_has_path(shares, repository))
			continue;
		error_set(
			&missing, ENOENT,
			"%s is a linked worktree; for git to work in the guest, add --share %s:%s",
			directory, repository, repository);
		project_advise(advice, &missing);
	}
}
