/*
 * Checks the head of a guest's request, and writes it afresh with the secrets swapped in.
 *
 * Every field that routes or frames a request is written from what the parser understood, so a
 * server that parses differently still finds no second request in the first.
 */
#include "services/broker/request.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "services/broker/base64.h"

#define MAX_REWRITTEN_BYTES (2 * MESSAGE_MAX_HEAD_BYTES)
#define BASIC "Basic "

struct rewrite {
	const struct message *request;
	const struct request_route *route;
	struct mask *mask;
	struct buf head;
	secret_set used;
};

static bool host_matches(const char *value, const struct destination *destination)
{
	char name[RULE_NAME_BYTES];
	char port[sizeof(":65535")];
	size_t length = strcspn(value, ":");

	snprintf(port, sizeof(port), ":%u", destination->port);
	return rule_canonical_name(name, value, length) && strcmp(name, destination->host) == 0 &&
	       (!value[length] || strcmp(value + length, port) == 0);
}

static int check(const struct message *request, const struct destination *destination,
		 struct error *err)
{
	const http_parser *parser = &request->parser;
	const char *host = message_only_value(request, "Host");
	const char *coding = message_only_value(request, "Transfer-Encoding");
	const char *target = message_start(request);

	if (parser->http_major != 1 || parser->http_minor > 1)
		return error_set(err, EPROTO, "the request is not HTTP/1.0 or HTTP/1.1");
	/* TRACE exists to send a request's headers back. */
	if (parser->method == HTTP_CONNECT || parser->method == HTTP_TRACE)
		return error_set(err, EACCES, "the method %s is not passed on",
				 http_method_str(parser->method));
	/* A host in the target would override the Host field (RFC 9112, 3.2.2). */
	if ((target[0] != '/' && strcmp(target, "*") != 0) || strchr(target, '\t'))
		return error_set(err, EACCES, "the request's target is not a path");
	if (!host)
		return error_set(err, EACCES, "the request needs exactly one Host header");
	if (!host_matches(host, destination))
		return error_set(err, EACCES, "the request is for another host, '%.260s'", host);
	if (parser->uses_transfer_encoding && (!coding || strcasecmp(coding, "chunked") != 0 ||
					       !parser->http_minor || !request->chunked))
		return error_set(err, EPROTO, "the request's Transfer-Encoding is not 'chunked'");
	return 0;
}

static bool is_written_afresh(const char *name)
{
	static const char *const names[] = {
		"Host",
		"Content-Length",
		"Transfer-Encoding",
		"Connection",
		"Upgrade",
		"Trailer",
		"Proxy-Connection",
		"Proxy-Authorization",
		/* Some servers take '_' for '-'. */
		"Content_Length",
		"Transfer_Encoding",
	};

	for (size_t i = 0; i < ARRAY_SIZE(names); i++) {
		if (strcasecmp(name, names[i]) == 0)
			return true;
	}
	return false;
}

static bool put_basic_credentials(struct rewrite *rewrite, const char *value)
{
	const struct request_route *route = rewrite->route;
	AUTO_BUF struct buf plain = {0};
	AUTO_BUF struct buf swapped = {0};
	AUTO_BUF struct buf token = {0};

	if (strncasecmp(value, BASIC, strlen(BASIC)) != 0 ||
	    !base64_decode(&plain, value + strlen(BASIC)))
		return false;
	secret_set met = secrets_swap(route->secrets, route->bound, buf_data(&plain),
				      buf_size(&plain), &swapped, MAX_REWRITTEN_BYTES);

	if (!met)
		return false;
	rewrite->used |= met;
	base64_encode(&token, &swapped);
	mask_add(rewrite->mask, buf_data(&token), buf_size(&token));
	buf_printf(&rewrite->head, BASIC);
	buf_put(&rewrite->head, buf_data(&token), buf_size(&token));
	rewrite->head.failed |= token.failed;
	return true;
}

static void put_field(struct rewrite *rewrite, const struct field *field, secret_set bound)
{
	buf_printf(&rewrite->head, "%s: ", field->name);
	if (!bound || strcasecmp(field->name, "Authorization") != 0 ||
	    !put_basic_credentials(rewrite, field->value))
		rewrite->used |=
			secrets_swap(rewrite->route->secrets, bound, field->value,
				     strlen(field->value), &rewrite->head, MAX_REWRITTEN_BYTES);
	buf_printf(&rewrite->head, "\r\n");
}

static void put_fields(struct rewrite *rewrite)
{
	struct field coding = {0};

	for (struct field field = {0}; buf_size(&rewrite->head) <= MAX_REWRITTEN_BYTES &&
				       message_next_field(rewrite->request, &field);) {
		if (strcasecmp(field.name, "Accept-Encoding") == 0)
			coding = field;
		else if (!is_written_afresh(field.name))
			put_field(rewrite, &field, rewrite->route->bound);
	}
	/* A secret that came back compressed could not be masked. */
	if (rewrite->used)
		coding = (struct field){"Accept-Encoding", "identity"};
	if (coding.name)
		put_field(rewrite, &coding, 0);
}

static void put_start(struct rewrite *rewrite)
{
	const struct message *request = rewrite->request;
	const struct proxy *proxy = rewrite->route->proxy;
	const char *target = message_start(request);

	buf_printf(&rewrite->head, "%s ", http_method_str(request->parser.method));
	if (proxy)
		buf_printf(&rewrite->head, "http://%s", rewrite->route->destination->host);
	/* "OPTIONS *" goes to a proxy with an empty path (RFC 9112, 3.2.4). */
	buf_printf(&rewrite->head, "%s HTTP/1.%u\r\nHost: %s\r\n%s",
		   proxy && target[0] == '*' ? "" : target, request->parser.http_minor,
		   message_only_value(request, "Host"), proxy ? proxy->authorization : "");
}

static void put_framing(struct buf *head, const struct message *request, bool wants_websocket)
{
	const http_parser *parser = &request->parser;

	if (request->chunked)
		buf_printf(head, "Transfer-Encoding: chunked\r\n");
	else if (parser->flags & F_CONTENTLENGTH)
		buf_printf(head, "Content-Length: %" PRIu64 "\r\n", parser->content_length);
	if (wants_websocket)
		buf_printf(head, "Connection: Upgrade\r\nUpgrade: websocket\r\n");
	else if (!http_should_keep_alive(parser))
		buf_printf(head, "Connection: close\r\n");
	else if (!parser->http_minor)
		buf_printf(head, "Connection: keep-alive\r\n");
	buf_printf(head, "\r\n");
}

static void mask_credentials(struct mask *mask, const struct request_route *route)
{
	for (size_t i = 0; i < route->secrets->count; i++) {
		const char *value = route->secrets->list[i].value;

		if (route->bound & 1U << i)
			mask_add(mask, value, strlen(value));
	}
	/* Some proxies quote the request on their error pages. */
	if (route->proxy)
		mask_add(mask, route->proxy->token, strlen(route->proxy->token));
}

int request_rewrite(const struct message *request, const struct request_route *route,
		    struct buf *out, struct mask *mask, struct request_outcome *outcome,
		    struct error *err)
{
	struct rewrite rewrite = {.request = request, .route = route, .mask = mask};
	const char *upgrade = message_only_value(request, "Upgrade");
	int result = 0;

	if (check(request, route->destination, err) < 0)
		return -1;
	/* After an upgrade to HTTP/2, requests could name any host. */
	outcome->wants_websocket = upgrade && strcasecmp(upgrade, "websocket") == 0;
	mask_credentials(mask, route);
	put_start(&rewrite);
	put_fields(&rewrite);
	put_framing(&rewrite.head, request, outcome->wants_websocket);
	outcome->used = rewrite.used;
	if (rewrite.head.failed || buf_size(&rewrite.head) > MAX_REWRITTEN_BYTES)
		result = error_set(err, E2BIG, "the request's headers are too large");
	else
		buf_put(out, buf_data(&rewrite.head), buf_size(&rewrite.head));
	buf_free(&rewrite.head);
	return result;
}
