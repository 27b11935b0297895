/*
 * libtinyvm: start microVM sandboxes and run commands in them. Link with `pkg-config --libs
 * tinyvm`.
 *
 * Each VM runs in processes of its own, which are not your children, so there is nothing to reap.
 * The library never exits, prints, starts a thread or touches a signal handler, and its
 * descriptors are close-on-exec.
 *
 * Errors. A call that fails returns -1 or NULL and fills in `err`, which must not be NULL.
 * Threads. Any calls may run at once, on the same handles too, except that nothing may overlap
 * with freeing, closing or starting a handle or with changing a config, and a command has one
 * reader at a time.
 * Time-outs are in milliseconds: 0 does not block, and -1 waits for ever.
 * Trust. Output, statuses and log entries come from the guest. Error texts are safe to print.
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
	 * full.
	 */
	int code;
	char text[1024]; /* one line: the thing, the cause and the way out */
} tinyvm_error;
#endif

const char *tinyvm_version(void);

/* ---- Records: answers, as ordered keys and values. Later releases may add keys. ---- */

typedef struct tinyvm_record tinyvm_record;

/* The index-th value of a key, or NULL. Strings last as long as the record. */
const char *tinyvm_record_get(const tinyvm_record *record, const char *key, size_t index);
/* The index-th entry's key, with its value in *value, or NULL after the last. */
const char *tinyvm_record_entry(const tinyvm_record *record, size_t index, const char **value);
/* A JSON object in which "a.b" is member b of object a. free(3) it. */
char *tinyvm_record_json(const tinyvm_record *record, tinyvm_error *err);
void tinyvm_record_free(tinyvm_record *record);

/* ---- Settings. The keys are the long options of tinyvm(1), and "image". ---- */

typedef struct tinyvm_config tinyvm_config;

tinyvm_config *tinyvm_config_new(tinyvm_error *err);
void tinyvm_config_free(tinyvm_config *config);
/*
 * Checks the value and keeps a copy. A list appends; an empty value clears a key. The key
 * "config" reads an INI file. After a failure the config is as it was.
 */
int tinyvm_config_set(tinyvm_config *config, const char *key, const char *value, tinyvm_error *err);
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
};

typedef struct tinyvm_option {
	const char *name;
	char letter; /* or 0 */
	const char
		*argument; /* such as "SIZE"; NULL for a switch, whose value is "true" or "false" */
	unsigned flags;
	const char *help;
	const char *fallback; /* the default, or NULL */
	const char *alias;    /* or NULL */
} tinyvm_option;

/* Lists the settings. NULL after the last. */
const tinyvm_option *tinyvm_option_at(size_t index);

/* ---- Sandboxes ---- */

typedef struct tinyvm tinyvm;

enum {
	/* Return once the settings and files are accepted. Commands wait for the boot by
	 * themselves. */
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
 * and the proxy settings, are read from your environment here and at every tinyvm_start. Unless
 * "detach" is set, the handle owns it: it stops when the handle is closed or your process ends. (A
 * child that you fork and do not exec shares that ownership.)
 */
tinyvm *tinyvm_create(const tinyvm_config *config, unsigned flags, tinyvm_error *err);
/* A handle on a sandbox, running or not. It owns nothing. */
tinyvm *tinyvm_open(const char *name, tinyvm_error *err);
/*
 * Boots a stopped sandbox or brings back a hibernated one, and owns it as tinyvm_create does.
 * `changes` is kept, and may be NULL.
 */
int tinyvm_start(tinyvm *vm, const tinyvm_config *changes, unsigned flags, tinyvm_error *err);
/* Does not wait. Close the handle's commands first. */
void tinyvm_close(tinyvm *vm);
/* The name that it was given, or the one that it got. */
const char *tinyvm_name(const tinyvm *vm);

/* Both return once it is done, and do nothing if it is so already. */
int tinyvm_pause(tinyvm *vm, tinyvm_error *err);
/* For a hibernated sandbox it is tinyvm_start with "detach", and counts as starting the handle. */
int tinyvm_resume(tinyvm *vm, tinyvm_error *err);
/*
 * Sends the guest's processes SIGTERM, and SIGKILL after grace_ms; makes its disks clean; and
 * returns when the sandbox can be started again. One that keeps no disk just ends if grace_ms is 0.
 * A hibernated one stays so.
 */
int tinyvm_stop(tinyvm *vm, unsigned grace_ms, tinyvm_error *err);
/* As a power cut: what the guest has not synced is lost, in a hibernated sandbox too. */
int tinyvm_kill(tinyvm *vm, tinyvm_error *err);
/*
 * Gives up ownership; the sandbox now stops with its last command. Returns 1 if none was left and
 * it has stopped, 0 if it runs on.
 */
int tinyvm_release(tinyvm *vm, tinyvm_error *err);
/* Deletes a stopped sandbox and its disk. */
int tinyvm_remove(tinyvm *vm, tinyvm_error *err);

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
/* 1, with `warning` filled in, if the host has had trouble such as a full disk; otherwise 0. */
int tinyvm_next_warning(tinyvm *vm, tinyvm_error *warning);

/* Its state, settings and processes; and for a stopped one, how it ended. */
tinyvm_record *tinyvm_inspect(tinyvm *vm, tinyvm_error *err);
/*
 * What this handle has heard so far: "reason", "message", "console", "main_status", "ports" and
 * "denied"; "time.*"
 * in nanoseconds of CLOCK_MONOTONIC; "usage.*"; and with "timeline" set, "counters.*".
 */
tinyvm_record *tinyvm_outcome(tinyvm *vm, tinyvm_error *err);
/* "initcall.NAME" in microseconds, for a running sandbox that has "initcalls" set. */
tinyvm_record *tinyvm_initcalls(tinyvm *vm, tinyvm_error *err);

/* Adds a rule to the allow-list of a sandbox, running or stopped, for good. */
int tinyvm_allow(tinyvm *vm, const char *rule, tinyvm_error *err);
/* As the setting "publish", until the sandbox stops. The answer has the "url". */
tinyvm_record *tinyvm_publish(tinyvm *vm, const char *ports, tinyvm_error *err);

/* A stream to a vsock port of the guest. Close it yourself. */
int tinyvm_connect(tinyvm *vm, uint32_t port, tinyvm_error *err);
/* A socket that is the serial port of a bare machine, or -1. The handle keeps it; keep reading it.
 */
int tinyvm_console_fd(const tinyvm *vm);

/* Each sandbox's name, under the key "name", sorted. */
tinyvm_record *tinyvm_list(tinyvm_error *err);
/* Deletes what crashes have left behind, and unused copies of images. Lists them under "removed".
 */
tinyvm_record *tinyvm_prune(tinyvm_error *err);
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

/* ---- Snapshots ---- */

/* Saves memory, CPUs, devices and disk, in place of any snapshot of that name. The VM goes on. */
int tinyvm_snapshot(tinyvm *vm, const char *name, tinyvm_error *err);
/*
 * Starts `count` clones as tinyvm_create would from a snapshot made now, and stores their handles.
 * If one fails, none is left. `config`, `names` and any name in it may be NULL.
 */
int tinyvm_fork(tinyvm *vm, const char *const *names, size_t count, const tinyvm_config *config,
		tinyvm **clones, tinyvm_error *err);
/* Saves a sandbox that keeps its disk, and ends its processes. Its commands' reads fail. */
int tinyvm_hibernate(tinyvm *vm, tinyvm_error *err);

/* Each snapshot's name, under the key "name", sorted. */
tinyvm_record *tinyvm_snapshot_list(tinyvm_error *err);
/* "name", "path", "sandbox", "created", "settings.*"; and the space of "memory_bytes" and
 * "disk_bytes". */
tinyvm_record *tinyvm_snapshot_inspect(const char *name, tinyvm_error *err);
/* Reads all of it, which a restore does not. Fails with EINVAL if it is damaged. */
int tinyvm_snapshot_verify(const char *name, tinyvm_error *err);
/* What was made from it is unharmed. */
int tinyvm_snapshot_remove(const char *name, tinyvm_error *err);

/* ---- Commands ---- */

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
	TINYVM_STARTED, /* session, flags; data: sequences that set a terminal's modes as they are
			 */
	TINYVM_STDOUT,	/* data, size; on a terminal, all output */
	TINYVM_STDERR,
	TINYVM_SKIPPED,	 /* size bytes of output were missed */
	TINYVM_WRITABLE, /* tinyvm_command_write, which took less than it was given, has room */
	TINYVM_EXITED, /* status, signal, flags; data: why it could not be run, if so. The last. */
	TINYVM_DETACHED, /* the command goes on alone. The last. */
	TINYVM_NETWORK,	 /* in the log only; data: a decision about a name or a connection */
} tinyvm_event_type;

enum {
	TINYVM_ON_TERMINAL = 1 << 0,
	TINYVM_OUT_OF_MEMORY = 1 << 1,
	TINYVM_TIMED_OUT = 1 << 2,
};

typedef struct tinyvm_event {
	tinyvm_event_type type;
	uint32_t session;
	const char *data;
	size_t size;
	int status; /* as tinyvm(1) would exit: 128+N for signal N, and 124 to 127 */
	int signal;
	unsigned flags;
} tinyvm_event;

/* 1 and *event, which lasts until the next read; or 0 at the time-out. Skip types you do not know.
 */
int tinyvm_command_read(tinyvm_command *command, const tinyvm_event **event, int timeout_ms,
			tinyvm_error *err);
/* The reader's place in the session's output, both streams together: an "offset" for attaching. */
uint64_t tinyvm_command_offset(const tinyvm_command *command);
/* After a read has returned 0, readable when it is worth reading again. The command keeps it. */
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

/* ---- Images ---- */

/*
 * Called several times a second, with the stage "downloading", "unpacking" or "exporting". The
 * total is 0 if it is not known. A result other than 0 cancels the work, with ECANCELED.
 */
typedef int tinyvm_image_progress_fn(void *context, const char *stage, uint64_t done_bytes,
				     uint64_t total_bytes);

/*
 * Both store an image, in place of any other of that name, and answer as tinyvm_image_inspect.
 * After a failure nothing has changed. The settings that count are those of `tinyvm image import`
 * and `tinyvm image pull`; `config` and `progress` may be NULL. The source "-" is your stdin. A
 * pull takes credentials and proxies from your environment, and without a name uses the
 * reference's last part. The work is done by a child process, which is reaped before they return.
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
/*
 * Takes a name or a file. Answers "name", "path", "disk_bytes", "stored_bytes" and "in_use"; and
 * where known "source", "id", "created", "env", "user", "workdir", "entrypoint" and "cmd".
 */
tinyvm_record *tinyvm_image_inspect(const char *image, tinyvm_error *err);
/* Fails with EBUSY while a sandbox or a snapshot uses it. */
int tinyvm_image_remove(const char *name, tinyvm_error *err);
/*
 * What `tinyvm run` would hand to tinyvm_exec: the entry point of the sandbox's image, and then
 * argv or, if that is NULL or empty, the image's default command. `config` has the "image" and
 * any "entrypoint". The result may be empty, and is one block: free(3) it.
 */
const char **tinyvm_image_command(tinyvm *vm, const char *const *argv, const tinyvm_config *config,
				  tinyvm_error *err);

/* ---- Files and logs ---- */

typedef void tinyvm_progress_fn(void *context, uint64_t entries, uint64_t bytes);

/*
 * Copy a file or a tree as `cp -a` would, and return how many devices, sockets and pipes they left
 * out. `progress` may be NULL. Whatever the guest sends, nothing outside host_path is written.
 */
int tinyvm_copy_in(tinyvm *vm, const char *host_path, const char *guest_path,
		   tinyvm_progress_fn *progress, void *context, tinyvm_error *err);
int tinyvm_copy_out(tinyvm *vm, const char *guest_path, const char *host_path,
		    tinyvm_progress_fn *progress, void *context, tinyvm_error *err);

/*
 * Gets each entry, oldest first, with the host's time since the epoch. Session 0 is tinyvm's own
 * remarks, as TINYVM_STDERR. The data of TINYVM_STARTED is the arguments, each ended by a NUL.
 * A result other than 0 ends the reading.
 */
typedef int tinyvm_log_fn(void *context, uint64_t time_ns, const tinyvm_event *entry);

/* With `follow`, goes on until the sandbox stops. */
int tinyvm_logs(tinyvm *vm, int follow, tinyvm_log_fn *each, void *context, tinyvm_error *err);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif
#endif
