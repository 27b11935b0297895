/* Checks the head of a guest's request, and writes it afresh with the secrets swapped in. */
#pragma once

#include "services/broker/mask.h"
#include "services/broker/message.h"
#include "services/broker/proxy.h"
#include "services/broker/secrets.h"

/* What is the same for all requests on a connection. */
struct request_route {
	const struct destination *destination;
	const struct secrets *secrets;
	secret_set bound;	   /* none unless the server's side is verified TLS */
	const struct proxy *proxy; /* set if requests go to it in the clear */
};

struct request_outcome {
	secret_set used;
	bool wants_websocket;
};

/*
 * Appends the new head to `out`, and adds to `mask` what the response must not show. If it
 * refuses the request it appends nothing, and the error's text holds no secret.
 */
int request_rewrite(const struct message *request, const struct request_route *route,
		    struct buf *out, struct mask *mask, struct request_outcome *outcome,
		    struct error *err);
