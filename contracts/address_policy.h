/* Which IPv4 addresses a guest may reach. Addresses are in host byte order. */
#pragma once

#include "common/util.h"

#define POLICY_MAX_HOST_RANGES 1024
#define IPV4(a, b, c, d) ((uint32_t)(a) << 24 | (uint32_t)(b) << 16 | (uint32_t)(c) << 8 | (d))

struct ip_range {
	uint32_t address;
	uint32_t prefix_bits; /* 0 to 32 */
};

/* The addresses about which tinyvm-broker decides instead. */
enum policy_brokered {
	POLICY_BROKER_NONE,
	POLICY_BROKER_STAND_INS,
	POLICY_BROKER_ALL
};

/* A zeroed policy allows nothing. */
struct policy {
	enum policy_brokered brokered;
	bool knows_host; /* host_ranges is complete */
	size_t host_range_count;
	struct ip_range host_ranges[POLICY_MAX_HOST_RANGES];
};

bool policy_allows(const struct policy *policy, uint32_t address);

/* Denies a network of the host's. Returns -1 if there is no room for it. */
int policy_add_host_range(struct policy *policy, struct ip_range range);
