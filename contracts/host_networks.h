/* Keeps the host's own addresses and on-link networks in a policy, as they change. */
#pragma once

#include "common/loop.h"
#include "contracts/address_policy.h"

struct host_networks {
	struct loop *loop;
	struct policy *policy; /* allows nothing while the kernel's tables cannot be read */
	int changes_fd, query_fd;
	uint32_t sequence;
	struct loop_timer retry;
};

/* Fills in the policy, then follows changes on the loop for the life of the process. */
int host_networks_start(struct host_networks *host, struct loop *loop, struct policy *policy,
			struct error *err);
