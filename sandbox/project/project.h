/*
 * What ties a sandbox to the user's repository and to this host's tools. This is the folder's map:
 * each file calls only those that stand above it here.
 */
#pragma once

#include "contracts/fs_rules.h"
#include "sandbox/client/handle.h"
#include "sandbox/project/host_programs.h"

/* Advice for the caller, gathered before there is a handle to give it as warnings. */
static inline void project_advise(struct record *advice, const struct error *err)
{
	char line[ERROR_LINE_BYTES];

	record_add(advice, RECORD_ITEM, KEEPER_ERROR_KEY, error_encode(err, line));
}

/* guest_script.c */

struct guest_script {
	const char *name, *text;
	const char *workdir;	     /* or NULL */
	const struct buf *arguments; /* strings; or NULL */
};

/* Fails with EREMOTEIO if the script does. `out`, which may be NULL, gets its output and a NUL. */
int guest_script_run(tinyvm *vm, const struct guest_script *script, struct buf *out,
		     struct error *err);
/* A new handle that takes commands. A stopped sandbox runs, with no network, until guest_leave. */
tinyvm *guest_reach(const tinyvm *sandbox, struct error *err);
void guest_leave(tinyvm **vm);
#define AUTO_GUEST __attribute__((cleanup(guest_leave)))

/* directory.c */

/* The top of the repository that the working directory is in, or else that directory itself. */
int project_directory(const tinyvm_context *context, char directory[PATH_MAX], struct error *err);
bool project_holds_home(const tinyvm_context *context, const char *directory);
/* The name of a project's sandbox is its profile's, as a label, and then the suffix. */
void project_put_label(struct buf *name, const char *text);
void project_put_suffix(struct buf *name, const char *directory);
/* Lists those of that name, whatever their profile, under "name". */
int project_find_sandboxes(const tinyvm_context *context, const char *directory,
			   struct record *found, struct error *err);

/* workspace.c */

/* Chooses the project, shares it unless the sandbox gets a copy, and has commands start there. */
int workspace_add(tinyvm_config *config, const struct spec *spec, struct error *err);
/* Adds a path, taken literally, with a pattern behind it; unless the setting has that already. */
int workspace_add_pattern(tinyvm_config *config, const struct option_entry *setting,
			  const char *path, const char *pattern, struct error *err);
/* In a subdirectory, has each pattern that starts with / or ./ apply from there as well. */
int workspace_anchor_patterns(tinyvm_config *config, struct error *err);
/* Names each share that is a linked worktree, whose repository the guest does not have. */
void workspace_check_worktrees(struct texts shares, struct record *advice);

/* git_settings.c */

/* Call it once the secrets are known. */
int git_settings_add(tinyvm_config *config, const struct spec *spec, struct error *err);

/* login.c */

int login_add(tinyvm_config *config, const struct spec *spec, struct error *err);
int login_copy_files(tinyvm *vm, const struct spec *spec, struct error *err);

/* endpoint.c */

/* Carries out one "endpoint". */
int endpoint_apply(tinyvm_config *config, const char *text, struct error *err);

/* renewal.c. `present` is the sandbox's settings. */

/* A number that differs for each build of an image; 0 if it cannot be read. */
uint64_t renewal_mark_of(const struct store *home, const char *image);
bool renewal_is_due(const tinyvm *vm, const tinyvm_config *present);
/* For a sandbox that is stopped. After a failure it is as it was. */
int renewal_carry_out(tinyvm *vm, const tinyvm_config *wanted, const tinyvm_config *present,
		      struct record *advice, struct error *err);

/* mirrors.c */

int mirrors_add_hosts(tinyvm_config *config, struct record *advice, struct error *err);
/* Adds the hosts that the package tools of the config's image use, as rules of this setting. */
int mirrors_add_images(tinyvm_config *config, const struct option_entry *setting,
		       struct error *err);

/* branch.c */

/* One "branch-base": the repository or a submodule, as it was copied. */
struct branch_base {
	char commit[GIT_ID_BYTES];
	const char *path; /* from the top; it points into the text */
	char directory[PATH_MAX];
};

struct branch_base branch_base_split(const char *project, const char *text);
/* Gives the config a new name, unless it has one or is a throwaway's. */
int branch_name(tinyvm_config *config, struct error *err);
int branch_add_bases(tinyvm_config *config, struct error *err);
int branch_fill(tinyvm *vm, const struct spec *spec, struct error *err);
int branch_check_filled(const tinyvm *vm, struct error *err);
struct fs_rules *branch_hiding_rules(struct texts patterns, struct error *err);
void branch_free_rules(struct fs_rules **rules);
#define AUTO_RULES __attribute__((cleanup(branch_free_rules)))

/* additions.c: rules and ports that need no new start. `present` is the sandbox's settings. */

/* Whether this is such a setting, and `wanted` takes nothing away from it. */
bool additions_cover(const tinyvm_config *wanted, const tinyvm_config *present,
		     const struct option_entry *setting);
/* Allows again each rule that was denied, if the user, and not only a profile, asks for it. */
int additions_lift_denials(tinyvm *vm, const tinyvm_config *wanted, const tinyvm_config *present,
			   struct error *err);
/* For a sandbox that is running, and whose description is `facts`. */
int additions_apply(tinyvm *vm, const tinyvm_config *wanted, const tinyvm_config *present,
		    const struct record *facts, struct error *err);

/* per_project.c: the one sandbox that a project keeps. */

bool per_project_is_wanted(const tinyvm_config *config);
/* Unless the config has a name, gives it that of the project's sandbox. */
int per_project_name(tinyvm_config *config, struct error *err);
/* Joins or starts the sandbox. Returns 1 if it is now ours, and 0 if its state changed meanwhile.
 */
int per_project_reuse(tinyvm *vm, const tinyvm_config *config, unsigned flags,
		      struct record *advice, struct error *err);

/* remembered.c: what a project's sandbox keeps from one run to the next. */

/*
 * Makes `config` anew from the profile, what is remembered, and the user's `own` settings, each
 * over the one before. `config` comes in with the profile applied, which names the sandbox.
 */
int remembered_apply(tinyvm_config *config, const tinyvm_config *own, const char *program,
		     struct error *err);
/* For a new sandbox: adds the limits that the project's other sandboxes have. */
int remembered_inherit(tinyvm_config *config, struct error *err);
/* Of the secrets in settings or choices, the one for the same variable as `binding`; or NULL. */
const char *remembered_binding(const struct record *record, const char *binding);
/* Keeps the config's choices for the next run. */
int remembered_store(const struct store *store, const tinyvm_config *config, struct error *err);

/* resolve.c */

/* Makes `resolved`, which is empty, what tinyvm_config_resolve makes of `config` or of NULL. */
int resolve_copy(tinyvm_config *resolved, const tinyvm_config *config, struct error *err);
