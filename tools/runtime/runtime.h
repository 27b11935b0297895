/*
 * tinyvm-runtime: runc's command line, with a VM for each container or pod, and the map of its
 * files.
 *
 * Each process of a container has a *stand-in* on the host, whose pid, stdio, signals and status
 * the engine takes for the process's. The first container's stand-in owns the VM. The VM has one
 * share, onto which the stand-ins mount roots and volumes, in a mount namespace that ends with the
 * VM.
 */
#pragma once

#include <limits.h>

#include "tools/front.h"
#include "tools/members.h"
#include "tools/runtime/plan.h"

/* arguments.c */

struct arguments {
	const char *root, *log, *log_format;
	bool uses_systemd;
	const char *command, *id;
	const char *bundle, *console_socket, *pid_file, *process_file, *format, *cwd, *user;
	bool detaches, forces, is_for_all, is_quiet, has_terminal;
	json_t *variables;
	char **rest; /* what follows the id */
};

extern struct arguments arguments;

/* 1 if it has shown the help or the version. */
int arguments_read(int argc, char **argv, struct error *err);

/* spec.c: config.json. */

/* Both refuse a field that has the wrong type, or that cannot be honoured. */
json_t *spec_load(const char *bundle, struct error *err);
int spec_check_process(const json_t *process, struct error *err);
json_t *json_read_file(const char *path, struct error *err);
/* The member at a path such as "linux.resources", or NULL. */
json_t *spec_at(const json_t *spec, const char *path);
/* Its entry in linux.namespaces, or NULL. */
const json_t *spec_namespace(const json_t *spec, const char *type);
/* The id of the pod's first container, if this is a later one. */
const char *spec_pod(const json_t *spec);
bool spec_begins_pod(const json_t *spec);
/* "mem" and "cpus". */
int spec_size_vm(const json_t *spec, tinyvm_config *config, struct error *err);

/* names.c: the specification's names for the kernel's numbers. */

struct named {
	const char *name;
	uint64_t value;
};

/* Each ends with a NULL name. */
extern const struct named capability_names[], limit_names[], mount_flag_names[], seccomp_actions[],
	seccomp_operators[], seccomp_flags[];
/* NULL if the name is NULL or unknown. */
const struct named *named_find(const struct named *table, const char *name);

/* state.c: a directory for each container, beneath --root. */

#define STATE_START_SOCKET "start"
#define STATE_PAUSED "paused"
#define STATE_CONFIG "config.json"
/* The places for the host's mounts, and the read-only view of them that is shared. */
#define STATE_SLOTS "slots"
#define STATE_SHARE "share"

const char *state_path(const char *id, const char *file, char path[PATH_MAX]);
/* Fails if the id is taken. */
json_t *state_begin(const char *id, const char *bundle, const json_t *spec, struct error *err);
int state_store(const json_t *state, struct error *err);
json_t *state_load(const char *id, struct error *err);
/* The container's copy of its config.json. */
json_t *state_spec(const json_t *state, struct error *err);
void state_set_stand_in(json_t *state, pid_t pid);
/* A pidfd for its stand-in, or -1 if that has ended. */
int state_open_stand_in(const json_t *state);
const char *state_status(const json_t *state);
/* As `state` prints it and hooks get it. */
json_t *state_describe(const json_t *state);
/* The VM's context, which lasts, and its name. */
tinyvm_context *state_context(struct error *err);
const char *state_vm_name(const json_t *state);
tinyvm *state_open_vm(const json_t *state, struct error *err);

static inline bool state_owns_vm(const json_t *state)
{
	return !strcmp(member_text(state, "id"), member_text(state, "pod"));
}

/* plan.c, plan_process.c, seccomp.c: from the specification to the guest's steps. */

/* Appends a step. `types` has a letter for each field: s, b for u8, h for u16, w for u32, q for
 * u64. */
void plan_add(struct buf *plan, enum step step, const char *types, ...);
/* It also opens the host's mounts, and notes them in `mounts`. */
int plan_container(struct buf *plan, const json_t *state, const json_t *spec, json_t *mounts,
		   struct error *err);
int plan_exec(struct buf *plan, const json_t *state, const json_t *spec, const json_t *process,
	      struct error *err);
/* The steps from the terminal on come in two parts, with any pivot between them. */
void plan_stdio(struct buf *plan, const json_t *process);
int plan_process(struct buf *plan, const json_t *spec, const json_t *process, struct error *err);
int plan_seccomp(struct buf *plan, const json_t *seccomp, struct error *err);

/* mounts.c: the host's side of roots and volumes. `mounts` has a descriptor for each slot's name.
 */

/* Opens a copy of a host's mount with these MS_ flags, and returns its slot's name. */
const char *mounts_open(json_t *mounts, const char *source, const char *id, bool is_root,
			uint64_t flags, struct error *err);
/* Moves the caller into the VM's mount namespace, and the mounts into its share. */
int mounts_attach(const json_t *state, const json_t *mounts, struct error *err);
/* The guest has made its mount points, so the root, which was opened first, can be read-only. */
int mounts_settle(const json_t *mounts, bool root_is_read_only, struct error *err);
void mounts_remove(const json_t *state);

/* network.c, loopback.c, resolver.c */

#define TAP_NAME "tinyvm0"

int network_enter(const json_t *spec, struct error *err);
int network_make_tap(struct error *err);
/* Joins the TAP device to the engine's, and appends the steps that make the guest's look like that.
 */
int network_connect(struct buf *steps, struct error *err);
/* For a namespace that outlasts the container. */
void network_clean(const json_t *spec);
/* Passes each TCP connection to the namespace's loopback on to the guest's. */
int loopback_forward(tinyvm *vm, struct error *err);
/* If the namespace has Docker's name server, lets the guest ask it. */
int resolver_forward(tinyvm *vm, struct error *err);

/* cgroup.c */

/* Moves a process into the container's cgroup, and notes that as "cgroup" in the state. */
int cgroup_make(json_t *state, const json_t *spec, pid_t pid, struct error *err);
int cgroup_join(const json_t *state, pid_t pid, struct error *err);
void cgroup_remove(const json_t *state);

/* hooks.c */

/* A poststart or poststop hook that fails is only a warning, and the rest still run. */
int hooks_run(const json_t *spec, const char *kind, const json_t *state, struct error *err);
/* Runs a program to its end, with this text on its stdin. 0 stands for no time-out. */
int program_run(const char *path, const json_t *argv, const json_t *environment, const char *input,
		int timeout_s, struct error *err);

/* stdio.c: the stand-in's own terminal, and the relay. */

/* A Unix socket that listens at a path of any length, or is connected to it. Sets errno. */
int socket_at(const char *path, bool listens);
/* Sends the master of a new terminal to --console-socket, and makes the other end its stdio. */
int stdio_take_console(const json_t *process, struct error *err);
/* Blocks all signals, and returns a descriptor for them. */
int stdio_take_signals(void);
/* Sends one of plan.h's requests, and waits for the answer. */
int guest_ask(tinyvm_command *command, uint16_t type, const struct buf *steps, struct error *err);
tinyvm_command *guest_begin(tinyvm *vm, const struct buf *plan, struct error *err);
/* Until the process ends. Returns its status. */
int stdio_relay(tinyvm_command *command, bool has_terminal, int signal_fd);

/* stand_in.c. Over `peer_fd` each message is empty for success, or else the text of a failure. */

void peer_tell(int peer_fd, const struct error *failure);
int peer_hear(int peer_fd, struct error *err);
/* For an exec's process, or with NULL for the container's own. It tells how each stage went. */
pid_t stand_in_start(const json_t *state, const json_t *spec, const json_t *process, int *peer_fd,
		     struct error *err);

/* The commands. Each returns the exit status. */

typedef int command_fn(struct error *err);
/* create.c */
command_fn run_create, run_start, run_run, run_exec;
/* control.c */
command_fn run_kill, run_pause, run_resume, run_ps, run_delete;
int container_destroy(const json_t *state, struct error *err);
/* reports.c */
command_fn run_state, run_list, run_features;
/* main.c: to stderr, and to the engine's log. */
void log_line(const char *level, const struct error *err);
