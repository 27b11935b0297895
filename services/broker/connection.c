/*
 * Carries one allowed connection, in a thread of its own, so that a slow resolver or server holds
 * up no other. Where a name is checked, nothing leaves the host before the check has passed.
 */
#include "services/broker/connection.h"

#include <stdio.h>
#include <string.h>
#include <sys/queue.h>
#include <sys/socket.h>

#include "common/io.h"
#include "services/broker/dial.h"
#include "services/broker/exchange.h"

#define STACK_BYTES (256 * KIB)
/* For each step of setting a connection up. Once it stands, it may be silent for ever. */
#define STEP_NS (30 * NS_PER_S)
/* Clients load their CAs only once they are connected, and the guest may be busy or paused. */
#define FIRST_WORDS_NS (300 * NS_PER_S)
/* How long a pause of the server releases what the mask holds back. */
#define HOLD_NS (25 * NS_PER_MS)

struct connection {
	struct broker *broker;
	struct broker_query query;
	struct destination destination;
	const struct proxy *proxy;
	secret_set bound;
	struct stream guest, server;
	bool answered;
	/* Under the lock. */
	LIST_ENTRY(connection) in_all;
	bool is_cut;
};

static pthread_mutex_t all_lock = PTHREAD_MUTEX_INITIALIZER;
static LIST_HEAD(, connection) all_connections;

static uint64_t step_deadline(void)
{
	return now_ns() + STEP_NS;
}

static uint64_t first_words_deadline(void)
{
	return now_ns() + FIRST_WORDS_NS;
}

static void record(struct connection *connection, enum report_verdict verdict, const char *detail)
{
	report_decision(&connection->broker->report, verdict, connection->destination.host,
			connection->destination.port, detail);
}

/* Has tinyvm-net complete the guest's TCP handshake. */
static int accept_guest(struct connection *connection, struct error *err)
{
	int ends[2];

	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, ends) < 0)
		return error_sys(err, "cannot make a socket");
	AUTO_CLOSE int far_end = ends[1];
	struct broker_query answer = connection->query;

	pthread_mutex_lock(&all_lock);
	bool is_cut = connection->is_cut;

	connection->guest.fd = ends[0];
	pthread_mutex_unlock(&all_lock);
	if (is_cut)
		return error_set(err, EACCES, "it was taken off the allow-list");
	answer.verdict = BROKER_GRANTED;
	if (io_send_message(connection->broker->net_fd, &answer, sizeof(answer), &far_end, 1) < 0)
		return error_sys(err, "cannot reach tinyvm-net");
	connection->answered = true;
	return 0;
}

static int reach_server(struct connection *connection, bool tunnel, const char *how,
			struct error *err)
{
	const struct destination *destination = &connection->destination;
	const struct proxy *proxy = connection->proxy;
	struct broker *broker = connection->broker;
	struct stream *server = &connection->server;
	char detail[128];

	if ((proxy ? dial_proxy(proxy, server, step_deadline(), err)
		   : dial_direct(broker, destination, server, step_deadline(), err)) < 0)
		return -1;
	if (proxy && tunnel && dial_tunnel(proxy, destination, server, step_deadline(), err) < 0)
		return -1;
	if (connection->bound &&
	    tls_connect(&broker->tls, server, destination->host, step_deadline(), err) < 0)
		return -1;
	snprintf(detail, sizeof(detail), "%s%s", how, proxy ? ", through the proxy" : "");
	record(connection, REPORT_ALLOW, detail);
	return 0;
}

static bool has_room(const struct stream *stream)
{
	return buf_size(&stream->out) < STREAM_WINDOW_BYTES;
}

static bool is_drained(const struct stream *stream)
{
	return stream->ended && !buf_size(&stream->in);
}

static bool pass_bytes(struct stream *from, struct stream *to)
{
	struct buf empty = to->out;
	bool changed = false;

	if (buf_size(&from->in) && !buf_size(&to->out)) {
		to->out = from->in;
		from->in = empty;
		changed = true;
	}
	if (is_drained(from) && !to->finishing)
		changed = to->finishing = true;
	return changed;
}

static void relay_bytes(struct stream *guest, struct stream *server)
{
	for (;;) {
		bool changed = stream_pump(guest);

		changed |= pass_bytes(guest, server);
		changed |= stream_pump(server);
		changed |= pass_bytes(server, guest);
		if (guest->shut && server->shut)
			return;
		if (!changed)
			stream_wait(guest, server, 0);
	}
}

static void record_secrets(struct connection *connection, secret_set used)
{
	const struct secrets *secrets = &connection->broker->secrets;
	char detail[32 + RULE_VARIABLE_BYTES];

	for (size_t i = 0; i < secrets->count; i++) {
		if (!(used & 1U << i))
			continue;
		snprintf(detail, sizeof(detail), "secret %s sent",
			 secrets->list[i].binding.variable);
		record(connection, REPORT_ALLOW, detail);
	}
}

/* The server is dialled when the first request has passed, which waits aside meanwhile. */
static int reach_http_server(struct connection *connection, struct error *err)
{
	struct buf request = connection->server.out;
	bool secure = connection->bound;

	connection->server.out = (struct buf){0};
	int result = reach_server(connection, secure, secure ? "TLS ended" : "HTTP", err);

	buf_free(&connection->server.out);
	connection->server.out = request;
	return result;
}

/* Returns 1 if anything changed, as pass_responses does. */
static int pass_requests(struct connection *connection, struct exchange *exchange,
			 struct error *err)
{
	struct stream *guest = &connection->guest;
	struct stream *server = &connection->server;
	size_t before = buf_size(&guest->in);
	secret_set used = exchange->used;

	if (has_room(server) && exchange_from_guest(exchange, &guest->in, &server->out, err) < 0) {
		err->code = EACCES;
		return -1;
	}
	if (server->fd < 0 && buf_size(&server->out) && reach_http_server(connection, err) < 0)
		return -1;
	record_secrets(connection, exchange->used & ~used);
	if (!is_drained(guest) || server->finishing)
		return buf_size(&guest->in) != before;
	server->finishing = true;
	return 1;
}

static int pass_responses(struct connection *connection, struct exchange *exchange,
			  struct error *err)
{
	struct stream *guest = &connection->guest;
	struct stream *server = &connection->server;

	if (!buf_size(&server->in) || !has_room(guest))
		return 0;
	return exchange_from_server(exchange, &server->in, &guest->out, err) < 0 ? -1 : 1;
}

static int relay_messages(struct connection *connection, struct exchange *exchange,
			  struct error *err)
{
	struct stream *guest = &connection->guest;
	struct stream *server = &connection->server;
	uint64_t first_request_ns = first_words_deadline();

	for (;;) {
		bool changed = stream_pump(guest);
		int requests = pass_requests(connection, exchange, err);

		if (requests < 0)
			return -1;
		changed |= stream_pump(server);
		int responses = pass_responses(connection, exchange, err);

		if (responses < 0)
			return -1;
		if (guest->shut || is_drained(server) || (server->fd < 0 && server->finishing))
			return 0;
		if (changed || requests || responses)
			continue;
		if (server->fd < 0) {
			if (!stream_wait(guest, NULL, first_request_ns))
				return 0;
		} else if (!mask_holds_bytes(&exchange->mask) || !has_room(guest)) {
			stream_wait(guest, server, 0);
		} else if (!stream_wait(guest, server, now_ns() + HOLD_NS)) {
			exchange_flush(exchange, &guest->out);
		}
	}
}

static int serve_http(struct connection *connection, struct error *err)
{
	const struct request_route route = {
		.destination = &connection->destination,
		.secrets = &connection->broker->secrets,
		.bound = connection->bound,
		.proxy = connection->bound ? NULL : connection->proxy,
	};
	struct exchange exchange;

	exchange_init(&exchange, &route);
	int result = relay_messages(connection, &exchange, err);

	if (result < 0)
		exchange_refuse(&exchange,
				err->code == EACCES ? HTTP_STATUS_FORBIDDEN
						    : HTTP_STATUS_BAD_GATEWAY,
				err, &connection->guest.out);
	else
		exchange_flush(&exchange, &connection->guest.out);
	exchange_destroy(&exchange);
	/* However slowly the guest reads, it gets all of a response. */
	stream_finish(&connection->guest, result < 0 ? step_deadline() : 0);
	return result;
}

static int serve_tls_unopened(struct connection *connection, struct error *err)
{
	if (tls_check_hello(&connection->broker->tls, &connection->guest,
			    connection->destination.host, first_words_deadline(), err) < 0) {
		stream_finish(&connection->guest, step_deadline());
		return -1;
	}
	if (reach_server(connection, true, "TLS", err) < 0)
		return -1;
	relay_bytes(&connection->guest, &connection->server);
	return 0;
}

/* The server comes first, so that a closed port is refused to the guest as well. */
static int serve_opaque(struct connection *connection, struct error *err)
{
	if (reach_server(connection, true, "TCP", err) < 0 || accept_guest(connection, err) < 0)
		return -1;
	relay_bytes(&connection->guest, &connection->server);
	return 0;
}

static int serve(struct connection *connection, struct error *err)
{
	const struct destination *destination = &connection->destination;
	struct broker *broker = connection->broker;
	bool web = destination->port == RULE_PORT_HTTP || destination->port == RULE_PORT_HTTPS;

	connection->bound = secrets_bound_to(&broker->secrets, destination);
	/* To a proxy, a private address would mean some other machine. */
	if (destination->named || broker->allow_list.is_public(&destination->address))
		connection->proxy = proxies_choose(&broker->proxies, destination);
	if (!connection->bound && !(destination->named && web))
		return serve_opaque(connection, err);
	if (accept_guest(connection, err) < 0)
		return -1;
	if (!connection->bound && destination->port == RULE_PORT_HTTPS)
		return serve_tls_unopened(connection, err);
	if (connection->bound && tls_accept(&broker->tls, &connection->guest, destination->host,
					    first_words_deadline(), err) < 0)
		return -1;
	return serve_http(connection, err);
}

/* Before its sockets are closed, so that no other socket can be cut in their place. */
static void unlist(struct connection *connection)
{
	pthread_mutex_lock(&all_lock);
	LIST_REMOVE(connection, in_all);
	pthread_mutex_unlock(&all_lock);
}

void connections_cut_denied(struct broker *broker)
{
	pthread_mutex_lock(&all_lock);
	for (struct connection *each = LIST_FIRST(&all_connections); each;
	     each = LIST_NEXT(each, in_all)) {
		if (each->is_cut || allow_list_permits(&broker->allow_list, &each->destination))
			continue;
		each->is_cut = true;
		if (each->guest.fd >= 0)
			shutdown(each->guest.fd, SHUT_RDWR);
	}
	pthread_mutex_unlock(&all_lock);
}

static void *run(void *context)
{
	struct connection *connection = context;
	struct broker *broker = connection->broker;
	struct error err;

	if (serve(connection, &err) < 0 && err.code != ENODATA)
		record(connection, err.code == EACCES ? REPORT_DENY : REPORT_FAIL, err.text);
	if (!connection->answered)
		io_send_message(broker->net_fd, &connection->query, sizeof(connection->query), NULL,
				0);
	unlist(connection);
	stream_close(&connection->guest);
	stream_close(&connection->server);
	free(connection);
	broker->connection_count--;
	return NULL;
}

int connection_start(struct broker *broker, const struct broker_query *query,
		     const struct destination *destination, struct error *err)
{
	pthread_attr_t attributes;
	pthread_t thread;

	if (broker->connection_count >= BROKER_MAX_CONNECTIONS)
		return error_set(err, EMFILE, "the sandbox has %d connections open already",
				 BROKER_MAX_CONNECTIONS);
	struct connection *connection = malloc(sizeof(*connection));

	if (!connection)
		return error_sys(err, "cannot take a connection");
	*connection =
		(struct connection){broker, *query, *destination, .guest.fd = -1, .server.fd = -1};
	connection->query.verdict = BROKER_REFUSED;
	broker->connection_count++;
	pthread_mutex_lock(&all_lock);
	LIST_INSERT_HEAD(&all_connections, connection, in_all);
	pthread_mutex_unlock(&all_lock);
	pthread_attr_init(&attributes);
	pthread_attr_setstacksize(&attributes, STACK_BYTES);
	pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
	int fault = pthread_create(&thread, &attributes, run, connection);

	pthread_attr_destroy(&attributes);
	if (!fault)
		return 0;
	broker->connection_count--;
	unlist(connection);
	free(connection);
	return error_set(err, fault, "cannot start a thread: %s", strerrordesc_np(fault));
}
