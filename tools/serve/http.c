/* Carries a request from libmicrohttpd to its handler, and the answer back. */
#include <inttypes.h>
#include <poll.h>

#include "tools/serve/web/web.h"

#define IDLE_S 60U
#define QUIET_MS 20000
#define STREAM_BLOCK_BYTES (64 * KIB)
#define CONNECTION_MEMORY_BYTES ((size_t)128 * KIB)
/* Connections past the cap get a refusal. Past this many more, they are closed unread. */
#define SPARE_CONNECTIONS 64

const char *request_header(const struct request *request, const char *name)
{
	return MHD_lookup_connection_value(request->connection, MHD_HEADER_KIND, name);
}

const char *request_argument(const struct request *request, const char *name)
{
	return MHD_lookup_connection_value(request->connection, MHD_GET_ARGUMENT_KIND, name);
}

static int client_fd(const struct request *request)
{
	return MHD_get_connection_info(request->connection, MHD_CONNECTION_INFO_CONNECTION_FD)
		->connect_fd;
}

void *request_keep(struct request *request, size_t size_bytes, void (*end)(void *state),
		   struct error *err)
{
	request->state = calloc(1, size_bytes);
	request->free_state = end;
	if (!request->state)
		error_set(err, ENOMEM, "out of memory");
	return request->state;
}

static bool is_late(const struct request *request)
{
	return request->deadline_ns && now_ns() >= request->deadline_ns;
}

int request_wait(struct request *request, int fd, short events, struct error *err)
{
	struct pollfd fds[] = {{fd, events, 0}, {client_fd(request), POLLRDHUP, 0}};
	uint64_t now = now_ns(), wait_ms = QUIET_MS;

	if (request->deadline_ns)
		wait_ms = MIN(wait_ms, (MAX(request->deadline_ns, now) - now) / NS_PER_MS + 1);
	poll(fds, ARRAY_SIZE(fds), (int)wait_ms);
	if (fds[1].revents)
		return error_set(err, ECANCELED, "the client has left");
	if (is_late(request))
		return error_set(err, ETIMEDOUT, "the request's time is up");
	if (request->link && !link_is_alive(request->link))
		return link_refuse(err);
	return fds[0].revents != 0;
}

int reply(struct request *request, unsigned status, struct MHD_Response *response,
	  struct error *err)
{
	if (request->response)
		MHD_destroy_response(request->response);
	request->response = response;
	request->status = status;
	return response ? 0 : error_set(err, ENOMEM, "out of memory");
}

static struct MHD_Response *with_type(struct MHD_Response *response, const char *type)
{
	if (response && type) {
		MHD_add_response_header(response, "Content-Type", type);
		MHD_add_response_header(response, "X-Content-Type-Options", "nosniff");
	}
	return response;
}

int reply_bytes(struct request *request, unsigned status, const char *type, const void *data,
		size_t size_bytes, struct error *err)
{
	struct MHD_Response *response =
		MHD_create_response_from_buffer(size_bytes, (void *)data, MHD_RESPMEM_MUST_COPY);

	return reply(request, status, with_type(response, type), err);
}

int reply_json(struct request *request, unsigned status, json_t *body, struct error *err)
{
	AUTO_FREE char *text = json_dumps(body, JSON_COMPACT);

	json_decref(body);
	if (!text)
		return reply(request, status, NULL, err);
	return reply_bytes(request, status, "application/json", text, strlen(text), err);
}

int reply_empty(struct request *request, struct error *err)
{
	return reply(request, MHD_HTTP_NO_CONTENT,
		     MHD_create_response_from_buffer(0, NULL, MHD_RESPMEM_PERSISTENT), err);
}

/* A stream of the Connect protocol tells of a failure in its last envelope. */
static void end_envelopes(struct request *request, const struct error *failure)
{
	wire_put_envelope(&request->out, true,
			  failure ? json_pack("{so}", "error", failure_body(request, failure))
				  : json_object());
}

static ssize_t read_stream(void *context, uint64_t position, char *to, size_t room_bytes)
{
	struct request *request = context;
	struct buf *out = &request->out;

	(void)position;
	while (!buf_size(out) && !request->has_ended) {
		struct error err;
		int result = is_late(request)
				     ? error_set(&err, ETIMEDOUT, "the request's time is up")
				     : request->fill(request, &err);

		request->has_ended = result != 0;
		if (result < 0)
			request->failure = err;
		if (result && request->dialect == DIALECT_STREAM)
			end_envelopes(request, result < 0 ? &err : NULL);
		else if (result < 0)
			return MHD_CONTENT_READER_END_WITH_ERROR;
		if (out->failed)
			return MHD_CONTENT_READER_END_WITH_ERROR;
	}
	size_t size_bytes = MIN(room_bytes, buf_size(out));

	if (!size_bytes)
		return MHD_CONTENT_READER_END_OF_STREAM;
	memcpy(to, buf_data(out), size_bytes);
	buf_consume(out, size_bytes);
	return (ssize_t)size_bytes;
}

int reply_stream(struct request *request, unsigned status, const char *type, uint64_t size_bytes,
		 handler_fn *fill, struct error *err)
{
	struct MHD_Response *response = MHD_create_response_from_callback(
		size_bytes, STREAM_BLOCK_BYTES, read_stream, request, NULL);

	request->fill = fill;
	return reply(request, status, with_type(response, type), err);
}

static void reply_failure(struct request *request)
{
	const struct error *failure = &request->failure;
	unsigned status = failure_status(request, failure);
	struct error ignored;

	if (request->dialect == DIALECT_STREAM && status != MHD_HTTP_BAD_GATEWAY) {
		end_envelopes(request, failure);
		request->has_ended = true;
		reply_stream(request, MHD_HTTP_OK, "application/connect+json", MHD_SIZE_UNKNOWN,
			     NULL, &ignored);
		return;
	}
	reply_json(request, status, failure_body(request, failure), &ignored);
	if (request->response && status == MHD_HTTP_TOO_MANY_REQUESTS)
		MHD_add_response_header(request->response, "Connection", "close");
}

static enum MHD_Result send_answer(struct request *request)
{
	if (request->failure.code)
		reply_failure(request);
	if (!request->response)
		return MHD_NO;
	if (request->dialect == DIALECT_PAGE && !request->is_preview)
		page_add_policy(request);
	return MHD_queue_response(request->connection, request->status, request->response);
}

static void refuse_size(struct request *request)
{
	if (!request->failure.code)
		error_set(&request->failure, EMSGSIZE, "the body is over %" PRIu64 " bytes",
			  request->max_body_bytes);
}

/* libmicrohttpd takes no answer in the middle of a body. */
static enum MHD_Result break_off(struct request *request)
{
	AUTO_JSON json_t *body = failure_body(request, &request->failure);
	AUTO_FREE char *text = json_dumps(body, JSON_COMPACT);

	request->status = failure_status(request, &request->failure);
	if (text)
		dprintf(client_fd(request),
			"HTTP/1.1 %u %s\r\nContent-Type: application/json\r\nContent-Length: %zu\r\nConnection: close\r\n\r\n%s",
			request->status, MHD_get_reason_phrase_for(request->status), strlen(text),
			text);
	return MHD_NO;
}

/* After a failure the body is still read, since a client may not listen before it has sent all. */
static enum MHD_Result take_head(struct request *request)
{
	const char *length = request_header(request, "Content-Length");
	const char *timeout_ms = request_header(request, "Connect-Timeout-Ms");
	uint64_t allowed_ms = timeout_ms ? MIN(strtoull(timeout_ms, NULL, 10), UINT32_MAX) : 0;
	struct error err;

	request->max_body_bytes = MAX_BODY_BYTES;
	request->deadline_ns = allowed_ms ? request->began_ns + allowed_ms * NS_PER_MS : 0;
	if (figures_connections() > server.max_connections)
		error_set(&request->failure, EAGAIN, "there are over %" PRIu64 " connections",
			  server.max_connections);
	else if (route_request(request, &err) < 0)
		request->failure = err;
	if (!length || strtoull(length, NULL, 10) <= request->max_body_bytes)
		return MHD_YES;
	refuse_size(request);
	return send_answer(request);
}

static enum MHD_Result take_piece(struct request *request, const char *data, size_t size_bytes)
{
	struct error err;

	request->body_bytes += size_bytes;
	if (request->body_bytes > request->max_body_bytes) {
		refuse_size(request);
		return break_off(request);
	}
	if (request->failure.code)
		return MHD_YES;
	if (!request->take)
		buf_put(&request->in, data, size_bytes);
	else if (request->take(request, data, size_bytes, &err) < 0)
		request->failure = err;
	return request->in.failed ? MHD_NO : MHD_YES;
}

static int finish(struct request *request, struct error *err)
{
	struct reader body = {.data = buf_data(&request->in), .size_bytes = buf_size(&request->in)};

	if (!request->take) {
		request->body = wire_read_body(body, request->dialect == DIALECT_STREAM, err);
		buf_free(&request->in);
		if (!request->body)
			return -1;
	}
	return request->finish(request, err);
}

static enum MHD_Result on_progress(void *context, struct MHD_Connection *connection,
				   const char *path, const char *method, const char *version,
				   const char *data, size_t *size_bytes, void **kept)
{
	struct request *request = *kept;
	size_t piece_bytes = *size_bytes;
	struct error err;

	(void)context, (void)version;
	if (!request || !request->target)
		return MHD_NO;
	if (!request->method) {
		request->method = method;
		request->path = path;
		return take_head(request);
	}
	*size_bytes = 0;
	if (piece_bytes)
		return take_piece(request, data, piece_bytes);
	/* From here on the client waits for us, and is not idle. */
	MHD_set_connection_option(connection, MHD_CONNECTION_OPTION_TIMEOUT, 0U);
	if (!request->failure.code && finish(request, &err) < 0)
		request->failure = err;
	return send_answer(request);
}

static void *on_request(void *context, const char *target, struct MHD_Connection *connection)
{
	struct request *request = calloc(1, sizeof(*request));

	(void)context;
	if (request)
		*request = (struct request){
			.connection = connection, .target = strdup(target), .began_ns = now_ns()};
	return request;
}

static void on_completed(void *context, struct MHD_Connection *connection, void **kept,
			 enum MHD_RequestTerminationCode how)
{
	struct request *request = *kept;

	(void)context, (void)how;
	if (!request)
		return;
	*kept = NULL;
	if (request->status != MHD_HTTP_SWITCHING_PROTOCOLS)
		MHD_set_connection_option(connection, MHD_CONNECTION_OPTION_TIMEOUT, IDLE_S);
	if (request->method)
		figures_note_request(request);
	if (request->state)
		request->free_state(request->state);
	free(request->state);
	if (request->response)
		MHD_destroy_response(request->response);
	tinyvm_close(request->vm);
	json_decref(request->lease);
	json_decref(request->link);
	json_decref(request->body);
	buf_free(&request->in);
	buf_free(&request->out);
	free(request->target);
	free(request);
}

static void on_connection(void *context, struct MHD_Connection *connection, void **kept,
			  enum MHD_ConnectionNotificationCode what)
{
	(void)context, (void)connection, (void)kept;
	figures_count_connection(what == MHD_CONNECTION_NOTIFY_STARTED ? 1 : -1);
}

int http_start(int listen_fd, struct error *err)
{
	/* clang-format off */
	struct MHD_Daemon *daemon = MHD_start_daemon(
		MHD_USE_INTERNAL_POLLING_THREAD | MHD_USE_THREAD_PER_CONNECTION | MHD_USE_POLL |
			MHD_USE_ITC | MHD_ALLOW_UPGRADE,
		0, NULL, NULL, on_progress, NULL,
		MHD_OPTION_LISTEN_SOCKET, listen_fd,
		MHD_OPTION_URI_LOG_CALLBACK, on_request, NULL,
		MHD_OPTION_NOTIFY_COMPLETED, on_completed, NULL,
		MHD_OPTION_NOTIFY_CONNECTION, on_connection, NULL,
		MHD_OPTION_CONNECTION_TIMEOUT, IDLE_S,
		MHD_OPTION_CONNECTION_MEMORY_LIMIT, CONNECTION_MEMORY_BYTES,
		MHD_OPTION_CONNECTION_LIMIT, (unsigned)server.max_connections + SPARE_CONNECTIONS,
		MHD_OPTION_END);
	/* clang-format on */

	return daemon ? 0 : error_sys(err, "cannot start the HTTP server");
}
