/*
 * tinyvm-mcp: a Model Context Protocol server on stdin and stdout, and the map of its files.
 *
 * The main thread reads requests and answers all but the calls of tools, each of which gets a
 * thread. The settings on its command line are the policy: no argument of a tool becomes a setting,
 * except a working directory and a shorter time-out.
 */
#pragma once

#include "common/json.h"
#include "tools/front.h"

#define MCP_MAX_MESSAGE_BYTES (16 * MIB)
#define MCP_MAIN_SANDBOX "main"

struct mcp_call {
	json_t *id, *arguments;
	const struct mcp_tool *tool;
	bool is_modern;	 /* of a revision that has no `initialize` */
	int cancel_fd;	 /* readable once the client has cancelled it */
	struct buf text; /* its answer, which may have any bytes */
	bool has_failed; /* the answer tells of a failure */
};

/* An error becomes the call's answer. */
typedef int mcp_tool_fn(struct mcp_call *call, struct error *err);

/* sandboxes.c: this server's sandboxes and snapshots, by the client's names for them. */

struct mcp_sandbox {
	tinyvm *vm;
	unsigned users;
};

/* Keeps the pointer. Nothing boots yet. */
void mcp_set_policy(const tinyvm_config *policy);
/* The policy's settings for a command or a file, to which the caller may add. Free it. */
tinyvm_config *mcp_new_config(struct error *err);
/* With a NULL name it is the main one, which boots at its first use. Let go of it afterwards. */
struct mcp_sandbox *mcp_sandbox_take(const char *name, struct error *err);
void mcp_sandbox_let_go(struct mcp_sandbox **sandbox);
#define AUTO_SANDBOX __attribute__((cleanup(mcp_sandbox_let_go)))
int mcp_sandbox_save(const char *name, const char *snapshot, struct error *err);
int mcp_sandbox_restore(const char *name, const char *snapshot, struct error *err);
int mcp_sandbox_fork(const char *name, const char *new_name, struct error *err);
int mcp_sandbox_remove(const char *name, struct error *err);
/* Deletes the snapshots. With `waits`, when no call runs, it also stops the main sandbox in order.
 */
int mcp_sandboxes_end(bool waits, struct error *err);

/* run.c, files.c */
mcp_tool_fn mcp_run, mcp_read_file, mcp_write_file, mcp_list_files;

/* tools.c: the table of tools. */

enum mcp_type {
	MCP_TEXT, /* without NULs */
	MCP_DATA,
	MCP_COUNT,
	MCP_SWITCH,
};

struct mcp_parameter {
	const char *name;
	enum mcp_type type;
	bool is_required;
	const char *description;
};

struct mcp_tool {
	const char *name, *description;
	mcp_tool_fn *run;
	bool only_reads;
	struct mcp_parameter parameters[7]; /* they end at one without a name */
};

const struct mcp_tool *mcp_tool_named(const char *name);
json_t *mcp_tools_describe(void);
int mcp_check_arguments(const struct mcp_call *call, struct error *err);

/* NULL if it was not given. */
static inline const char *mcp_text(const struct mcp_call *call, const char *name)
{
	return json_string_value(json_object_get(call->arguments, name));
}

/* 0 if it was not given. */
static inline uint64_t mcp_count(const struct mcp_call *call, const char *name)
{
	return (uint64_t)json_number_value(json_object_get(call->arguments, name));
}

/* rpc.c: JSON-RPC, and the methods. */

/* At most one of them is set, and is the caller's. */
struct mcp_reaction {
	json_t *answer;
	json_t *cancelled_id;
	struct mcp_call *call;
};

struct mcp_reaction mcp_take_message(const char *line, size_t size_bytes);
json_t *mcp_refuse_oversized(void);
/* `failure` may be NULL. */
json_t *mcp_answer_call(struct mcp_call *call, const struct error *failure);
void mcp_call_free(struct mcp_call *call);
