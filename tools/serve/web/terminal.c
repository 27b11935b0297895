/*
 * Joins a WebSocket to a session. Binary messages are its input and output. The others are JSON:
 * to the page {"type": "started", "skipped", "exited", "failed" or "alive"}, and from it
 * {"rows", "columns"} and {"shown_bytes"}.
 *
 * Output is read only as fast as the page shows it. The guest skips a reader that falls behind, so
 * nothing piles up anywhere.
 */
#include <openssl/evp.h>
#include <openssl/sha.h>
#include <poll.h>
#include <wslay/wslay.h>

#include "common/io.h"
#include "tools/serve/web/web.h"

#define PROTOCOL "tinyvm"
/* RFC 6455, section 1.3. */
#define ACCEPT_SUFFIX "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"
#define MAX_UNSHOWN_BYTES (128 * KIB)
#define MAX_INPUT_BYTES MIB
#define ALIVE_EVERY_NS (10 * NS_PER_S)
#define FAREWELL_NS (10 * NS_PER_S)

struct terminal {
	struct request *request;
	wslay_event_context_ptr socket;
	int fd;
	tinyvm_command *command;
	bool may_type, has_ended;
	struct buf input;
	uint64_t unshown_bytes;
};

static ssize_t report_to_wslay(wslay_event_context_ptr socket, ssize_t result)
{
	if (result > 0)
		return result;
	wslay_event_set_error(socket, result < 0 && errno == EAGAIN ? WSLAY_ERR_WOULDBLOCK
								    : WSLAY_ERR_CALLBACK_FAILURE);
	return -1;
}

static ssize_t receive_bytes(wslay_event_context_ptr socket, uint8_t *data, size_t size_bytes,
			     int flags, void *terminal)
{
	(void)flags;
	return report_to_wslay(
		socket, recv(((struct terminal *)terminal)->fd, data, size_bytes, MSG_DONTWAIT));
}

static ssize_t send_bytes(wslay_event_context_ptr socket, const uint8_t *data, size_t size_bytes,
			  int flags, void *terminal)
{
	return report_to_wslay(socket,
			       send(((struct terminal *)terminal)->fd, data, size_bytes,
				    MSG_DONTWAIT | (flags & WSLAY_MSG_MORE ? MSG_MORE : 0)));
}

/* Takes the message. */
static void tell(struct terminal *terminal, json_t *message)
{
	AUTO_FREE char *text = json_dumps(message, JSON_COMPACT);

	json_decref(message);
	if (text)
		wslay_event_queue_msg(
			terminal->socket,
			&(struct wslay_event_msg){WSLAY_TEXT_FRAME, (uint8_t *)text, strlen(text)});
}

static void fail(struct terminal *terminal, const struct error *err)
{
	tell(terminal, json_pack("{sssosb}", "type", "failed", "message", json_of_text(err->text),
				 "may_pass", err->code != ENOENT && err->code != EKEYREJECTED));
	terminal->has_ended = true;
}

static void take_order(struct terminal *terminal, struct reader text)
{
	struct error err;
	AUTO_JSON json_t *order = wire_read_body(text, false, &err);
	int64_t rows = member_number(order, "rows"), columns = member_number(order, "columns");

	terminal->unshown_bytes -=
		MIN((uint64_t)member_number(order, "shown_bytes"), terminal->unshown_bytes);
	if (terminal->may_type && rows > 0 && columns > 0 && MAX(rows, columns) <= UINT16_MAX &&
	    tinyvm_command_resize(terminal->command, (unsigned)rows, (unsigned)columns, &err) < 0)
		fail(terminal, &err);
}

static void on_message(wslay_event_context_ptr socket,
		       const struct wslay_event_on_msg_recv_arg *message, void *context)
{
	struct terminal *terminal = context;
	struct error err;

	(void)socket;
	if (terminal->has_ended)
		return;
	if (message->opcode == WSLAY_TEXT_FRAME)
		take_order(terminal, (struct reader){.data = message->msg,
						     .size_bytes = message->msg_length});
	if (message->opcode != WSLAY_BINARY_FRAME || !terminal->may_type)
		return;
	buf_put(&terminal->input, message->msg, message->msg_length);
	if (buf_size(&terminal->input) > MAX_INPUT_BYTES) {
		error_set(&err, EMSGSIZE, "over 1 MiB of input was waiting, and has been dropped");
		fail(terminal, &err);
	}
}

static void pass_event(struct terminal *terminal, const tinyvm_event *event)
{
	json_int_t offset = (json_int_t)tinyvm_command_offset(terminal->command);

	if (event->type == TINYVM_STARTED) {
		tell(terminal, json_pack("{sssIsosb}", "type", "started", "offset", offset, "modes",
					 json_of_text(event->data), "is_terminal",
					 !!(event->flags & TINYVM_ON_TERMINAL)));
	} else if (event->type == TINYVM_SKIPPED) {
		tell(terminal, json_pack("{sssI}", "type", "skipped", "offset", offset));
	} else if (event->type == TINYVM_STDOUT || event->type == TINYVM_STDERR) {
		terminal->unshown_bytes += event->size;
		wslay_event_queue_msg(terminal->socket,
				      &(struct wslay_event_msg){WSLAY_BINARY_FRAME,
								(const uint8_t *)event->data,
								event->size});
	} else if (event->type == TINYVM_EXITED && tinyvm_command_error(terminal->command)) {
		fail(terminal, tinyvm_command_error(terminal->command));
	} else if (event->type == TINYVM_EXITED) {
		tell(terminal, json_pack("{sssi}", "type", "exited", "status", event->status));
		terminal->has_ended = true;
	}
}

/* A client that acknowledges without reading is held up by the second test. */
static bool wants_output(const struct terminal *terminal)
{
	return !terminal->has_ended && terminal->unshown_bytes < MAX_UNSHOWN_BYTES &&
	       wslay_event_get_queued_msg_length(terminal->socket) < MAX_UNSHOWN_BYTES;
}

static int pass_input(struct terminal *terminal, struct error *err)
{
	if (!buf_size(&terminal->input))
		return 0;
	ssize_t taken = tinyvm_command_write(terminal->command, buf_data(&terminal->input),
					     buf_size(&terminal->input), err);

	buf_consume(&terminal->input, (size_t)MAX(taken, 0));
	return taken < 0 ? -1 : 0;
}

static int exchange(struct terminal *terminal, struct error *err)
{
	const tinyvm_event *event;

	while (wants_output(terminal)) {
		int found = tinyvm_command_read(terminal->command, &event, 0, err);

		if (found < 0)
			return -1;
		if (!found)
			break;
		pass_event(terminal, event);
	}
	return terminal->has_ended ? 0 : pass_input(terminal, err);
}

/* False once the page has gone. Nothing is read from one that does not read, such as its pings. */
static bool take_turn(struct terminal *terminal)
{
	struct error err;

	if (exchange(terminal, &err) < 0)
		fail(terminal, &err);
	bool has_queue = wslay_event_want_write(terminal->socket);
	struct pollfd fds[] = {
		{terminal->fd, has_queue ? POLLOUT : POLLIN, 0},
		{wants_output(terminal) ? tinyvm_command_fd(terminal->command) : -1, POLLIN, 0}};

	poll(fds, ARRAY_SIZE(fds), LINK_CHECK_MS);
	if (!terminal->has_ended && !link_is_alive(terminal->request->link)) {
		link_refuse(&err);
		fail(terminal, &err);
	}
	return wslay_event_send(terminal->socket) == 0 &&
	       (wslay_event_want_write(terminal->socket) ||
		wslay_event_recv(terminal->socket) == 0) &&
	       wslay_event_want_read(terminal->socket);
}

/* What was typed just before the page left has reached the guest once that has let go. */
static void take_leave(struct terminal *terminal)
{
	uint64_t end_ns = now_ns() + FAREWELL_NS;
	const tinyvm_event *event = NULL;
	bool has_asked = false;
	struct error err;

	while (now_ns() < end_ns && pass_input(terminal, &err) == 0) {
		if (!has_asked && !buf_size(&terminal->input))
			has_asked = tinyvm_command_detach(terminal->command, &err) == 0;
		int found = tinyvm_command_read(terminal->command, &event, LINK_CHECK_MS, &err);

		if (found < 0 ||
		    (found && (event->type == TINYVM_DETACHED || event->type == TINYVM_EXITED)))
			return;
	}
}

static tinyvm_command *attach(struct terminal *terminal, struct error *err)
{
	struct request *request = terminal->request;
	const char *session = request_argument(request, "session");
	const char *offset = request_argument(request, "offset");
	AUTO_SETTINGS tinyvm_config *config = tinyvm_config_new_in(server.tenant_context, err);

	if (!config || tinyvm_config_set(config, "offset", offset ? offset : "0", err) < 0 ||
	    tinyvm_config_set(config, "read-only", terminal->may_type ? "false" : "true", err) < 0)
		return NULL;
	return tinyvm_attach(request->vm, session ? (uint32_t)strtoul(session, NULL, 10) : 0,
			     config, err);
}

/* A browser hides why a WebSocket was refused, so a failure to attach is told on it. */
static void converse(struct terminal *terminal)
{
	uint64_t alive_due_ns = now_ns() + ALIVE_EVERY_NS;
	struct error err;

	wslay_event_config_set_max_recv_msg_length(terminal->socket, MAX_INPUT_BYTES);
	if (!(terminal->command = attach(terminal, &err)))
		fail(terminal, &err);
	while (!terminal->has_ended) {
		if (!take_turn(terminal)) {
			if (!terminal->has_ended)
				take_leave(terminal);
			return;
		}
		if (now_ns() < alive_due_ns || wslay_event_want_write(terminal->socket))
			continue;
		tell(terminal, json_pack("{ss}", "type", "alive"));
		alive_due_ns = now_ns() + ALIVE_EVERY_NS;
	}
	/* The page closes once it has the last message. */
	for (uint64_t end_ns = now_ns() + FAREWELL_NS; now_ns() < end_ns && take_turn(terminal);)
		;
}

static void on_upgraded(void *request, struct MHD_Connection *connection, void *kept,
			const char *early, size_t early_bytes, int fd,
			struct MHD_UpgradeResponseHandle *handle)
{
	static const struct wslay_event_callbacks callbacks = {.recv_callback = receive_bytes,
							       .send_callback = send_bytes,
							       .on_msg_recv_callback = on_message};
	struct terminal terminal = {.request = request, .fd = fd};

	(void)connection, (void)kept, (void)early;
	terminal.may_type = link_role(terminal.request->link) >= ROLE_TYPE;
	/* A client must wait for the handshake's answer. */
	if (!early_bytes &&
	    wslay_event_context_server_init(&terminal.socket, &callbacks, &terminal) == 0) {
		converse(&terminal);
		wslay_event_send(terminal.socket);
		wslay_event_context_free(terminal.socket);
	}
	tinyvm_command_close(terminal.command);
	buf_free(&terminal.input);
	MHD_upgrade_action(handle, MHD_UPGRADE_ACTION_CLOSE);
}

int page_terminal(struct request *request, struct error *err)
{
	const char *key = request_header(request, "Sec-WebSocket-Key");
	uint8_t digest[SHA_DIGEST_LENGTH], accept[2 * SHA_DIGEST_LENGTH];
	char text[128];

	if (!key)
		return error_set(err, EINVAL, "a terminal is a WebSocket");
	snprintf(text, sizeof(text), "%.64s" ACCEPT_SUFFIX, key);
	SHA1((const uint8_t *)text, strlen(text), digest);
	EVP_EncodeBlock(accept, digest, sizeof(digest));
	if (reply(request, MHD_HTTP_SWITCHING_PROTOCOLS,
		  MHD_create_response_for_upgrade(on_upgraded, request), err) < 0)
		return -1;
	MHD_add_response_header(request->response, "Upgrade", "websocket");
	MHD_add_response_header(request->response, "Sec-WebSocket-Accept", (char *)accept);
	MHD_add_response_header(request->response, "Sec-WebSocket-Protocol", PROTOCOL);
	return 0;
}
