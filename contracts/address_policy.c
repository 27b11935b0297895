/* The `public` policy: everything but special-purpose addresses and the host's own networks. */
#include "contracts/address_policy.h"

/* IANA's IPv4 Special-Purpose Address Registry (RFC 6890), multicast, and one cloud's exception. */
static const struct ip_range special_ranges[] = {
	{IPV4(0, 0, 0, 0), 8},	      /* "this network", which Linux takes for loopback */
	{IPV4(10, 0, 0, 0), 8},	      /* private, and holds the virtual subnet */
	{IPV4(100, 64, 0, 0), 10},    /* carrier-grade NAT */
	{IPV4(127, 0, 0, 0), 8},      /* loopback */
	{IPV4(168, 63, 129, 16), 32}, /* Azure's host agent, the same in every VM */
	{IPV4(169, 254, 0, 0), 16},   /* link-local, with cloud metadata */
	{IPV4(172, 16, 0, 0), 12},    /* private */
	{IPV4(192, 0, 0, 0), 24},     /* protocol assignments */
	{IPV4(192, 0, 2, 0), 24},     /* documentation */
	{IPV4(192, 31, 196, 0), 24},  /* AS112 */
	{IPV4(192, 52, 193, 0), 24},  /* multicast tunnels */
	{IPV4(192, 88, 99, 0), 24},   /* 6to4 relays */
	{IPV4(192, 168, 0, 0), 16},   /* private */
	{IPV4(192, 175, 48, 0), 24},  /* AS112 */
	{IPV4(198, 18, 0, 0), 15},    /* benchmarks */
	{IPV4(198, 51, 100, 0), 24},  /* documentation */
	{IPV4(203, 0, 113, 0), 24},   /* documentation */
	{IPV4(224, 0, 0, 0), 3},      /* multicast, reserved and broadcast */
};

static bool covers(const struct ip_range *ranges, size_t count, struct ip_range inner)
{
	for (size_t i = 0; i < count; i++) {
		uint64_t difference = ranges[i].address ^ inner.address;

		if (!(difference >> (32 - ranges[i].prefix_bits)) &&
		    ranges[i].prefix_bits <= inner.prefix_bits)
			return true;
	}
	return false;
}

static bool is_denied(const struct policy *policy, struct ip_range range)
{
	return covers(special_ranges, ARRAY_SIZE(special_ranges), range) ||
	       covers(policy->host_ranges, policy->host_range_count, range);
}

bool policy_allows(const struct policy *policy, uint32_t address)
{
	return policy->knows_host && !is_denied(policy, (struct ip_range){address, 32});
}

int policy_add_host_range(struct policy *policy, struct ip_range range)
{
	if (is_denied(policy, range))
		return 0;
	if (policy->host_range_count == POLICY_MAX_HOST_RANGES)
		return -1;
	policy->host_ranges[policy->host_range_count++] = range;
	return 0;
}
