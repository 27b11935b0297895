/* The tinyvm command, and the map of its files. It reaches VMs only through libtinyvm. */
#pragma once

#include "common/agent_proto.h"
#include "common/json.h"
#include "tools/front.h"

/* An option of the command itself, rather than a setting of a sandbox. */
struct own_option {
	char letter;
	const char *name, *argument, *help;
};

struct invocation {
	const struct subcommand *subcommand;
	tinyvm_config *config;
	struct record own; /* the own options that were given; a switch has the value "true" */
	char **operands;
	size_t operand_count;
	char **command;	   /* NULL-terminated, perhaps empty */
	bool is_attaching; /* to a command that runs already */
	uint64_t started_ns;
	struct record settings; /* as they were typed */
};

/* Which operands name sandboxes. In a project's directory, "." stands for its own. */
enum {
	NAMES_FIRST = 1 << 0,
	NAMES_ALL = 1 << 1,
	NAMES_OPTIONAL = 1 << 2, /* with no operand at all, "." is meant */
};

struct subcommand {
	const char *name, *usage, *summary;
	/* Returns the exit status, or -1 with the error. NULL if it is libexec/tinyvm/tinyvm-NAME.
	 */
	int (*run)(struct invocation *call, struct error *err);
	size_t min_operands, max_operands;
	unsigned settings;		      /* a TINYVM_FOR_* bit */
	bool takes_command;		      /* what follows the operands */
	const struct own_option *own_options; /* ends with a zeroed one */
	unsigned names;			      /* NAMES_* bits */
	/* Of a group such as `image`, which has no `run`: named in full, and ending likewise. */
	const struct subcommand *members;
};

/* commands.c */
const struct subcommand *subcommand_at(size_t index);

/* args.c. Returns 1 if --help was asked for. */
int args_parse(struct invocation *call, char **argv, struct error *err);
bool args_has(const struct invocation *call, const char *own_option);
/* Leaves `*count` alone if the option was not given. */
int args_count(const struct invocation *call, const char *own_option, uint64_t least,
	       uint64_t *count, struct error *err);
/* The subcommand's options of both kinds, in one form. False after the last. */
bool args_option_at(const struct subcommand *subcommand, size_t index, tinyvm_option *option);

/* help.c */
void help_overview(FILE *out);
void help_group(const struct subcommand *group);
void help_subcommand(const struct subcommand *subcommand);

/* output.c */
void say(const char *format, ...) PRINTF_LIKE(1);
void say_error(const struct error *err);
/* On one line. It takes the value. */
void print_json_line(json_t *value);
int print_json(const tinyvm_record *record, struct error *err);
int print_json_value(const json_t *value, struct error *err);
/* Writes text that may come from anywhere, without letting it drive the terminal. */
void print_safely(const char *text);
/* Likewise, quoted as a shell would take it. */
void print_word(const char *word);
/* For a guest's text of several lines. Only tabs and newlines are kept of the control characters.
 */
void print_lines_safely(char *text, size_t size_bytes);

/* progress.c: of work on an image. */
void progress_begin(bool is_quiet);
/* A tinyvm_image_progress_fn that never cancels. */
tinyvm_image_progress_fn progress_show;
void progress_end(void);

/* needless.c */
/* Those from a config file that the subcommand does not take. */
void needless_check_keys(const struct invocation *call);
void needless_check_terminal(const struct invocation *call);
/* For a `run` that starts no command. */
int needless_check_no_command(const struct invocation *call, struct error *err);

typedef int subcommand_fn(struct invocation *call, struct error *err);

/* run.c */
subcommand_fn run_run, run_exec, run_attach;
/* NULL gives 0. */
int parse_session(const char *text, uint32_t *session, struct error *err);
/* sessions.c */
subcommand_fn run_ps, run_signal;
/* access.c */
subcommand_fn run_allow, run_deny, run_port;
void access_report_ports(tinyvm *vm);
void access_report_denials(const struct invocation *call, tinyvm *vm, const tinyvm_record *outcome);
/* boot.c */
subcommand_fn run_boot;
/* manage.c */
subcommand_fn run_pause, run_resume, run_hibernate, run_stop, run_kill, run_start, run_rm, run_wait,
	run_prune;
/* Acts only if `inspect` finds every operand. Then one failure does not keep the others from being
 * tried. */
int for_each_operand(const struct invocation *call,
		     tinyvm_record *(*inspect)(const char *name, struct error *err),
		     int (*action)(const char *name, struct error *err), struct error *err);
/* show.c */
subcommand_fn run_ls, run_inspect, run_doctor;
/* A line for each, or JSON. NULL fails with the error that is already there. */
int show_facts(const struct invocation *call, const tinyvm_record *facts, struct error *err);
/* An `ls`: the names, what there is to say of each, and the table's columns after NAME. */
struct listing {
	tinyvm_record *(*list)(struct error *err);
	tinyvm_record *(*inspect)(const char *name, struct error *err);
	const char *heading;
	/* `facts` is NULL if they cannot be read. */
	void (*print_row)(const tinyvm_record *facts);
	bool (*is_wanted)(const struct invocation *call, const char *name); /* optional */
};

tinyvm_record *inspect_sandbox(const char *name, struct error *err);

int show_list(const struct invocation *call, const struct listing *listing, struct error *err);
#define SIZE_TEXT_BYTES 16
/* How long ago that was, as in 5m; or "-" for 0. */
const char *age_text(uint64_t since_s, char text[SIZE_TEXT_BYTES]);
const char *size_text(uint64_t size_bytes, char text[SIZE_TEXT_BYTES]);
/* snapshot.c */
subcommand_fn run_fork, run_snapshot_create, run_snapshot_ls, run_snapshot_inspect,
	run_snapshot_verify, run_snapshot_rm;
/* image.c */
subcommand_fn run_image_import, run_image_pull, run_image_export, run_image_ls, run_image_inspect,
	run_image_rm;
/* logs.c, copy.c, usage.c */
subcommand_fn run_logs, run_cp, run_df;
/* asciicast.c. Session 0 is the last that had a terminal. */
int asciicast_print(tinyvm *vm, uint32_t session, struct error *err);
/* review.c */
subcommand_fn run_diff, run_undo, run_pull;
/* Says what a run has done to its project, if it has one. */
void review_summarize(const struct invocation *call, tinyvm *vm);

/* report.c: how a run ended. */

struct ending {
	int status;	    /* tinyvm's own exit status, or -1 after an error */
	const char *reason; /* NULL if the VM's end, or the error, explains it */
	int signal;
	uint32_t session;
	bool out_of_memory;
	struct error text; /* for the user; empty if there is nothing to say */
};

/* Opens --status-file and --timeline, so that a bad path stops the run before it starts. */
int report_prepare(const struct invocation *call, struct error *err);
/* Says what went wrong, writes those files, and returns the exit status. `vm` may be NULL. */
int report_ending(const struct invocation *call, tinyvm *vm, struct ending *ending,
		  const struct record *initcalls);
void report_warnings(tinyvm *vm);

/* stats.c */
int run_stats(struct invocation *call, struct error *err);
int run_events(struct invocation *call, struct error *err);

/* elsewhere.c. Both return only if they fail. */

/* Becomes the program of the subcommand argv[0]. */
int run_elsewhere(char **argv, struct error *err);
int run_mcp(struct invocation *call, struct error *err);

/* timeline.c */

/* --initcalls asks for a timeline. */
int timeline_prepare(tinyvm_config *config, struct error *err);
void timeline_ask_initcalls(tinyvm *vm, struct record *initcalls);
/* Prints the table, or with `json` fills that in. */
void timeline_report(const struct invocation *call, const tinyvm_record *outcome,
		     const struct record *initcalls, struct record *json);

/* stream.c: joins a command to our stdin, stdout, stderr and signals, until it ends or detaches. */
void stream_command(const struct invocation *call, tinyvm *vm, tinyvm_command *command,
		    struct ending *ending);
