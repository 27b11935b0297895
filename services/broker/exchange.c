/* Follows HTTP/1.1 in both directions of one connection, on buffers alone. */
#include "services/broker/exchange.h"

#include <string.h>

void exchange_init(struct exchange *exchange, const struct request_route *route)
{
	*exchange = (struct exchange){.route = *route};
	message_init(&exchange->request, HTTP_REQUEST);
	message_init(&exchange->response, HTTP_RESPONSE);
}

void exchange_destroy(struct exchange *exchange)
{
	message_destroy(&exchange->request);
	message_destroy(&exchange->response);
	mask_reset(&exchange->mask);
	buf_free(&exchange->body);
}

static void move_bytes(struct buf *from, struct buf *to)
{
	to->failed |= from->failed;
	buf_put(to, buf_data(from), buf_size(from));
	buf_consume(from, buf_size(from));
}

static int begin_request(struct exchange *exchange, struct buf *to_server, struct error *err)
{
	mask_reset(&exchange->mask);
	if (request_rewrite(&exchange->request, &exchange->route, to_server, &exchange->mask,
			    &exchange->outcome, err) < 0)
		return -1;
	exchange->used |= exchange->outcome.used;
	exchange->response.bodiless = exchange->request.parser.method == HTTP_HEAD;
	exchange->sending = exchange->awaiting = true;
	return 0;
}

int exchange_from_guest(struct exchange *exchange, struct buf *input, struct buf *to_server,
			struct error *err)
{
	struct message *request = &exchange->request;

	if (exchange->upgraded)
		move_bytes(input, to_server);
	while (buf_size(input) &&
	       (exchange->sending || !(exchange->awaiting || exchange->answering))) {
		enum message_event event = message_next(request, input, &exchange->body);

		if (event == MESSAGE_BAD) {
			buf_free(&exchange->body);
			return error_set(err, EPROTO, "the request is not valid HTTP: %s",
					 message_fault(request));
		}
		if (event == MESSAGE_HEAD && begin_request(exchange, to_server, err) < 0)
			return -1;
		message_put_body(request, &exchange->body, event == MESSAGE_END, to_server);
		if (event == MESSAGE_END)
			exchange->sending = false;
	}
	return 0;
}

static int begin_response(struct exchange *exchange, struct buf *to_guest, struct error *err)
{
	const struct message *response = &exchange->response;
	const http_parser *parser = &response->parser;
	AUTO_BUF struct buf head = {0};

	if (parser->status_code == HTTP_STATUS_SWITCHING_PROTOCOLS &&
	    (!exchange->outcome.wants_websocket || exchange->sending))
		return error_set(err, EPROTO, "the server changed protocols unasked");
	buf_printf(&head, "HTTP/%u.%u %03u %s\r\n", parser->http_major, parser->http_minor,
		   parser->status_code, message_start(response));
	for (struct field field = {0}; message_next_field(response, &field);)
		buf_printf(&head, "%s: %s\r\n", field.name, field.value);
	buf_printf(&head, "\r\n");
	mask_text(&exchange->mask, &head);
	move_bytes(&head, to_guest);
	exchange->answering = true;
	return 0;
}

static void end_response(struct exchange *exchange)
{
	unsigned status = exchange->response.parser.status_code;

	exchange->upgraded = status == HTTP_STATUS_SWITCHING_PROTOCOLS;
	exchange->answering = exchange->upgraded;
	if (status >= HTTP_STATUS_OK)
		exchange->awaiting = false;
}

int exchange_from_server(struct exchange *exchange, struct buf *input, struct buf *to_guest,
			 struct error *err)
{
	struct message *response = &exchange->response;

	while (buf_size(input) && !exchange->upgraded) {
		enum message_event event = message_next(response, input, &exchange->body);

		if (event == MESSAGE_BAD) {
			buf_free(&exchange->body);
			return error_set(err, EPROTO, "the response is not valid HTTP: %s",
					 message_fault(response));
		}
		if (event == MESSAGE_HEAD && begin_response(exchange, to_guest, err) < 0)
			return -1;
		mask_stream(&exchange->mask, &exchange->body, event == MESSAGE_END);
		message_put_body(response, &exchange->body, event == MESSAGE_END, to_guest);
		if (event == MESSAGE_END)
			end_response(exchange);
	}
	/* A WebSocket message has no end to tell it by, so holding back would delay every one. */
	if (exchange->upgraded) {
		mask_stream(&exchange->mask, input, true);
		move_bytes(input, to_guest);
	}
	return 0;
}

void exchange_flush(struct exchange *exchange, struct buf *to_guest)
{
	mask_stream(&exchange->mask, &exchange->body, true);
	message_put_body(&exchange->response, &exchange->body, false, to_guest);
}

void exchange_refuse(const struct exchange *exchange, enum http_status status,
		     const struct error *why, struct buf *to_guest)
{
	if (exchange->answering)
		return;
	buf_printf(to_guest,
		   "HTTP/1.1 %d %s\r\nContent-Type: text/plain\r\nContent-Length: %zu\r\n"
		   "Connection: close\r\n\r\ntinyvm: %s\n",
		   status, http_status_str(status), strlen("tinyvm: \n") + strlen(why->text),
		   why->text);
}
