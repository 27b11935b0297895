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

/*
 * The host dates the files of a share, and make(1) complains of one from the future. For an answer
 * to a question, this is the step after which our clock is not behind the host's. It asks again if
 * the answer took too long to be sure of that.
 */
struct clock_verdict wall_clock_lead(uint64_t own_ns, uint64_t host_ns, uint64_t asked_ns);
