/* The file server: FUSE requests in, replies out, both in plain buffers. */
#pragma once

#include <pthread.h>

#include "common/fs_proto.h"
#include "contracts/checkpoint.h"
#include "contracts/fs_rules.h"
#include "services/fs/host_changes.h"
#include "services/fs/nodes.h"

#define FS_MAX_HANDLES 65536
#define FS_MAX_ENDPOINTS 256
/* Of a path beneath its share. More than PATH_MAX, since the guest counts from any directory. */
#define FS_MAX_PATH_BYTES (4 * PATH_MAX)
/* A rename looks at all that it moves. Past these it gives EXDEV, and `mv` copies instead. */
#define FS_MAX_MOVE_DEPTH 48
#define FS_MAX_MOVE_ENTRIES 1000000
/* Descriptors that are kept back from handles, for the shares and for the request in hand. */
#define FS_RESERVED_FDS (FS_MAX_SHARES + FS_MAX_MOVE_DEPTH + 16)

struct fs_share {
	int fd;
	const char *host_path;
	int shadow_fd;	   /* the top of its shadows, or -1 while it has none */
	char *shadow_root; /* what a checkpoint calls that */
	dev_t device;
	ino_t refused_inode; /* of what has taken its path, and will not be served */
	bool read_only;
	struct fs_match match;
	struct fs_node
		top; /* its id depends only on the share's number, so it outlasts a restore */
};

/* A socket or a FIFO that has several names. */
struct fs_endpoint {
	uint64_t node_id;
	dev_t device;
	ino_t inode;
};

/* Which guest users have been asking, kept by cache.c. */
struct fs_callers {
	uint32_t last_uid, streak;
	uint32_t caching_uid;
	uint64_t caching_seen_ns;
};

struct fs_sync {
	int fd; /* -1 if there is none */
	bool only_data;
};

struct fs_server {
	struct fs_rules rules;
	struct fs_share shares[FS_MAX_SHARES];
	size_t share_count;
	bool has_true_owners; /* see owners.h */
	struct fs_node root;
	struct fs_nodes nodes;
	struct fs_ids handles;
	struct fs_callers callers;
	struct fs_endpoint endpoints[FS_MAX_ENDPOINTS]; /* the latest */
	size_t endpoint_count;				/* ever */
	int handover_fd;				/* or -1 */
	uint64_t next_look_ns;				/* at the shares' paths */
	int own_fds;					/* /proc/self/fd */
	int worktree_lock_fd;				/* see worktrees.h */
	int shadows_fd;					/* of all shares, or -1 */
	struct checkpoint checkpoint;			/* its descriptor is -1 if there is none */
	struct buf touched;				/* see recorder.c */
	struct fs_host_changes host_changes;
	pthread_mutex_t lock; /* shared with the thread of host_changes.c */
	/* The reply just made should not reach the guest before this now_ns(), or 0. */
	uint64_t hold_until_ns;
	/* The reply just made is that of a sync, which the caller has yet to carry out. */
	struct fs_sync due_sync;
	char paths[2][FS_MAX_PATH_BYTES];
};

/* Modes are used as the guest gives them, so the process should have a umask of 0. */
struct fs_server *fs_server_new(struct error *err);
void fs_server_free(struct fs_server *server);

/* Add rules first. The descriptor and the path stay the caller's, and must outlive the server. */
int fs_server_add_share(struct fs_server *server, int fd, const char *host_path, bool read_only,
			enum fs_guards guards, struct error *err);

/*
 * Carries out one request, which may be any bytes, and returns the size of the reply. That is 0
 * only if there is no room for a fuse_out_header. Neither buffer need be aligned.
 */
size_t fs_server_handle(struct fs_server *server, const void *request_data, size_t request_bytes,
			void *reply, size_t reply_room_bytes);
