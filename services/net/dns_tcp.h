/* Serves DNS to the guest over TCP. */
#pragma once

#include "common/loop.h"
#include "services/net/dns.h"

#define DNS_TCP_MAX_CONNECTIONS 256

/* Zero-initialise it and set the first three fields. */
struct dns_tcp {
	struct loop *loop;
	struct link *link;
	struct dns_backend *backend;
	struct dns_connection *connections[DNS_TCP_MAX_CONNECTIONS];
	uint64_t last_key;
};

/* Takes a TCP segment for the name server. */
void dns_tcp_input(struct dns_tcp *server, const struct packet *packet);
