/* Moves the keeper's state by the table, and remembers the events that have to wait. */
#include "sandbox/keeper/keeper.h"

#define STOP_EVENTS (1U << EVENT_STOP | 1U << EVENT_ABANDON)
/* A monitor or a guest that never finishes must not put off a stop for ever. */
#define STOP_PATIENCE_NS (600 * NS_PER_S)

struct keeper keeper = {.claim = {-1, -1}, .journal = {.dir_fd = -1, .fd = -1}};

static const struct machine_hooks *hooks;
static unsigned waiting_events; /* a bit for each */
static unsigned depth;		/* of moves that are under way, one within the other */
static struct loop_timer stop_patience;

static void on_stop_overdue(void *context)
{
	struct error err;

	(void)context;
	error_set(
		&err, ETIMEDOUT,
		"the sandbox did not finish being saved or resumed, so it was killed; what it had not synced is lost");
	machine_halt("killed", &err);
}

void machine_init(const struct machine_hooks *given_hooks)
{
	hooks = given_hooks;
	waiting_events = 0;
	stop_patience.expired = on_stop_overdue;
	keeper.state = STATE_STARTING;
	keeper.reason = NULL;
	keeper.cause = (struct error){0};
}

enum verdict machine_judge(enum event event)
{
	return transition_of(keeper.state, event).verdict;
}

/* NOLINTNEXTLINE(misc-no-recursion): each waiting event is taken off the set before it is raised */
void machine_raise(enum event event)
{
	struct transition transition = transition_of(keeper.state, event);
	enum state from = keeper.state;

	if (transition.verdict == VERDICT_WAIT)
		waiting_events |= 1U << event;
	if (transition.verdict != VERDICT_MOVE)
		return;
	keeper.state = transition.next;
	if (state_is_stopping(keeper.state))
		loop_timer_stop(&keeper.loop, &stop_patience);
	depth++;
	hooks->entered(from);
	/* Backwards, so that a stop goes before a pause that it would only undo. */
	for (unsigned each = EVENT_FIRST_REPORT; each--;) {
		if (!(waiting_events & 1U << each))
			continue;
		waiting_events &= ~(1U << each);
		machine_raise(each);
	}
	if (!--depth)
		hooks->settled();
}

bool machine_is_stopping(void)
{
	return state_is_stopping(keeper.state) || waiting_events & STOP_EVENTS;
}

void machine_stop(enum event event, uint64_t grace_ms)
{
	if (!machine_is_stopping()) {
		keeper.grace_ms = grace_ms;
		loop_timer_start(&keeper.loop, &stop_patience, STOP_PATIENCE_NS);
	}
	machine_raise(event);
}

void machine_halt(const char *reason, const struct error *cause)
{
	if (!keeper.reason) {
		keeper.reason = reason;
		if (cause)
			keeper.cause = *cause;
	}
	machine_raise(EVENT_HALT);
}
