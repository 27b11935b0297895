/* tinyvm-pod, which runs in the guest, and the map of its files. plan.h has its protocol. */
#pragma once

#include <stdio.h>
#include <string.h>

#include "tools/runtime/plan.h"

/* Each container's file there has the pid of its first process. */
#define PIDS_DIR "/run/pod"

/* A step's fields are in the reader. */
typedef int step_fn(struct reader *fields, struct error *err);

/* main.c: starts the process, and stands between it and the host. */

struct identity {
	const char *id, *pid_owner;
	int pid_owner_fd; /* a pidfd for that container's first process */
	bool is_exec;
};

extern struct identity identity;

int write_text(const char *path, const char *text);

/* steps.c */
int steps_take(struct reader steps, struct error *err);

/* root.c: the container's mounts. */
step_fn step_root, step_mount, step_bind, step_devices, step_read_only, step_mask, step_directory,
	step_pivot;

/* process.c */

step_fn step_terminal, step_pipes, step_limit, step_filter, step_user, step_no_new_privileges,
	step_variable, step_find;
/* The terminal's master, or -1. */
extern int master_fd;
/* Becomes the program that STEP_FIND has found. */
_Noreturn void process_become(void);

/* network.c */
step_fn step_device, step_netlink;

/* relay.c: passes on signals and a terminal's bytes until the process ends. Returns its status. */
int relay(pid_t pid, int terminal_fd);

/* resolver.c: it goes on in the background once it listens. */
int resolver_serve(void);
