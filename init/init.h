/*
 * The guest's PID 1 and agent, and the map of its files, each of which calls only those that stand
 * above it here. It has one thread and one event loop; whatever could block runs in a child.
 */
#pragma once

#include "common/agent_proto.h"
#include "common/loop.h"

#define RUN_DIR "/run/tinyvm"

/* worker.c: init's loop, and the children that leave it. */

extern struct loop init_loop;

/* A child of init that keeps only keep_fd, as descriptor 3. Returns as fork(2) does. */
#define CHILD_FD 3
pid_t fork_worker(int keep_fd);
/* For any child of init. */
void worker_close_from(int first_fd);
void worker_reset_signals(void);

/* paths.c */

/* `flags` add to O_WRONLY. */
int write_file(const char *path, const void *data, size_t size_bytes, int flags, mode_t mode);
/* As mkdir -p. Sets errno. */
int make_directories(const char *path);

/* setup.c: the keeper's first frame, a list of keys and values that lasts until a restore. */

int setup_keep(struct reader payload, struct error *err);
/* For a key that may have many values: the next one after the reader's place, or NULL. */
struct reader setup_reader(void);
const char *setup_next(struct reader *rest, const char *key);
/* The index-th value of a key, or NULL. */
const char *setup_get(const char *key, size_t index);
/* `given` unless it is empty, else the first value of the key, else the fallback. */
const char *setup_or(const char *given, const char *key, const char *fallback);

/* foreign.c */

/* Fails, speaking of `what`, if the file is a program for another architecture. */
int foreign_check(const char *path, const char *what, struct error *err);

/* kernel.c */

void kernel_load_modules(void);
/* These three return -1. `option` is without its "CONFIG_". A driver may be a module. */
int kernel_lacks(const char *option, struct error *err);
int kernel_lacks_driver(const char *option, struct error *err);
int kernel_explain_no_vsock(struct error *err);

/* network.c */

int network_prepare(struct error *err);
int network_configure(struct error *err);

/* shares.c */

int shares_mount(struct error *err);
/* After a restore, each may have become read-only or writable. */
void shares_remount(void);
/* Raises inotify events for the paths of a HOST_CHANGES. */
void shares_nudge(struct reader paths);

/* project.c */

/* True if the project can have the same path as on the host. Then call project_mount. */
bool project_prepare(void);
void project_mount(void);

/* trust.c */

#define TRUST_OWN_FILE RUN_DIR "/ca.crt"
#define TRUST_BUNDLE_FILE RUN_DIR "/ca-bundle.crt"
/* Only if the setup has a "ca". */
int trust_install(struct error *err);

/* run_dir.c */

/* Copies what the image has in its own /run, which is open on that descriptor, into the new one. */
void run_dir_fill(int image_fd);

/* tunables.c */

void tunables_set(void);

/* system.c */

/* Mounts what every Linux has, and sets its limits. It needs no setup. */
int system_prepare(struct error *err);
/* The host name and randomness. */
int system_take_identity(struct error *err);
/* Mounts the root disk in place of the initramfs, and moves the other mounts onto it. */
int system_mount(struct error *err);
/* The files in /etc that depend on the sandbox, and the shares. */
int system_configure(struct error *err);
/* The name, randomness and CAs of a machine that has been restored. */
int system_reconfigure(struct error *err);

/* link.c: the connection to the keeper. */

struct link_handlers {
	void (*order)(struct frame *frame);
	void (*restored)(void); /* there is a new link, with a new setup */
	void (*has_room)(void);
};

/* A blocking vsock connection to a port of the host, or -1 with errno. */
int host_connect(uint32_t port);
/* Connects, and waits for the setup. */
int link_open(const struct link_handlers *handlers, struct error *err);
/* Blocks until the machine is restored, and then opens a link that owes nothing to the last. */
int link_await_next(struct error *err);
/* It has been cut, as at a restore, and the loop has yet to notice. */
bool link_is_lost(void);
/* Says that commands are taken, or with `err` why not. The times are of now_ns(). */
void link_report_ready(uint64_t started_ns, uint64_t mounted_ns, const struct error *err);
/* Append frames to this, then flush. */
struct buf *link_out(void);
void link_flush(void);
/* Waits until all is sent. */
void link_drain(void);

/* warm.c: the guest's part of a warm start. */

/* If the setup is a template's. It returns in each sandbox that is started from that template. */
int warm_await_sandbox(struct error *err);
int warm_await_disks(struct error *err);

/* ports.c: the listeners behind host.internal, and connections to published ports. */

#define HOST_INTERNAL_ADDRESS "127.0.0.2"
/* In place of any earlier ones. */
int host_ports_listen(struct error *err);
/* A socket to a TCP port of the guest's loopback, or -1 with errno. */
int ports_connect(uint16_t port);
/* Joins the host's connection with that ticket to a port of the guest's loopback. */
void ports_forward(uint32_t ticket, uint16_t port);

/* listeners.c */

void listeners_watch(void);

/* clock.c */

/* At a boot or a restore. */
void clock_take_from_setup(void);
/* Takes the fields of SET_TIME. */
void clock_correct(uint64_t host_ns, uint64_t asked_ns);

/* oom.c */

/* For a command whose status stands for SIGKILL: its own, if `signalled`, or else a child's. */
bool oom_is_to_blame(pid_t pid, bool signalled);

/* session.h has the files that run commands, and files.h those that serve the guest's files. */

/* idle.c */

/* Tells the keeper, unless someone is waiting for an answer. */
void idle_report(void);

/* shutdown.c */

/* Asks every process to end. When they have, or after grace_ms, makes the disks clean. */
void shutdown_begin(uint32_t grace_ms);
/* After children were reaped. */
void shutdown_check(void);

/* orders.c: obeys the keeper, and fits a restored machine to its new keeper. */

extern const struct link_handlers orders;

/* agent.c: accepts the host's connections and starts what each asks for. */

int agent_listen(struct error *err);
