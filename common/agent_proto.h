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

/* The largest frame that the agent takes, which bounds a command's arguments and environment. */
#define AGENT_MAX_REQUEST_BYTES (4 * MIB)
/* A client that leaves no more stdin than this unacknowledged never has a signal stuck behind it.
 */
#define AGENT_STDIN_WINDOW_BYTES (256 * KIB)
/* From the first signal of a time-out or a lost client to SIGKILL. */
#define AGENT_FALLBACK_MARK '=' /* in front of a variable that the sandbox's own beats */
#define AGENT_KILL_DELAY_MS 2000

enum agent_frame {
	/* The first frame of a connection. */
	AGENT_EXEC = 1,
	AGENT_ATTACH = 2,
	AGENT_GET = 3,
	AGENT_PUT = 4,
	AGENT_KERNEL_LOG = 5,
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
	/* The link, from the guest. */
	LINK_READY = 80,
	LINK_SESSION_STARTED = 81,
	LINK_SESSION_OUTPUT = 82,
	LINK_SESSION_SKIPPED = 83,
	LINK_SESSION_ENDED = 84,
	LINK_DOWN = 85,
	LINK_IDLE = 86,
	LINK_ASK_TIME = 87,
};

/* Flags of EXEC, ATTACH and STARTED. */
enum {
	AGENT_TTY = 1,
	AGENT_DETACHED = 2,
	AGENT_MAIN = 4, /* the command that the sandbox was started for */
	AGENT_READ_ONLY = 8,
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

static inline void agent_put_error(struct buf *out, uint32_t status, const char *text)
{
	size_t begun = frame_begin(out, AGENT_ERROR);

	buf_put_u32(out, status);
	buf_put_string(out, text);
	frame_end(out, begun);
}
