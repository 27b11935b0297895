/*
 * Just enough TCP to serve DNS (RFC 7766). libslirp can hand a connection to its embedder only
 * through a listening socket, which this process may not have. The link neither loses nor reorders
 * frames, so nothing is sent twice; a connection that stalls all the same is reset.
 */
#include "services/net/dns_tcp.h"

#include "services/net/reply.h"

#define IDLE_NS (10 * NS_PER_S)
#define UNSENT_MAX_BYTES (128 * KIB)
/* RFC 9293, 3.7.1: what any peer takes, so that no option needs parsing. */
#define SEGMENT_BYTES ((size_t)536)
#define LENGTH_BYTES 2

struct dns_connection {
	struct dns_tcp *server;
	/* Its slot, modulo the table size. Never reused, so a late answer finds nobody. */
	uint64_t key;
	uint16_t port; /* the guest's, in network byte order */
	uint32_t receive_next, send_next, send_limit;
	bool owes_ack, got_fin, sent_fin, broken;
	size_t unanswered;
	struct buf received, unsent;
	struct loop_timer idle;
};

static void send_segment(struct dns_connection *connection, uint8_t flags, size_t size_bytes)
{
	struct tcphdr header = {
		.th_sport = htons(DNS_PORT),
		.th_dport = connection->port,
		.th_seq = htonl(connection->send_next),
		.th_ack = htonl(connection->receive_next),
		.th_flags = flags | TH_ACK,
		.th_win = htons(TCP_MAXWIN),
	};

	reply_tcp(connection->server->link, NET_DNS, header, buf_data(&connection->unsent),
		  size_bytes);
	buf_consume(&connection->unsent, size_bytes);
	connection->send_next += (uint32_t)size_bytes + ((flags & (TH_SYN | TH_FIN)) != 0);
	connection->owes_ack = false;
}

static void destroy(struct dns_connection *connection)
{
	connection->server->connections[connection->key % DNS_TCP_MAX_CONNECTIONS] = NULL;
	loop_timer_stop(connection->server->loop, &connection->idle);
	buf_free(&connection->received);
	buf_free(&connection->unsent);
	free(connection);
}

static void reset(void *connection)
{
	send_segment(connection, TH_RST, 0);
	destroy(connection);
}

/* Sends what is due. It never frees the connection, since an answer may come in mid-segment. */
static void transmit(struct dns_connection *connection)
{
	connection->broken |= connection->received.failed || connection->unsent.failed;
	loop_timer_start(connection->server->loop, &connection->idle,
			 connection->broken ? 0 : IDLE_NS);
	if (connection->broken)
		return;
	for (;;) {
		int32_t window = (int32_t)(connection->send_limit - connection->send_next);
		size_t size_bytes = MIN(buf_size(&connection->unsent), SEGMENT_BYTES);

		if (!size_bytes || window <= 0)
			break;
		send_segment(connection, TH_PUSH, MIN(size_bytes, (size_t)window));
	}
	if (connection->got_fin && !connection->sent_fin && !connection->unanswered &&
	    !buf_size(&connection->unsent)) {
		connection->sent_fin = true;
		send_segment(connection, TH_FIN, 0);
	}
	if (connection->owes_ack)
		send_segment(connection, 0, 0);
}

static void answer(const struct dns_client *client, const uint8_t *message, size_t size_bytes)
{
	struct dns_tcp *server = client->transport;
	struct dns_connection *connection =
		server->connections[client->key % DNS_TCP_MAX_CONNECTIONS];
	uint8_t length[LENGTH_BYTES];

	if (!connection || connection->key != client->key)
		return;
	connection->unanswered--;
	connection->broken |= buf_size(&connection->unsent) + size_bytes > UNSENT_MAX_BYTES;
	if (!connection->broken) {
		dns_put_u16(length, (uint16_t)size_bytes);
		buf_put(&connection->unsent, length, sizeof(length));
		buf_put(&connection->unsent, message, size_bytes);
	}
	transmit(connection);
}

static void serve_messages(struct dns_connection *connection)
{
	struct dns_client client = {answer, connection->server, connection->key, true};
	struct buf *received = &connection->received;

	while (buf_size(received) >= LENGTH_BYTES && !connection->broken) {
		size_t size_bytes = dns_get_u16(buf_data(received));

		if (buf_size(received) < LENGTH_BYTES + size_bytes)
			return;
		connection->unanswered++;
		if (!dns_serve(connection->server->backend, &client,
			       buf_data(received) + LENGTH_BYTES, size_bytes))
			connection->broken = true;
		buf_consume(received, LENGTH_BYTES + size_bytes);
	}
}

static void take_segment(struct dns_connection *connection, const struct packet *packet)
{
	const struct tcphdr *tcp = &packet->tcp;
	bool in_order = ntohl(tcp->th_seq) == connection->receive_next;

	if (connection->sent_fin && ntohl(tcp->th_ack) == connection->send_next) {
		destroy(connection);
		return;
	}
	connection->send_limit = ntohl(tcp->th_ack) + ntohs(tcp->th_win);
	connection->owes_ack = packet->payload_bytes || tcp->fin || !in_order;
	if (in_order && !connection->got_fin && !connection->broken) {
		buf_put(&connection->received, packet->payload, packet->payload_bytes);
		connection->receive_next += (uint32_t)packet->payload_bytes + tcp->fin;
		serve_messages(connection);
		connection->got_fin = tcp->fin;
	}
	transmit(connection);
}

static bool accept_connection(struct dns_tcp *server, const struct tcphdr *syn)
{
	size_t slot = 0;

	while (slot < DNS_TCP_MAX_CONNECTIONS && server->connections[slot])
		slot++;
	struct dns_connection *connection =
		slot < DNS_TCP_MAX_CONNECTIONS ? malloc(sizeof(*connection)) : NULL;

	if (!connection)
		return false;
	server->last_key += DNS_TCP_MAX_CONNECTIONS;
	*connection = (struct dns_connection){
		.server = server,
		.key = server->last_key + slot,
		.port = syn->th_sport,
		.receive_next = ntohl(syn->th_seq) + 1,
		/* Derived from the guest's, so that a repeated SYN gets the same answer. */
		.send_next = ntohl(syn->th_seq),
		.idle = {.expired = reset, .context = connection},
	};
	server->connections[slot] = connection;
	loop_timer_start(server->loop, &connection->idle, IDLE_NS);
	send_segment(connection, TH_SYN, 0);
	return true;
}

static struct dns_connection *find_connection(const struct dns_tcp *server, uint16_t port)
{
	for (size_t i = 0; i < DNS_TCP_MAX_CONNECTIONS; i++) {
		if (server->connections[i] && server->connections[i]->port == port)
			return server->connections[i];
	}
	return NULL;
}

void dns_tcp_input(struct dns_tcp *server, const struct packet *packet)
{
	struct dns_connection *connection = find_connection(server, packet->tcp.th_sport);
	int kind = packet->tcp.th_flags & (TH_SYN | TH_ACK | TH_RST);

	if (connection && kind == TH_ACK) {
		take_segment(connection, packet);
		return;
	}
	if (connection)
		destroy(connection);
	if (kind != TH_SYN || !accept_connection(server, &packet->tcp))
		reply_refusal(server->link, packet);
}
