/* The keeper's states, and what each event does in each. docs/keeper.md draws them. */
#pragma once

#include <stdbool.h>

enum state {
	STATE_STARTING,		 /* the keeper opens the machine's files */
	STATE_BOOTING,		 /* or is being restored from a snapshot */
	STATE_RESUMING,		 /* from its hibernation, which is still kept */
	STATE_RESUMING_FOR_GOOD, /* the hibernation is gone, so only memory has the latest writes */
	STATE_RUNNING,
	STATE_PAUSING,
	STATE_PAUSED,
	STATE_UNPAUSING,
	STATE_SAVING,
	STATE_SAVING_PAUSED,
	STATE_SHUTTING_DOWN, /* the guest ends its processes and makes its disks clean */
	STATE_HALTING,	     /* the monitor stops the machine, without the guest's help */
	STATE_ENDED,
	STATE_COUNT
};

enum event {
	/* Orders. Every state has an answer to each. */
	EVENT_CONNECT,
	EVENT_CHANGE_RULES,
	EVENT_PUBLISH,
	EVENT_PAUSE,
	EVENT_UNPAUSE,
	EVENT_SAVE,
	EVENT_STOP,
	EVENT_ABANDON, /* nobody wants it any more: its owner or last session is gone, or a signal
			  came */
	EVENT_HALT,    /* a kill, a failure, or the guest has shut down */
	/* Reports. A guest or a monitor may send them out of turn, and they are then ignored. */
	EVENT_FIRST_REPORT,
	EVENT_BOOT_BEGAN = EVENT_FIRST_REPORT,
	EVENT_RESUME_BEGAN,
	EVENT_HIBERNATION_DROPPED,
	EVENT_READY,
	EVENT_PAUSED,
	EVENT_UNPAUSED,
	EVENT_SAVE_ENDED,
	EVENT_HALTED,
	EVENT_COUNT
};

enum verdict {
	VERDICT_IGNORE,
	VERDICT_ACCEPT, /* it is served, or is so already, and the state stays */
	VERDICT_MOVE,
	VERDICT_WAIT, /* it is judged again after the next move */
	VERDICT_REFUSE,
};

struct transition {
	enum verdict verdict;
	enum state next; /* for VERDICT_MOVE */
};

struct transition transition_of(enum state state, enum event event);

/* The word that the control socket has for it. */
const char *state_public_name(enum state state);
/* The guest has yet to say that it is ready. */
bool state_is_starting(enum state state);
/* The vCPUs stand still, or are about to, because of a pause. */
bool state_is_paused(enum state state);
bool state_is_stopping(enum state state);
