/* Forwards HTTP and WebSockets to a port of the guest, on a connection for each request. */
#include <http_parser.h>
#include <poll.h>

#include "common/io.h"
#include "tools/serve/web/web.h"

#define PIECE_BYTES (64 * KIB)

struct forwarding {
	int fd;
	bool is_chunked; /* the request's body */
	http_parser parser;
	/* The answer's names and values, each ended by a NUL. The parser bounds their size. */
	struct buf headers;
	bool is_in_value, has_head, has_ended;
	uint64_t size_bytes;
};

static void end_forwarding(void *state)
{
	struct forwarding *forwarding = state;

	close_fd(&forwarding->fd);
	buf_free(&forwarding->headers);
}

/* These are about one connection, or are the server's own credentials. */
static bool stays_behind(const char *name)
{
	static const char *const names[] = {
		"Connection",	  "Keep-Alive", "Transfer-Encoding",
		"Content-Length", "Expect",	"E2b-Traffic-Access-Token"};

	for (size_t i = 0; i < ARRAY_SIZE(names); i++) {
		if (!strcasecmp(name, names[i]))
			return true;
	}
	return false;
}

static enum MHD_Result copy_header(void *context, enum MHD_ValueKind kind, const char *name,
				   const char *value)
{
	struct request *request = context;
	const char *token = member_text(request->lease, "token");

	(void)kind;
	if (!value || stays_behind(name) || strstr(value, server.key) ||
	    (token && strstr(value, token)))
		return MHD_YES;
	if (strcasecmp(name, "Cookie") != 0)
		buf_printf(&request->out, "%s: %s\r\n", name, value);
	else
		cookies_put_others(value, &request->out);
	return MHD_YES;
}

/* A server may answer and close before it has read all, so a failure to send is not one. */
static void send_out(struct request *request)
{
	const struct forwarding *forwarding = request->state;

	io_send_all(forwarding->fd, buf_data(&request->out), buf_size(&request->out));
	buf_consume(&request->out, buf_size(&request->out));
}

static int take_piece(struct request *request, const char *data, size_t size_bytes,
		      struct error *err)
{
	const struct forwarding *forwarding = request->state;

	if (forwarding->is_chunked)
		buf_printf(&request->out, "%zx\r\n", size_bytes);
	buf_put(&request->out, data, size_bytes);
	if (forwarding->is_chunked)
		buf_printf(&request->out, "\r\n");
	if (request->out.failed)
		return error_set(err, ENOMEM, "out of memory");
	send_out(request);
	return 0;
}

static struct forwarding *forwarding_of(const http_parser *parser)
{
	return ((struct request *)parser->data)->state;
}

static int take_header_text(struct forwarding *forwarding, bool is_value, const char *text,
			    size_t length)
{
	if (is_value != forwarding->is_in_value)
		buf_put_u8(&forwarding->headers, '\0');
	forwarding->is_in_value = is_value;
	buf_put(&forwarding->headers, text, length);
	return forwarding->headers.failed;
}

static int on_name(http_parser *parser, const char *text, size_t length)
{
	return take_header_text(forwarding_of(parser), false, text, length);
}

static int on_value(http_parser *parser, const char *text, size_t length)
{
	return take_header_text(forwarding_of(parser), true, text, length);
}

static bool is_interim(const http_parser *parser)
{
	return parser->status_code < MHD_HTTP_OK &&
	       parser->status_code != MHD_HTTP_SWITCHING_PROTOCOLS;
}

/* 1 tells the parser that no body follows. */
static int on_head(http_parser *parser)
{
	struct forwarding *forwarding = forwarding_of(parser);

	forwarding->has_head = !is_interim(parser);
	forwarding->size_bytes =
		parser->flags & F_CONTENTLENGTH ? parser->content_length : MHD_SIZE_UNKNOWN;
	return !strcmp(((struct request *)parser->data)->method, "HEAD");
}

static int on_body(http_parser *parser, const char *data, size_t size_bytes)
{
	buf_put(&((struct request *)parser->data)->out, data, size_bytes);
	return 0;
}

static int on_end(http_parser *parser)
{
	struct forwarding *forwarding = forwarding_of(parser);

	if (is_interim(parser)) {
		buf_free(&forwarding->headers);
		forwarding->is_in_value = false;
		return 0;
	}
	forwarding->has_ended = true;
	http_parser_pause(parser, 1);
	return 0;
}

/* What follows an upgrade is left in `out`, as a body is. */
static int fill_answer(struct request *request, struct error *err)
{
	static const http_parser_settings settings = {.on_header_field = on_name,
						      .on_header_value = on_value,
						      .on_headers_complete = on_head,
						      .on_body = on_body,
						      .on_message_complete = on_end};
	struct forwarding *forwarding = request->state;
	char piece[PIECE_BYTES];

	if (forwarding->has_ended)
		return 1;
	int is_ready = request_wait(request, forwarding->fd, POLLIN, err);

	if (is_ready <= 0)
		return is_ready;
	ssize_t got = read(forwarding->fd, piece, sizeof(piece));
	size_t size_bytes = (size_t)MAX(got, 0);
	size_t taken = http_parser_execute(&forwarding->parser, &settings, piece, size_bytes);

	if (forwarding->has_ended && forwarding->parser.upgrade && taken < size_bytes)
		buf_put(&request->out, piece + taken, size_bytes - taken);
	if (!forwarding->has_ended && (got <= 0 || forwarding->parser.http_errno))
		return error_set(err, EPROTO, "the answer from port %u is no whole HTTP",
				 request->port);
	return 0;
}

/* Each way has one piece under way at a time. The first end to close ends both. */
static void relay(int fds[2], struct buf *toward[2], const json_t *link)
{
	for (bool is_open = true; is_open;) {
		struct pollfd polled[2];

		for (int i = 0; i < 2; i++)
			polled[i] = (struct pollfd){fds[i],
						    (short)((buf_size(toward[i]) ? POLLOUT : 0) |
							    (buf_size(toward[!i]) ? 0 : POLLIN)),
						    0};
		for (int i = 0; i < 2; i++)
			polled[i].fd = polled[i].events ? fds[i] : -1;
		poll(polled, 2, link ? LINK_CHECK_MS : -1);
		if (link && !link_is_alive(link))
			return;
		for (int i = 0; i < 2; i++) {
			if (polled[i].revents && !buf_size(toward[!i])) {
				ssize_t got = buf_read(toward[!i], fds[i], PIECE_BYTES);

				is_open &= got > 0 || (got < 0 && errno == EAGAIN);
			}
			is_open &= buf_send(toward[!i], fds[!i]) == 0;
		}
	}
}

static void on_upgraded(void *context, struct MHD_Connection *connection, void *kept,
			const char *early, size_t early_bytes, int client_fd,
			struct MHD_UpgradeResponseHandle *handle)
{
	struct request *request = context;
	struct forwarding *forwarding = request->state;
	AUTO_BUF struct buf to_guest = {0};

	(void)connection, (void)kept;
	buf_put(&to_guest, early, early_bytes);
	if (io_set_nonblocking(client_fd) == 0 && io_set_nonblocking(forwarding->fd) == 0)
		relay((int[]){client_fd, forwarding->fd},
		      (struct buf *[]){&request->out, &to_guest}, request->link);
	close_fd(&forwarding->fd);
	MHD_upgrade_action(handle, MHD_UPGRADE_ACTION_CLOSE);
}

static int finish_forwarding(struct request *request, struct error *err)
{
	struct forwarding *forwarding = request->state;

	if (forwarding->is_chunked)
		buf_printf(&request->out, "0\r\n\r\n");
	send_out(request);
	while (!forwarding->has_head) {
		if (fill_answer(request, err) < 0)
			return -1;
	}
	unsigned status = forwarding->parser.status_code;
	int result = status == MHD_HTTP_SWITCHING_PROTOCOLS
			     ? reply(request, status,
				     MHD_create_response_for_upgrade(on_upgraded, request), err)
			     : reply_stream(request, status, NULL, forwarding->size_bytes,
					    fill_answer, err);

	buf_put_u8(&forwarding->headers, '\0');
	struct reader headers = {.data = buf_data(&forwarding->headers),
				 .size_bytes = buf_size(&forwarding->headers)};

	while (!result && headers.size_bytes && !headers.failed) {
		const char *name = reader_string(&headers), *value = reader_string(&headers);

		if (!stays_behind(name))
			MHD_add_response_header(request->response, name, value);
	}
	return result;
}

int begin_forwarding(struct request *request, struct error *err)
{
	struct forwarding *forwarding =
		request_keep(request, sizeof(*forwarding), end_forwarding, err);
	const char *length = request_header(request, "Content-Length");
	struct buf *out = &request->out;

	request->take = take_piece;
	request->finish = finish_forwarding;
	request->max_body_bytes = server.max_upload_bytes;
	if (!forwarding ||
	    (forwarding->fd = tinyvm_connect_tcp(request->vm, request->port, err)) < 0)
		return -1;
	forwarding->is_chunked = request_header(request, "Transfer-Encoding") != NULL;
	http_parser_init(&forwarding->parser, HTTP_RESPONSE);
	forwarding->parser.data = request;
	buf_printf(out, "%s %s HTTP/1.1\r\nConnection: %s\r\n", request->method, request->target,
		   request_header(request, "Upgrade") ? "Upgrade" : "close");
	if (forwarding->is_chunked)
		buf_printf(out, "Transfer-Encoding: chunked\r\n");
	else if (length)
		buf_printf(out, "Content-Length: %s\r\n", length);
	MHD_get_connection_values(request->connection, MHD_HEADER_KIND, copy_header, request);
	buf_printf(out, "\r\n");
	if (out->failed)
		return error_set(err, ENOMEM, "out of memory");
	send_out(request);
	return 0;
}
