/*
 * Asks tinyvm-broker about names and connections, and acts on its answers. A SYN waits here until
 * the broker has granted a socket, so a denied connection is refused and never accepted.
 */
#include "services/net/handover.h"

#include <string.h>
#include <sys/socket.h>

#include "common/io.h"
#include "services/net/reply.h"
#include "services/net/socket_loan.h"

#define ANSWERS_PER_ROUND 64

static void on_ready(void *context, uint32_t events);

static void send_queries(struct handover *handover)
{
	struct buf *unsent = &handover->unsent;

	while (buf_size(unsent) && send(handover->fd, buf_data(unsent), sizeof(struct broker_query),
					MSG_DONTWAIT | MSG_NOSIGNAL) > 0)
		buf_consume(unsent, sizeof(struct broker_query));
	handover->closed |=
		unsent->failed ||
		loop_watch(handover->loop, handover->fd,
			   EPOLLIN | (buf_size(unsent) ? EPOLLOUT : 0), on_ready, handover) < 0;
}

static void ask(struct handover *handover, const struct broker_query *query)
{
	buf_put(&handover->unsent, query, sizeof(*query));
	send_queries(handover);
}

/* Takes a free place for the query, and tags the query with it. */
static struct handover_wait *take_place(struct handover *handover, struct broker_query *query)
{
	for (query->tag = 0; query->tag < HANDOVER_MAX_WAITING; query->tag++) {
		struct handover_wait *wait = &handover->waits[query->tag];

		if (!wait->question) {
			handover->used_count = MAX(handover->used_count, query->tag + 1);
			wait->question = query->question;
			return wait;
		}
	}
	return NULL;
}

static void resolve(struct dns_backend *backend, const struct dns_query *lookup,
		    const struct dns_client *client)
{
	struct handover *handover = CONTAINER_OF(backend, struct handover, backend);
	struct broker_query query = {.question = BROKER_LOOK_UP};
	struct handover_wait *wait = take_place(handover, &query);

	if (!wait) {
		dns_answer_error(client, lookup, DNS_SERVFAIL);
		return;
	}
	wait->lookup.query = *lookup;
	wait->lookup.client = *client;
	query.record_type = dns_get_u16(lookup->question + lookup->question_bytes - 4);
	dns_format_name(lookup, query.name);
	ask(handover, &query);
}

static void finish_lookup(struct handover *handover, const struct handover_wait *wait,
			  const struct broker_query *answer)
{
	const struct dns_query *lookup = &wait->lookup.query;
	const struct dns_client *client = &wait->lookup.client;
	uint8_t message[DNS_SHORT_MESSAGE_BYTES + DNS_ADDRESS_RECORD_BYTES];

	if (answer->verdict == BROKER_GRANTED)
		client->answer(client, message,
			       dns_write_address(lookup, ntohl(answer->address.s_addr), message));
	else if (answer->verdict == BROKER_NOT_MINE && handover->others)
		handover->others->resolve(handover->others, lookup, client);
	else /* After REFUSED or SERVFAIL, resolvers try again or wait. */
		dns_answer_error(client, lookup, DNS_NXDOMAIN);
}

static bool is_waiting(const struct handover *handover, const struct packet *syn)
{
	for (size_t i = 0; i < handover->used_count; i++) {
		const struct packet *old = &handover->waits[i].syn.packet;

		if (handover->waits[i].question == BROKER_CONNECT &&
		    old->ip.daddr == syn->ip.daddr && old->tcp.th_dport == syn->tcp.th_dport &&
		    old->tcp.th_sport == syn->tcp.th_sport && old->tcp.th_seq == syn->tcp.th_seq)
			return true;
	}
	return false;
}

static bool hold_syn(struct handover *handover, const struct packet *syn,
		     struct broker_query *query)
{
	if (syn->payload_bytes || syn->tcp.ack || syn->tcp.rst || syn->tcp.fin)
		return false;
	if (is_waiting(handover, syn))
		return true;
	struct handover_wait *wait = take_place(handover, query);

	if (!wait)
		return false;
	memcpy(wait->syn.frame, syn->bytes - ETH_HLEN, ETH_HLEN + syn->size_bytes);
	wait->syn.packet = *syn;
	wait->syn.packet.bytes = wait->syn.frame + ETH_HLEN;
	wait->syn.packet.payload = wait->syn.packet.bytes + syn->size_bytes;
	ask(handover, query);
	return true;
}

bool handover_input(struct handover *handover, const struct packet *packet)
{
	bool is_tcp = packet->ip.protocol == IPPROTO_TCP;
	struct broker_query query = {
		.question = is_tcp ? BROKER_CONNECT : BROKER_DATAGRAM,
		.port = ntohs(packet->udp.dest),
		.address = {packet->ip.daddr},
	};

	/* libslirp opens a socket for nothing but a SYN, and resets what belongs to none. */
	if (is_tcp)
		return packet->tcp.syn ? hold_syn(handover, packet, &query)
				       : nat_input(handover->nat, packet);
	if (!buf_size(&handover->unsent))
		ask(handover, &query);
	return false;
}

static void finish_connect(struct handover *handover, const struct packet *syn, int *socket_fd)
{
	bool granted = *socket_fd >= 0;

	socket_loan_begin(socket_fd);
	granted = granted && nat_input(handover->nat, syn);
	socket_loan_end();
	if (!granted)
		reply_refusal(handover->nat->link, syn);
}

static bool take_answer(struct handover *handover)
{
	AUTO_CLOSE int socket_fd = -1;
	struct broker_query answer;
	size_t fd_count = 1;
	ssize_t got = io_receive_message(handover->fd, &answer, sizeof(answer), &socket_fd,
					 &fd_count, MSG_DONTWAIT);

	if (got != sizeof(answer) || answer.tag >= HANDOVER_MAX_WAITING) {
		handover->closed |= got >= 0 || errno != EAGAIN;
		return false;
	}
	struct handover_wait *wait = &handover->waits[answer.tag];

	if (wait->question == BROKER_LOOK_UP)
		finish_lookup(handover, wait, &answer);
	else if (wait->question == BROKER_CONNECT)
		finish_connect(handover, &wait->syn.packet, &socket_fd);
	wait->question = 0;
	return true;
}

static void on_ready(void *context, uint32_t events)
{
	struct handover *handover = context;

	if (events & EPOLLOUT)
		send_queries(handover);
	for (int i = 0; i < ANSWERS_PER_ROUND && take_answer(handover); i++)
		continue;
}

int handover_start(struct handover *handover, struct error *err)
{
	handover->backend.resolve = resolve;
	if (loop_watch(handover->loop, handover->fd, EPOLLIN, on_ready, handover) < 0)
		return error_sys(err, "descriptor %d does not lead to the broker", handover->fd);
	return 0;
}
