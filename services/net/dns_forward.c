/*
 * Forwards each query by the transport that the guest chose, so a truncated answer makes the guest
 * ask again over TCP. The next resolver is tried when one fails or is slow; the first good answer
 * wins.
 */
#include "services/net/dns_forward.h"

#include <string.h>
#include <sys/random.h>
#include <sys/socket.h>

#define TICK_NS NS_PER_S
/* glibc, musl and Go give up after five seconds, and should get SERVFAIL before that. */
#define MAX_TICKS 4
#define STAND_IN_NS (30 * NS_PER_S)
#define LENGTH_BYTES 2
#define MESSAGE_MAX_BYTES UINT16_MAX

/* One resolver's part in a lookup. */
struct attempt {
	struct lookup *lookup;
	union socket_address address;
	int fd; /* -1 before it starts and after it fails */
	struct buf received;
};

struct lookup {
	struct dns_forward *forward;
	struct dns_query query;
	struct dns_client client;
	uint16_t id;
	struct attempt attempts[RESOLVERS_MAX];
	size_t count, started;
	unsigned ticks;
	struct loop_timer timer;
};

static void on_readable(void *context, uint32_t events);
static void on_connected(void *context, uint32_t events);

static void close_attempt(struct attempt *attempt)
{
	loop_close(attempt->lookup->forward->loop, &attempt->fd);
	buf_free(&attempt->received);
}

static void destroy(struct lookup *lookup)
{
	for (size_t i = 0; i < lookup->started; i++)
		close_attempt(&lookup->attempts[i]);
	loop_timer_stop(lookup->forward->loop, &lookup->timer);
	lookup->forward->lookup_count--;
	free(lookup);
}

static void give_up(struct lookup *lookup)
{
	dns_answer_error(&lookup->client, &lookup->query, DNS_SERVFAIL);
	destroy(lookup);
}

/* A new socket's buffer takes the whole of so short a message. */
static bool send_query(struct attempt *attempt)
{
	struct lookup *lookup = attempt->lookup;
	uint8_t framed[LENGTH_BYTES + DNS_SHORT_MESSAGE_BYTES];
	size_t size_bytes = dns_write_query(&lookup->query, lookup->id, framed + LENGTH_BYTES);
	size_t skipped = lookup->client.over_tcp ? 0 : LENGTH_BYTES;

	dns_put_u16(framed, (uint16_t)size_bytes);
	size_bytes += LENGTH_BYTES - skipped;
	return send(attempt->fd, framed + skipped, size_bytes, MSG_NOSIGNAL) ==
		       (ssize_t)size_bytes &&
	       loop_watch(lookup->forward->loop, attempt->fd, EPOLLIN, on_readable, attempt) == 0;
}

static bool start_attempt(struct attempt *attempt)
{
	struct lookup *lookup = attempt->lookup;
	int type = lookup->client.over_tcp ? SOCK_STREAM : SOCK_DGRAM;

	attempt->fd =
		socket(attempt->address.any.sa_family, type | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
	if (attempt->fd < 0)
		return false;
	if (connect(attempt->fd, &attempt->address.any, sizeof(attempt->address)) == 0)
		return send_query(attempt);
	return errno == EINPROGRESS &&
	       loop_watch(lookup->forward->loop, attempt->fd, EPOLLOUT, on_connected, attempt) == 0;
}

/* Starts on the next resolver that can be asked. Ends the lookup if nobody is left to answer. */
static void advance(struct lookup *lookup)
{
	while (lookup->started < lookup->count) {
		struct attempt *attempt = &lookup->attempts[lookup->started++];

		if (start_attempt(attempt))
			return;
		close_attempt(attempt);
	}
	for (size_t i = 0; i < lookup->started; i++) {
		if (lookup->attempts[i].fd >= 0)
			return;
	}
	give_up(lookup);
}

static void fail_attempt(struct attempt *attempt)
{
	close_attempt(attempt);
	advance(attempt->lookup);
}

static void on_connected(void *attempt, uint32_t events)
{
	(void)events;
	if (!send_query(attempt) && errno != EAGAIN)
		fail_attempt(attempt);
}

static void take_answer(struct attempt *attempt, uint8_t *message, size_t size_bytes)
{
	struct lookup *lookup = attempt->lookup;
	enum dns_code code = dns_check_answer(&lookup->query, lookup->id, message, size_bytes);

	if (code == DNS_IGNORE && !lookup->client.over_tcp) {
		buf_free(&attempt->received);
		return;
	}
	if (code == DNS_IGNORE || code == DNS_SERVFAIL || code == DNS_NOTIMP ||
	    code == DNS_REFUSED) {
		fail_attempt(attempt);
		return;
	}
	if (attempt != lookup->attempts && lookup->ticks) {
		lookup->forward->stand_in = attempt->address;
		lookup->forward->stand_in_until_ns = now_ns() + STAND_IN_NS;
	}
	dns_put_u16(message, lookup->query.id);
	lookup->client.answer(&lookup->client, message, size_bytes);
	destroy(lookup);
}

static void on_readable(void *context, uint32_t events)
{
	struct attempt *attempt = context;
	ssize_t got = buf_read(&attempt->received, attempt->fd, MESSAGE_MAX_BYTES);
	uint8_t *bytes = buf_data(&attempt->received);
	size_t size_bytes = buf_size(&attempt->received);

	(void)events;
	if (got < 0 && errno == EAGAIN)
		return;
	if (got <= 0)
		fail_attempt(attempt);
	else if (!attempt->lookup->client.over_tcp)
		take_answer(attempt, bytes, size_bytes);
	else if (size_bytes >= LENGTH_BYTES && size_bytes - LENGTH_BYTES >= dns_get_u16(bytes))
		take_answer(attempt, bytes + LENGTH_BYTES, dns_get_u16(bytes));
}

static void on_tick(void *context)
{
	struct lookup *lookup = context;

	if (++lookup->ticks == MAX_TICKS) {
		give_up(lookup);
		return;
	}
	/* The datagram may have been lost. */
	for (size_t i = 0; !lookup->client.over_tcp && i < lookup->started; i++) {
		if (lookup->attempts[i].fd >= 0 && !send_query(&lookup->attempts[i]))
			close_attempt(&lookup->attempts[i]);
	}
	loop_timer_start(lookup->forward->loop, &lookup->timer, TICK_NS);
	advance(lookup);
}

static void plan_attempts(struct lookup *lookup)
{
	const struct dns_forward *forward = lookup->forward;
	struct resolvers resolvers = resolv_reader_get(forward->reader);
	size_t first = 0;

	for (size_t i = 1; i < resolvers.count && now_ns() < forward->stand_in_until_ns; i++) {
		const struct sockaddr_in6 *whole = &resolvers.addresses[i].v6;

		if (memcmp(whole, &forward->stand_in.v6, sizeof(*whole)) == 0)
			first = i;
	}
	lookup->count = resolvers.count;
	for (size_t i = 0; i < resolvers.count; i++) {
		lookup->attempts[i] = (struct attempt){
			.lookup = lookup,
			.address = resolvers.addresses[(first + i) % resolvers.count],
			.fd = -1,
		};
	}
}

static void resolve(struct dns_backend *backend, const struct dns_query *query,
		    const struct dns_client *client)
{
	struct dns_forward *forward = CONTAINER_OF(backend, struct dns_forward, backend);
	struct lookup *lookup = NULL;
	uint16_t id;

	if (forward->lookup_count == DNS_FORWARD_MAX_LOOKUPS ||
	    getrandom(&id, sizeof(id), 0) != sizeof(id) || !(lookup = malloc(sizeof(*lookup)))) {
		dns_answer_error(client, query, DNS_SERVFAIL);
		return;
	}
	*lookup = (struct lookup){
		.forward = forward,
		.query = *query,
		.client = *client,
		.id = id,
		.timer = {.expired = on_tick, .context = lookup},
	};
	forward->lookup_count++;
	plan_attempts(lookup);
	loop_timer_start(forward->loop, &lookup->timer, TICK_NS);
	advance(lookup);
}

void dns_forward_init(struct dns_forward *forward, struct loop *loop,
		      const struct resolv_reader *reader)
{
	*forward = (struct dns_forward){.backend = {resolve}, .loop = loop, .reader = reader};
}
