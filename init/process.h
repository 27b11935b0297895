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
	uint32_t group; /* its control group's number, or 0 */
};

struct process_failure {
	uint32_t status;
	struct error err;
};

int process_start(const struct command *command, struct process *process, struct error *err);

/* descendants.c: finds all that a command has started, wherever it went, by a control group. */

/* Returns the number of a new group and opens it, or 0 if the kernel has none. */
uint32_t descendants_create(int *dir_fd);
/* Leaves out the members of that process group. */
void descendants_signal(uint32_t group, int signal, pid_t except);
void descendants_kill(uint32_t group);

/* user.c */

struct user {
	uid_t uid;
	gid_t gid;
	const char *name; /* NULL if the image does not know the id */
	const char *home, *shell;
	bool has_own_groups; /* those of /etc/group, which as under Docker a given :GROUP replaces
			      */
};

/* NAME or UID, with an optional :GROUP; empty for the sandbox's own. It may block on the image. */
int user_find(const char *text, struct user *user, struct error *err);

int user_become(const struct user *user, struct error *err);

/* environment.c */

/* Replaces this process's variables with the command's. Sets errno. */
int environment_set(const struct command *command, const struct user *user);
