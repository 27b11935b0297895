/* Connects to a destination, directly or through a proxy. It blocks the calling thread. */
#pragma once

#include "services/broker/broker.h"

/*
 * Resolves the destination now, and connects to an address that the rules allow. The error is
 * EACCES if there is none.
 */
int dial_direct(struct broker *broker, const struct destination *destination, struct stream *server,
		uint64_t deadline_ns, struct error *err);
/* The user chose the proxy, so it may be at any address. */
int dial_proxy(const struct proxy *proxy, struct stream *server, uint64_t deadline_ns,
	       struct error *err);
/* Asks the proxy that `server` is connected to for a tunnel. */
int dial_tunnel(const struct proxy *proxy, const struct destination *destination,
		struct stream *server, uint64_t deadline_ns, struct error *err);
