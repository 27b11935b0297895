/* Starts tinyvm's other programs, with nothing inherited. */
#pragma once

#include <sys/types.h>

#include "common/error.h"

#define SPAWN_MAX_FDS 72

/*
 * Starts PREFIX/libexec/tinyvm/ARGV[0] with an empty environment. Descriptor i of the child is
 * fds[i], or /dev/null for -1, and it has no others.
 */
pid_t spawn_helper(const char *prefix, const char *const *argv, const int *fds, size_t fd_count,
		   struct error *err);

/* Waits for a child. The status is 0 for -1, or if an embedder's SIGCHLD handling was quicker. */
int spawn_reap(pid_t pid);
/*
 * Forks a process that nobody has to wait for, and that ends when `work` returns. It has only these
 * descriptors, which get new numbers, and no blocked signal. False if it could not be started.
 */
bool spawn_detached(const char *name, int *const *fds, size_t fd_count, void (*work)(void *context),
		    void *context);
