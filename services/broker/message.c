/* Turns libhttp-parser's callbacks into a run of events over buffers. */
#include "services/broker/message.h"

#include <ctype.h>
#include <string.h>

/* What on_headers_complete returns to say that no body follows. */
#define SKIP_BODY 1

static int stop_at(http_parser *parser, enum message_event event)
{
	struct message *message = parser->data;

	message->event = (int)event;
	http_parser_pause(parser, 1);
	return 0;
}

/* The parser lets some control characters through, and a server might take one for a line end. */
static int put_text(struct buf *buf, const char *text, size_t size_bytes)
{
	for (size_t i = 0; i < size_bytes; i++) {
		if (iscntrl((unsigned char)text[i]) && text[i] != '\t')
			return -1;
	}
	buf_put(buf, text, size_bytes);
	return 0;
}

static void end_value(struct message *message)
{
	struct buf *fields = &message->fields;

	if (!message->in_value)
		return;
	while (buf_size(fields) && isblank(fields->memory[fields->end - 1]))
		fields->end--;
	buf_put_u8(fields, 0);
	message->in_value = false;
}

static int on_begin(http_parser *parser)
{
	struct message *message = parser->data;

	buf_consume(&message->start, buf_size(&message->start));
	buf_consume(&message->fields, buf_size(&message->fields));
	message->past_head = false;
	return 0;
}

static int on_start(http_parser *parser, const char *text, size_t size_bytes)
{
	struct message *message = parser->data;

	return put_text(&message->start, text, size_bytes);
}

static int on_name(http_parser *parser, const char *text, size_t size_bytes)
{
	struct message *message = parser->data;

	if (message->past_head)
		return 0;
	end_value(message);
	/* Servers disagree on what "Host : x" means. */
	return memchr(text, ' ', size_bytes) ? -1 : put_text(&message->fields, text, size_bytes);
}

static int on_value(http_parser *parser, const char *text, size_t size_bytes)
{
	struct message *message = parser->data;

	if (message->past_head)
		return 0;
	if (!message->in_value)
		buf_put_u8(&message->fields, 0);
	message->in_value = true;
	return put_text(&message->fields, text, size_bytes);
}

static bool has_body(const struct message *message)
{
	unsigned status = message->parser.status_code;

	return message->parser.type == HTTP_REQUEST ||
	       !(message->bodiless || status < HTTP_STATUS_OK || status == HTTP_STATUS_NO_CONTENT ||
		 status == HTTP_STATUS_NOT_MODIFIED);
}

static int on_head(http_parser *parser)
{
	struct message *message = parser->data;

	end_value(message);
	buf_put_u8(&message->start, 0);
	if (message->start.failed || message->fields.failed)
		return -1;
	message->past_head = true;
	/* A trailer can still change the parser's own flag. */
	message->chunked = parser->flags & F_CHUNKED && has_body(message);
	/* Asking for an upgrade must not end the parsing: only the server's consent does. */
	parser->upgrade = 0;
	stop_at(parser, MESSAGE_HEAD);
	return has_body(message) ? 0 : SKIP_BODY;
}

static int on_body(http_parser *parser, const char *bytes, size_t size_bytes)
{
	struct message *message = parser->data;

	buf_put(message->body, bytes, size_bytes);
	return 0;
}

static int on_end(http_parser *parser)
{
	return stop_at(parser, MESSAGE_END);
}

static const http_parser_settings callbacks = {
	.on_message_begin = on_begin,
	.on_url = on_start,
	.on_status = on_start,
	.on_header_field = on_name,
	.on_header_value = on_value,
	.on_headers_complete = on_head,
	.on_body = on_body,
	.on_message_complete = on_end,
};

/* The limit is a global of the library, so it is set before there are threads. */
__attribute__((constructor)) static void limit_heads(void)
{
	http_parser_set_max_header_size(MESSAGE_MAX_HEAD_BYTES);
}

void message_init(struct message *message, enum http_parser_type type)
{
	*message = (struct message){0};
	http_parser_init(&message->parser, type);
}

void message_destroy(struct message *message)
{
	buf_free(&message->start);
	buf_free(&message->fields);
}

enum message_event message_next(struct message *message, struct buf *input, struct buf *body)
{
	http_parser *parser = &message->parser;

	/* To the parser, no bytes mean the end of the connection. */
	if (!buf_size(input))
		return MESSAGE_MORE;
	parser->data = message;
	message->body = body;
	message->event = MESSAGE_MORE;
	buf_consume(input, http_parser_execute(parser, &callbacks, (const char *)buf_data(input),
					       buf_size(input)));
	if (parser->http_errno == HPE_PAUSED)
		http_parser_pause(parser, 0);
	return parser->http_errno == HPE_OK ? (enum message_event)message->event : MESSAGE_BAD;
}

const char *message_fault(const struct message *message)
{
	enum http_errno fault = HTTP_PARSER_ERRNO(&message->parser);

	return fault <= HPE_CB_chunk_complete ? "a forbidden character in a header"
					      : http_errno_description(fault);
}

const char *message_start(const struct message *message)
{
	return (const char *)buf_data(&message->start);
}

bool message_next_field(const struct message *message, struct field *field)
{
	const char *first = (const char *)buf_data(&message->fields);
	size_t used = field->name ? (size_t)(strchr(field->value, '\0') + 1 - first) : 0;

	if (used >= buf_size(&message->fields))
		return false;
	struct reader rest = {.data = (const uint8_t *)first + used,
			      .size_bytes = buf_size(&message->fields) - used};

	field->name = reader_string(&rest);
	field->value = reader_string(&rest);
	return !rest.failed;
}

const char *message_only_value(const struct message *message, const char *name)
{
	const char *value = NULL;

	for (struct field field = {0}; message_next_field(message, &field);) {
		if (strcasecmp(field.name, name) != 0)
			continue;
		if (value)
			return NULL;
		value = field.value;
	}
	return value;
}

void message_put_body(const struct message *message, struct buf *body, bool last, struct buf *out)
{
	size_t size_bytes = buf_size(body);

	out->failed |= body->failed;
	if (message->chunked && size_bytes)
		buf_printf(out, "%zx\r\n", size_bytes);
	buf_put(out, buf_data(body), size_bytes);
	buf_consume(body, size_bytes);
	if (message->chunked)
		buf_printf(out, "%s%s", size_bytes ? "\r\n" : "", last ? "0\r\n\r\n" : "");
}
