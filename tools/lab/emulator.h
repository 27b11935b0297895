/* The QEMU process, which never outlives the relay, and the log of what it and its console said. */
#pragma once

#include <sys/types.h>

#include "common/error.h"

/* The descriptor on which QEMU finds its end of the link. lab.sh names it too. */
#define EMULATOR_LINK_FD 3

struct emulator {
	pid_t pid;
	int link_fd;
	int log_fd;
};

int emulator_start(struct emulator *emulator, char **arguments, struct error *err);
/* Kills it and waits, so that its disks are free for the next lab on return. */
void emulator_stop(struct emulator *emulator);
/* Saves the log at `path` and sets `err` to `what` with the log's most telling line. Returns -1. */
int emulator_explain(const struct emulator *emulator, const char *what, const char *path,
		     struct error *err);
