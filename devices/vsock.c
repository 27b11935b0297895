/* virtio-vsock: the queues, and each connection's life from request to reset. */
#include "devices/vsock.h"

#include <stdio.h>
#include <string.h>
#include <sys/queue.h>
#include <sys/socket.h>

#include "common/refusals.h"
#include "devices/vsock_stream.h"

enum {
	RX,
	TX,
	EVENT
};

#define BUCKET_COUNT 64
/* With this many resets or dials outstanding, the guest's packets wait in its queue. */
#define MAX_RESETS 64
#define MAX_DIALS 32
/* Ports of connections that the host makes: 2^30 to 2^31 - 1. */
#define FIRST_HOST_PORT (UINT32_C(1) << 30)

struct ports {
	uint32_t host, guest;
};

struct connection {
	struct vsock *vsock;
	struct ports ports;
	enum {
		DIALING, /* the guest asked; the host has not answered */
		CALLING, /* the host asked; the guest has not answered */
		OPEN,
		DRAINING, /* gone for the guest; the backlog still goes to the host */
	} state;
	uint16_t owed_op;	/* a request or response that has yet to be sent */
	bool may_be_connecting; /* the guest asked, and may not have read the answer */
	struct vsock_stream stream;
	LIST_ENTRY(connection) in_bucket;
	TAILQ_ENTRY(connection) in_turn;
	bool has_turn;
};

struct vsock {
	struct virtio virtio;
	struct virtio_vsock_config config;
	vsock_dial_fn *dial;
	LIST_HEAD(, connection) buckets[BUCKET_COUNT];
	TAILQ_HEAD(, connection) turns; /* those with a packet for the guest, served in rotation */
	size_t connection_count, wide_count, dial_count, reset_count;
	struct ports resets[MAX_RESETS + VSOCK_MAX_CONNECTIONS];
	uint32_t host_ports_used;
	uint64_t added_count;
	bool tx_held;
	/* After a restore, nothing goes to the guest until it has dealt with this. */
	enum {
		RESET_NONE,
		RESET_OWED,
		RESET_SENT,
	} transport_reset;
	uint16_t spare_event_count; /* of buffers that were left when it was sent */
};

static size_t bucket_of(struct ports ports)
{
	return (ports.host ^ ports.guest) % BUCKET_COUNT;
}

static struct connection *find(struct vsock *vsock, struct ports ports)
{
	struct connection *conn = LIST_FIRST(&vsock->buckets[bucket_of(ports)]);

	while (conn && (conn->state == DRAINING || conn->ports.host != ports.host ||
			conn->ports.guest != ports.guest))
		conn = LIST_NEXT(conn, in_bucket);
	return conn;
}

static struct connection *add(struct vsock *vsock, struct ports ports)
{
	struct connection *conn =
		vsock->connection_count < VSOCK_MAX_CONNECTIONS ? calloc(1, sizeof(*conn)) : NULL;

	if (!conn)
		return NULL;
	bool wide = vsock->wide_count < VSOCK_MAX_WIDE_CONNECTIONS;

	*conn = (struct connection){vsock, ports, .stream.fd = -1};
	conn->stream.own_window = wide ? VSOCK_WINDOW_BYTES : VSOCK_NARROW_WINDOW_BYTES;
	vsock->wide_count += wide;
	LIST_INSERT_HEAD(&vsock->buckets[bucket_of(ports)], conn, in_bucket);
	vsock->connection_count++;
	vsock->added_count++;
	return conn;
}

static void set_turn(struct connection *conn, bool wanted)
{
	if (wanted && !conn->has_turn)
		TAILQ_INSERT_TAIL(&conn->vsock->turns, conn, in_turn);
	else if (!wanted && conn->has_turn)
		TAILQ_REMOVE(&conn->vsock->turns, conn, in_turn);
	conn->has_turn = wanted;
}

static void drop(struct connection *conn)
{
	set_turn(conn, false);
	LIST_REMOVE(conn, in_bucket);
	conn->vsock->connection_count--;
	conn->vsock->wide_count -= conn->stream.own_window == VSOCK_WINDOW_BYTES;
	loop_close(conn->vsock->virtio.device.host->loop, &conn->stream.fd);
	buf_free(&conn->stream.backlog);
	free(conn);
}

/* After any change to a connection. It may free it. */
static void settle(struct connection *conn)
{
	if (conn->state == DRAINING && !buf_size(&conn->stream.backlog))
		drop(conn);
	else
		set_turn(conn, conn->owed_op || (conn->state == OPEN &&
						 vsock_stream_has_packet(&conn->stream)));
}

static void owe_reset(struct vsock *vsock, struct ports ports)
{
	if (vsock->reset_count < ARRAY_SIZE(vsock->resets))
		vsock->resets[vsock->reset_count++] = ports;
}

static void say(int fd, const char *line)
{
	send(fd, line, strlen(line), MSG_DONTWAIT | MSG_NOSIGNAL);
}

static void end(struct connection *conn)
{
	if (conn->state == CALLING)
		say(conn->stream.fd, "ERR " REFUSAL_NO_LISTENER "\n");
	if (conn->state == OPEN)
		vsock_stream_guest_shut(&conn->stream, VSOCK_SHUT_BOTH);
	conn->state = DRAINING;
	conn->owed_op = 0;
}

/* Fills in the next packet for the guest. False if the connection in turn had none after all. */
static bool next_packet(struct vsock *vsock, struct span *room, struct virtio_vsock_hdr *header)
{
	struct connection *conn = TAILQ_FIRST(&vsock->turns);
	struct ports ports;
	bool filled = true;

	if (vsock->reset_count) {
		ports = vsock->resets[--vsock->reset_count];
		header->op = VIRTIO_VSOCK_OP_RST;
	} else {
		ports = conn->ports;
		header->op = conn->owed_op;
		if (!conn->owed_op)
			filled = vsock_stream_next_packet(&conn->stream, room, header);
		if (filled) {
			header->buf_alloc = conn->stream.own_window;
			header->fwd_cnt = conn->stream.announced = conn->stream.forwarded;
			conn->stream.credit_requested = false;
		}
		conn->owed_op = 0;
		set_turn(conn, false);
		settle(conn);
	}
	header->src_port = ports.host;
	header->dst_port = ports.guest;
	return filled;
}

static void send_to_guest(struct vsock *vsock)
{
	struct virtq *queue = &vsock->virtio.queues[RX];
	struct virtq_chain *chain;

	vsock->virtio.has_news |= !TAILQ_EMPTY(&vsock->turns);
	while (vsock->transport_reset == RESET_NONE &&
	       (vsock->reset_count || !TAILQ_EMPTY(&vsock->turns)) && (chain = virtq_pop(queue))) {
		struct virtio_vsock_hdr header = {VSOCK_HOST_CID, vsock->config.guest_cid,
						  .type = VIRTIO_VSOCK_TYPE_STREAM};
		struct iovec header_parts[sizeof(header)];
		struct span header_room = {header_parts, MIN(chain->to_guest.count, sizeof(header)),
					   sizeof(header)};

		if (chain->to_guest.size_bytes <= sizeof(header)) {
			virtio_fail(&vsock->virtio, "a receive buffer with no room for data");
			break;
		}
		memcpy(header_parts, chain->to_guest.parts,
		       header_room.count * sizeof(struct iovec));
		span_skip(&chain->to_guest, sizeof(header));
		if (next_packet(vsock, &chain->to_guest, &header)) {
			span_write(&header_room, &header, sizeof(header));
			virtq_push(queue, chain->head, sizeof(header) + header.len);
		} else {
			virtq_unpop(queue, chain->head);
		}
	}
	virtq_publish(queue);
	if (vsock->tx_held && vsock->reset_count < MAX_RESETS && vsock->dial_count < MAX_DIALS) {
		vsock->tx_held = false;
		virtq_kick(&vsock->virtio.queues[TX]);
	}
}

static void on_socket(void *context, uint32_t events)
{
	struct connection *conn = context;
	struct vsock *vsock = conn->vsock;

	vsock_stream_on_events(&conn->stream, events);
	settle(conn);
	send_to_guest(vsock);
}

static bool watch(struct connection *conn)
{
	return loop_watch(conn->vsock->virtio.device.host->loop, conn->stream.fd,
			  EPOLLIN | EPOLLOUT | EPOLLET, on_socket, conn) == 0;
}

/* False if the packet makes no sense in the connection's state, or closes it. */
static bool apply_packet(struct connection *conn, const struct virtio_vsock_hdr *header,
			 struct span *payload)
{
	struct vsock_stream *stream = &conn->stream;
	char line[32];

	if (conn->state == CALLING && header->op == VIRTIO_VSOCK_OP_RESPONSE && !conn->owed_op) {
		snprintf(line, sizeof(line), "OK %u\n", conn->ports.host);
		say(stream->fd, line);
		conn->state = OPEN;
		return true;
	}
	if (conn->state != OPEN)
		return false;
	switch (header->op) {
	case VIRTIO_VSOCK_OP_RW:
		span_truncate(payload, header->len);
		return payload->size_bytes == header->len && vsock_stream_write(stream, payload);
	case VIRTIO_VSOCK_OP_SHUTDOWN:
		vsock_stream_guest_shut(stream, header->flags);
		return stream->guest_shut != VSOCK_SHUT_BOTH;
	case VIRTIO_VSOCK_OP_CREDIT_REQUEST:
		stream->credit_requested = true;
		return true;
	default:
		return header->op == VIRTIO_VSOCK_OP_CREDIT_UPDATE;
	}
}

static void take_packet(struct vsock *vsock, struct span *packet)
{
	struct virtio_vsock_hdr header;

	if (span_read(packet, &header, sizeof(header)) != sizeof(header) ||
	    header.src_cid != vsock->config.guest_cid || header.dst_cid != VSOCK_HOST_CID)
		return;
	struct ports ports = {header.dst_port, header.src_port};
	bool is_stream = header.type == VIRTIO_VSOCK_TYPE_STREAM;
	struct connection *conn = is_stream ? find(vsock, ports) : NULL;
	bool accepted;

	if (!conn && is_stream && header.op == VIRTIO_VSOCK_OP_REQUEST) {
		bool has_room =
			vsock->connection_count < VSOCK_MAX_CONNECTIONS - VSOCK_KEPT_FOR_HOST;

		conn = has_room ? add(vsock, ports) : NULL;
		accepted = conn;
		if (conn) {
			vsock->dial_count++;
			vsock->dial(vsock->virtio.device.host->context, ports.host, ports.guest);
		}
	} else {
		accepted = conn && apply_packet(conn, &header, packet);
	}
	if (!accepted && header.op != VIRTIO_VSOCK_OP_RST)
		owe_reset(vsock, ports);
	if (!conn)
		return;
	conn->may_be_connecting = header.op == VIRTIO_VSOCK_OP_REQUEST;
	conn->stream.guest_window = header.buf_alloc;
	conn->stream.guest_consumed = header.fwd_cnt;
	if (!accepted)
		end(conn);
	settle(conn);
}

static void take_from_guest(struct vsock *vsock)
{
	struct virtq *queue = &vsock->virtio.queues[TX];
	struct virtq_chain *chain;

	for (;;) {
		vsock->tx_held = vsock->reset_count >= MAX_RESETS || vsock->dial_count >= MAX_DIALS;
		chain = vsock->tx_held ? NULL : virtq_pop(queue);
		if (!chain)
			break;
		take_packet(vsock, &chain->from_guest);
		virtq_push(queue, chain->head, 0);
	}
	virtq_publish(queue);
}

/*
 * Linux takes events and packets in separate work items. With two CPUs it could accept a new
 * connection first, which the reset would then close. It offers the event's buffer again once it
 * has closed the old connections.
 */
static void advance_transport_reset(struct vsock *vsock)
{
	static const struct virtio_vsock_event event = {VIRTIO_VSOCK_EVENT_TRANSPORT_RESET};
	struct virtq *events = &vsock->virtio.queues[EVENT];
	struct virtq_chain *chain;

	if (vsock->transport_reset == RESET_OWED && (chain = virtq_pop(events))) {
		vsock->spare_event_count = virtq_count_and_watch(events);
		vsock->transport_reset = RESET_SENT;
		virtq_push(events, chain->head,
			   span_write(&chain->to_guest, &event, sizeof(event)));
		virtq_publish(events);
	} else if (vsock->transport_reset == RESET_SENT &&
		   virtq_count_and_watch(events) != vsock->spare_event_count) {
		vsock->transport_reset = RESET_NONE;
	}
}

static void vsock_notify(struct virtio *virtio, uint32_t queue_index)
{
	struct vsock *vsock = (struct vsock *)virtio;

	advance_transport_reset(vsock);
	if (queue_index == TX)
		take_from_guest(vsock);
	send_to_guest(vsock);
}

void vsock_answer_dial(struct virtio *virtio, uint32_t host_port, uint32_t guest_port, int fd)
{
	struct vsock *vsock = (struct vsock *)virtio;
	struct connection *conn = find(vsock, (struct ports){host_port, guest_port});

	if (vsock->dial_count)
		vsock->dial_count--;
	if (conn && conn->state == DIALING) {
		conn->stream.fd = take_fd(&fd);
		if (watch(conn)) {
			conn->state = OPEN;
			conn->owed_op = VIRTIO_VSOCK_OP_RESPONSE;
		} else {
			owe_reset(vsock, conn->ports);
			end(conn);
		}
		settle(conn);
	}
	close_fd(&fd);
	send_to_guest(vsock);
}

void vsock_connect(struct virtio *virtio, uint32_t guest_port, int fd)
{
	struct vsock *vsock = (struct vsock *)virtio;
	struct ports ports = {.guest = guest_port};

	do
		ports.host = FIRST_HOST_PORT + vsock->host_ports_used++ % FIRST_HOST_PORT;
	while (find(vsock, ports));
	bool has_driver = virtio->status & VIRTIO_CONFIG_S_DRIVER_OK;
	struct connection *conn = has_driver ? add(vsock, ports) : NULL;

	if (!conn) {
		say(fd, has_driver ? "ERR " REFUSAL_TOO_MANY "\n" : "ERR " REFUSAL_NO_DRIVER "\n");
		close(fd);
		return;
	}
	conn->stream.fd = fd;
	conn->state = watch(conn) ? CALLING : DRAINING;
	conn->owed_op = VIRTIO_VSOCK_OP_REQUEST;
	settle(conn);
	send_to_guest(vsock);
}

static void vsock_reset(struct virtio *virtio)
{
	struct vsock *vsock = (struct vsock *)virtio;

	for (size_t i = 0; i < BUCKET_COUNT; i++) {
		for (struct connection *conn = LIST_FIRST(&vsock->buckets[i]), *next; conn;
		     conn = next) {
			next = LIST_NEXT(conn, in_bucket);
			drop(conn);
		}
	}
	vsock->reset_count = 0;
	vsock->transport_reset = RESET_NONE;
}

struct vsock_usage vsock_usage(struct virtio *virtio, uint32_t ignored_host_port)
{
	struct vsock *vsock = (struct vsock *)virtio;
	struct vsock_usage usage = {.traffic = vsock->added_count};

	for (size_t i = 0; i < BUCKET_COUNT; i++) {
		for (const struct connection *conn = LIST_FIRST(&vsock->buckets[i]); conn;
		     conn = LIST_NEXT(conn, in_bucket)) {
			if (conn->ports.host == ignored_host_port)
				continue;
			usage.connection_count++;
			usage.traffic += UINT64_C(1) + conn->stream.sent + conn->stream.forwarded;
		}
	}
	return usage;
}

static void put_ports(struct buf *state, struct ports ports)
{
	buf_put_u32(state, ports.host);
	buf_put_u32(state, ports.guest);
}

/*
 * Host sockets cannot be saved. The count is, so that no new connection reuses an old port. So are
 * the connections that the guest may still be making, because a transport reset spares those. An
 * answer that is in the guest's queue may be read after the reset.
 */
static void vsock_save(struct virtio *virtio, struct buf *state)
{
	struct vsock *vsock = (struct vsock *)virtio;

	buf_put_u32(state, vsock->host_ports_used);
	for (size_t i = 0; i < vsock->reset_count; i++)
		put_ports(state, vsock->resets[i]);
	for (size_t i = 0; i < BUCKET_COUNT; i++) {
		for (const struct connection *conn = LIST_FIRST(&vsock->buckets[i]); conn;
		     conn = LIST_NEXT(conn, in_bucket)) {
			if (conn->may_be_connecting && conn->state != DRAINING)
				put_ports(state, conn->ports);
		}
	}
}

static void vsock_restore(struct virtio *virtio, struct reader *state)
{
	struct vsock *vsock = (struct vsock *)virtio;

	vsock->host_ports_used = reader_u32(state);
	while (state->size_bytes && !state->failed) {
		uint32_t host = reader_u32(state);

		owe_reset(vsock, (struct ports){host, reader_u32(state)});
	}
	vsock->transport_reset = RESET_OWED;
}

static const struct virtio_ops vsock_ops = {
	.name = "vsock",
	.id = VIRTIO_ID_VSOCK,
	.queue_count = 3,
	.queue_size = 128,
	.notify = vsock_notify,
	.reset = vsock_reset,
	.save = vsock_save,
	.restore = vsock_restore,
};

struct virtio *vsock_create(const struct device_host *host, uint32_t guest_cid, vsock_dial_fn *dial,
			    struct error *err)
{
	struct vsock *vsock = virtio_create(sizeof(*vsock), &vsock_ops, host, err);

	if (!vsock)
		return NULL;
	vsock->dial = dial;
	vsock->config.guest_cid = guest_cid;
	vsock->virtio.config = &vsock->config;
	vsock->virtio.config_bytes = sizeof(vsock->config);
	TAILQ_INIT(&vsock->turns);
	return &vsock->virtio;
}
