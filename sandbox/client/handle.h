/* What the library's files share about a sandbox handle. */
#pragma once

#include <pthread.h>

#include "sandbox/settings/config.h"
#include "sandbox/state/keeper_proto.h"
#include "sandbox/state/store.h"

#define LINE_MAX_BYTES 512
/* For a keeper to answer. It is long because a pause waits for the disks. */
#define KEEPER_PATIENCE_NS (120 * NS_PER_S)

struct tinyvm {
	struct store store;
	int console_fd;
	bool created; /* by this handle, whose first command is then the main one */

	pthread_mutex_t lock; /* guards the rest */
	pthread_cond_t news;
	bool has_reader;  /* one thread waits on watch_fd, and the others on `news` */
	int watch_fd;	  /* the keeper's events; -1 until someone needs them */
	int poll_fd;	  /* what tinyvm_fd gives: an epoll set with watch_fd in it; or -1 */
	pid_t keeper_pid; /* of the run that it follows, or 0 if that is not known */
	struct buf in;
	unsigned run;  /* counts the runs of the sandbox that it has followed */
	bool launched; /* it started this one */
	unsigned milestones;
	tinyvm_record facts, warnings;
	size_t warnings_taken;
	size_t agent_connects;
	size_t commands_running; /* of those, the ones not seen to end */
};

/* watch.c: the keeper's events. */

/*
 * Follows the run that is under way, if there is one, and stores its number. Call it before
 * anything that can see the run end: afterwards there may be no one left to say how it did.
 */
int watch_join(tinyvm *vm, unsigned *run, struct error *err);
/* Moves on to the run of the keeper that a new connection leads to, if that is a later one. */
void watch_follow_peer(tinyvm *vm, int fd, unsigned *run);
/* Takes a socket on which a keeper will send its events, in place of any earlier one. */
int watch_take_socket(tinyvm *vm, int fd, struct error *err);
int watch_wait_launched(tinyvm *vm, struct error *err);
void watch_forget(tinyvm *vm);
void watch_note_time(tinyvm *vm, const char *key);
/* A connection to the guest broke: says why that run ended, if it did. Returns -1. */
int watch_explain_loss(tinyvm *vm, unsigned run, struct error *err);

/* request.c: the control socket. */

/* Sends a line. Fails with ESRCH if the sandbox is stopped, ENOENT if there is none. */
int request_open(tinyvm *vm, const char *line, struct error *err);
/* Checks an answer line that has lost its newline. */
int request_check_answer(tinyvm *vm, const char *answer, struct error *err);
/* Both of the above, reading nothing past the answer. Returns the socket. */
int request(tinyvm *vm, const char *line, char answer[LINE_MAX_BYTES], struct error *err);
/* A connection on which the agent has been sent this frame. */
int request_agent(tinyvm *vm, const struct buf *frame, struct error *err);
/* An order to save the machine, which may take any time, and is not repeated. */
int request_save(tinyvm *vm, const char *line, struct error *err);

/* inventory.c */

/* The names of the sandboxes or the snapshots. */
int inventory_list(struct store *store, tinyvm_record *names, struct error *err);
/* Adds the CPUs and the memory to a description that lacks them. */
void inventory_add_defaults(tinyvm_record *facts);

/* snapshot.c */

/* Deletes the debris of saves, and lists it under "removed", if that is not NULL. */
void snapshot_collect(const struct store *home, tinyvm_record *removed);
/* The settings that a clone will have. `whole` starts empty. */
int snapshot_settings(const struct store *home, const tinyvm_config *given, tinyvm_config *whole,
		      struct error *err);

/* bookmark.c: how far a client had read a session when its sandbox was hibernated. */

void bookmark_keep(const struct store *store, uint32_t session, uint64_t offset);
/* Session 0 becomes the oldest that has one. False if there is none. */
bool bookmark_find(const struct store *store, uint32_t *session, uint64_t *offset);
void bookmark_drop(const struct store *store, uint32_t session);

/* access.c */

/* If there will be a broker, sets *fd to a pipe that holds the secrets' values and proxy settings.
 */
int access_open_values(const tinyvm_config *config, int *fd, struct error *err);
