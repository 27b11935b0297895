/* libslirp, which carries the guest's TCP, UDP and ping over ordinary sockets of the host. */
#pragma once

#include <poll.h>

#include "common/error.h"
#include "services/net/filter.h"
#include "services/net/link.h"

/* Each may hold 256 KiB of libslirp's buffers. */
#define NAT_MAX_SOCKETS 8192

struct nat {
	struct Slirp *slirp;
	struct link *link;
	const struct policy *policy;
	size_t socket_count, socket_limit;
	struct pollfd *polls;
	size_t poll_count;
};

/* Call it before confining the process. socket_limit is at most NAT_MAX_SOCKETS. */
int nat_init(struct nat *nat, struct link *link, const struct policy *policy, size_t socket_limit,
	     struct error *err);

/* Takes a packet that the filter passed. Returns false if there is no room for its socket. */
bool nat_input(struct nat *nat, const struct packet *packet);

/*
 * Lists the sockets to wait for, and returns how many. Lowers *timeout_ms if a timer needs it.
 * After poll(2), and before any nat_input, nat_dispatch acts on the same array.
 */
size_t nat_prepare(struct nat *nat, struct pollfd polls[NAT_MAX_SOCKETS], uint32_t *timeout_ms);
void nat_dispatch(struct nat *nat);
