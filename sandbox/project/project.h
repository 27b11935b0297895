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

/* resolve.c */

/* Makes `resolved`, which is empty, what tinyvm_config_resolve makes of `config`, which may be
 * NULL. */
int resolve_copy(tinyvm_config *resolved, const tinyvm_config *config, struct error *err);

/* per_project.c: the one sandbox that a directory keeps. */

/* Unless the config has a name, gives it that of the working directory's sandbox. */
int per_project_name(tinyvm_config *config, struct error *err);
/* Joins or starts the sandbox. Returns 1 if it is now ours to use, 0 if its state changed under us.
 */
int per_project_reuse(tinyvm *vm, const tinyvm_config *config, unsigned flags, struct error *err);
