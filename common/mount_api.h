/* The kernel's calls on detached mounts, which neither musl nor older releases of glibc declare. */
#pragma once

#include <fcntl.h>
#include <sys/syscall.h>

#include "common/util.h"

/* From linux/mount.h, which clashes with sys/mount.h. */
enum {
	TREE_CLONE = 1,
	TREE_RECURSIVE = 0x8000,
	TREE_FROM_EMPTY_PATH = 4,
	TREE_TO_LINKS_TARGET = 0x10,
	TREE_READ_ONLY = 1,
	TREE_NO_SET_ID = 2,
	TREE_NO_DEVICES = 4,
	TREE_NO_EXEC = 8,
};

/* A copy of the mount at that path, which is in no directory yet. */
static inline int tree_clone(int dir_fd, const char *path, unsigned flags)
{
	return (int)syscall(SYS_open_tree, dir_fd, path, TREE_CLONE | O_CLOEXEC | flags);
}

static inline int tree_attach(int tree_fd, int dir_fd, const char *path)
{
	return (int)syscall(SYS_move_mount, tree_fd, "", dir_fd, path,
			    TREE_FROM_EMPTY_PATH | TREE_TO_LINKS_TARGET);
}

/* Of all of its mounts. `propagation` is 0, or one such as MS_PRIVATE. */
static inline int tree_set(int tree_fd, uint64_t set, uint64_t clear, uint64_t propagation)
{
	const uint64_t attributes[] = {set, clear, propagation, 0};

	return (int)syscall(SYS_mount_setattr, tree_fd, "", AT_EMPTY_PATH | TREE_RECURSIVE,
			    attributes, sizeof(attributes));
}
