/* Keeps, for each limit, the time until which the guest is in debt. */
#include "devices/meter.h"

/* A guest can name the same buffer in a request so often that the time would overflow. */
#define MAX_DEBT_NS 1e18

uint64_t throttle_wait_ns(const struct throttle *throttle, uint64_t time_ns)
{
	return throttle->paid_at_ns - MIN(throttle->paid_at_ns, time_ns);
}

void throttle_charge(struct throttle *throttle, uint64_t amount, uint64_t time_ns)
{
	if (throttle->rate)
		throttle->paid_at_ns =
			MAX(throttle->paid_at_ns, time_ns - MIN(time_ns, METER_BURST_NS)) +
			(uint64_t)MIN((double)amount * 1e9 / (double)throttle->rate, MAX_DEBT_NS);
}

void meter_limit(struct meter *meter, struct meter_limits limits)
{
	meter->disk_bytes.rate = limits.disk_bytes;
	meter->disk_operations.rate = limits.disk_operations;
	meter->received.rate = meter->sent.rate = limits.net_bytes;
}

static bool is_open(const struct meter *meter, const struct throttle *throttle)
{
	uint64_t wait_ns = throttle->rate ? throttle_wait_ns(throttle, now_ns()) : 0;

	if (wait_ns)
		meter->retry(meter->context, wait_ns);
	return !wait_ns;
}

static void charge(struct meter *meter, enum meter_count count, struct throttle *throttle,
		   uint64_t amount)
{
	meter->counts[count] += amount;
	if (throttle->rate)
		throttle_charge(throttle, amount, now_ns());
}

bool meter_pass_disk(struct meter *meter, enum meter_count direction, size_t size_bytes)
{
	if (!meter)
		return true;
	if (!is_open(meter, &meter->disk_bytes) || !is_open(meter, &meter->disk_operations))
		return false;
	charge(meter, direction, &meter->disk_bytes, size_bytes);
	charge(meter, METER_DISK_OPERATIONS, &meter->disk_operations, 1);
	return true;
}

static struct throttle *net_throttle(struct meter *meter, enum meter_count direction)
{
	return direction == METER_NET_SENT ? &meter->sent : &meter->received;
}

bool meter_may_move_frame(struct meter *meter, enum meter_count direction)
{
	return !meter || is_open(meter, net_throttle(meter, direction));
}

void meter_count_frame(struct meter *meter, enum meter_count direction, size_t size_bytes)
{
	if (meter)
		charge(meter, direction, net_throttle(meter, direction), size_bytes);
}
