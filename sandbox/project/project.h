/* What ties a sandbox to the user's repository and to this host's tools. This is the folder's map.
 */
#pragma once

#include "sandbox/client/handle.h"

/* Advice for the caller, gathered before there is a handle to give it as warnings. */
static inline void project_advise(struct record *advice, const struct error *err)
{
	char line[ERROR_LINE_BYTES];

	record_add(advice, RECORD_ITEM, KEEPER_ERROR_KEY, error_encode(err, line));
}

/* host_tools.c: asks git and the package tools for their settings. */

int host_tools_add_git_identity(tinyvm_config *config, struct error *err);
int host_tools_add_mirrors(tinyvm_config *config, struct record *advice, struct error *err);

/* workspace.c */

/* Shares the working directory, and has commands start there. */
int workspace_add(tinyvm_config *config, struct error *err);
/* Names each share that is a linked worktree, whose repository the guest does not have. */
void workspace_check_worktrees(struct texts shares, struct record *advice);

/* endpoint.c */

/* Carries out one "endpoint". */
int endpoint_apply(tinyvm_config *config, const char *text, struct error *err);

/* resolve.c */

/* Makes `resolved`, which is empty, what tinyvm_config_resolve makes of `config`, which may be
 * NULL. */
int resolve_copy(tinyvm_config *resolved, const tinyvm_config *config, struct error *err);

/* per_project.c: the one sandbox that a directory keeps. */

bool per_project_is_wanted(const tinyvm_config *config);
/* Unless the config has a name, gives it that of the working directory's sandbox. */
int per_project_name(tinyvm_config *config, struct error *err);
/* Joins or starts the sandbox. Returns 1 if it is now ours to use, 0 if its state changed under us.
 */
int per_project_reuse(tinyvm *vm, const tinyvm_config *config, unsigned flags, struct error *err);

/* remembered.c: what a project's sandbox keeps from one run to the next. */

/*
 * Makes `config` anew from the profile, what is remembered, and the user's `own` settings, each
 * over the one before. `config` comes in with the profile applied, which names the sandbox.
 */
int remembered_apply(tinyvm_config *config, const tinyvm_config *own, const char *program,
		     struct error *err);
/* Of the secrets in settings or choices, the one for the same variable as `binding`; or NULL. */
const char *remembered_binding(const struct record *record, const char *binding);
/* Keeps the config's choices for the next run. */
int remembered_store(const struct store *store, const tinyvm_config *config, struct error *err);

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
