/*
 * A reading only shows that the time is no earlier. So it can prove a clock slow, but proves one
 * fast only if that clock was past it before it was taken.
 */
#include "init/wall_clock.h"

#include "common/util.h"

#define TOLERANCE_NS (250 * NS_PER_MS)

struct clock_verdict wall_clock_judge(uint64_t own_ns, uint64_t host_ns, uint64_t asked_ns)
{
	if (host_ns > own_ns + TOLERANCE_NS)
		return (struct clock_verdict){(int64_t)(host_ns - own_ns), true};
	if (asked_ns > host_ns + TOLERANCE_NS)
		return (struct clock_verdict){-(int64_t)(asked_ns - host_ns), true};
	return (struct clock_verdict){0, !asked_ns && own_ns > host_ns + TOLERANCE_NS};
}
