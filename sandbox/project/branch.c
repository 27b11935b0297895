/* "branch": copies the user's repository onto the guest's own disk. */
#include <fcntl.h>
#include <search.h>
#include <stdio.h>
#include <string.h>
#include <sys/random.h>
#include <sys/stat.h>

#include "common/write_signals.h"
#include "sandbox/project/project.h"

#define SUBMODULE_MODE "160000 "
#define MAX_SUBMODULES 256

int branch_name(tinyvm_config *config, struct error *err)
{
	const char *profile = config_text(config, SETTING(profile));
	AUTO_BUF struct buf name = {0};
	uint32_t random;

	if (config_text(config, SETTING(name)) || config_number(config, SETTING(rm)))
		return 0;
	project_put_label(&name, profile ? profile : "branch");
	if (name.failed || getrandom(&random, sizeof(random), 0) < 0)
		return error_sys(err, "cannot choose a name");
	return config_put_format(config, SETTING(name), err, "%s-%06x", buf_data(&name),
				 random >> 8);
}

struct branch_base branch_base_split(const char *project, const char *text)
{
	struct branch_base base = {.path = strchr(text, ' ') ? strchr(text, ' ') + 1 : "."};
	bool is_top = !strcmp(base.path, ".");

	snprintf(base.commit, sizeof(base.commit), "%.*s", (int)strcspn(text, " "), text);
	snprintf(base.directory, sizeof(base.directory), "%s%s%s", project, is_top ? "" : "/",
		 is_top ? "" : base.path);
	return base;
}

static bool has_file(const char *directory, const char *name, struct stat *info)
{
	char path[PATH_MAX];

	return snprintf(path, sizeof(path), "%s/%s", directory, name) < PATH_MAX &&
	       lstat(path, info) == 0;
}

static int add_base(tinyvm_config *config, const char *directory, const char *path,
		    struct error *err)
{
	AUTO_BUF struct buf commit = {0};

	if (config_item(config, SETTING(branch_bases), MAX_SUBMODULES))
		return error_set(err, E2BIG, "--branch takes at most %d submodules",
				 MAX_SUBMODULES);
	if (GIT(&((struct host_call){config->context, directory, {0}, 0, 0}), &commit, err,
		"rev-parse", "--verify", "HEAD^{commit}") < 0)
		return error_prefix(err, "--branch needs a commit to start from in %s", directory);
	return config_put_format(config, SETTING(branch_bases), err, "%.*s %s",
				 (int)buf_size(&commit) - 1, buf_data(&commit), path);
}

/* Those that are checked out. */
static int add_submodules(tinyvm_config *config, const char *project, const char *base_text,
			  struct error *err)
{
	struct branch_base base = branch_base_split(project, base_text);
	size_t project_bytes = strlen(project) + 1;
	AUTO_BUF struct buf index = {0};
	char directory[2 * PATH_MAX];
	struct stat info;

	if (!has_file(base.directory, ".gitmodules", &info))
		return 0;
	if (GIT(&((struct host_call){config->context, base.directory, {0}, 0, 0}), &index, err,
		"ls-files", "-sz") < 0)
		return -1;
	for (struct reader all = {buf_data(&index), buf_size(&index), false};
	     all.size_bytes && !all.failed;) {
		const char *line = reader_string(&all), *tab = strchr(line, '\t');

		if (!tab || strncmp(line, SUBMODULE_MODE, strlen(SUBMODULE_MODE)) != 0)
			continue;
		snprintf(directory, sizeof(directory), "%s/%s", base.directory, tab + 1);
		if (has_file(directory, ".git", &info) &&
		    add_base(config, directory, directory + project_bytes, err) < 0)
			return -1;
	}
	return 0;
}

int branch_add_bases(tinyvm_config *config, struct error *err)
{
	AUTO_FREE char *project = strdup(config_text(config, SETTING(project)));
	struct stat git, info;
	const char *base;

	if (!project)
		return error_set(err, ENOMEM, "out of memory");
	if (!has_file(project, ".git", &git) || git.st_uid != geteuid())
		return error_set(
			err, EINVAL,
			"--branch copies a git repository of your own, and %s is not in one; run `git init` and commit, or leave it out",
			project);
	if (has_file(project, ".git/objects/info/alternates", &info))
		return error_set(
			err, ENOTSUP,
			"--branch cannot copy %s, which borrows objects from another repository; run `git repack -a -d`, and delete .git/objects/info/alternates",
			project);
	config_remove(config, SETTING(branch_bases));
	if (add_base(config, project, ".", err) < 0)
		return -1;
	for (size_t i = 0; (base = config_item(config, SETTING(branch_bases), i)); i++) {
		if (add_submodules(config, project, base, err) < 0)
			return -1;
	}
	if (!S_ISDIR(git.st_mode) && config_item(config, SETTING(branch_bases), 1))
		return error_set(
			err, ENOTSUP,
			"--branch cannot copy the submodules of a linked worktree; run it in the main one");
	return 0;
}

struct fs_rules *branch_hiding_rules(struct texts patterns, struct error *err)
{
	struct fs_rules *rules = malloc(sizeof(*rules));
	int result = rules ? fs_rules_init(rules, err) : error_set(err, ENOMEM, "out of memory");

	for (size_t i = 0; result == 0 && i < patterns.count; i++)
		result = fs_rules_add(rules, FS_HIDE, patterns.items[i], err);
	if (result == 0)
		return rules;
	branch_free_rules(&rules);
	error_prefix(err, "--hide");
	return NULL;
}

void branch_free_rules(struct fs_rules **rules)
{
	if (*rules)
		fs_rules_destroy(*rules);
	free(*rules);
}

/* One tree on its way to the guest. */
struct filling {
	struct transfer transfer;
	struct fs_rules *rules;
	struct fs_match top; /* for the root of that tree */
	void *left_out;	     /* paths, in a search tree */
};

static int compare_paths(const void *left, const void *right)
{
	return strcmp(left, right);
}

static int leave_out(struct filling *filling, const char *directory, const char *name,
		     struct error *err)
{
	size_t length = strlen(name);
	char *path = NULL, **found = NULL;

	length -= length && name[length - 1] == '/';
	if (asprintf(&path, "%s/%.*s", directory, (int)length, name) < 0)
		path = NULL;
	else
		found = tsearch(path, &filling->left_out, compare_paths);
	if (!found || *found != path)
		free(path);
	return found ? 0 : error_set(err, ENOMEM, "out of memory");
}

static bool leaves_out(struct tree_copy *copy, const char *path)
{
	const struct filling *filling = CONTAINER_OF(copy, struct filling, transfer.copy);
	struct fs_match match = filling->top;

	if (filling->rules->hides)
		fs_match_descend(filling->rules, &match, path + 1);
	return match.hidden || tfind(path, &filling->left_out, compare_paths);
}

/* Sends a directory as `name` in `guest_directory`, and forgets what was to be left out. */
static int send_tree(tinyvm *vm, struct filling *filling, const char *host_path,
		     const char *guest_directory, const char *name, struct error *err)
{
	AUTO_WRITE_SIGNALS sigset_t held = write_signals_hold();
	struct transfer *transfer = &filling->transfer;

	*transfer = (struct transfer){0};
	bool is_sent = transfer_begin(vm, transfer, AGENT_PUT, guest_directory, name, err) == 0;

	transfer->copy.leaves_out = leaves_out;
	is_sent = is_sent && tree_send(&transfer->copy, host_path, err) == 0 &&
		  tree_receive_end(&transfer->copy, err) == 0;
	tdestroy(filling->left_out, free);
	filling->left_out = NULL;
	return transfer_end(vm, transfer, is_sent, err) < 0 ? -1 : 0;
}

static int leave_out_ignored(const tinyvm *vm, struct filling *filling, const struct spec *spec,
			     struct error *err)
{
	for (size_t i = 0; i < spec->branch_bases.count; i++) {
		struct branch_base base =
			branch_base_split(spec->project, spec->branch_bases.items[i]);
		AUTO_BUF struct buf ignored = {0};

		if (GIT(&((struct host_call){vm->context, base.directory, {0}, 0, 0}), &ignored,
			err, "ls-files", "-zoi", "--exclude-standard", "--directory") < 0)
			return -1;
		for (struct reader all = {buf_data(&ignored), buf_size(&ignored), false};
		     all.size_bytes && !all.failed;) {
			if (leave_out(filling, base.directory + strlen(spec->project),
				      reader_string(&all), err) < 0)
				return -1;
		}
	}
	return 0;
}

/* A linked worktree becomes a repository of its own: the main one's, with its own files on top. */
static int send_linked_repository(tinyvm *vm, struct filling *filling, const char *project,
				  struct error *err)
{
	static const char *const left_out[2][4] = {
		{"worktrees", "modules", "index.lock", "logs/HEAD"},
		{"commondir", "gitdir", "locked", "index.lock"}};
	static const struct guest_script settle = {
		"make-repository",
		"git config core.bare false; git config --unset core.worktree || true",
		GUEST_WORKSPACE, NULL};
	AUTO_BUF struct buf places = {0};

	if (GIT(&((struct host_call){vm->context, project, {0}, 0, 0}), &places, err, "rev-parse",
		"--path-format=absolute", "--git-common-dir", "--git-dir") < 0)
		return -1;
	char *rest = (char *)buf_data(&places);

	fs_match_descend(filling->rules, &filling->top, ".git");
	for (size_t i = 0; i < ARRAY_SIZE(left_out) && rest; i++) {
		for (size_t j = 0; j < ARRAY_SIZE(left_out[i]); j++) {
			if (leave_out(filling, "", left_out[i][j], err) < 0)
				return -1;
		}
		if (send_tree(vm, filling, strsep(&rest, "\n"), GUEST_WORKSPACE, ".git", err) < 0)
			return -1;
	}
	return guest_script_run(vm, &settle, NULL, err);
}

static int fill(tinyvm *vm, struct filling *filling, const struct spec *spec, struct error *err)
{
	struct stat git;
	bool is_linked = has_file(spec->project, ".git", &git) && !S_ISDIR(git.st_mode);

	filling->top = fs_match_share(filling->rules, spec->project);
	if (leave_out_ignored(vm, filling, spec, err) < 0 ||
	    leave_out(filling, "", is_linked ? ".git" : ".git/worktrees", err) < 0 ||
	    leave_out(filling, "", ".git/index.lock", err) < 0 ||
	    send_tree(vm, filling, spec->project, "/", GUEST_WORKSPACE, err) < 0)
		return -1;
	return is_linked ? send_linked_repository(vm, filling, spec->project, err) : 0;
}

int branch_fill(tinyvm *vm, const struct spec *spec, struct error *err)
{
	AUTO_RULES struct fs_rules *rules = branch_hiding_rules(spec->hide, err);
	AUTO_CLOSE int dir_fd = rules ? store_open(&vm->store, err) : -1;
	struct filling filling = {.rules = rules};

	if (dir_fd < 0)
		return -1;
	AUTO_CLOSE int mark_fd =
		openat(dir_fd, STORE_UNFILLED, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
	int result = fill(vm, &filling, spec, err);

	tdestroy(filling.left_out, free);
	if (result < 0)
		return error_prefix(err, "--branch");
	unlinkat(dir_fd, STORE_UNFILLED, 0);
	return 0;
}

int branch_check_filled(const tinyvm *vm, struct error *err)
{
	if (!store_has(&vm->store, STORE_UNFILLED))
		return 0;
	error_set(
		err, EBUSY,
		"sandbox '%s' has only a part of the repository; wait for the copy, or remove it if that was cut off",
		vm->store.name);
	return -1;
}
