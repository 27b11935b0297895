/* Finds tinyvm's other programs and files, and starts programs with nothing inherited. */
#pragma once

#include <limits.h>
#include <sys/types.h>

#include "common/error.h"

#define SPAWN_MAX_FDS 72

/* The directory that holds libexec/tinyvm and share/tinyvm. */
int install_prefix(char prefix[PATH_MAX], struct error *err);

/*
 * Starts libexec/tinyvm/ARGV[0] with an empty environment. Descriptor i of the child is fds[i],
 * or /dev/null for -1, and it has no others.
 */
pid_t spawn_helper(const char *prefix, const char *const *argv, const int *fds, size_t fd_count,
		   struct error *err);

/* Opens /dev/kvm, or says why not and what mends it. */
int kvm_open(struct error *err);
