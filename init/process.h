/* Starts a command as a user, in a directory, on pipes or a terminal. */
#pragma once

#include <sys/ioctl.h>
#include <sys/types.h>

#include "common/agent_proto.h"

/* An EXEC frame. Its strings point into the frame. */
struct command {
	uint32_t flags;
	struct winsize window;
	uint64_t timeout_ms;
	const char *user, *workdir; /* empty for the sandbox's own */
	char **argv, **env;	    /* NULL-terminated, in one allocation that starts at argv */
};

int command_parse(struct reader payload, struct command *command, struct error *err);

/* init's ends, all non-blocking. On a terminal, stdin_fd and output_fds[0] are the master. */
struct process {
	pid_t pid;
	int stdin_fd, output_fds[2];
	/* Gives a struct process_failure if the command cannot be run, and ends when it runs. */
	int failure_fd;
};

struct process_failure {
	uint32_t status;
	struct error err;
};

int process_start(const struct command *command, struct process *process, struct error *err);

/* user.c */

struct user {
	uid_t uid;
	gid_t gid;
	const char *name; /* NULL if the image does not know the id */
	const char *home, *shell;
};

/* NAME or UID, with an optional :GROUP; empty for the sandbox's own. It may block on the image. */
int user_find(const char *text, struct user *user, struct error *err);

int user_become(const struct user *user, struct error *err);
