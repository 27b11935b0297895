/* Keeps the wall clock with the host's. Its questions go out with the link's next flush. */
#include "init/init.h"
#include "init/wall_clock.h"

static uint64_t last_asked_ns;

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

void clock_correct(uint64_t host_ns, uint64_t asked_ns)
{
	uint64_t own_ns = clock_ns(CLOCK_REALTIME);
	struct clock_verdict verdict = wall_clock_judge(own_ns, host_ns, asked_ns);

	/* The clock may have been moved since an earlier question. */
	if (asked_ns && asked_ns != last_asked_ns)
		return;
	if (verdict.ask_again && (!verdict.step_ns || set(own_ns + (uint64_t)verdict.step_ns)))
		ask();
}

void clock_take_from_setup(void)
{
	const char *text = setup_get("time", 0);
	uint64_t host_ns = strtoull(text ? text : "", NULL, 10);

	/* A boot may have the time already, from kvmclock. A restored clock is of no use. */
	if (!setup_get("restored", 0))
		clock_correct(host_ns, 0);
	else if (set(host_ns))
		ask();
}
