/* Runs the host's programs, and git above all, for a context. */
#pragma once

#include "common/buf.h"
#include "sandbox/settings/context.h"

/* SHA-256 in hex, and a NUL. */
#define GIT_ID_BYTES 65

struct host_call {
	const tinyvm_context *context;
	const char *directory;
	const char *variables[6]; /* NAME=VALUE, up to a NULL; they beat the context's */
	int input_fd, output_fd;  /* 0 for none */
};

/*
 * Returns the exit status, with its last complaint in `err` unless that is 0; or -1. Its output
 * replaces `out`, with a NUL that the size does not count. `out` may be NULL.
 */
int host_run(const struct host_call *call, const char *const *argv, struct buf *out,
	     struct error *err);

/*
 * The same for git, on the repository whose .git is in the call's directory. git does not look for
 * another, which a guest could have laid out, and it runs no hook.
 */
int git_run(const struct host_call *call, const char *const *arguments, struct buf *out,
	    struct error *err);
/* 0, or -1 for any failure. */
#define GIT(call, out, err, ...) \
	(git_run(call, (const char *[]){__VA_ARGS__, NULL}, out, err) ? -1 : 0)

/* Whether the text is an object's name. */
bool git_is_id(const char *text);

/* A NULL-terminated vector of the strings in a buffer. free(3) it. */
const char **words_to_vector(const struct buf *words);

/* A private directory for git's passing files. Zero-initialise it. */
struct scratch {
	char path[PATH_MAX];
};

int scratch_make(const tinyvm_context *context, struct scratch *scratch, struct error *err);
void scratch_delete(struct scratch *scratch);
#define AUTO_SCRATCH __attribute__((cleanup(scratch_delete)))
