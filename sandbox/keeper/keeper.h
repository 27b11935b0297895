/*
 * tinyvm-keeper owns one VM: its lock, files, listeners and log, and the processes that run it.
 * It has one thread, and this is the map of its files. It trusts neither the guest nor its helpers.
 */
#pragma once

#include "common/loop.h"
#include "common/monitor_proto.h"
#include "sandbox/settings/config.h"
#include "sandbox/state/journal.h"
#include "sandbox/state/keeper_proto.h"
#include "sandbox/state/saved_machine.h"

/* A confined process. Of its stderr lines, the last that is not a warning explains its death. */
struct child {
	const char *name;
	pid_t pid; /* 0 if it is not running */
	int stderr_fd;
	struct buf line;
	struct error last;
};

/* The descriptors that go to the monitor with its config. */
struct launch {
	struct monitor_config config;
	int fds[MONITOR_MAX_DISKS + 12];
	size_t fd_count;
};

struct keeper {
	struct loop loop;
	tinyvm_record request;
	tinyvm_config config;
	tinyvm_record label; /* of the image */
	const char *prefix;
	struct store store;
	struct claim claim;
	struct journal journal;

	bool bare;	 /* there is no agent */
	bool restarted;	 /* it existed before this start */
	bool persistent; /* its disk and settings outlive it */
	bool needs_sync; /* the guest writes to something that outlives it */

	/* It goes on from a saved machine: its own, or with `cloned` a snapshot. */
	bool restored, cloned;
	struct store origin;
	tinyvm_record manifest;

	enum {
		BOOTING,
		RUNNING,
		STOPPING,
		ENDED
	} state;
	bool was_ready;
	bool paused, pause_wanted;
	bool saving, asleep;
	bool owned;	       /* it stops when the owner's socket closes */
	bool stops_when_idle;  /* it stops with its last session */
	size_t agent_connects; /* ever; each can have started at most one session */
	size_t sessions;       /* that the guest says are running */
	size_t inherited;      /* those of them that a clone has from its parent */
	uint64_t started_ns;   /* since the epoch */

	struct child monitor;
	int monitor_fd;
	/* How it is ending, once something has decided. */
	const char *reason;
	struct error cause;
	tinyvm_record facts; /* sent with the end */
};

extern struct keeper keeper;

/* life.c: the VM's states. */

void life_begin(void);
void life_ready(void);
void life_stop(uint64_t grace_ms);
/* Ends it without the guest's help. The first reason and cause given are the ones reported. */
void life_end(const char *reason, const struct error *cause);
void life_set_paused(bool paused);
/* After the loop: settles the files, reports the end, and waits for the other processes. */
void life_finish(void);

/* storage.c: the sandbox's directory and disks. */

/* Chooses the name, takes the lock, and for a restart loads the stored settings. */
int storage_claim(struct error *err);
int storage_add_disks(struct launch *launch, struct error *err);
/* Tells the agent how large the root file system is to be. */
void storage_describe(struct buf *setup);
int storage_store_settings(struct error *err);
/* A file with no name, beside the sandbox's others. */
int storage_open_scratch(struct error *err);
/* The root disk's image, which stays the keeper's, and its size. */
int storage_image(uint64_t *size_bytes);
/* What tells whether the extra disks have changed since. Fails if the guest can write one. */
int storage_describe_disks(tinyvm_record *manifest, struct error *err);
/* Once nothing writes the disks: keeps or deletes the directory, and gives up every lock. */
void storage_release(const tinyvm_record *outcome);

/* save.c: snapshots and hibernation. */

/* Takes the client's socket, and answers it in the end. `directory` is among the snapshots. */
void save_begin(enum saved_kind kind, const char *directory, int client_fd);
/* The monitor has done its part, or failed with an errno value. */
void save_written(int failure);
/* After the loop. */
void save_abandon(void);

/* restore.c */

/* Finds the saved machine that it starts from, if there is one, and takes its settings. */
int restore_prepare(struct error *err);
/* The last use of the saved machine's files by name. */
int restore_attach(struct launch *launch, struct error *err);
/* The monitor has accepted it. */
void restore_go_on(void);

/* resume.c: keeps a hibernation until the guest that was restored from it is known to work. */

/* True from the start of a hibernated sandbox until it is ready. */
bool resume_is_under_way(void);
/* Whether the hibernation is still there, to be resumed again if this attempt fails. */
bool resume_can_be_retried(void);
void resume_link_opened(void);
void resume_write_held(void);
/* Deletes the hibernation and lets the guest write. A failure ends the VM. */
int resume_commit(void);

/* idle.c: --idle-pause. */

int idle_attach(struct launch *launch, struct error *err);
/* The monitor finds the guest idle; and then its agent does, with so many clients attached. */
void idle_suspected(void);
void idle_confirmed(uint32_t client_count);
/* Something has passed on the link, which the monitor does not count. */
void idle_interrupt(void);

/* monitor.c: the keeper's side of the monitor. */

int monitor_spawn(struct error *err);
int monitor_launch(struct error *err);
/* Returns the index of a descriptor, which the launch now owns; -1 for -1. */
int launch_add_fd(struct launch *launch, int fd);
/* The descriptor, or -1, stays the caller's. */
void monitor_send(struct monitor_message message, int fd);

/* network.c */

int network_attach(struct launch *launch, struct error *err);
void network_describe(struct buf *setup);
bool network_is_tap(void);

/* shares.c */

int shares_attach(struct launch *launch, struct error *err);
void shares_describe(struct buf *setup);

/* egress.c: the broker. */

/* The option that tells tinyvm-net of it; NULL if this sandbox has none. */
const char *egress_net_option(void);
/* Starts it, if need be, and sets *net_fd to tinyvm-net's socket to it. */
int egress_attach(int *net_fd, struct error *err);
int egress_await_start(struct error *err);
/* The guest's placeholders and CAs. */
int egress_describe(struct buf *setup, struct error *err);
int egress_allow(const char *rule, struct error *err);
/* Copies the broker's state, if there is any, into a snapshot. Sets errno. */
int egress_save(int dir_fd);
/* Takes its last decisions. */
void egress_finish(void);

/* ports.c: published ports. They are bound at once, and served once the agent is ready. */

int ports_attach(struct error *err);
/* Returns the URL. */
const char *ports_publish(const char *text, struct error *err);
void ports_open(void);
void ports_close(void);
/* The connection that waits under a ticket, now the caller's; or -1. */
int ports_redeem(uint32_t ticket);
void ports_describe(tinyvm_record *record);

/* console.c */

int console_attach(struct launch *launch, struct error *err);
/* Adds the last lines to the facts. Returns the kernel's reason for a panic, or "". */
const char *console_finish(void);

/* guest.c: connections that the guest makes, the agent's link among them. */

void guest_dial(uint32_t host_port, uint32_t guest_port);
/* Reads what the link holds now. */
void guest_catch_up(void);
void guest_shut_down(uint64_t grace_ms);
void guest_resumed(void);
void guest_ask_idle(void);
/* What the link has told so far, for the keeper that takes it up again. */
void guest_save(tinyvm_record *manifest);
void guest_restore(const tinyvm_record *manifest);
/* Takes nothing more from the link. */
void guest_hang_up(void);
void guest_forward(uint32_t ticket, uint16_t port);
void setup_put(struct buf *setup, const char *key, const char *value);

/* control.c: the control socket. */

int control_listen(struct error *err);
/* Answers the clients that wait for a change of state. */
void control_state_changed(void);
void control_close(void);

/* events.c: the owner and the other watchers. */

/* Takes the socket, and sends the greeting and the past events in one piece. Frees the greeting. */
void events_add_watcher(int fd, struct buf *greeting);
/* `record` may be NULL. Every event but a warning is replayed to later watchers. */
void events_send(uint16_t type, const tinyvm_record *record);
void events_warn(const char *text);
/* A line in the log. */
void events_remark(const char *format, ...) PRINTF_LIKE(1);
void events_log(uint16_t type, struct reader payload);

/* child.c */

/* Appends "--KEY", "VALUE" to `words` for each value of a setting. */
void child_add_options(struct buf *words, const char *key);
/*
 * Its arguments are the strings in `words`, which may be NULL, and its descriptors from 3 on are
 * `fds`. If it dies before the end, so does the VM.
 */
int child_start(struct child *child, const char *program, const struct buf *words, const int *fds,
		size_t fd_count, struct error *err);
/* Reaps those that have exited; with `all`, waits for every one, killing any that lingers. */
void children_reap(bool all);
/* Makes sure that this one can do no more. */
void child_kill(struct child *child);
void children_check_landlock(void);
void children_describe(tinyvm_record *record);
/* Reads what it has written to stderr so far. */
void child_catch_up(struct child *child);
