/* A command with all that it inherits, so that it runs in the lab as it would have outside. */
#pragma once

#include <sys/ioctl.h>
#include <sys/resource.h>
#include <termios.h>

#include "common/buf.h"
#include "common/error.h"

/* It crosses the link as it lies in memory: both ends come from one build. */
struct job_settings {
	uid_t uid;
	gid_t gid;
	mode_t umask;
	uint32_t group_count;
	struct rlimit open_files;
	bool on_terminal[3]; /* by standard descriptor; the first two are always alike */
	struct termios modes;
	struct winsize window;
};

struct job {
	struct job_settings settings;
	gid_t *groups;
	const char *directory;
	char **arguments;
	char **environment;
};

/*
 * Appends to `out` a job that takes after the calling process, and fills in `settings`.
 * `environment` holds NUL-terminated entries.
 */
int job_describe(char **arguments, const struct buf *environment, struct job_settings *settings,
		 struct buf *out, struct error *err);

/* The job's strings point into `bytes`. Call job_free whatever the result. */
int job_parse(struct reader *bytes, struct job *job);
void job_free(struct job *job);

/* Becomes the job. If it cannot, it returns the exit status for that, with `err` set. */
int job_execute(const struct job *job, struct error *err);
