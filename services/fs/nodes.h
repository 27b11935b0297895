/*
 * The names that the guest has looked up, as a tree. A node is a parent and a name and holds no
 * descriptor, so any number of them fit any descriptor limit, and each can be written as a path.
 * Two hard links are two nodes, because the rules go by path; endpoints.h has the exception.
 */
#pragma once

#include "services/fs/ids.h"

#define FS_MAX_NODES 500000

struct fs_node {
	uint64_t id;
	struct fs_node *parent; /* NULL at the top of a share, and once the name is gone */
	char *name;
	struct fs_node *next_in_bucket;
	struct fs_share *share;	   /* NULL for the root that lists the shares */
	struct fs_handle *handles; /* each is open on the same host file */
	uint64_t lookups;	   /* references that the guest holds */
	uint32_t children;
	uint32_t type; /* S_IFMT bits */
	bool unlinked; /* by the guest, which therefore has no path to it cached */
	/* A directory that the guest has made, or a worktree that it has unlocked. */
	bool is_guests_own;
	bool is_watched; /* see host_changes.h */

	/* What the guest has cached, kept by cache.c. */
	uint64_t attr_stamp, data_stamp;
	uint64_t lease_end_ns, unsettled_end_ns;
	uint32_t lease_uid, bounced_pid;
	bool git_checks_owner;
};

struct fs_nodes {
	struct fs_ids ids;
	struct fs_node **buckets; /* by parent and name */
	size_t bucket_count;
	uint64_t hash_seed;
	uint32_t next_victim; /* a slot */
};

/* Frees every node, and leaves the table ready for use. */
void fs_nodes_clear(struct fs_nodes *nodes);

struct fs_node *fs_node_child(const struct fs_nodes *nodes, const struct fs_node *parent,
			      const char *name);
/*
 * The name must be vacant, and the caller counts the lookup. In a full table it takes the place of
 * a file that is not open, or returns NULL.
 */
struct fs_node *fs_node_add(struct fs_nodes *nodes, struct fs_node *parent, const char *name);
/* The two steps of that. NULL in a full table. */
struct fs_node *fs_node_new(struct fs_nodes *nodes, struct fs_share *share);
/* Leaves the node detached without memory, or if it would make a cycle. */
void fs_node_attach(struct fs_nodes *nodes, struct fs_node *node, struct fs_node *parent,
		    const char *name);

/* Takes a node's name away, if it has one. Its id lasts until the guest forgets it. */
void fs_node_detach(struct fs_nodes *nodes, struct fs_node *node);
/* Follows a rename that the host has made. The guest need not know either name. */
void fs_node_rename(struct fs_nodes *nodes, struct fs_node *from, const char *from_name,
		    struct fs_node *to, const char *to_name, bool exchange);
/* Drops lookups, which may be none, and frees the node and its ancestors as they become unused. */
void fs_node_forget(struct fs_nodes *nodes, struct fs_node *node, uint64_t lookups);
