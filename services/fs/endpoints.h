/*
 * Sockets and FIFOs that have several names. The guest's kernel joins two ends only if they are one
 * inode to it, so all the names must lead to one node, which takes the name that was last used.
 */
#pragma once

#include <sys/stat.h>

#include "services/fs/server.h"

static inline bool fs_is_endpoint(mode_t mode)
{
	return S_ISSOCK(mode) || S_ISFIFO(mode);
}

/* The file of this node has another name too. */
void fs_endpoint_note_link(struct fs_server *server, const struct fs_node *node,
			   const struct stat *st);
/* The guest has made a file, whose inode number may be that of one that is gone. */
void fs_endpoint_note_new(struct fs_server *server, const struct stat *st);
/* If the file under this name has a node already, gives the name to that node. */
void fs_endpoint_follow(struct fs_server *server, struct fs_node *parent, const char *name,
			const struct stat *st);
