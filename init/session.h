/*
 * A session is a command that the agent owns, with its recent output. Clients come and go.
 *
 * The client that started it, until it detaches, is the owner: it loses no byte, so the command
 * waits for it. Everyone else, the log included, is skipped forward rather than waited for.
 * After a hibernation, the first client to attach takes the owner's place.
 */
#pragma once

#include <sys/queue.h>

#include "common/frame.h"
#include "common/loop.h"
#include "common/term_modes.h"
#include "init/process.h"
#include "init/replay.h"

/* With its header, a frame of output fills one vsock packet. */
#define OUTPUT_FRAME_BYTES (FRAME_DATA_BYTES - FRAME_HEADER_BYTES)

/* All that a session knows of a client. */
struct session_reader {
	/* Sends what is due and obeys what has arrived. True if anything moved. It may leave. */
	bool (*pump)(struct session_reader *reader);
	/* Has it leave at once. */
	void (*drop)(struct session_reader *reader);
	uint64_t offset; /* of the next output that it gets */
	LIST_ENTRY(session_reader) in_session;
};

struct session {
	uint32_t id, flags;
	enum {
		SESSION_STARTING,
		SESSION_RUNNING,
		SESSION_DRAINING, /* the command has exited; its last output is still in the pipes
				   */
		SESSION_ENDED,
	} state;
	struct process process;
	struct buf argv; /* strings, cut at 4 KiB */
	uint32_t argc;
	uint64_t started_ns; /* since the epoch */
	size_t drain_bytes[2];
	uint32_t status, signal, exit_flags;
	struct error *failure; /* why the command could not be run */
	struct loop_timer killer;
	bool was_signalled; /* the killer's next step is SIGKILL */

	struct session_reader *owner;
	/* It has lost its owner without a word, and keeps the output from owed_offset on for now.
	 */
	struct loop_timer orphaned;
	uint64_t owed_offset;
	LIST_HEAD(, session_reader) readers;
	TAILQ_ENTRY(session) in_all;

	struct buf input;
	bool input_ended;
	uint8_t last_input;
	struct winsize window;
	struct loop_timer redraw;
	struct term_modes modes;

	uint64_t log_offset, log_paid_until_ns;
	struct replay replay;
};

/* log.c: what the keeper is told, for the sandbox's log. */

void log_started(const struct session *session);
/* For a session on a terminal: the size that it has now. */
void log_window(const struct session *session);
/* False if some output has to wait. */
bool log_output(struct session *session);
void log_ended(struct session *session);
void put_exit_fields(struct buf *out, const struct session *session);

/* session.c */

struct session *session_start(const struct command *command, struct error *err);
/* Id 0 means the oldest that runs, or else the last that ended. */
struct session *session_find(uint32_t id);
/* Appends a SESSION frame for each. */
void session_describe_all(struct buf *out);
/* After any change: moves input and output along. It may free the session and its clients. */
void session_pump(struct session *session);
void session_signal(struct session *session, int signal);
void session_resize(struct session *session, struct winsize window, bool force_redraw);
/* Its owner is gone without detaching. */
void session_orphan(struct session *session, uint64_t owed_offset);
/* A restore has cut off every client. With `they_return`, owners' output waits a while. */
void session_drop_clients(bool they_return);
/* False if a client waits for a command's end, or a time-out runs. */
bool session_all_waiting(uint32_t *client_count);
void session_reaped(pid_t pid, int wait_status);
void session_log_all(void);
void session_hang_up_terminals(void);
/* Signals the main command alone, and not its children. False if it does not run. */
bool session_signal_main(int signal);
bool session_has_clients(void);

/* client.c: a connection from the host. */

struct client;
/* Takes a client's first frame. True if a child of init has taken the connection over. */
typedef bool client_serve_fn(struct client *client, struct frame *request);

struct client {
	int fd;
	struct buf in, out;
	client_serve_fn *serve;
	struct session *session; /* NULL until it has joined one */
	struct session_reader reader;
	uint32_t flags;
	uint32_t unacknowledged_bytes;
	bool greeted;
	bool closing; /* `out` holds its last frame */
};

void client_create(int fd, client_serve_fn *serve);
void client_join(struct client *client, struct session *session);
