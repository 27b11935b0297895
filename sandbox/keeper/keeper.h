/*
 * tinyvm-keeper owns one VM: its lock, files, listeners and log, and the processes that run it.
 * It has one thread, and trusts neither the guest nor its helpers. This is the map of its files,
 * each of which calls only those that stand above it here.
 */
#pragma once

#include "common/loop.h"
#include "common/monitor_proto.h"
#include "sandbox/keeper/transitions.h"
#include "sandbox/settings/config.h"
#include "sandbox/state/journal.h"
#include "sandbox/state/keeper_proto.h"
#include "sandbox/state/saved_machine.h"

/* How the machine comes to run. */
enum start {
	START_NEW,
	START_AGAIN,  /* a stopped sandbox boots */
	START_CLONE,  /* a new sandbox goes on from a snapshot */
	START_RESUME, /* a hibernated sandbox goes on */
	START_BARE,   /* a new machine that has no agent */
	START_LATER,  /* a new sandbox is only stored */
	START_VISIT,  /* a stopped sandbox boots for one copy, which changes only its disk */
};

enum lifetime {
	UNTIL_OWNER_LEAVES,
	UNTIL_STOPPED,
	UNTIL_LAST_SESSION_ENDS,
};

struct keeper {
	struct loop loop;
	struct record request;
	tinyvm_config config; /* as it is stored */
	struct spec spec;     /* the same, parsed */
	struct record label;  /* of the image */
	const char *prefix;
	struct store store;
	struct claim claim;
	struct journal journal;

	/* These are settled before the machine runs. */
	enum start start;
	bool is_warm;		/* it boots by restoring a template */
	bool persistent;	/* its disk and settings outlive it */
	bool needs_sync;	/* the guest writes to something that outlives it */
	struct store origin;	/* the saved machine that it goes on from, if any */
	struct record manifest; /* of that */

	enum state state; /* only machine.c changes it */
	enum lifetime lifetime;
	uint64_t started_ns, ready_ns; /* since the epoch; 0 until then */
	size_t agent_connects;	       /* ever; each can have started at most one session */
	size_t sessions;	       /* that the guest says are running */
	size_t inherited;	       /* those of them that a clone has from its parent */

	/* How it is ending, once something has decided. */
	uint64_t grace_ms;
	const char *reason;
	struct error cause;
	bool guest_is_down;  /* it has said that its disks are clean */
	int lost_writes;     /* why the host failed a write to a disk that is kept; or 0 */
	struct record facts; /* sent with the end */
};

extern struct keeper keeper;

static inline bool keeper_is_bare(void)
{
	return keeper.start == START_BARE;
}

/* The sandbox existed before this keeper. */
static inline bool keeper_is_restart(void)
{
	return keeper.start == START_AGAIN || keeper.start == START_RESUME ||
	       keeper.start == START_VISIT;
}

/* The machine goes on from a saved one, and does not boot. */
static inline bool keeper_is_restore(void)
{
	return keeper.start == START_CLONE || keeper.start == START_RESUME;
}

/* As `inspect` and the outcome give it. */
static inline const char *keeper_start_name(void)
{
	if (keeper_is_restore())
		return keeper.start == START_CLONE ? "clone" : "resume";
	return keeper.is_warm ? "warm" : "cold";
}

/* Appends a key and its value as two strings, unless the value is NULL. */
static inline void put_pair(struct buf *out, const char *key, const char *value)
{
	if (!value)
		return;
	buf_put_string(out, key);
	buf_put_string(out, value);
}

static inline void put_pairs(struct buf *out, const char *key, struct texts values)
{
	for (size_t i = 0; i < values.count; i++)
		put_pair(out, key, values.items[i]);
}

/* machine.c: moves the state by the table in transitions.c. */

struct machine_hooks {
	void (*entered)(enum state from); /* after each move; it may raise further events */
	void (*settled)(void);		  /* after a move and all that followed from it */
};

/* Starts over, in STATE_STARTING. */
void machine_init(const struct machine_hooks *hooks);
enum verdict machine_judge(enum event event);
/* An event that has to wait is raised again after each move. */
void machine_raise(enum event event);
/* Raises EVENT_STOP or EVENT_ABANDON. The first grace that is given counts. */
void machine_stop(enum event event, uint64_t grace_ms);
/* Whether it is stopping, or will as soon as it can. */
bool machine_is_stopping(void);
/* Raises EVENT_HALT. The first reason and cause that are given are the ones reported. */
void machine_halt(const char *reason, const struct error *cause);

/* events.c: tells the owner and the other watchers, and writes the log. */

/*
 * Takes the socket, and sends the greeting and the past events in one piece. Frees the greeting.
 * `left`, which may be NULL, is called when the watcher has closed its end.
 */
void events_add_watcher(int fd, struct buf *greeting, void (*left)(void));
/* `record` may be NULL. Every event but a warning is replayed to later watchers. */
void events_send(uint16_t type, const struct record *record);
/* Tells the owner, if it asked, how far the image's copy is. False if the owner has gone. */
bool events_progress(uint64_t done_bytes, uint64_t total_bytes);
void events_warn(const struct error *warning);
/* A line in the log. */
void events_remark(const char *format, ...) PRINTF_LIKE(1);
void events_log(uint16_t type, struct reader payload);

/* Tells listeners of the state, if it has changed. */
void events_announce(const char *state);

/* child.c: the confined processes. */

/* Of its stderr lines, the last that is not a warning explains its death. */
struct child {
	bool is_muted; /* its warnings are dropped */
	/* Optional. Without it, a child that dies before the end takes the VM with it. */
	void (*died)(struct error *cause);
	/* Optional, and asked first. True if it has started another in this one's place. */
	bool (*replace)(int wait_status);
	const char *name;
	pid_t pid; /* 0 if it is not running */
	int stderr_fd;
	struct buf line;
	struct error last;
};

/* Its arguments are the strings in `words`, which may be NULL. Its descriptors from 3 on are `fds`.
 */
int child_start(struct child *child, const char *program, const struct buf *words, const int *fds,
		size_t fd_count, struct error *err);
/* Reads what it has written to stderr so far. */
void child_catch_up(struct child *child);
/* Makes sure that this one can do no more. */
void child_kill(struct child *child);
/* Reaps those that have exited; with `all`, waits for every one, killing any that lingers. */
void children_reap(bool all);
/* Each that was ever started, and NULL after the last. */
const struct child *child_at(size_t index);
void children_check_landlock(void);
void children_describe(struct record *record);

/* monitor.c: the monitor's process, and the socket to it. */

extern struct monitor {
	struct child child;
	int fd;
} monitor;

/* The descriptors that go to the monitor with its config. */
struct launch {
	struct monitor_config config;
	int fds[MONITOR_MAX_DISKS + 15];
	size_t fd_count;
	bool initrd_is_joined; /* from several files, in memory */
};

/* `readable` is called when the monitor has sent a message. */
int monitor_spawn(loop_fd_fn *readable, struct error *err);
/* After its death, starts another in its place. */
int monitor_respawn(struct error *err);
/* Sends the monitor its first message. */
int monitor_launch(const struct launch *launch, struct error *err);
void launch_close(struct launch *launch);
/* Returns the index of a descriptor, which the launch now owns; -1 for -1. */
int launch_add_fd(struct launch *launch, int fd);
/* The descriptor, or -1, stays the caller's. */
void monitor_send(struct monitor_message message, int fd);
/* A message that has only its type. */
void monitor_order(enum monitor_type type);

/* template_maker.c */

struct template_plan {
	struct monitor_config config;
	int kernel_fd, initrd_fd;
};

/* Keeps of a sandbox's machine only what its kernel sees while it boots. Padding becomes zero. */
void template_describe(const struct monitor_config *sandbox, struct monitor_config *blank);
/* Writes the template to an empty file. It takes as long as a boot. A deadline of 0 is none. */
int template_make(const struct template_plan *plan, int file_fd, uint64_t deadline_ns,
		  struct error *err);
/* Moves to where the monitor reads or writes the state. Sets errno. */
int template_seek_state(int fd, uint64_t memory_bytes);

/* warm.c: warm starts. None of this can fail a start. */

/* Last, once the launch is complete: turns it into a template's restore, if there is one. */
void warm_attach(struct launch *launch);
/* Whether killing the monitor would start a cold boot in its place. */
bool warm_may_fall_back(void);
void warm_link_opened(void);
void warm_guest_ready(void);
/* After the loop, and then after the other processes have gone. */
void warm_settle(void);
void warm_finish(void);

/* link.c: the connection that the guest's init opens to us. */

/* Takes our end of it, on which `setup` is sent first. `take` is given each frame of the guest's.
 */
void link_attach(int fd, const struct buf *setup, void (*take)(struct frame *frame));
/* Reads what the link holds now. */
void link_catch_up(void);
/* Takes nothing more from the link. */
void link_hang_up(void);
/* How much of the link has been read, in whole frames. */
uint64_t link_taken_bytes(void);
/* `question` is that of the guest's ASK_TIME, or 0. */
void link_send_time(uint64_t question);
void link_ask_idle(void);
/* As tinyvm-fs has sent them. A guest that is not reading loses them. */
void link_send_host_changes(const char *paths, size_t size_bytes);
void link_shut_down(uint64_t grace_ms);
void link_forward(uint32_t ticket, uint16_t port);

/* storage.c: the sandbox's directory and disks. */

/* Chooses the name, takes the lock, and for a restart loads the stored settings. */
int storage_claim(struct error *err);
/* For START_LATER: stores the disk and the settings. */
int storage_create(struct error *err);
int storage_add_disks(struct launch *launch, struct error *err);
/* Tells the agent how large the root file system is to be. */
void storage_describe(struct buf *setup);
int storage_store_settings(struct error *err);
/* A file with no name, beside the sandbox's others. */
int storage_open_scratch(struct error *err);
/* The root disk's image, which stays the keeper's, and its size. */
int storage_image(uint64_t *size_bytes);
/* Fails if the image, which is open on that descriptor, has been written since the start. */
int storage_check_image(int fd, struct error *err);
/* What tells whether the extra disks have changed since. Fails if the guest can write one. */
int storage_describe_disks(struct record *manifest, struct error *err);
/* After an orderly stop, syncs what the guest has written to its extra disks. */
void storage_sync_extra_disks(void);
/* Once nothing writes the disks: keeps or deletes the directory, and gives up every lock. */
void storage_release(const struct record *outcome);

/* image_loan.c */

/* If the root disk's image is a copy that is still being filled, lends it the user's until then. */
int image_loan_attach(struct launch *launch, struct monitor_disk *root, struct error *err);

/* console.c */

int console_attach(struct launch *launch, struct error *err);

/* Each is "" if the guest did not say it. */
struct console_words {
	const char *panic;   /* the kernel's reason for it */
	const char *by_init; /* init's reason for giving up */
};

/* Adds the last lines to the facts. */
struct console_words console_finish(void);

/* boot_files.c */

int boot_put_cmdline(struct monitor_config *config, struct error *err);
/* The kernel and the initramfs. */
int boot_add_files(struct launch *launch, struct error *err);
/* Replaces the error if it can tell what the kernel lacks. */
void boot_explain_failure(const struct console_words *said, struct error *end);

/* vsock_socket.c */

bool vsock_socket_is_wanted(void);
/* Both return a socket that is the caller's. */
int vsock_socket_listen(struct error *err);
int vsock_socket_connect(uint32_t port);
void vsock_socket_remove(void);

/* egress.c: the broker. */

/* The option that tells tinyvm-net of it; NULL if this sandbox has none. */
const char *egress_net_option(void);
/* Starts it, if need be, and sets *net_fd to tinyvm-net's socket to it. */
int egress_attach(int *net_fd, struct error *err);
int egress_await_start(struct error *err);
/* The guest's placeholders and CAs. */
int egress_describe(struct buf *setup, struct error *err);
/* Adds the rules that would have prevented this run's denials. */
void egress_list_denied(struct record *facts);
int egress_allow(const char *rule, struct error *err);
int egress_deny(const char *rule, struct error *err);
/* Copies the broker's state, if there is any, into a snapshot. Sets errno. */
int egress_save(int dir_fd);
/* Takes its last decisions. */
void egress_finish(void);

/* network.c */

int network_attach(struct launch *launch, struct error *err);
void network_describe(struct buf *setup);
/* Starts tinyvm-net now, to knock at that port of the guest. Takes the descriptor that it reports
 * on. */
int network_probe(uint16_t port, int report_fd, struct error *err);

/* until.c */

/* After network_attach. */
int until_attach(struct launch *launch, struct error *err);
/* The monitor has seen the boot marker. */
void until_marked(uint64_t time_ns);

/* idle.c: --idle-pause. A sleeping guest takes every order as a running one does. */

int idle_attach(struct launch *launch, struct error *err);
/* The monitor finds the guest idle; and then its agent does, with so many clients attached. */
void idle_suspected(void);
void idle_confirmed(uint32_t client_count);
/* Something has passed on the link, which the monitor does not count. */
void idle_interrupt(void);
void idle_set_asleep(bool is_now_asleep);
/* The state as `inspect` gives it. */
const char *idle_state_name(void);
bool idle_is_asleep(void);

/* metering.c */

/* After the disks. */
int metering_attach(struct launch *launch, struct error *err);
void metering_begin(void);
/* A paused sandbox stores its totals once and then rests. This starts the stores again. */
void metering_resume(void);
void metering_describe(struct record *facts);
/* Before the directory is given up. It adds the totals to the facts. */
void metering_finish(void);

/* ports.c: published ports. They are bound at once, and served once the agent is ready. */

int ports_attach(struct error *err);
/* Returns the URL. */
const char *ports_publish(const char *text, struct error *err);
void ports_open(void);
void ports_close(void);
/* The connection that waits under a ticket, now the caller's; or -1. */
int ports_redeem(uint32_t ticket);
void ports_describe(struct record *record);
bool ports_is_published(uint16_t guest_port);

/* project.c. The first three return a descriptor for tinyvm-fs. */

int project_open_shadows(struct error *err);
int project_open_checkpoint(struct error *err);
int project_open_changes(struct error *err);
void project_describe(struct buf *setup);
/* The guest has begun to listen on it. */
void project_announce_port(uint16_t port);

/* shares.c */

int shares_attach(struct launch *launch, struct error *err);
void shares_describe(struct buf *setup);

/* resume.c: keeps a hibernation until the guest that was restored from it is known to work. */

void resume_link_opened(void);
void resume_write_held(void);
/* Deletes the hibernation, if it is still kept, and lets the guest write. A failure ends the VM. */
void resume_commit(void);

/* guest_reports.c: what the agent tells on the link, and the sessions that it has told of. */

void guest_take_report(struct frame *frame);
void guest_describe(struct record *facts);
/* What it has told so far, for the keeper that takes the link up again. */
void guest_save(struct record *manifest);
void guest_restore(const struct record *manifest);

/* guest_setup.c */

/* Appends the link's first frame. */
int guest_setup_put(struct buf *out, struct error *err);

/* dials.c: connections that the guest makes to the host. */

void dial_answer(uint32_t host_port, uint32_t guest_port);
/* Lets a guest that has asked for a pause go on. */
void dial_end_pause(void);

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

/* launch.c */

/* Opens all that the machine is made of, and hands it to the monitor. */
int launch_machine(struct error *err);

/* monitor_reports.c */

loop_fd_fn monitor_take_report;

/* control.c: the control socket. */

int control_listen(struct error *err);
/* Answers the clients that wait for a change of state. */
void control_serve_waiting(void);
void control_close(void);

/* lifecycle.c: what is done on entering each state, and at the end. */

/* Takes the owner's socket, which starts as a watcher's. */
void lifecycle_init(int owner_fd);
/* After the loop: settles the files, reports the end, and waits for the other processes. */
void lifecycle_finish(void);
