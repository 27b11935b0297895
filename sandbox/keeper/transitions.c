/* The one table of the keeper's transitions. It has no side effects; lifecycle.c has those. */
#include "sandbox/keeper/transitions.h"

/* clang-format off */
#define ON(event) [EVENT_##event]
#define TO(state) {VERDICT_MOVE, STATE_##state}
#define ACCEPT {.verdict = VERDICT_ACCEPT}
#define WAIT {.verdict = VERDICT_WAIT}
#define REFUSE {.verdict = VERDICT_REFUSE}

static const struct transition table[STATE_COUNT][EVENT_COUNT] = {
	[STATE_STARTING] = {
		ON(CONNECT) = WAIT, ON(CHANGE_RULES) = WAIT, ON(PUBLISH) = WAIT,
		ON(PAUSE) = WAIT, ON(UNPAUSE) = WAIT, ON(SAVE) = WAIT,
		ON(STOP) = TO(HALTING), ON(ABANDON) = TO(HALTING), ON(HALT) = TO(HALTING),
		ON(BOOT_BEGAN) = TO(BOOTING), ON(RESUME_BEGAN) = TO(RESUMING), ON(HALTED) = TO(ENDED),
	},
	[STATE_BOOTING] = {
		ON(CONNECT) = WAIT, ON(CHANGE_RULES) = WAIT, ON(PUBLISH) = ACCEPT,
		ON(PAUSE) = WAIT, ON(UNPAUSE) = WAIT, ON(SAVE) = WAIT,
		ON(STOP) = TO(HALTING), ON(ABANDON) = TO(HALTING), ON(HALT) = TO(HALTING),
		ON(READY) = TO(RUNNING), ON(HALTED) = TO(ENDED),
	},
	/* A stop is to leave a clean disk, which takes a running guest.
	 * An abandoned one stays hibernated. */
	[STATE_RESUMING] = {
		ON(CONNECT) = WAIT, ON(CHANGE_RULES) = WAIT, ON(PUBLISH) = ACCEPT,
		ON(PAUSE) = WAIT, ON(UNPAUSE) = WAIT, ON(SAVE) = WAIT,
		ON(STOP) = WAIT, ON(ABANDON) = TO(HALTING), ON(HALT) = TO(HALTING),
		ON(HIBERNATION_DROPPED) = TO(RESUMING_FOR_GOOD), ON(HALTED) = TO(ENDED),
	},
	[STATE_RESUMING_FOR_GOOD] = {
		ON(CONNECT) = WAIT, ON(CHANGE_RULES) = WAIT, ON(PUBLISH) = ACCEPT,
		ON(PAUSE) = WAIT, ON(UNPAUSE) = WAIT, ON(SAVE) = WAIT,
		ON(STOP) = WAIT, ON(ABANDON) = WAIT, ON(HALT) = TO(HALTING),
		ON(READY) = TO(RUNNING), ON(HALTED) = TO(ENDED),
	},
	[STATE_RUNNING] = {
		ON(CONNECT) = ACCEPT, ON(CHANGE_RULES) = ACCEPT, ON(PUBLISH) = ACCEPT,
		ON(PAUSE) = TO(PAUSING), ON(UNPAUSE) = ACCEPT, ON(SAVE) = TO(SAVING),
		ON(STOP) = TO(SHUTTING_DOWN), ON(ABANDON) = TO(SHUTTING_DOWN), ON(HALT) = TO(HALTING),
		ON(HALTED) = TO(ENDED),
	},
	/* One change at a time, so that each client is told of its own. */
	[STATE_PAUSING] = {
		ON(CONNECT) = REFUSE, ON(CHANGE_RULES) = ACCEPT, ON(PUBLISH) = ACCEPT,
		ON(PAUSE) = WAIT, ON(UNPAUSE) = WAIT, ON(SAVE) = WAIT,
		ON(STOP) = TO(SHUTTING_DOWN), ON(ABANDON) = TO(SHUTTING_DOWN), ON(HALT) = TO(HALTING),
		ON(PAUSED) = TO(PAUSED), ON(HALTED) = TO(ENDED),
	},
	[STATE_PAUSED] = {
		ON(CONNECT) = REFUSE, ON(CHANGE_RULES) = ACCEPT, ON(PUBLISH) = ACCEPT,
		ON(PAUSE) = ACCEPT, ON(UNPAUSE) = TO(UNPAUSING), ON(SAVE) = TO(SAVING_PAUSED),
		ON(STOP) = TO(SHUTTING_DOWN), ON(ABANDON) = TO(SHUTTING_DOWN), ON(HALT) = TO(HALTING),
		ON(HALTED) = TO(ENDED),
	},
	[STATE_UNPAUSING] = {
		ON(CONNECT) = ACCEPT, ON(CHANGE_RULES) = ACCEPT, ON(PUBLISH) = ACCEPT,
		ON(PAUSE) = WAIT, ON(UNPAUSE) = WAIT, ON(SAVE) = WAIT,
		ON(STOP) = TO(SHUTTING_DOWN), ON(ABANDON) = TO(SHUTTING_DOWN), ON(HALT) = TO(HALTING),
		ON(UNPAUSED) = TO(RUNNING), ON(HALTED) = TO(ENDED),
	},
	[STATE_SAVING] = {
		ON(CONNECT) = WAIT, ON(CHANGE_RULES) = ACCEPT, ON(PUBLISH) = ACCEPT,
		ON(PAUSE) = WAIT, ON(UNPAUSE) = WAIT, ON(SAVE) = WAIT,
		ON(STOP) = WAIT, ON(ABANDON) = WAIT, ON(HALT) = TO(HALTING),
		ON(SAVE_ENDED) = TO(RUNNING), ON(HALTED) = TO(ENDED),
	},
	[STATE_SAVING_PAUSED] = {
		ON(CONNECT) = WAIT, ON(CHANGE_RULES) = ACCEPT, ON(PUBLISH) = ACCEPT,
		ON(PAUSE) = WAIT, ON(UNPAUSE) = WAIT, ON(SAVE) = WAIT,
		ON(STOP) = WAIT, ON(ABANDON) = WAIT, ON(HALT) = TO(HALTING),
		ON(SAVE_ENDED) = TO(PAUSED), ON(HALTED) = TO(ENDED),
	},
	[STATE_SHUTTING_DOWN] = {
		ON(CONNECT) = REFUSE, ON(CHANGE_RULES) = REFUSE, ON(PUBLISH) = REFUSE,
		ON(PAUSE) = REFUSE, ON(UNPAUSE) = REFUSE, ON(SAVE) = REFUSE,
		ON(STOP) = ACCEPT, ON(ABANDON) = ACCEPT, ON(HALT) = TO(HALTING),
		ON(HALTED) = TO(ENDED),
	},
	[STATE_HALTING] = {
		ON(CONNECT) = REFUSE, ON(CHANGE_RULES) = REFUSE, ON(PUBLISH) = REFUSE,
		ON(PAUSE) = REFUSE, ON(UNPAUSE) = REFUSE, ON(SAVE) = REFUSE,
		ON(STOP) = ACCEPT, ON(ABANDON) = ACCEPT, ON(HALT) = ACCEPT,
		ON(HALTED) = TO(ENDED),
	},
	[STATE_ENDED] = {
		ON(CONNECT) = REFUSE, ON(CHANGE_RULES) = REFUSE, ON(PUBLISH) = REFUSE,
		ON(PAUSE) = REFUSE, ON(UNPAUSE) = REFUSE, ON(SAVE) = REFUSE,
		ON(STOP) = ACCEPT, ON(ABANDON) = ACCEPT, ON(HALT) = ACCEPT,
	},
};
/* clang-format on */

struct transition transition_of(enum state state, enum event event)
{
	return table[state][event];
}

bool state_is_starting(enum state state)
{
	return state < STATE_RUNNING;
}

bool state_is_paused(enum state state)
{
	return state == STATE_PAUSING || state == STATE_PAUSED || state == STATE_SAVING_PAUSED;
}

bool state_is_stopping(enum state state)
{
	return state >= STATE_SHUTTING_DOWN;
}

const char *state_public_name(enum state state)
{
	if (state_is_starting(state))
		return "booting";
	if (state_is_stopping(state))
		return "stopping";
	/* A pause and its end each count only once the monitor has reported them. */
	return state == STATE_PAUSED || state == STATE_SAVING_PAUSED || state == STATE_UNPAUSING
		       ? "paused"
		       : "running";
}
