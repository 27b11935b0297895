/*
 * The only way from a node to the host's files. Each request walks down from the top of its share
 * and follows no symbolic link, so nothing that the host moves away or swaps in leads outside.
 * Failures are negative errno values.
 */
#pragma once

#include <sys/stat.h>

#include "services/fs/server.h"

struct fs_place {
	struct fs_server *server;
	struct fs_share *share;
	char *path;			 /* empty for the top of the share */
	const char *name;		 /* the end of the path */
	const struct fs_node *directory; /* that has the name; NULL for the top of the share */
	bool is_shadow;			 /* it lies among the shadows, and not on the host */
	bool is_removed;		 /* for the guest, by a tombstone */
};

/* The verdict on a change that has to be made to a shadow. A guest that gets it is told EPERM. */
#define FS_NEEDS_SHADOW (-EREMOTE)

/*
 * Finds a node, or its child if there is a name. A hidden node is stale, but a hidden child is
 * left to the caller. The path lasts until the same buffer (0 or 1) is next used.
 */
int fs_place_find(struct fs_server *server, const struct fs_node *node, const char *name,
		  unsigned buffer, struct fs_place *place);

/* A place on the same side, which has no node for its directory. free(3) the result, its path. */
char *fs_place_child(const struct fs_place *parent, const char *name, struct fs_place *child);

struct fs_match fs_place_match(const struct fs_place *place);
bool fs_place_is_hidden(const struct fs_place *place);
/* Whether the guest may add, change or remove an entry of this type here. */
int fs_place_check_change(const struct fs_place *place, mode_t type);

/*
 * Returns a descriptor. Pass O_PATH, O_DIRECTORY or O_EXCL, so that no special file is opened.
 * O_PATH alone also finds the lock of worktrees.h.
 */
int fs_place_open(const struct fs_place *place, int flags, mode_t mode);
int fs_place_open_parent(const struct fs_place *place);
int fs_place_stat(const struct fs_place *place, struct stat *st);

/* Returns an O_PATH descriptor for a node, or ESTALE if its name no longer leads to it. */
int fs_node_pin(struct fs_server *server, const struct fs_node *node, struct fs_place *place,
		struct stat *st);

/* The permission bits that the guest may set there, on a file of this type. */
mode_t fs_place_mode(const struct fs_place *place, mode_t type, uint32_t mode);

/* Opens the very file that `fd` refers to, if it is a regular one. */
int fs_reopen(const struct fs_server *server, int fd, const struct stat *st, int flags);
/* fchmod(2) that also takes O_PATH descriptors. Not for symbolic links. */
int fs_chmod(const struct fs_server *server, int fd, mode_t mode);
