/* Works on directories by descriptor, and follows no symbolic link. Failures set errno. */
#pragma once

#include <sys/types.h>

#include "common/util.h"

/* Opens a path that stays beneath the directory. An empty path is the directory itself. */
int dir_open_beneath(int dir_fd, const char *path, int flags, mode_t mode);
/* An O_PATH descriptor for the directory that holds such a path. `*name` is the path's end. */
int dir_open_parent(int dir_fd, const char *path, const char **name);
/* As mkdir -p, and opens the result with O_PATH. */
int dir_make_beneath(int dir_fd, const char *path, mode_t mode);

/* A result other than 0 ends the listing, which then returns it. */
typedef int dir_entry_fn(void *context, int dir_fd, const char *name);

/* Lists a directory, without . and .. Its own failures are negative errno values too. */
int dir_each(int parent_fd, const char *name, dir_entry_fn *each, void *context);
/* Deletes a file or a tree, whatever its modes. It takes a descriptor for each level. */
int dir_delete(int parent_fd, const char *name);
/* The room that a file or a tree takes. With `unshared`, files that have other names count 0. */
uint64_t dir_stored_bytes(int parent_fd, const char *name, bool unshared);
