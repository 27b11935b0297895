/*
 * Keeps the guest's git from pruning the host's linked worktrees. git deletes the HEAD and index
 * of a worktree whose directory it cannot find, unless REPOSITORY/worktrees/NAME/locked exists. The
 * guest finds none of the host's directories, so it is shown such a file. The host never has it.
 */
#pragma once

#include "services/fs/place.h"

/* Returns the file that stands for every such lock, which nobody can write to. Sets errno. */
int fs_worktree_lock_create(void);
/* Whether the guest is shown the lock at this place, where the host has nothing. */
bool fs_worktree_lock_is_at(const struct fs_place *place);
