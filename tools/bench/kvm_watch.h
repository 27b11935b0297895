/*
 * Finds when any monitor first enters its guest. A seccomp filter reports each KVM_RUN of a command
 * and its descendants, which needs no root and no help from the program.
 */
#pragma once

#include <sys/types.h>

#include "common/error.h"

/* Each KVM_RUN then waits for kvm_watch_serve. *watch_fd is the caller's. */
int kvm_watch_spawn(char **argv, pid_t *pid, int *watch_fd, uint64_t *spawned_ns,
		    struct error *err);

/* Call it when watch_fd is readable. Sets *first_ns if that is 0. */
void kvm_watch_serve(int watch_fd, uint64_t *first_ns);
