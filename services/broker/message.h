/* Turns libhttp-parser's callbacks into a run of events over buffers: head, body, end. */
#pragma once

#include <http_parser.h>

#include "common/buf.h"

#define MESSAGE_MAX_HEAD_BYTES (64 * KIB)

struct message {
	http_parser parser; /* has the method or status, the version and the framing */
	bool bodiless;	    /* set it for the response to HEAD or CONNECT */
	bool chunked;
	struct buf start;  /* the request's target or the response's reason, with a NUL */
	struct buf fields; /* read them with message_next_field() */
	bool in_value, past_head;
	int event;
	struct buf *body;
};

enum message_event {
	MESSAGE_MORE, /* the input is used up */
	MESSAGE_HEAD,
	MESSAGE_END,
	MESSAGE_BAD
};

struct field {
	const char *name, *value;
};

void message_init(struct message *message, enum http_parser_type type);
void message_destroy(struct message *message);

/* Consumes input up to the next event. Body bytes go to `body`, unchunked; trailers are dropped. */
enum message_event message_next(struct message *message, struct buf *input, struct buf *body);
/* Why it was MESSAGE_BAD. */
const char *message_fault(const struct message *message);

/* These hold from MESSAGE_HEAD until the next message begins. */
const char *message_start(const struct message *message);
/* Begin with a zeroed field. Returns false after the last. */
bool message_next_field(const struct message *message, struct field *field);
/* The value of a field that occurs exactly once, or NULL. */
const char *message_only_value(const struct message *message, const char *name);

/* Moves body bytes to `out`, framed as the message was. `last` ends the body. */
void message_put_body(const struct message *message, struct buf *body, bool last, struct buf *out);
