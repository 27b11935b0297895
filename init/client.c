/* One connection from the host: turns its frames into input, and a session's output into frames. */
#include "common/io.h"
#include "init/init.h"
#include "init/session.h"

#define ACKNOWLEDGE_BYTES (AGENT_STDIN_WINDOW_BYTES / 4)

static void on_client(void *context, uint32_t events);

static void client_destroy(struct client *client)
{
	struct session *session = client->session;

	if (session) {
		LIST_REMOVE(&client->reader, in_session);
		if (session->owner == &client->reader) {
			session->owner = NULL;
			if (!client->closing || session->state != SESSION_ENDED ||
			    buf_size(&client->out))
				session_orphan(session, client->reader.offset);
		}
	}
	loop_close(&init_loop, &client->fd);
	buf_free(&client->in);
	buf_free(&client->out);
	free(client);
}

static void fail(struct client *client, const char *text)
{
	struct error err;

	error_set(&err, EPROTO, "%s", text);
	agent_put_error(&client->out, STATUS_FAILED, &err);
	client->closing = true;
}

static void obey(struct client *client, struct frame *frame)
{
	struct session *session = client->session;
	struct reader *payload = &frame->payload;
	struct winsize window = {0};

	if (frame->type == AGENT_DETACH) {
		if (session->owner == &client->reader) {
			session->owner = NULL;
			session->flags |= AGENT_DETACHED;
		}
		client->closing = true;
	} else if (frame->type < AGENT_STDIN || frame->type > AGENT_DETACH) {
		fail(client, "the agent was sent a frame that a session does not take");
	} else if (client->flags & AGENT_READ_ONLY || session->state == SESSION_ENDED) {
		return;
	} else if (frame->type == AGENT_STDIN && payload->size_bytes) {
		buf_put(&session->input, payload->data, payload->size_bytes);
		session->last_input = payload->data[payload->size_bytes - 1];
		client->unacknowledged_bytes += (uint32_t)payload->size_bytes;
	} else if (frame->type == AGENT_STDIN_EOF) {
		session->input_ended = true;
	} else if (frame->type == AGENT_SIGNAL) {
		session_signal(session, (int)reader_u32(payload));
	} else if (frame->type == AGENT_RESIZE) {
		window.ws_row = reader_u16(payload);
		window.ws_col = reader_u16(payload);
		session_resize(session, window, false);
	}
	if (payload->failed)
		fail(client, "the agent was sent a frame that is cut short");
}

/* Only a client that ignores the window can fill the input this far. */
static bool input_full(const struct client *client)
{
	return client->session && buf_size(&client->session->input) > 2 * AGENT_STDIN_WINDOW_BYTES;
}

static bool obey_frames(struct client *client)
{
	struct frame frame;
	struct error err;
	bool moved = false;

	while (!client->closing && !input_full(client)) {
		int found = frame_next(&client->in, FRAME_MAX_BYTES, &frame, &err);

		if (!found)
			break;
		if (found < 0 && error_prefix(&err, "the agent cannot go on"))
			fail(client, err.text);
		else
			obey(client, &frame);
		moved = true;
	}
	return moved;
}

static void greet(struct client *client)
{
	struct session *session = client->session;
	size_t begun = frame_begin(&client->out, AGENT_STARTED);

	client->reader.offset =
		MIN(MAX(client->reader.offset, session->replay.start), session->replay.end);
	buf_put_u32(&client->out, session->id);
	buf_put_u32(&client->out, session->flags);
	buf_put_u64(&client->out, client->reader.offset);
	/* Modes that were set in output which this client will never see. */
	if (client->reader.offset)
		term_modes_replay(&session->modes, &client->out);
	buf_put_u8(&client->out, '\0');
	buf_put_u32(&client->out, (uint32_t)session->process.pid);
	frame_end(&client->out, begun);
	client->greeted = true;
}

/* Queues the next frame that is due, if there is one. */
static void queue_next(struct client *client)
{
	struct session *session = client->session;
	struct replay *replay = &session->replay;
	struct buf *out = &client->out;
	unsigned stream;
	size_t begun;

	if (session->failure) {
		if (session->state == SESSION_ENDED)
			agent_put_error(out, session->status, session->failure);
		client->closing = session->state == SESSION_ENDED;
	} else if (!client->greeted) {
		greet(client);
		client->closing = session->flags & AGENT_DETACHED && client->flags & AGENT_DETACHED;
	} else if (client->unacknowledged_bytes >= ACKNOWLEDGE_BYTES &&
		   buf_size(&session->input) <= AGENT_STDIN_WINDOW_BYTES / 2) {
		frame_put_u32(out, AGENT_STDIN_TAKEN, client->unacknowledged_bytes);
		client->unacknowledged_bytes = 0;
	} else if (client->reader.offset < replay->start) {
		begun = frame_begin(out, AGENT_SKIPPED);
		buf_put_u64(out, replay->start - client->reader.offset);
		frame_end(out, begun);
		client->reader.offset = replay->start;
	} else if (client->reader.offset < replay->end) {
		struct iovec data = replay_at(replay, client->reader.offset, &stream);

		data.iov_len = MIN(data.iov_len, OUTPUT_FRAME_BYTES);
		frame_put(out, stream ? AGENT_STDERR : AGENT_STDOUT, data.iov_base, data.iov_len);
		client->reader.offset += data.iov_len;
	} else if (session->state == SESSION_ENDED) {
		begun = frame_begin(out, AGENT_EXIT);
		put_exit_fields(out, session);
		frame_end(out, begun);
		client->closing = true;
	}
}

/* Small frames share a packet. */
static bool queue_due(struct client *client)
{
	size_t before = buf_size(&client->out), size_bytes;

	if (!client->session || client->session->state == SESSION_STARTING)
		return false;
	do {
		size_bytes = buf_size(&client->out);
		if (!client->closing && size_bytes < FRAME_DATA_BYTES / 2)
			queue_next(client);
	} while (buf_size(&client->out) > size_bytes);
	return size_bytes > before;
}

static bool client_pump(struct client *client)
{
	bool moved = client->session && obey_frames(client);

	moved |= queue_due(client);
	size_t queued_bytes = buf_size(&client->out);

	if (buf_send(&client->out, client->fd) < 0 ||
	    (client->closing && !buf_size(&client->out))) {
		client_destroy(client);
		return true;
	}
	loop_watch(&init_loop, client->fd,
		   (input_full(client) || client->closing ? 0 : EPOLLIN) | EPOLLRDHUP |
			   (buf_size(&client->out) ? EPOLLOUT : 0),
		   on_client, client);
	return moved || buf_size(&client->out) < queued_bytes;
}

/* False if the client is no longer init's. */
static bool take_request(struct client *client)
{
	struct frame request;
	struct error err;
	int found = frame_next(&client->in, AGENT_MAX_REQUEST_BYTES, &request, &err);

	if (found < 0 && error_prefix(&err, "the agent cannot go on"))
		fail(client, err.text);
	return found <= 0 || !client->serve(client, &request);
}

static void on_client(void *context, uint32_t events)
{
	struct client *client = context;
	bool alive = true;

	if (events & ~(uint32_t)EPOLLOUT) {
		ssize_t got = buf_read(&client->in, client->fd, FRAME_DATA_BYTES);

		alive = got > 0 || (got < 0 && errno == EAGAIN);
	}
	if (alive && !client->session && !client->closing)
		alive = take_request(client);
	struct session *session = client->session;

	if (!alive)
		client_destroy(client);
	else if (!session)
		client_pump(client);
	if (session)
		session_pump(session);
}

static bool pump_reader(struct session_reader *reader)
{
	return client_pump(CONTAINER_OF(reader, struct client, reader));
}

static void drop_reader(struct session_reader *reader)
{
	client_destroy(CONTAINER_OF(reader, struct client, reader));
}

void client_join(struct client *client, struct session *session)
{
	client->session = session;
	client->reader.pump = pump_reader;
	client->reader.drop = drop_reader;
	LIST_INSERT_HEAD(&session->readers, &client->reader, in_session);
}

void client_create(int fd, client_serve_fn *serve)
{
	struct client *client = calloc(1, sizeof(*client));

	if (!client) {
		close(fd);
		return;
	}
	client->fd = fd;
	client->serve = serve;
	if (loop_watch(&init_loop, fd, EPOLLIN, on_client, client) < 0)
		client_destroy(client);
}
