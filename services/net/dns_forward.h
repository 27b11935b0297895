/* The DNS backend that asks the host's resolvers. */
#pragma once

#include "common/loop.h"
#include "services/net/dns.h"
#include "services/net/resolv_reader.h"

#define DNS_FORWARD_MAX_LOOKUPS 512
#define DNS_FORWARD_MAX_FDS (DNS_FORWARD_MAX_LOOKUPS * RESOLVERS_MAX)

struct dns_forward {
	struct dns_backend backend;
	struct loop *loop;
	const struct resolv_reader *reader;
	size_t lookup_count;
	/* A resolver that answered when the first did not. It is asked first for a while. */
	union socket_address stand_in;
	uint64_t stand_in_until_ns;
};

void dns_forward_init(struct dns_forward *forward, struct loop *loop,
		      const struct resolv_reader *reader);
