/* The files and directories that the guest has open. Each holds a host descriptor. */
#pragma once

#include <sys/stat.h>

#include "services/fs/server.h"

struct fs_handle {
	uint64_t id;
	int fd;
	dev_t device;
	ino_t inode;
	int change_verdict; /* 0 or a negative errno value, as of the open: the name may go */
	bool writes;
	struct fs_node *node;
	struct fs_handle *next; /* of the same node */
	struct fs_listing *listing;
	struct buf merged_names; /* of a directory that has shadows */
};

static inline bool fs_handles_full(const struct fs_server *server)
{
	return server->handles.count >= server->handles.limit;
}

/* Takes *fd, unless it returns NULL. */
struct fs_handle *fs_handle_add(struct fs_server *server, struct fs_node *node, int *fd,
				const struct stat *st, int change_verdict);
/* May free the node too. */
void fs_handle_close(struct fs_server *server, struct fs_handle *handle);
/* Leaves the nodes dangling, so clear those next. */
void fs_handles_clear(struct fs_server *server);

/*
 * Whether a node can stand for the file now found under its name. It follows a file that the host
 * replaces, except while the guest has the old one open: the two must not share a page cache.
 */
bool fs_node_can_be(const struct fs_node *node, const struct stat *st);
