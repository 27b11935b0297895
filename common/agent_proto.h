/* The ports and frames of the agent in the guest. docs/protocol.md specifies each payload. */
#pragma once

#include "common/frame.h"

/* In the guest: one connection for each command or transfer. */
#define AGENT_PORT 1
/* On the host: the link, which init opens to the keeper. */
#define AGENT_LINK_PORT 1
/* In the guest: only root can connect from a port up to this one, as the link does. */
#define AGENT_LAST_ROOT_PORT 1023
/* On the host: a connection asks for a pause. */
#define AGENT_PAUSE_PORT 2
/* On the host: refuses connections until the agent has reported a boot or a restore as done. */
#define AGENT_READY_PORT 3
/* On the host: this plus P leads to TCP port P of the host's loopback. */
#define AGENT_HOST_PORT_BASE UINT32_C(0x80000000)
#define AGENT_MAX_HOST_PORTS 64
/* On the host: this plus the ticket of a LINK_FORWARD leads to that connection. */
#define AGENT_TICKET_PORT_BASE UINT32_C(0x80010000)

/* Where a guest has its project, and the patterns that the user's git ignores everywhere. */
#define GUEST_WORKSPACE "/workspace"
#define GUEST_GIT_EXCLUDES "/run/tinyvm/git-excludes"

/* The largest frame that the agent takes, which bounds a command's arguments and environment. */
#define AGENT_MAX_REQUEST_BYTES (4 * MIB)
/* A client that leaves no more stdin than this unacknowledged never has a signal stuck behind it.
 */
#define AGENT_STDIN_WINDOW_BYTES (256 * KIB)
/* From the first signal of a time-out or a lost client to SIGKILL. */
#define AGENT_KILL_DELAY_MS 2000
#define AGENT_FALLBACK_MARK '=' /* in front of a variable that the sandbox's own beats */
#define AGENT_MAX_SESSIONS 1024

enum agent_frame {
	/* The first frame of a connection. */
	AGENT_EXEC = 1,
	AGENT_ATTACH = 2,
	AGENT_GET = 3,
	AGENT_PUT = 4,
	AGENT_KERNEL_LOG = 5,
	AGENT_LIST_SESSIONS = 6,
	AGENT_SIGNAL_SESSION = 7,
	AGENT_DIAL = 8,
	/* To a session. */
	AGENT_STDIN = 16,
	AGENT_STDIN_EOF = 17,
	AGENT_SIGNAL = 18,
	AGENT_RESIZE = 19,
	AGENT_DETACH = 20,
	/* From the agent. */
	AGENT_STARTED = 32,
	AGENT_STDOUT = 33,
	AGENT_STDERR = 34,
	AGENT_STDIN_TAKEN = 35,
	AGENT_SKIPPED = 36,
	AGENT_EXIT = 37,
	AGENT_ERROR = 38,
	AGENT_DONE = 39,
	AGENT_SESSION = 40,
	AGENT_FILE_INFO = 41,
	AGENT_FILE_CHANGE = 42,
	/* A file tree, in either direction. */
	TREE_FILE = 48,
	TREE_DATA = 49,
	TREE_DIRECTORY = 50,
	TREE_LEAVE = 51,
	TREE_SYMLINK = 52,
	TREE_HARD_LINK = 53,
	TREE_END = 54,
	/* The link, to the guest. */
	LINK_SETUP = 64,
	LINK_SET_TIME = 65,
	LINK_SHUT_DOWN = 66,
	LINK_FORWARD = 67,
	LINK_ASK_IDLE = 68,
	LINK_TAKEN = 69,
	LINK_HOST_CHANGES = 70,
	/* The link, from the guest. */
	LINK_READY = 80,
	LINK_SESSION_STARTED = 81,
	LINK_SESSION_OUTPUT = 82,
	LINK_SESSION_SKIPPED = 83,
	LINK_SESSION_ENDED = 84,
	LINK_DOWN = 85,
	LINK_IDLE = 86,
	LINK_ASK_TIME = 87,
	LINK_SESSION_RESIZED = 88,
	LINK_LISTENING = 89,
	/* More first frames, which all have the fields of struct file_request. */
	FILE_STAT = 96,
	FILE_LIST = 97,
	FILE_MKDIR = 98,
	FILE_RENAME = 99,
	FILE_REMOVE = 100,
	FILE_READ = 101,
	FILE_WRITE = 102,
	FILE_WATCH = 103,
};

/* Flags of EXEC, ATTACH, STARTED and SESSION. */
enum {
	AGENT_TTY = 1,
	AGENT_DETACHED = 2,
	AGENT_MAIN = 4, /* the command that the sandbox was started for */
	AGENT_READ_ONLY = 8,
	AGENT_ENDED = 16,
	AGENT_PID1 = 32,	  /* process 1 of a namespace of its own */
	AGENT_KEEPS_RUNNING = 64, /* a lost owner leaves it detached */
};

/* Flags of EXIT. */
enum {
	AGENT_OUT_OF_MEMORY = 1,
	AGENT_TIMED_OUT = 2,
};

/* Exit statuses that are not the command's own. */
enum {
	STATUS_TIMED_OUT = 124,
	STATUS_FAILED = 125,
	STATUS_NOT_EXECUTABLE = 126,
	STATUS_NOT_FOUND = 127,
	STATUS_SIGNAL_BASE = 128,
};

/* Flags of the FILE_ frames. */
enum {
	FILE_FOLLOW = 1,
	FILE_PARENTS = 2,
	FILE_RECURSIVE = 4,
	FILE_NO_REPLACE = 8,
	FILE_APPEND = 16,
};

struct file_request {
	const char *user, *workdir; /* empty for the sandbox's own */
	const char *path, *new_path;
	uint32_t flags, mode;
};

/* The first field of FILE_CHANGE. */
enum file_change {
	CHANGE_CREATED,
	CHANGE_WRITTEN,
	CHANGE_ATTRIBUTES,
	CHANGE_REMOVED,
	CHANGE_RENAMED_FROM,
	CHANGE_RENAMED_TO,
	CHANGE_OVERFLOW,
};

/* The text comes twice: as it is, for clients of the first release, and then as a whole error. */
static inline void agent_put_error(struct buf *out, uint32_t status, const struct error *err)
{
	size_t begun = frame_begin(out, AGENT_ERROR);
	char line[ERROR_LINE_BYTES];

	buf_put_u32(out, status);
	buf_put_string(out, err->text);
	buf_put_string(out, error_encode(err, line));
	frame_end(out, begun);
}

/* Returns the status. An agent of the first release gives no code, so the error gets `old_code`. */
static inline uint32_t agent_take_error(struct reader *payload, int old_code, struct error *err)
{
	uint32_t status = reader_u32(payload);
	const char *text = reader_string(payload);

	if (payload->size_bytes)
		error_decode_untrusted(err, reader_string(payload), EREMOTEIO);
	else
		error_set(err, old_code, "%s", text);
	return status;
}

/* In the initramfs: modules for init to load, and their names in order, each ending with a NUL. */
#define AGENT_MODULES_DIR "/tinyvm-modules"
#define AGENT_MODULES_ORDER AGENT_MODULES_DIR "/order"
/* Starts the line on the console with which init gives up before it has a link. */
#define AGENT_GIVES_UP "tinyvm-init: "
