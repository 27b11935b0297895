/* Symbolic links on the way to what a sandbox is given. Within a share, a guest can make them. */
#pragma once

#include <limits.h>

#include "sandbox/settings/spec.h"

/* The HOST_DIR of a --share. */
void share_host_directory(const char *share, char path[PATH_MAX]);
/*
 * Whether this --share gets shadows and checkpoints: it is writable, and is the project, or else
 * the repository of a project that is a linked worktree. `project` may be NULL.
 */
bool share_is_of_project(const char *share, const char *project);
/* The rest of a resolved path after the directory: empty or from a slash on. NULL if outside. */
const char *path_beneath(const char *directory, const char *path);
/* Finds where the next symbolic link along an absolute path lies, after the first `*done` bytes. */
bool path_next_link(const char *path, size_t *done, char place[2 * PATH_MAX]);
/* Finds a link along an absolute path that lies in one of these shares. */
bool path_has_shared_link(const char *path, struct texts shares, char link[2 * PATH_MAX]);

/* Fails if a --share is named through a link that lies in one of these shares. */
int share_check_links(const char *share, struct texts shares, struct error *err);
