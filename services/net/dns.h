/* Joins the two halves of the name server: the transports that face the guest, and a backend. */
#pragma once

#include "services/net/dns_message.h"
#include "services/net/filter.h"
#include "services/net/link.h"

/* Where an answer goes. A backend may keep a copy for as long as it likes. */
struct dns_client {
	void (*answer)(const struct dns_client *client, const uint8_t *message, size_t size_bytes);
	void *transport;
	uint64_t key; /* by which the transport finds the asker */
	bool over_tcp;
};

/* Whatever knows the answers: the forwarder, or a list that answers for its own names. */
struct dns_backend {
	/* Answers the client exactly once, during the call or later. */
	void (*resolve)(struct dns_backend *backend, const struct dns_query *query,
			const struct dns_client *client);
};

/* Passes a guest's message to the backend if it is a sound query. False if no answer will come. */
bool dns_serve(struct dns_backend *backend, const struct dns_client *client, const uint8_t *message,
	       size_t size_bytes);
void dns_serve_udp(struct dns_backend *backend, struct link *link, const struct packet *packet);

void dns_answer_error(const struct dns_client *client, const struct dns_query *query,
		      enum dns_code code);
