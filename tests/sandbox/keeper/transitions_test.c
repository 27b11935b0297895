/* What must hold of the keeper's whole table of transitions, and of its drawing in the docs. */
#include "sandbox/keeper/transitions.h"

#include "common/io.h"
#include "tests/support/check.h"

#define FOR_STATES(name) for (enum state name = 0; (name) < STATE_COUNT; (name)++)
#define FOR_EVENTS(name) for (enum event name = 0; (name) < EVENT_COUNT; (name)++)

static struct buf page;

static enum state after(enum state state, enum event event)
{
	struct transition transition = transition_of(state, event);

	return transition.verdict == VERDICT_MOVE ? transition.next : state;
}

/* The set of states, a bit for each, to which the events from `first` on can lead. */
static unsigned reachable(enum state from, enum event first)
{
	unsigned states = 1U << from;

	for (int round = 0; round < STATE_COUNT; round++) {
		FOR_STATES (state) {
			for (enum event event = first; states & 1U << state && event < EVENT_COUNT;
			     event++)
				states |= 1U << after(state, event);
		}
	}
	return states;
}

TEST(every_order_has_an_answer_and_no_report_waits_or_is_refused)
{
	FOR_STATES (state) {
		FOR_EVENTS (event) {
			enum verdict verdict = transition_of(state, event).verdict;

			assert_true(event < EVENT_FIRST_REPORT
					    ? verdict != VERDICT_IGNORE
					    : verdict == VERDICT_IGNORE || verdict == VERDICT_MOVE);
		}
	}
}

TEST(every_state_is_reached_and_a_kill_or_the_monitors_end_always_gets_out_of_it)
{
	assert_int_equal(reachable(STATE_STARTING, 0), (1U << STATE_COUNT) - 1);
	FOR_STATES (state) {
		assert_true(after(state, EVENT_HALT) >= STATE_HALTING);
		assert_int_equal(after(state, EVENT_HALTED), STATE_ENDED);
	}
}

TEST(an_order_waits_only_where_reports_alone_lead_to_its_being_served)
{
	FOR_STATES (state) {
		FOR_EVENTS (event) {
			unsigned ahead =
				reachable(state, EVENT_FIRST_REPORT) & ~(1U << STATE_ENDED);
			bool is_served = false;

			FOR_STATES (later)
				is_served |= ahead & 1U << later &&
					     transition_of(later, event).verdict != VERDICT_WAIT;
			assert_true(is_served || state == STATE_ENDED);
		}
	}
}

TEST(a_stop_is_never_refused_and_never_undone)
{
	FOR_STATES (state) {
		assert_int_not_equal(transition_of(state, EVENT_STOP).verdict, VERDICT_REFUSE);
		assert_int_not_equal(transition_of(state, EVENT_ABANDON).verdict, VERDICT_REFUSE);
		FOR_EVENTS (event)
			assert_true(!state_is_stopping(state) || after(state, event) >= state);
	}
}

TEST(only_a_kill_or_a_failure_cuts_the_power_of_a_guest_whose_memory_has_the_only_copy_of_its_writes)
{
	for (enum state state = STATE_RESUMING_FOR_GOOD; state < STATE_HALTING; state++) {
		FOR_EVENTS (event)
			assert_true(after(state, event) < STATE_HALTING || event == EVENT_HALT ||
				    event == EVENT_HALTED);
	}
	/* No command can run, and so write, while the hibernation is still kept. */
	assert_int_equal(after(STATE_RESUMING, EVENT_READY), STATE_RESUMING);
}

TEST(the_diagram_has_an_arrow_for_each_move_and_no_other)
{
	static const char *const names[STATE_COUNT] = {
		"STARTING", "BOOTING",	     "RESUMING",      "RESUMING_FOR_GOOD",
		"RUNNING",  "PAUSING",	     "PAUSED",	      "UNPAUSING",
		"SAVING",   "SAVING_PAUSED", "SHUTTING_DOWN", "HALTING",
		"ENDED"};
	char arrow[80];

	FOR_STATES (from) {
		FOR_STATES (to) {
			bool moves = false;

			/* Every state has these two, so the page gives them in words. */
			FOR_EVENTS (event)
				moves |= from != to && after(from, event) == to &&
					 (from + 1 == to ||
					  (event != EVENT_HALT && event != EVENT_HALTED));
			snprintf(arrow, sizeof(arrow), " %s --> %s:", names[from], names[to]);
			assert_string_equal(strstr((char *)buf_data(&page), arrow) ? arrow : "",
					    moves ? arrow : "");
		}
	}
}

int main(void)
{
	if (io_read_file(AT_FDCWD, "docs/keeper.md", MIB, &page) < 0) {
		perror("docs/keeper.md, from the top of the source");
		return EXIT_FAILURE;
	}
	return check_run(NULL, NULL);
}
