/* The sending half of the device's socket, which the server shares with the threads that sync. */
#pragma once

#include <linux/fuse.h>
#include <pthread.h>
#include <stdatomic.h>

#include "services/fs/server.h"

/* Any more are carried out in place, and hold up the other requests. */
#define FS_MAX_SYNCS 16

struct fs_sync_job {
	struct fs_sender *sender; /* NULL if this slot has no thread */
	pthread_t thread;
	atomic_bool is_done;
	struct fs_sync sync;
	struct fuse_out_header reply;
};

struct fs_sender {
	int fd;
	pthread_mutex_t lock;
	struct fs_sync_job jobs[FS_MAX_SYNCS];
};

/* Sends whole replies. Sets errno. */
int fs_send(struct fs_sender *sender, const void *replies, size_t size_bytes);
/* Sends the reply, with the result, once the sync has ended. The file may be closed meanwhile. */
void fs_send_after_sync(struct fs_sender *sender, struct fs_sync sync,
			struct fuse_out_header reply);
/* Returns when every such reply has been sent. */
void fs_await_syncs(struct fs_sender *sender);
