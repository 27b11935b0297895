/* Shares the user's working directory with the guest. */
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "common/io.h"
#include "sandbox/project/project.h"
#include "sandbox/settings/share_links.h"

int workspace_add(tinyvm_config *config, struct error *err)
{
	const char *home_variable = context_variable(config->context, "HOME");
	char directory[PATH_MAX], home[PATH_MAX], share[PATH_MAX + sizeof(GUEST_WORKSPACE)];

	if (context_directory(config->context, directory, err) < 0)
		return -1;
	if (!strcmp(directory, "/") ||
	    (home_variable && realpath(home_variable, home) && path_beneath(directory, home)))
		return error_set(
			err, EINVAL,
			"sharing %s would give the guest your whole home directory; run this in a project's directory, or add --workspace=false",
			directory);
	snprintf(share, sizeof(share), "%s:" GUEST_WORKSPACE, directory);
	if (config_put(config, SETTING(shares), share, err) < 0)
		return -1;
	return config_item(config, SETTING(workdir), 0)
		       ? 0
		       : config_put(config, SETTING(workdir), GUEST_WORKSPACE, err);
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
