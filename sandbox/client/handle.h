/*
 * A sandbox handle, and the map of the client's files. Each file calls only those that stand above
 * it here.
 */
#pragma once

#include <pthread.h>

#include "contracts/tree.h"
#include "sandbox/settings/answer.h"
#include "sandbox/settings/config.h"
#include "sandbox/state/keeper_proto.h"
#include "sandbox/state/store.h"

#define LINE_MAX_BYTES (ERROR_LINE_BYTES + 8)
/* For a keeper to answer. It is long because a pause waits for the disks. */
#define KEEPER_PATIENCE_NS (120 * NS_PER_S)
/* A guest that is paused for longer than this in the middle of a call fails it. */
#define AGENT_PATIENCE_NS (600 * NS_PER_S)

struct tinyvm {
	const tinyvm_context *context;
	struct store store;
	int console_fd;
	tinyvm_origin origin;
	bool next_is_main; /* it made the sandbox, and has yet to run a command in it */
	bool is_visit;	   /* it runs a stopped sandbox for the length of one copy */
	struct config_progress progress; /* of the start that is under way */

	pthread_mutex_t lock; /* guards the rest */
	pthread_cond_t news;
	bool has_reader;  /* one thread waits on watch_fd, and the others on `news` */
	int watch_fd;	  /* the keeper's events; -1 until someone needs them */
	int poll_fd;	  /* what tinyvm_fd gives: an epoll set with watch_fd in it; or -1 */
	pid_t keeper_pid; /* of the run that it follows, or 0 if that is not known */
	struct buf in;
	unsigned run;  /* counts the runs of the sandbox that it has followed */
	bool launched; /* it started this run */
	unsigned milestones;
	struct record facts;
	struct record warnings; /* each is a line of error_encode's, under KEEPER_ERROR_KEY */
	size_t warnings_taken;
	size_t agent_connects;
	size_t commands_running; /* of those, the ones not seen to end */
};

/* The now_ns() at which a time-out of the public calls is over; 0 for one that never is. */
static inline uint64_t deadline_after(int timeout_ms)
{
	return timeout_ms < 0 ? 0 : now_ns() + (uint64_t)timeout_ms * NS_PER_MS;
}

/* request.c: a line to the keeper, on a connection of its own. */

/* This one does not wait for a keeper that is preparing its files, but fails with EINPROGRESS. */
#define REQUEST_INSPECT "INSPECT\n"

/* Sends a line. Fails with ESRCH if the sandbox is stopped, ENOENT if there is none. */
int request_open(tinyvm *vm, const char *line, struct error *err);
/* Checks an answer line that has lost its newline. */
int request_check_answer(tinyvm *vm, const char *answer, struct error *err);
/* Both of the above, reading nothing past the answer. Returns the socket. */
int request(tinyvm *vm, const char *line, char answer[LINE_MAX_BYTES], struct error *err);
/* The same, where the answer is only a yes or a no. */
int request_order(tinyvm *vm, const char *line, struct error *err);
/* A connection on which the agent has been sent this frame. */
int request_agent(tinyvm *vm, const struct buf *frame, struct error *err);
/* An order to save the machine, which may take any time, and is not repeated. */
int request_save(tinyvm *vm, const char *line, struct error *err);

/* run_events.c: what the keeper tells of one run of the sandbox. */

/*
 * Follows the run that is under way, if there is one, and stores its number. Call it before
 * anything that can see the run end: afterwards there may be no one left to say how it did.
 */
int run_join(tinyvm *vm, unsigned *run, struct error *err);
/* Moves on to the run of the keeper that a new connection leads to, if that is a later one. */
void run_follow_peer(tinyvm *vm, int fd, unsigned *run);
/* Takes a socket on which a keeper will send its events, in place of any earlier one. */
int run_take_socket(tinyvm *vm, int fd, struct error *err);
int run_wait_launched(tinyvm *vm, struct error *err);
void run_forget(tinyvm *vm);
void run_note_time(tinyvm *vm, const char *key);
/* For a run that has ended: fails, with the cause, unless the disks have all that was written. */
int run_check_synced(tinyvm *vm, struct error *err);
/* A connection to the guest broke: says why that run ended, if it did. Returns -1. */
int run_explain_loss(tinyvm *vm, unsigned run, struct error *err);

/* handle.c */

/* A handle that has no name yet. */
tinyvm *handle_new(const tinyvm_context *context, struct error *err);

static inline void handle_close(tinyvm **vm)
{
	tinyvm_close(*vm);
}

#define AUTO_HANDLE __attribute__((cleanup(handle_close)))

static inline tinyvm *handle_take(tinyvm **vm)
{
	tinyvm *taken = *vm;

	*vm = NULL;
	return taken;
}

/* secrets.c */

/* Adds to a keeper's request the secrets that may be absent, and are. */
void secrets_list_absent(const tinyvm_context *context, const struct spec *spec,
			 struct record *request);
/* If there will be a broker, sets *fd to a pipe that holds the secrets' values and proxy settings.
 */
int secrets_open(const tinyvm_context *context, const struct spec *spec, int *fd,
		 struct error *err);

/* launch.c: starts a keeper. These are the public calls of like names, for resolved settings. */

tinyvm *launch_new(const tinyvm_config *config, unsigned flags, struct error *err);
tinyvm *launch_new_stopped(const tinyvm_config *config, struct error *err);
int launch_again(tinyvm *vm, const tinyvm_config *changes, unsigned flags, struct error *err);
/* Boots a stopped sandbox, with no network, for this handle alone. To others it stays stopped. */
int launch_visit(tinyvm *vm, struct error *err);

/* logs.c */

enum {
	LOG_FOLLOW = 1,
	LOG_WITH_SIZES = 2,  /* the entries of type TINYVM_RESIZED too */
	LOG_WITH_PAUSES = 4, /* and a NULL entry whenever it has to wait for more */
};

int logs_read_all(tinyvm *vm, unsigned flags, tinyvm_log_fn *each, void *context,
		  struct error *err);

/* inventory.c */

/* As tinyvm_inspect. */
int inventory_describe(tinyvm *vm, struct record *facts, struct error *err);
/* The directory that a sandbox with these settings has as its workspace. False if it has none. */
bool inventory_find_project(const tinyvm_config *settings, char directory[PATH_MAX]);
/* Adds the CPUs and the memory to a description that lacks them. */
void inventory_add_defaults(struct record *facts);

/* snapshot.c */

/* As tinyvm_fork, for resolved settings. */
int snapshot_fork(tinyvm *vm, const char *const *names, size_t count, const tinyvm_config *config,
		  tinyvm **clones, struct error *err);

/* transfer.c: a connection on which the agent sends or takes something in bulk. */

struct transfer {
	struct tree_copy copy;
	struct buf in;
	unsigned run;
	tinyvm_progress_fn *progress; /* optional, and set by the caller */
	void *context;
};

int transfer_begin(tinyvm *vm, struct transfer *transfer, uint16_t type, const char *guest_path,
		   const char *source_name, struct error *err);
/* Call it after a begin, whether or not that succeeded. Returns how many entries were left out. */
int transfer_end(tinyvm *vm, struct transfer *transfer, bool succeeded, struct error *err);

/* tar.c */

/* Has tinyvm-tar carry out a transfer that has begun. `root_name` is NULL to unpack the archive. */
int tar_run(tinyvm *vm, struct transfer *transfer, int archive_fd, const char *root_name,
	    struct error *err);

/* agent_call.c: a question to the agent, and its answers. */

struct agent_call {
	tinyvm *vm;
	int fd;
	unsigned run;
	uint64_t patience_ns;
	struct buf in;
};

/* Sends the first frame. A sandbox that is gone gives ESRCH, to leave ENOENT to the guest. */
int agent_call_begin(struct agent_call *call, tinyvm *vm, const struct buf *frame,
		     uint64_t timeout_ms, struct error *err);
/*
 * Waits until a now_ns() deadline, or with 0 for ever, for the next frame. Returns 1 with it, or 0
 * at the deadline. The agent's ERROR becomes our error.
 */
int agent_call_poll(struct agent_call *call, struct frame *frame, uint64_t deadline_ns,
		    struct error *err);
/* 1 with the next frame of this type, or 0 at DONE. It fails if the agent stalls. */
int agent_call_next(struct agent_call *call, uint16_t type, struct frame *frame, struct error *err);
int agent_call_await_done(struct agent_call *call, struct error *err);
/* Sends all of `out`, which it leaves empty. */
int agent_call_send(struct agent_call *call, struct buf *out, struct error *err);
/* Returns -1, with EPROTO. */
int agent_call_garbled(const char *what, struct error *err);
void agent_call_end(struct agent_call *call);
#define AUTO_AGENT_CALL __attribute__((cleanup(agent_call_end)))

/* files.c */

/* Sends one of the FILE_ frames, with the user and the directory that the config gives. */
int files_begin(struct agent_call *call, tinyvm *vm, uint16_t type, struct file_request fields,
		const tinyvm_config *config, struct error *err);
