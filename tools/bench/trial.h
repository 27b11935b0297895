/* The stopwatch: starts copies of a command, and times them and all that they start. */
#pragma once

#include <signal.h>

#include "common/error.h"

struct trial {
	char ***argvs; /* one for each copy */
	size_t count;
	uint64_t timeout_ms;  /* after the latest start; or 0 */
	bool watch_kvm;	      /* find kvm_run_ns, which slows the rest of the run; one copy only */
	size_t concurrency;   /* the most that run at once; 0 for all */
	uint64_t interval_ns; /* between their starts; or 0 */
	const char *until;    /* a copy that prints this is killed, and one that does not fails */
};

/* All times are by CLOCK_MONOTONIC. */
struct copy_times {
	/* With an interval it is when the copy was due, so that a host that falls behind is
	 * charged. */
	uint64_t spawned_ns;
	uint64_t printed_ns, exited_ns;
};

struct trial_times {
	uint64_t spawned_ns, exited_ns, gone_ns;
	uint64_t kvm_run_ns; /* the first KVM_RUN of any descendant, or 0 */
};

/* The caller keeps these blocked: SIGCHLD, and those that ask us to stop. */
void trial_signals(sigset_t *signals);

/*
 * Returns 0, or the signal that asked us to stop, or -1 if a copy failed or timed out. No process
 * of the trial outlives the call. `copies` has room for each.
 */
int trial_run(const struct trial *trial, struct trial_times *times, struct copy_times *copies,
	      struct error *err);
