/* Counts what the guest's disks and network move, and holds them to their rates. */
#pragma once

#include "common/meter_counts.h"
#include "common/util.h"

/* A rate that has not been used for this long is saved up, and no longer. */
#define METER_BURST_NS (100 * NS_PER_MS)

struct throttle {
	uint64_t rate;	     /* each second, or 0 */
	uint64_t paid_at_ns; /* when all that has passed so far will have been earned */
};

/* How long nothing more may pass; 0 if it may now. One large piece passes, and is waited off. */
uint64_t throttle_wait_ns(const struct throttle *throttle, uint64_t time_ns);
void throttle_charge(struct throttle *throttle, uint64_t amount, uint64_t time_ns);

/* One for the machine. Set the first three fields, and then call meter_limit. */
struct meter {
	uint64_t *counts; /* METER_COUNT of them */
	/* Has every disk and the network look at its queues again, after at most that long. */
	void (*retry)(void *context, uint64_t delay_ns);
	void *context;
	struct throttle disk_bytes, disk_operations, received, sent;
};

void meter_limit(struct meter *meter, struct meter_limits limits);

/*
 * Each counts a request or a frame and returns true, or returns false if it has to wait, having
 * asked for a retry. `meter` may be NULL. They run on the loop's thread.
 */
bool meter_pass_disk(struct meter *meter, enum meter_count direction, size_t size_bytes);
/* A frame that passes may yet find no room, so it is counted apart. */
bool meter_may_move_frame(struct meter *meter, enum meter_count direction);
void meter_count_frame(struct meter *meter, enum meter_count direction, size_t size_bytes);
