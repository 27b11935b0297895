/*
 * libtinyvm: start microVM sandboxes and run commands in them. Link with `pkg-config --libs
 * tinyvm`.
 *
 * Each VM runs in processes of its own, which are not your children, so there is nothing to reap.
 * The library never exits, prints, starts a thread or touches a signal handler, and its
 * descriptors are close-on-exec.
 *
 * Errors. A call that fails returns -1 or NULL and fills in `err`, which must not be NULL.
 * Pointers. What you pass in stays yours, and the library copies what it needs before it returns;
 * the exceptions are named. A result that is const belongs to the object that gave it. Any other
 * result is yours, and its comment names the call that frees it; those calls accept NULL. What a
 * callback is given lasts until the callback returns.
 * Threads. Any calls may run at once, on the same handles too, with two exceptions. Nothing may
 * overlap with freeing, closing or starting a handle, or with changing a config or a context. A
 * command, a task, a log and a watch each have one reader at a time.
 * Time-outs are in milliseconds: 0 does not block, and -1 waits for ever.
 * Trust. Output, statuses, log entries, sessions and all that is said of files come from the guest.
 * Error texts are safe to print.
 */
#ifndef TINYVM_H
#define TINYVM_H

#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

#ifndef TINYVM_ERROR_DEFINED
typedef struct tinyvm_error {
	/*
	 * An errno value. EINVAL: a bad setting. ENOENT: no such file or sandbox. EEXIST: the name
	 * is taken. EBUSY: running, paused or in use. ESRCH: not running. ENODEV: no usable KVM.
	 * ECONNRESET: the VM ended. EPROTO: the guest broke the protocol. ECONNREFUSED: nothing in
	 * the guest listens there. EADDRINUSE: the host port is taken. ENOSPC: a disk or a list is
	 * full. EPERM: the context refuses the setting. ENOTSUP: the guest or its keeper is from a
	 * release that lacks the call. A failure in the guest has the guest's own errno value.
	 */
	int code;
	/* One line: the message, which has the thing and the cause, and then "; " and any hint. */
	char text[1024];
} tinyvm_error;
#endif

/* These three read an error that the library filled in, or a copy of the whole struct. */
/* How many bytes at the start of the text are the message. */
size_t tinyvm_error_message_length(const tinyvm_error *err);
/* The way out, or "". It points into the error. */
const char *tinyvm_error_hint(const tinyvm_error *err);
/* The way out as tinyvm(1) gives it, which may name a subcommand. It points into the error. */
const char *tinyvm_error_command_hint(const tinyvm_error *err);

/* The string is static. */
const char *tinyvm_version(void);
/* The directory that holds libexec/tinyvm and share/tinyvm. free(3) it. */
char *tinyvm_prefix(tinyvm_error *err);
/* The state directory that your process's environment gives. It may not exist yet. free(3) it. */
char *tinyvm_home(tinyvm_error *err);

/* ---- Records: answers, as ordered keys and values. Later releases may add keys. ---- */

/* Every call that returns one gives it to you. Free it with tinyvm_record_free. */
typedef struct tinyvm_record tinyvm_record;

/* The index-th value of a key, or NULL. Strings last as long as the record. */
const char *tinyvm_record_get(const tinyvm_record *record, const char *key, size_t index);
/* The index-th entry's key, with its value in *value, or NULL after the last. */
const char *tinyvm_record_entry(const tinyvm_record *record, size_t index, const char **value);
/* A JSON object in which "a.b" is member b of object a. free(3) it. */
char *tinyvm_record_json(const tinyvm_record *record, tinyvm_error *err);
void tinyvm_record_free(tinyvm_record *record);

/* ---- Contexts: what the library would otherwise take from your process. ---- */

/*
 * A context holds a home, a working directory, variables and a source of secrets. Configs and
 * handles use the context that they were made in. A NULL context, and every call whose name lacks
 * "_in", stands for your process: its environment and its working directory.
 */
typedef struct tinyvm_context tinyvm_context;

/*
 * `home` is the absolute path of the state directory. The context starts with no working directory,
 * and with no variable but PATH. Free it with tinyvm_context_free, after all that was made in it.
 */
tinyvm_context *tinyvm_context_new(const char *home, tinyvm_error *err);
void tinyvm_context_free(tinyvm_context *context);
/* The absolute path at which relative paths start, and that "workspace" shares. */
int tinyvm_context_set_directory(tinyvm_context *context, const char *path, tinyvm_error *err);
/*
 * Sets a variable, or with a NULL value unsets it. They give the proxies, the values for "env",
 * HOME for "~" and for profiles, and the environment of git and of a pull.
 */
int tinyvm_context_set_variable(tinyvm_context *context, const char *name, const char *value,
				tinyvm_error *err);

/*
 * Returns the value of a secret, or NULL if there is none. The value stays yours; the library is
 * done with it before this thread asks for another, and before the call that asked returns.
 */
typedef const char *tinyvm_secret_fn(void *data, const char *name);

/* Without this, secrets are the context's variables. The context keeps the pointer `data`. */
void tinyvm_context_set_secrets(tinyvm_context *context, tinyvm_secret_fn *find, void *data);
/*
 * From now on, settings and rules that would reach the host's files, ports or variables fail with
 * EPERM. Use it for settings that a tenant wrote, and add your own with tinyvm_config_merge.
 */
void tinyvm_context_refuse_host(tinyvm_context *context);

/* ---- Settings. The keys are the long options of tinyvm(1), and "image". ---- */

typedef struct tinyvm_config tinyvm_config;

/* Free it with tinyvm_config_free, which you may do as soon as the call that uses it returns. */
tinyvm_config *tinyvm_config_new(tinyvm_error *err);
tinyvm_config *tinyvm_config_new_in(const tinyvm_context *context, tinyvm_error *err);
void tinyvm_config_free(tinyvm_config *config);
/*
 * Checks the value and keeps a copy. A list appends; an empty value clears a key. The key
 * "config" reads an INI file, and "firecracker-config" one of Firecracker's. After a failure the
 * config is as it was.
 */
int tinyvm_config_set(tinyvm_config *config, const char *key, const char *value, tinyvm_error *err);
/* Does to `config` what was done to `over`. The context of `config` refuses none of it. */
int tinyvm_config_merge(tinyvm_config *config, const tinyvm_config *over, tinyvm_error *err);
/*
 * Puts the "profile" beneath the settings, and turns "workspace", "git-identity", "endpoint" and
 * "secret-if-set" into plain ones. Without a "profile" it takes the one that is named like
 * `program`, which may be NULL. Afterwards "profile" is set only if one was used. With
 * "per-project" it adds what the sandbox remembers, and notes what the next run is to remember.
 * Creating, starting and forking do this themselves, on a copy, unless it has been done.
 */
int tinyvm_config_resolve(tinyvm_config *config, const char *program, tinyvm_error *err);
/* The index-th value that was set, or NULL. It lasts until the config changes. */
const char *tinyvm_config_get(const tinyvm_config *config, const char *key, size_t index);
/* The setting or its default as a number: bytes, milliseconds, a count, or 1 and 0 for a switch. */
uint64_t tinyvm_config_number(const tinyvm_config *config, const char *key);

enum {
	/* The commands that take an option. */
	TINYVM_FOR_RUN = 1 << 0,
	TINYVM_FOR_EXEC = 1 << 1,
	TINYVM_FOR_ATTACH = 1 << 2,
	TINYVM_FOR_BOOT = 1 << 3,
	TINYVM_FOR_START = 1 << 4,
	TINYVM_FOR_STOP = 1 << 5,
	TINYVM_FOR_IMPORT = 1 << 8,
	TINYVM_FOR_PULL = 1 << 9,
	TINYVM_FOR_FORK = 1 << 6,
	TINYVM_REPEATABLE = 1 << 16,
	TINYVM_VALUE_OPTIONAL = 1 << 17, /* the option alone means the value "-" */
	TINYVM_STORED = 1 << 18,	 /* a named sandbox keeps it */
	/* For tinyvm_context_refuse_host. */
	TINYVM_REACHES_HOST = 1 << 19,	 /* it is refused, whatever its value */
	TINYVM_MAY_REACH_HOST = 1 << 20, /* a path is refused, for example, and a name is not */
};

typedef struct tinyvm_option {
	const char *name;
	char letter; /* or 0 */
	/* Such as "SIZE"; NULL for a switch, whose value is "true" or "false". */
	const char *argument;
	unsigned flags;
	const char *help;
	const char *fallback; /* the default, or NULL */
	const char *alias;    /* or NULL */
} tinyvm_option;

/* Lists the settings, and gives NULL after the last. The options are static. */
const tinyvm_option *tinyvm_option_at(size_t index);
/* The option of that name or alias, or NULL. */
const tinyvm_option *tinyvm_option_named(const char *key);

/* ---- Sandboxes ---- */

/* A handle. Every call that returns one gives it to you. Free it with tinyvm_close. */
typedef struct tinyvm tinyvm;

enum {
	/* Return once the settings and files are accepted. Commands wait for the boot. */
	TINYVM_NO_WAIT = 1 << 0,
	/* Boot "kernel" and "initrd" as they are, with no agent. See tinyvm_console_fd. */
	TINYVM_BARE = 1 << 1,
	/* For tinyvm_start: the changes are all of its settings now, the image aside. */
	TINYVM_REPLACE_SETTINGS = 1 << 2,
	/* With TINYVM_NO_WAIT and "detach": the handle still owns the sandbox until it is ready. */
	TINYVM_OWN_BOOT = 1 << 3,
};

/*
 * Boots a new sandbox, or with "from" restores one from that snapshot. The value of each "secret",
 * and the proxy settings, are read from the config's context here and at every tinyvm_start.
 * Unless "detach" is set, the handle owns the sandbox, which stops when the handle is closed or
 * your process ends. A child that you fork and do not exec shares that ownership.
 * With "per-project" it first looks for the sandbox that the working directory already has, and
 * starts or joins that. A handle that has joined a sandbox does not own it.
 */
tinyvm *tinyvm_create(const tinyvm_config *config, unsigned flags, tinyvm_error *err);
/* Stores a sandbox's settings and disk, for a later tinyvm_start. It needs a "name", and no KVM. */
tinyvm *tinyvm_create_stopped(const tinyvm_config *config, tinyvm_error *err);
/* A handle on a sandbox, running or not. It does not own the sandbox. */
tinyvm *tinyvm_open(const char *name, tinyvm_error *err);
tinyvm *tinyvm_open_in(const tinyvm_context *context, const char *name, tinyvm_error *err);
/*
 * The same for the sandbox that "per-project" has named after the working directory. `context` may
 * be NULL. Fails with ENOENT if there is none, and with ENOTUNIQ if several profiles each have one.
 */
tinyvm *tinyvm_open_project(const tinyvm_context *context, tinyvm_error *err);
/*
 * Boots a stopped sandbox or brings back a hibernated one, and owns it as tinyvm_create does.
 * Settings in `changes` replace the stored ones, for this start and later ones. It may be NULL.
 */
int tinyvm_start(tinyvm *vm, const tinyvm_config *changes, unsigned flags, tinyvm_error *err);
/* Does not wait. Close the handle's commands and watches first. */
void tinyvm_close(tinyvm *vm);
/* The name that the sandbox was given, or the one that it got. It lasts as long as the handle. */
const char *tinyvm_name(const tinyvm *vm);

typedef enum tinyvm_origin {
	TINYVM_OPENED,
	TINYVM_CREATED,
	TINYVM_REUSED, /* with "per-project": the sandbox was stopped, and has been started */
	TINYVM_JOINED, /* with "per-project": the sandbox was running already */
} tinyvm_origin;

/* How the handle came by its sandbox. */
tinyvm_origin tinyvm_origin_of(const tinyvm *vm);

/* Both return once it is done, and do nothing if the sandbox is in that state already. */
int tinyvm_pause(tinyvm *vm, tinyvm_error *err);
/* For a hibernated sandbox it is tinyvm_start with "detach", and counts as starting the handle. */
int tinyvm_resume(tinyvm *vm, tinyvm_error *err);
/*
 * Sends the guest's processes SIGTERM, and SIGKILL after grace_ms; makes its disks clean; and
 * returns when the sandbox can be started again. A sandbox that keeps no disk just ends if grace_ms
 * is 0. A hibernated sandbox stays hibernated. Success means that what the guest wrote is on disk:
 * it fails, with the sandbox stopped, if the host lost a write or the VM ended in some other way.
 */
int tinyvm_stop(tinyvm *vm, unsigned grace_ms, tinyvm_error *err);
/* As a power cut: what the guest has not synced is lost, in a hibernated sandbox too. */
int tinyvm_kill(tinyvm *vm, tinyvm_error *err);
/*
 * Gives up ownership, so that the sandbox stops when its last command exits. Returns 1 if no
 * command was left and the sandbox has stopped, and 0 if it runs on. It fails as tinyvm_stop does.
 */
int tinyvm_release(tinyvm *vm, tinyvm_error *err);
/*
 * Deletes a stopped sandbox and its disk. The handle must still be closed. One that was made with
 * "branch" is booted first, and stays, with ENOTEMPTY, if it has work that was not pulled.
 */
int tinyvm_remove(tinyvm *vm, tinyvm_error *err);
/* The same, whatever work it has. */
int tinyvm_discard(tinyvm *vm, tinyvm_error *err);

typedef enum tinyvm_milestone {
	TINYVM_READY,	    /* it takes commands */
	TINYVM_BOOT_MARKER, /* the guest wrote the boot marker */
	TINYVM_MAIN_ENDED,  /* the first command of the handle that created it has ended */
	TINYVM_ENDED,	    /* it has stopped, and its disks are synced and unlocked */
	TINYVM_GONE,	    /* its last process has exited */
} tinyvm_milestone;

/* 1 if it has happened, 0 at the time-out. Fails, with the reason, if the VM ended without it. */
int tinyvm_wait(tinyvm *vm, tinyvm_milestone milestone, int timeout_ms, tinyvm_error *err);
/*
 * Readable when tinyvm_wait or tinyvm_next_warning may have news, and from TINYVM_GONE until the
 * next run. The handle owns it. It stays the same, and stays in your epoll set, when the handle
 * starts the sandbox again or is used on a run that someone else started.
 */
int tinyvm_fd(tinyvm *vm, tinyvm_error *err);
/*
 * 1, with `warning` filled in, if the host has had trouble such as a full disk, or has advice on
 * the settings; otherwise 0.
 */
int tinyvm_next_warning(tinyvm *vm, tinyvm_error *warning);

/*
 * Its state, settings, "rules" and processes; as "project", the directory that it has as
 * /workspace; as "stored_bytes", the room that it takes without its image; and for a stopped
 * sandbox, how it ended. "stats.*" has what it has used in all its runs: "cpu_ns", "running_ns",
 * "memory_mib_ms", "disk_read_bytes", "disk_written_bytes", "disk_operations", "net_received_bytes"
 * and "net_sent_bytes"; and while it runs, "memory_bytes". "commands" has the start of each that
 * runs, oldest first, and "denied" the rules that its latest run has missed. "instance" tells it
 * from an earlier sandbox of the same name. It does not wake an idle guest.
 */
tinyvm_record *tinyvm_inspect(tinyvm *vm, tinyvm_error *err);
/*
 * What this handle has heard so far: "reason", "message", "console", "main_status", "ports" and
 * "denied"; "time.*" in nanoseconds of CLOCK_MONOTONIC; "usage.*"; after its end, "stats.*"; with
 * "timeline" set, "counters.*" and the kernel's "cmdline"; and for TINYVM_REUSED, the keys of the
 * settings that have "changed".
 */
tinyvm_record *tinyvm_outcome(tinyvm *vm, tinyvm_error *err);
/* "initcall.NAME" in microseconds, for a running sandbox that has "initcalls" set. */
tinyvm_record *tinyvm_initcalls(tinyvm *vm, tinyvm_error *err);

/* These three change the allow-list of a sandbox, running or stopped. The first two take @LIST. */
int tinyvm_allow(tinyvm *vm, const char *rule, tinyvm_error *err);
/* Also cuts the connections that no other rule allows. Fails with EINVAL if the list lacks it. */
int tinyvm_deny(tinyvm *vm, const char *rule, tinyvm_error *err);
/* `rules` ends with NULL. What both the old and the new list allow is not interrupted. */
int tinyvm_replace_rules(tinyvm *vm, const char *const *rules, tinyvm_error *err);
/* As the setting "publish", until the sandbox stops. The answer has the "url". */
tinyvm_record *tinyvm_publish(tinyvm *vm, const char *ports, tinyvm_error *err);

/* A stream to a vsock port of the guest. The socket is yours to close. */
int tinyvm_connect(tinyvm *vm, uint32_t port, tinyvm_error *err);
/* The same for a TCP port of the guest's loopback. It uses no port of the host, and no network. */
int tinyvm_connect_tcp(tinyvm *vm, uint16_t port, tinyvm_error *err);
/* A socket that is the serial port of a bare machine, or -1. The handle owns it; keep reading it.
 */
int tinyvm_console_fd(const tinyvm *vm);

/* Each sandbox's name, under the key "name", sorted. */
tinyvm_record *tinyvm_list(tinyvm_error *err);
tinyvm_record *tinyvm_list_in(const tinyvm_context *context, tinyvm_error *err);
/*
 * Deletes what crashes have left behind, unused copies of images, and the templates for warm
 * starts. Lists them under "removed". Sandboxes whose project is gone are kept, and listed under
 * "orphaned".
 */
tinyvm_record *tinyvm_prune(tinyvm_error *err);
tinyvm_record *tinyvm_prune_in(const tinyvm_context *context, tinyvm_error *err);

/*
 * The kinds are "sandbox", "checkpoints", "snapshot", "image", "image-copy", "template", "login"
 * and "scratch". Later releases may add more.
 */
typedef void tinyvm_usage_fn(void *context, const char *kind, const char *name,
			     uint64_t size_bytes);

/* Lists all that takes room in the state directory. `context` may be NULL. */
int tinyvm_usage(const tinyvm_context *context, tinyvm_usage_fn *each, void *each_context,
		 tinyvm_error *err);
/*
 * For each check of this host, "NAME.level" (ok, warning or error) and "NAME.detail". The last
 * checks boot a small guest, and save and restore it.
 */
tinyvm_record *tinyvm_doctor(tinyvm_error *err);
/*
 * The same, with a description of the host, and with trials of parallel vCPUs, clocks, the network,
 * a port, a share and an allow-list. It takes some seconds, and sends nothing beyond the host.
 */
tinyvm_record *tinyvm_doctor_full(tinyvm_error *err);

/* ---- Changes of state ---- */

/* It is yours, and has one reader at a time. Free it with tinyvm_listener_close. */
typedef struct tinyvm_listener tinyvm_listener;

/* Later releases may add fields at the end. */
typedef struct tinyvm_state_change {
	const char *name;
	const char *state; /* as tinyvm_inspect gives it, or "removed" */
	uint64_t time_ns;  /* since the epoch */
} tinyvm_state_change;

/* Hears of every sandbox of a home, from now on. `context` may be NULL. */
tinyvm_listener *tinyvm_listen(const tinyvm_context *context, tinyvm_error *err);
/* 1 and *change, or 0 at the time-out. The listener owns the change, which lasts until the next
 * read. */
int tinyvm_listener_read(tinyvm_listener *listener, const tinyvm_state_change **change,
			 int timeout_ms, tinyvm_error *err);
/* After a read has returned 0, readable when it is worth reading again. The listener owns it. */
int tinyvm_listener_fd(const tinyvm_listener *listener);
void tinyvm_listener_close(tinyvm_listener *listener);

/* ---- Projects: what a guest has done to a "workspace", or in a "branch". ---- */

typedef enum tinyvm_difference_type {
	TINYVM_ADDED,
	TINYVM_MODIFIED,
	TINYVM_DELETED,
	TINYVM_COMMITTED,  /* the path is the start of the commit's id, a space and its subject */
	TINYVM_UNRECORDED, /* the guest changed more paths than a checkpoint can hold */
} tinyvm_difference_type;

enum {
	TINYVM_OF_DIRECTORY = 1 << 0,
	TINYVM_OF_GIT = 1 << 1,	      /* it is one of git's own files */
	TINYVM_OF_SHADOW = 1 << 2,    /* only the guest has this change */
	TINYVM_NOT_SAVED = 1 << 3,    /* the checkpoint lacks the old contents */
	TINYVM_EDITED_SINCE = 1 << 4, /* on the host, after the guest had changed it */
	TINYVM_IGNORED = 1 << 5,
	TINYVM_IN_PATCH = 1 << 6,
	TINYVM_LEFT_AS_IT_IS = 1 << 7, /* by an undo */
};

/* Later releases may add fields at the end. Skip types that you do not know. */
typedef struct tinyvm_difference {
	tinyvm_difference_type type;
	unsigned flags;
	const char *path; /* from the top of the project. The guest chose it. */
} tinyvm_difference;

typedef void tinyvm_difference_fn(void *context, const tinyvm_difference *difference);

enum {
	/* tinyvm_diff: ask git which files are ignored, and leave those out of the patch. */
	TINYVM_FIND_IGNORED = 1 << 0,
	/* tinyvm_undo: what to do with the files that are TINYVM_EDITED_SINCE. */
	TINYVM_OVERWRITE_EDITS = 1 << 1,
	TINYVM_KEEP_EDITS = 1 << 2,
};

/*
 * Lists what differs, and then writes a patch to your descriptor, unless that is -1. `each` may be
 * NULL. For a live project it goes back over the last `runs` that changed anything, of which an
 * undo is one; with 0, over the latest run alone. For a private copy it goes back to the commit
 * that was copied, and boots a stopped sandbox to ask. Fails with ENODATA if the sandbox has
 * neither.
 */
int tinyvm_diff(tinyvm *vm, unsigned runs, unsigned flags, tinyvm_difference_fn *each,
		void *context, int patch_fd, tinyvm_error *err);
/*
 * Puts a live project back as it was before those runs, and lists the differences that this was
 * about. The sandbox must not be running. If a file was TINYVM_EDITED_SINCE and no flag says what
 * to do, it lists only such files, undoes nothing, and fails with EEXIST.
 */
int tinyvm_undo(tinyvm *vm, unsigned runs, unsigned flags, tinyvm_difference_fn *each,
		void *context, tinyvm_error *err);
/*
 * Brings a private copy's work to the host's branch tinyvm/NAME, and its other new branches to
 * tinyvm/NAME+BRANCH. Each has a value in the lists "branch", "repository" and "commit". The lists
 * "uncommitted" and "lacks_lfs" name the repositories whose uncommitted changes became one more
 * commit, and those whose new LFS objects stayed behind. The top one is ".".
 */
tinyvm_record *tinyvm_pull(tinyvm *vm, tinyvm_error *err);

/* ---- Snapshots ---- */

/* Saves memory, CPUs, devices and disk, in place of any snapshot of that name. The VM goes on. */
int tinyvm_snapshot(tinyvm *vm, const char *name, tinyvm_error *err);
/*
 * Starts `count` clones as tinyvm_create would from a snapshot made now, in the context of `vm`.
 * Their handles are stored in your array `clones`, and are yours. If one fails, none is left.
 * `config`, `names` and any name in it may be NULL.
 */
int tinyvm_fork(tinyvm *vm, const char *const *names, size_t count, const tinyvm_config *config,
		tinyvm **clones, tinyvm_error *err);
/* Saves a sandbox that keeps its disk, and ends its processes. Its commands' reads fail. */
int tinyvm_hibernate(tinyvm *vm, tinyvm_error *err);

/* Each snapshot's name, under the key "name", sorted. */
tinyvm_record *tinyvm_snapshot_list(tinyvm_error *err);
tinyvm_record *tinyvm_snapshot_list_in(const tinyvm_context *context, tinyvm_error *err);
/*
 * "name", "path", "image_path", "sandbox", "created" and "settings.*"; and the space that it takes,
 * as "memory_bytes" and "disk_bytes".
 */
tinyvm_record *tinyvm_snapshot_inspect(const char *name, tinyvm_error *err);
tinyvm_record *tinyvm_snapshot_inspect_in(const tinyvm_context *context, const char *name,
					  tinyvm_error *err);
/* Reads all of the snapshot, which a restore does not. Fails with EINVAL if it is damaged. */
int tinyvm_snapshot_verify(const char *name, tinyvm_error *err);
int tinyvm_snapshot_verify_in(const tinyvm_context *context, const char *name, tinyvm_error *err);
/* Sandboxes that were made from the snapshot are unharmed. */
int tinyvm_snapshot_remove(const char *name, tinyvm_error *err);
int tinyvm_snapshot_remove_in(const tinyvm_context *context, const char *name, tinyvm_error *err);

/* ---- Commands ---- */

/* It is yours, and keeps a pointer to its handle. Free it with tinyvm_command_close. */
typedef struct tinyvm_command tinyvm_command;

/*
 * Both return without waiting for the guest. `config` may be NULL; the settings that count are
 * those of `tinyvm exec` and `tinyvm attach`. A NULL or empty argv runs the user's shell.
 */
tinyvm_command *tinyvm_exec(tinyvm *vm, const char *const *argv, const tinyvm_config *config,
			    tinyvm_error *err);
/* Session 0 is the oldest that runs. A watcher that falls behind is skipped, not waited for. */
tinyvm_command *tinyvm_attach(tinyvm *vm, uint32_t session, const tinyvm_config *config,
			      tinyvm_error *err);

typedef enum tinyvm_event_type {
	TINYVM_STARTED, /* session, pid, flags; data: sequences that restore a terminal's modes */
	TINYVM_STDOUT,	/* data, size; on a terminal, all output */
	TINYVM_STDERR,
	TINYVM_SKIPPED,	 /* size bytes of output were missed */
	TINYVM_WRITABLE, /* tinyvm_command_write, which took less than it was given, has room */
	TINYVM_EXITED, /* status, signal, flags; data: why it could not be run, if so. The last. */
	TINYVM_DETACHED, /* the command goes on alone. The last. */
	TINYVM_NETWORK,	 /* in the log only; data: a decision about a name or a connection */
	TINYVM_RESIZED,	 /* from tinyvm_logs_with only; data: rows and columns, as two uint16_t */
} tinyvm_event_type;

enum {
	TINYVM_ON_TERMINAL = 1 << 0,
	TINYVM_OUT_OF_MEMORY = 1 << 1,
	TINYVM_TIMED_OUT = 1 << 2,
	/* Only in a tinyvm_session. */
	TINYVM_IS_DETACHED = 1 << 3,
	TINYVM_IS_MAIN = 1 << 4,
	TINYVM_HAS_ENDED = 1 << 5,
	/* Only in the log, on a remark that says that it is damaged at this place. */
	TINYVM_MARKS_GAP = 1 << 6,
};

typedef struct tinyvm_event {
	tinyvm_event_type type;
	uint32_t session;
	const char *data;
	size_t size;
	int status; /* as tinyvm(1) would exit: 128+N for signal N, and 124 to 127 */
	int signal;
	unsigned flags;
	uint32_t pid; /* in the guest; 0 in the log, and from the first release's guests */
} tinyvm_event;

/*
 * 1 and *event, or 0 at the time-out. The command owns the event and its data, which last until
 * the next read. Skip types that you do not know.
 */
int tinyvm_command_read(tinyvm_command *command, const tinyvm_event **event, int timeout_ms,
			tinyvm_error *err);
/* After TINYVM_EXITED: why the command could not be run, or NULL if it ran. The command owns it. */
const tinyvm_error *tinyvm_command_error(const tinyvm_command *command);
/* The reader's place in the session's output, both streams together: an "offset" for attaching. */
uint64_t tinyvm_command_offset(const tinyvm_command *command);
/* After a read has returned 0, readable when it is worth reading again. The command owns it. */
int tinyvm_command_fd(const tinyvm_command *command);
/*
 * Closes stdin and reads to the end, writing the output to two descriptors (-1 drops it). Returns
 * the status; if the command could not be run, err->text says why, and is otherwise empty.
 */
int tinyvm_command_finish(tinyvm_command *command, int stdout_fd, int stderr_fd, tinyvm_error *err);

/* None of these blocks; reads carry on what they could not send at once. */
/* Returns how much of the data it took for stdin. */
ssize_t tinyvm_command_write(tinyvm_command *command, const void *data, size_t size,
			     tinyvm_error *err);
int tinyvm_command_close_stdin(tinyvm_command *command, tinyvm_error *err);
/* To the command's process group. */
int tinyvm_command_signal(tinyvm_command *command, int signal, tinyvm_error *err);
int tinyvm_command_resize(tinyvm_command *command, unsigned rows, unsigned columns,
			  tinyvm_error *err);
/* Read on until TINYVM_DETACHED. */
int tinyvm_command_detach(tinyvm_command *command, tinyvm_error *err);
/* A command from tinyvm_exec that still runs and is not detached gets SIGHUP, then SIGKILL. */
void tinyvm_command_close(tinyvm_command *command);

/* A command as the guest knows it. Later releases may add fields at the end. */
typedef struct tinyvm_session {
	uint32_t id;
	uint32_t pid; /* in the guest; also that of its process group */
	unsigned flags;
	unsigned client_count;	 /* that read its output now */
	int status;		 /* with TINYVM_HAS_ENDED */
	uint64_t started_ns;	 /* since the epoch */
	const char *const *argv; /* cut at 4 KiB, ended by NULL, and empty for the user's shell */
} tinyvm_session;

/* A result other than 0 ends the listing. */
typedef int tinyvm_session_fn(void *context, const tinyvm_session *session);

/* Lists the sessions that run, and detached ones whose end nobody has seen, oldest first. */
int tinyvm_sessions(tinyvm *vm, tinyvm_session_fn *each, void *context, tinyvm_error *err);
/* Signals a session's process group. Fails with ENOENT if no such session runs. */
int tinyvm_signal(tinyvm *vm, uint32_t session, int signal, tinyvm_error *err);

/* ---- Images ---- */

/*
 * Called several times a second, with the stage "downloading", "unpacking", "exporting" or
 * "copying". The total is 0 if it is not known. A result other than 0 cancels the work, with
 * ECANCELED.
 */
typedef int tinyvm_image_progress_fn(void *context, const char *stage, uint64_t done_bytes,
				     uint64_t total_bytes);

/*
 * The first named sandbox of an image file copies that file. If it is large, tinyvm_create and
 * tinyvm_create_stopped tell `progress` how far they are. The config keeps the pointer `context`.
 */
void tinyvm_config_set_progress(tinyvm_config *config, tinyvm_image_progress_fn *progress,
				void *context);

/*
 * Both store an image in the home of the config's context, in place of any other of that name, and
 * answer as tinyvm_image_inspect. After a failure nothing has changed. The settings that count are
 * those of `tinyvm image import` and `tinyvm image pull`; `config` and `progress` may be NULL. The
 * source "-" is your stdin. A pull takes credentials and proxies from the context's variables, and
 * without a name uses the reference's last part. A child process does the work, and is reaped
 * before they return.
 */
tinyvm_record *tinyvm_image_import(const char *source, const char *name,
				   const tinyvm_config *config, tinyvm_image_progress_fn *progress,
				   void *context, tinyvm_error *err);
tinyvm_record *tinyvm_image_pull(const char *reference, const char *name,
				 const tinyvm_config *config, tinyvm_image_progress_fn *progress,
				 void *context, tinyvm_error *err);
/* Writes a stopped sandbox's disk, with its image's defaults, to a new file. */
int tinyvm_image_export(tinyvm *vm, const char *path, tinyvm_image_progress_fn *progress,
			void *context, tinyvm_error *err);
/* Each image's name, under the key "name". */
tinyvm_record *tinyvm_image_list(tinyvm_error *err);
tinyvm_record *tinyvm_image_list_in(const tinyvm_context *context, tinyvm_error *err);
/*
 * Takes a name or a file. Answers "name", "path", "disk_bytes", "stored_bytes" and "in_use"; and
 * where known "source", "id", "created", "env", "user", "workdir", "entrypoint", "cmd",
 * "stop_signal", "volumes" and "exposed_ports".
 */
tinyvm_record *tinyvm_image_inspect(const char *image, tinyvm_error *err);
tinyvm_record *tinyvm_image_inspect_in(const tinyvm_context *context, const char *image,
				       tinyvm_error *err);
/* Fails with EBUSY while a sandbox or a snapshot uses the image. */
int tinyvm_image_remove(const char *name, tinyvm_error *err);
int tinyvm_image_remove_in(const tinyvm_context *context, const char *name, tinyvm_error *err);
/*
 * What `tinyvm run` would hand to tinyvm_exec: the entry point of the sandbox's image, and then
 * argv or, if that is NULL or empty, the image's default command. `config` has the "image" and
 * any "entrypoint". The result may be empty, and is one block: free(3) it.
 */
const char **tinyvm_image_command(tinyvm *vm, const char *const *argv, const tinyvm_config *config,
				  tinyvm_error *err);

/* ---- Files of the guest ---- */

typedef void tinyvm_progress_fn(void *context, uint64_t entries, uint64_t bytes);

/*
 * Copy a file or a tree as `cp -a` would, and return how many devices, sockets and pipes they left
 * out. `progress` may be NULL. Whatever the guest sends, nothing outside host_path is written.
 * A stopped sandbox is booted for the copy, without a network, and is stopped again.
 */
int tinyvm_copy_in(tinyvm *vm, const char *host_path, const char *guest_path,
		   tinyvm_progress_fn *progress, void *context, tinyvm_error *err);
int tinyvm_copy_out(tinyvm *vm, const char *guest_path, const char *host_path,
		    tinyvm_progress_fn *progress, void *context, tinyvm_error *err);

/*
 * The same with a tar archive, which the first reads from your descriptor and unpacks in a
 * directory, and the second writes to it. A child process does the work, and is reaped before they
 * return.
 */
int tinyvm_copy_in_tar(tinyvm *vm, int fd, const char *guest_directory, tinyvm_error *err);
int tinyvm_copy_out_tar(tinyvm *vm, const char *guest_path, int fd, tinyvm_error *err);

/*
 * The calls below act with the rights of a command. Of `config`, which may be NULL, they take the
 * "user", the "workdir" at which a relative path starts, and the "timeout" for a guest that stalls,
 * which is 10 minutes otherwise. ENOENT always speaks of the file: a sandbox that is gone is ESRCH.
 */

enum {
	TINYVM_FILE_FOLLOW = 1 << 0,	 /* stat: describe what a symbolic link leads to */
	TINYVM_FILE_PARENTS = 1 << 1,	 /* mkdir, write: make missing directories, as mkdir -p */
	TINYVM_FILE_RECURSIVE = 1 << 2,	 /* remove, watch: the whole tree, up to other mounts */
	TINYVM_FILE_NO_REPLACE = 1 << 3, /* rename, write: fail with EEXIST if the name is taken */
	TINYVM_FILE_APPEND = 1 << 4,	 /* write */
};

/* Later releases may add fields at the end. */
typedef struct tinyvm_file_info {
	const char *name;   /* the last part of its path */
	const char *target; /* the text of a symbolic link, or "" */
	uint32_t mode;	    /* type and permissions, as st_mode */
	uint32_t uid, gid;
	uint64_t size;
	int64_t modified_s; /* since the epoch */
	uint32_t modified_ns;
} tinyvm_file_info;

/* A result other than 0 ends the listing. */
typedef int tinyvm_file_fn(void *context, const tinyvm_file_info *file);

/* The result is one block, with its strings: free(3) it. */
tinyvm_file_info *tinyvm_file_stat(tinyvm *vm, const char *path, unsigned flags,
				   const tinyvm_config *config, tinyvm_error *err);
/* In no particular order. No name has a slash, or is "." or "..". */
int tinyvm_file_list(tinyvm *vm, const char *path, tinyvm_file_fn *each, void *context,
		     const tinyvm_config *config, tinyvm_error *err);
int tinyvm_file_mkdir(tinyvm *vm, const char *path, unsigned flags, const tinyvm_config *config,
		      tinyvm_error *err);
int tinyvm_file_rename(tinyvm *vm, const char *path, const char *new_path, unsigned flags,
		       const tinyvm_config *config, tinyvm_error *err);
/* Removes a file, a link or an empty directory. */
int tinyvm_file_remove(tinyvm *vm, const char *path, unsigned flags, const tinyvm_config *config,
		       tinyvm_error *err);

/*
 * Both read a regular file, and fail with EFBIG if it has more than max_bytes. The first returns
 * the contents, followed by a NUL that *size does not count: free(3) them. The second writes the
 * contents to your descriptor, and returns how many bytes there were.
 */
void *tinyvm_file_read(tinyvm *vm, const char *path, size_t max_bytes, size_t *size,
		       const tinyvm_config *config, tinyvm_error *err);
int64_t tinyvm_file_read_fd(tinyvm *vm, const char *path, uint64_t max_bytes, int fd,
			    const tinyvm_config *config, tinyvm_error *err);
/*
 * Both write a regular file in place, as a shell's > does. A `mode` other than 0 sets its
 * permissions. The second reads your descriptor to its end, and returns how many bytes it had.
 */
int tinyvm_file_write(tinyvm *vm, const char *path, const void *data, size_t size, unsigned flags,
		      unsigned mode, const tinyvm_config *config, tinyvm_error *err);
int64_t tinyvm_file_write_fd(tinyvm *vm, const char *path, int fd, unsigned flags, unsigned mode,
			     const tinyvm_config *config, tinyvm_error *err);

/* It is yours, and keeps a pointer to its handle. Free it with tinyvm_watch_close. */
typedef struct tinyvm_watch tinyvm_watch;

typedef enum tinyvm_change_type {
	TINYVM_CHANGE_CREATED,
	TINYVM_CHANGE_WRITTEN,
	TINYVM_CHANGE_ATTRIBUTES,
	TINYVM_CHANGE_REMOVED,
	TINYVM_CHANGE_RENAMED_FROM,
	TINYVM_CHANGE_RENAMED_TO,
	TINYVM_CHANGE_OVERFLOW, /* changes were lost, so list the directory again */
} tinyvm_change_type;

typedef struct tinyvm_change {
	tinyvm_change_type type;
	const char *path; /* from the watched directory, or "" for that directory itself */
	int is_directory;
} tinyvm_change;

/* Watches a directory for what the guest changes. Every change after it returns is reported. */
tinyvm_watch *tinyvm_file_watch(tinyvm *vm, const char *path, unsigned flags,
				const tinyvm_config *config, tinyvm_error *err);
/*
 * 1 and *change, or 0 at the time-out. The watch owns the change, which lasts until the next read.
 * Fails with ENOENT after the directory has been removed. Skip types that you do not know.
 */
int tinyvm_watch_read(tinyvm_watch *watch, const tinyvm_change **change, int timeout_ms,
		      tinyvm_error *err);
/* After a read has returned 0, readable when it is worth reading again. The watch owns it. */
int tinyvm_watch_fd(const tinyvm_watch *watch);
void tinyvm_watch_close(tinyvm_watch *watch);

/* ---- Tasks: slow calls, for an event loop to await. ---- */

/* It is yours, and may outlive its handle. Free it with tinyvm_task_close. */
typedef struct tinyvm_task tinyvm_task;

/*
 * Each starts the call of the same name in a process of its own, which is not your child, and
 * returns at once. That process has a copy of `fd`, so you may close yours.
 */
tinyvm_task *tinyvm_begin_stop(tinyvm *vm, unsigned grace_ms, tinyvm_error *err);
tinyvm_task *tinyvm_begin_snapshot(tinyvm *vm, const char *name, tinyvm_error *err);
tinyvm_task *tinyvm_begin_hibernate(tinyvm *vm, tinyvm_error *err);
tinyvm_task *tinyvm_begin_copy_in(tinyvm *vm, const char *host_path, const char *guest_path,
				  tinyvm_error *err);
tinyvm_task *tinyvm_begin_copy_out(tinyvm *vm, const char *guest_path, const char *host_path,
				   tinyvm_error *err);
tinyvm_task *tinyvm_begin_file_read_fd(tinyvm *vm, const char *path, uint64_t max_bytes, int fd,
				       const tinyvm_config *config, tinyvm_error *err);
tinyvm_task *tinyvm_begin_file_write_fd(tinyvm *vm, const char *path, int fd, unsigned flags,
					unsigned mode, const tinyvm_config *config,
					tinyvm_error *err);
/* 1 once the call has succeeded, 0 at the time-out, and -1 with its error if it has failed. */
int tinyvm_task_wait(tinyvm_task *task, int timeout_ms, tinyvm_error *err);
/* What the call returned, once it has succeeded. */
int64_t tinyvm_task_result(const tinyvm_task *task);
/* How far a copy in or out had come at the last wait. */
void tinyvm_task_progress(const tinyvm_task *task, uint64_t *entries, uint64_t *bytes);
/* Readable when it is worth waiting again. The task owns it. */
int tinyvm_task_fd(const tinyvm_task *task);
/* A stop or a save that is under way goes on. A copy, a read or a write is cut short. */
void tinyvm_task_close(tinyvm_task *task);

/* ---- Logs ---- */

/*
 * Gets each entry, oldest first, with the host's time since the epoch. Session 0 is tinyvm's own
 * remarks, as TINYVM_STDERR. The data of TINYVM_STARTED is the arguments, each ended by a NUL.
 * A result other than 0 ends the reading.
 */
typedef int tinyvm_log_fn(void *context, uint64_t time_ns, const tinyvm_event *entry);

/* With `follow`, goes on until the sandbox stops. */
int tinyvm_logs(tinyvm *vm, int follow, tinyvm_log_fn *each, void *context, tinyvm_error *err);

enum {
	TINYVM_LOG_FOLLOW = 1 << 0,
	/*
	 * Replaces the output of a full-screen session by the lines that its reader saw, an entry
	 * each. A child process does the work, and is reaped before the call returns.
	 */
	TINYVM_LOG_RENDER = 1 << 1,
};

/* The same, with the sizes of terminals too. Skip types that you do not know. */
int tinyvm_logs_with(tinyvm *vm, unsigned flags, tinyvm_log_fn *each, void *context,
		     tinyvm_error *err);

/* A reader of the same entries. It is yours, and may outlive its handle: tinyvm_log_close it. */
typedef struct tinyvm_log tinyvm_log;

/*
 * Starts at a cursor that any process has taken, or with NULL at the oldest entry. Where entries
 * may have been rotated away unread, the reader gets a TINYVM_SKIPPED of session 0 and size 0.
 */
tinyvm_log *tinyvm_log_open(tinyvm *vm, const char *cursor, tinyvm_error *err);
/*
 * 1, with *time_ns and *entry, or 0 at the time-out. The log owns the entry, which lasts until the
 * next read. It goes on across restarts, and fails with ENOENT at the end of a deleted sandbox.
 */
int tinyvm_log_read(tinyvm_log *log, uint64_t *time_ns, const tinyvm_event **entry, int timeout_ms,
		    tinyvm_error *err);
/* The place after the last entry that was read, as text. It lasts until the next read. */
const char *tinyvm_log_cursor(tinyvm_log *log);
/* After a later read has returned 0, readable when it is worth reading again. The log owns it. */
int tinyvm_log_fd(tinyvm_log *log, tinyvm_error *err);
void tinyvm_log_close(tinyvm_log *log);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif
#endif
