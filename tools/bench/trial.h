/* The stopwatch: starts copies of a command together, and times them and all that they start. */
#pragma once

#include <signal.h>

#include "common/error.h"

struct trial {
	char ***argvs; /* one for each copy */
	size_t count;
	uint64_t timeout_ms; /* or 0 */
	bool watch_kvm;	     /* find kvm_run_ns, which slows the rest of the run; one copy only */
};

/* By CLOCK_MONOTONIC. */
struct trial_times {
	uint64_t spawned_ns, exited_ns, gone_ns;
	uint64_t kvm_run_ns; /* the first KVM_RUN of any descendant, or 0 */
};

/* The caller keeps these blocked: SIGCHLD, and those that ask us to stop. */
void trial_signals(sigset_t *signals);

/*
 * Returns 0, or the signal that asked us to stop, or -1 if a copy failed or timed out. No process
 * of the trial outlives the call.
 */
int trial_run(const struct trial *trial, struct trial_times *times, struct error *err);
