/*
 * Follows HTTP/1.1 in both directions of one connection, on buffers alone. It lets one request
 * through at a time, so it always knows which request a response belongs to.
 */
#pragma once

#include "services/broker/request.h"

struct exchange {
	struct request_route route;
	struct message request, response;
	struct request_outcome outcome; /* of the latest request */
	secret_set used;		/* by any request */
	struct mask mask;
	struct buf body;
	bool sending;	/* the request's body is under way */
	bool awaiting;	/* the request's final response has not ended */
	bool answering; /* a response is under way, so the guest cannot be given another */
	bool upgraded;	/* from here on bytes pass unparsed */
};

void exchange_init(struct exchange *exchange, const struct request_route *route);
void exchange_destroy(struct exchange *exchange);

/* Each consumes what it can of `input`. After a failure the connection must end. */
int exchange_from_guest(struct exchange *exchange, struct buf *input, struct buf *to_server,
			struct error *err);
int exchange_from_server(struct exchange *exchange, struct buf *input, struct buf *to_guest,
			 struct error *err);

/* Passes on what the mask holds back. Call it when the server pauses or ends. */
void exchange_flush(struct exchange *exchange, struct buf *to_guest);
/* Tells the guest why the connection ends, if it can be told now. */
void exchange_refuse(const struct exchange *exchange, enum http_status status,
		     const struct error *why, struct buf *to_guest);
