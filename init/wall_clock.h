/* How far to move the wall clock, given a reading of the host's that may have been long on its way.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct clock_verdict {
	int64_t step_ns;
	bool ask_again;
};

/* `asked_ns` is our own clock from before the host read its, or 0 if the reading came unasked. */
struct clock_verdict wall_clock_judge(uint64_t own_ns, uint64_t host_ns, uint64_t asked_ns);
