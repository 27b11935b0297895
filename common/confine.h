/*
 * Takes from a process every right that it does not list: capabilities, files and system calls.
 *
 * The calls are listed in FOLDER/syscalls.def (common/syscalls.def explains the form). With
 *	$(eval $(call confined,FOLDER/main.c,FOLDER/syscalls.def))
 * in its build.mk, main.c can include "FOLDER/syscalls.h", which defines `syscall_filter`.
 */
#pragma once

#include <linux/filter.h>
#include <sys/resource.h>

#include "common/error.h"

/* What a shell reports for death by SIGSYS. */
#define CONFINE_VIOLATION_STATUS 159
/* Stands in a compiled filter for the process's own id. No real id is this large. */
#define CONFINE_OWN_PID 0x7e1f91d0

struct confine_filter {
	struct sock_fprog program;
	const char *call_names; /* of every call, by number, each followed by a space */
};

/* A file, or a directory with all that is beneath it. */
struct confine_path {
	const char *path; /* skipped if it cannot be opened; NULL to use fd */
	int fd;		  /* stays the caller's */
	bool writable;
};

/* Becomes the soft and the hard limit, unless the hard limit is already lower. */
struct confine_limit {
	unsigned resource;
	rlim_t value;
};

struct confinement {
	const char *name; /* for the report of a violation; must outlive the call */
	const struct confine_filter *filter;
	const struct confine_path *paths; /* all that may be opened from now on */
	size_t path_count;
	const struct confine_limit *limits;
	size_t limit_count;
	bool may_connect_tcp;
	uint32_t capabilities; /* a bit for each that it keeps */
};

/*
 * Call it once, while the process has one thread; later threads inherit it all. Open descriptors
 * keep working. Landlock applies as far as the host has it; any other failure is an error, after
 * which the process is partly confined and must exit.
 *
 * A call outside the list writes one line to stderr and ends the process with
 * CONFINE_VIOLATION_STATUS. In a thread that blocks SIGSYS it dies of that signal, with no line.
 */
int confine(const struct confinement *confinement, struct error *err);

/* Puts a second filter on top of the first, which must allow `seccomp`. Both must allow a call. */
int confine_further(const struct confinement *confinement, struct error *err);

struct confine_support {
	bool seccomp;	  /* without it, confine() fails */
	int landlock_abi; /* 0 if there is none */
	bool landlock_files;
	bool landlock_moves; /* without it, Landlock refuses all that cross directories */
	bool landlock_tcp;
	bool landlock_scopes; /* signals and abstract Unix sockets */
};

/* The layers that this host offers. Changes nothing. */
struct confine_support confine_probe(void);
