/*
 * Tells the keeper which paths the host has changed, so that the guest's init can raise inotify
 * events for them. It watches the directories that the guest has looked up, on a thread of its own.
 */
#pragma once

#include "common/buf.h"
#include "services/fs/nodes.h"

/* The user's editor needs the host's watches too. */
#define FS_MAX_WATCHES 16384

struct fs_server;

struct fs_host_changes {
	int report_fd;	/* -1 if nobody wants to know */
	int inotify_fd; /* -1 until the first watch */
	size_t watch_count;
	struct buf node_ids; /* by watch descriptor */
	/* Hashes of the names that the guest has just changed, which the host reports too. */
	struct buf own_changes;
	uint64_t own_changes_end_ns;
};

/* The caller holds the server's lock, in both. */
void fs_host_changes_watch(struct fs_server *server, struct fs_node *node);
void fs_host_changes_ignore(struct fs_server *server, const struct fs_node *directory,
			    const char *name);
