/* Keeps the wall clock with the host's. Its questions go out with the link's next flush. */
#include "init/init.h"
#include "init/wall_clock.h"

/* With shares, the question is repeated this often, since the host's clock is being slewed. */
#define ROUTINE_INTERVAL_NS (30 * NS_PER_S)
/* A clock that is further off than this at such a question was set on purpose. */
#define ROUTINE_MAX_ERROR_NS (2 * NS_PER_S)
#define MAX_SLOW_ANSWERS 5

static uint64_t last_asked_ns;
static bool is_routine;
static unsigned slow_answers;

static void ask(void)
{
	size_t begun = frame_begin(link_out(), LINK_ASK_TIME);

	last_asked_ns = clock_ns(CLOCK_REALTIME);
	buf_put_u64(link_out(), last_asked_ns);
	frame_end(link_out(), begun);
}

static bool set(uint64_t time_ns)
{
	struct timespec time = {(time_t)(time_ns / NS_PER_S), (long)(time_ns % NS_PER_S)};

	return clock_settime(CLOCK_REALTIME, &time) == 0;
}

static void on_routine(void *context)
{
	is_routine = true;
	slow_answers = 0;
	ask();
	link_flush();
	loop_timer_start(&init_loop, context, ROUTINE_INTERVAL_NS);
}

static struct clock_verdict judge(uint64_t own_ns, uint64_t host_ns, uint64_t asked_ns)
{
	struct clock_verdict verdict = wall_clock_judge(own_ns, host_ns, asked_ns);

	if (is_routine && (uint64_t)llabs(verdict.step_ns) > ROUTINE_MAX_ERROR_NS)
		return (struct clock_verdict){0};
	if (verdict.ask_again || !setup_get("share", 0))
		return verdict;
	if (!asked_ns)
		return (struct clock_verdict){.ask_again = true};
	verdict = wall_clock_lead(own_ns, host_ns, asked_ns);
	verdict.ask_again = verdict.ask_again && ++slow_answers < MAX_SLOW_ANSWERS;
	return verdict;
}

void clock_correct(uint64_t host_ns, uint64_t asked_ns)
{
	/* The clock may have been moved since an earlier question. */
	if (asked_ns && asked_ns != last_asked_ns)
		return;
	if (!asked_ns) {
		is_routine = false;
		slow_answers = 0;
	}
	struct clock_verdict verdict = judge(clock_ns(CLOCK_REALTIME), host_ns, asked_ns);

	if (verdict.step_ns && !set(clock_ns(CLOCK_REALTIME) + (uint64_t)verdict.step_ns))
		return;
	if (verdict.ask_again)
		ask();
}

void clock_take_from_setup(void)
{
	static struct loop_timer routine = {.expired = on_routine, .context = &routine};
	const char *text = setup_get("time", 0);
	uint64_t host_ns = strtoull(text ? text : "", NULL, 10);

	is_routine = false;
	slow_answers = 0;
	/* A boot may have the time already, from kvmclock. A restored clock is of no use. */
	if (!setup_get("restored", 0))
		clock_correct(host_ns, 0);
	else if (set(host_ns))
		ask();
	if (setup_get("share", 0))
		loop_timer_start(&init_loop, &routine, ROUTINE_INTERVAL_NS);
}
