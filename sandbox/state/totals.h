/* What a sandbox has used in all its runs, and the file that keeps it. */
#pragma once

#include "common/meter_counts.h"
#include "sandbox/state/store.h"

/* In the order of the file. The first are the monitor's counts. */
enum total {
	TOTAL_CPU_NS = METER_COUNT,
	TOTAL_RUNNING_NS,
	TOTAL_MEMORY_MIB_MS,
	TOTAL_COUNT,
};

struct totals {
	uint64_t values[TOTAL_COUNT];
};

/* They are zero if the file is absent, or is not one of ours. */
struct totals totals_read(int dir_fd);
/* In place, and without a sync, so that it never waits for the disk. Sets errno. */
int totals_write(int dir_fd, const struct totals *totals);
/* As "stats.*". */
void totals_describe(const struct totals *totals, struct record *facts);
