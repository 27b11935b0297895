/*
 * A reading only shows that the time is no earlier. So it can prove a clock slow, but proves one
 * fast only if that clock was past it before it was taken.
 */
#include "init/wall_clock.h"

#include "common/util.h"

#define TOLERANCE_NS (250 * NS_PER_MS)
/* These two together stay within the tolerance, so a clock that leads is never set back. */
#define MAX_TRIP_NS (200 * NS_PER_MS)
#define DRIFT_NS (10 * NS_PER_MS)

struct clock_verdict wall_clock_judge(uint64_t own_ns, uint64_t host_ns, uint64_t asked_ns)
{
	if (host_ns > own_ns + TOLERANCE_NS)
		return (struct clock_verdict){(int64_t)(host_ns - own_ns), true};
	if (asked_ns > host_ns + TOLERANCE_NS)
		return (struct clock_verdict){-(int64_t)(asked_ns - host_ns), true};
	return (struct clock_verdict){0, !asked_ns && own_ns > host_ns + TOLERANCE_NS};
}

struct clock_verdict wall_clock_lead(uint64_t own_ns, uint64_t host_ns, uint64_t asked_ns)
{
	uint64_t trip_ns = own_ns - MIN(asked_ns, own_ns);
	uint64_t latest_ns = host_ns + MIN(trip_ns, MAX_TRIP_NS) + DRIFT_NS;

	return (struct clock_verdict){(int64_t)(MAX(latest_ns, own_ns) - own_ns),
				      trip_ns > MAX_TRIP_NS};
}
