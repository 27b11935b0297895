/* tinyvm-net up to libslirp: the frame filter, DNS on both transports, and the broker's answers. */
#include <sys/socket.h>

#include "common/io.h"
#include "services/net/dns_tcp.h"
#include "services/net/handover.h"
#include "services/net/reply.h"
#include "services/net/resolv_conf.h"
#include "tests/fuzz/fuzz.h"

#define HOST_NETWORK IPV4(11, 1, 0, 0)
#define QUERY "\x12\x34\1\0\0\1\0\0\0\0\0\1\1a\4test\0\0\1\0\1\0\0\x29\x10\0\0\0\x80\0\0\0"

enum step {
	RAW_FRAME,
	DATAGRAM,
	SEGMENT,
	BROKER_ANSWER,
	TURN,
	RESOLV_CONF,
	STEP_COUNT
};

static struct reader *choices;
static struct loop loop;
static struct link guest_link;
static struct policy policy;
static struct dns_tcp dns_tcp;
static struct handover handover;
static int guest_fd, broker_fd;
static uint32_t next_seq;

/* Stands for libslirp, so no packet is ever sent. It may be given only what the filter promises. */
bool __wrap_nat_input(struct nat *nat, const struct packet *packet)
{
	uint32_t to = ntohl(packet->ip.daddr);
	bool lent = packet->ip.protocol == IPPROTO_TCP && policy.brokered;

	(void)nat;
	REQUIRE(!memcmp(packet->bytes, &packet->ip, sizeof(packet->ip)));
	REQUIRE(packet->ip.ihl == 5 && !(ntohs(packet->ip.frag_off) & ~IP_DF));
	REQUIRE(ntohl(packet->ip.saddr) == NET_GUEST && to >> 8 != NET_GUEST >> 8);
	REQUIRE(packet->payload + packet->payload_bytes == packet->bytes + packet->size_bytes);
	REQUIRE(lent ||
		(policy.brokered != POLICY_BROKER_ALL && to >> 24 != 0 && to >> 24 != 10 &&
		 to >> 24 != 127 && to >> 24 < 224 && to >> 16 != 0xa9fe && to >> 16 != 0xc0a8 &&
		 to >> 20 != 0xac1 && to >> 16 != HOST_NETWORK >> 16));
	return reader_u8(choices) != 1;
}

/* Stands for the forwarder: what it would send must parse again, and any answer may come back. */
static void resolve(struct dns_backend *backend, const struct dns_query *query,
		    const struct dns_client *client)
{
	uint8_t message[DNS_SHORT_MESSAGE_BYTES];
	size_t size_bytes = dns_write_query(query, query->id, message);
	struct dns_query again;

	(void)backend;
	REQUIRE(dns_parse_query(message, size_bytes, &again) == DNS_NOERROR);
	REQUIRE(again.question_bytes == query->question_bytes &&
		!memcmp(again.question, query->question, again.question_bytes));
	message[2] |= 0x80;
	fuzz_damage(choices, message, size_bytes);
	size_bytes -= reader_u8(choices) % size_bytes;
	AUTO_FREE uint8_t *answer = fuzz_copy((struct reader){message, size_bytes, false});

	if (dns_check_answer(query, query->id, answer, size_bytes) == DNS_IGNORE)
		dns_answer_error(client, query, DNS_SERVFAIL);
	else
		client->answer(client, answer, size_bytes);
}

static void route(struct reader bytes)
{
	AUTO_FREE uint8_t *frame = fuzz_copy(bytes);
	struct packet packet;
	enum verdict verdict = filter_frame(&policy, frame, bytes.size_bytes, &packet);

	filter_admits(&policy, frame, bytes.size_bytes);
	if (verdict == VERDICT_ARP)
		reply_arp(&guest_link, &packet.arp);
	else if (verdict == VERDICT_DNS && packet.ip.protocol == IPPROTO_UDP)
		dns_serve_udp(dns_tcp.backend, &guest_link, &packet);
	else if (verdict == VERDICT_DNS)
		dns_tcp_input(&dns_tcp, &packet);
	else if (verdict == VERDICT_REFUSE ||
		 (verdict == VERDICT_BROKER && !handover_input(&handover, &packet)) ||
		 (verdict == VERDICT_FORWARD && !__wrap_nat_input(NULL, &packet)))
		reply_refusal(&guest_link, &packet);
}

static void send_packet(struct reader *input, bool is_tcp)
{
	static const uint32_t addresses[] = {NET_DNS, IPV4(11, 22, 33, 44), HOST_NETWORK + 1,
					     BROKER_STAND_IN_NETWORK + 1, NET_GATEWAY};
	struct reader payload = fuzz_piece(input);
	uint8_t flags = reader_u8(input);
	size_t header_bytes = is_tcp ? sizeof(struct tcphdr) : sizeof(struct udphdr);
	struct iphdr ip = {.version = IPVERSION,
			   .ihl = 5,
			   .tot_len = htons(sizeof(ip) + header_bytes + payload.size_bytes),
			   .protocol = is_tcp ? IPPROTO_TCP : IPPROTO_UDP,
			   .saddr = htonl(NET_GUEST),
			   .daddr = htonl(FUZZ_PICK(input, addresses))};
	union {
		struct tcphdr tcp;
		struct udphdr udp;
	} header = {{.th_dport = htons(DNS_PORT),
		     .th_seq = htonl(next_seq),
		     .th_off = 5,
		     .th_flags = flags,
		     .th_win = htons(1000)}};
	AUTO_BUF struct buf frame = {0};

	if (is_tcp)
		next_seq += payload.size_bytes + !!(flags & (TH_SYN | TH_FIN));
	else
		header.udp.len = htons(header_bytes + payload.size_bytes);
	buf_put(&frame, &(struct ether_header){.ether_type = htons(ETHERTYPE_IP)}, ETH_HLEN);
	buf_put(&frame, &ip, sizeof(ip));
	buf_put(&frame, &header, header_bytes);
	fuzz_damage(input, buf_data(&frame), buf_size(&frame));
	buf_put(&frame, payload.data, payload.size_bytes);
	route((struct reader){buf_data(&frame), buf_size(&frame), false});
}

static void answer_as_broker(struct reader *input)
{
	struct broker_query query;
	uint8_t verdict = reader_u8(input) % 3;

	if (recv(broker_fd, &query, sizeof(query), 0) != sizeof(query))
		return;
	REQUIRE(memchr(query.name, 0, sizeof(query.name)));
	query.verdict = verdict;
	fuzz_damage(input, &query, offsetof(struct broker_query, name));
	io_send_message(broker_fd, &query, sizeof(query), &guest_fd, verdict == BROKER_GRANTED);
	loop_run_once(&loop, 0);
}

static void take_step(struct reader *input)
{
	enum step step = reader_u8(input) % STEP_COUNT;

	if (step == RAW_FRAME) {
		route(fuzz_piece(input));
	} else if (step == DATAGRAM || step == SEGMENT) {
		send_packet(input, step == SEGMENT);
	} else if (step == BROKER_ANSWER) {
		answer_as_broker(input);
	} else if (step == TURN) {
		fuzz_drain(guest_fd);
		link_flush(&guest_link);
		loop_run_once(&loop, 0);
	} else {
		AUTO_FREE char *text = fuzz_text(fuzz_piece(input));
		size_t count = resolv_conf_parse(text).count;

		REQUIRE(count && count <= RESOLVERS_MAX);
	}
}

void fuzz_run(struct reader *input)
{
	static struct dns_backend forwarder = {resolve};
	static struct nat nat = {.link = &guest_link};

	choices = input;
	next_seq = 0;
	policy.brokered = reader_u8(input) % 3;
	dns_tcp = (struct dns_tcp){&loop, &guest_link,
				   policy.brokered ? &handover.backend : &forwarder};
	handover.loop = &loop;
	handover.nat = &nat;
	handover.others = policy.brokered == POLICY_BROKER_ALL ? NULL : &forwarder;
	REQUIRE_OK(handover_start(&handover, &fuzz_err));
	while (fuzz_has_more(input))
		take_step(input);

	/* Each connection ends with its timer. */
	for (struct loop_timer *timer; (timer = loop.timers); timer->expired(timer->context))
		loop_timer_stop(&loop, timer);
	while (handover.used_count)
		handover.waits[--handover.used_count].question = 0;
	buf_free(&handover.unsent);
	buf_free(&guest_link.queue);
	fuzz_drain(guest_fd);
	fuzz_drain(broker_fd);
	fuzz_drain(handover.fd);
}

void fuzz_set_up(void)
{
	policy.knows_host = true;
	policy_add_host_range(&policy, (struct ip_range){HOST_NETWORK, 16});
	REQUIRE_OK(loop_init(&loop, &fuzz_err));
	fuzz_socket_pair(SOCK_SEQPACKET, &guest_link.fd, &guest_fd);
	fuzz_socket_pair(SOCK_SEQPACKET, &handover.fd, &broker_fd);
	setsockopt(guest_link.fd, SOL_SOCKET, SO_SNDBUF, &(int){1}, sizeof(int));
	for (uint8_t mode = 0; mode < 3; mode++) {
		buf_put_u8(&fuzz_draft, mode);
		FUZZ_DRAFT_PIECE(DATAGRAM, QUERY);
		FUZZ_DRAFT("\0\0\0\3\1\0");
		fuzz_seed();
		buf_put_u8(&fuzz_draft, mode);
		FUZZ_DRAFT("\2\0\0\2\0\0");
		FUZZ_DRAFT_PIECE(SEGMENT, "\0\x23" QUERY);
		FUZZ_DRAFT("\x11\0\0\3\1\0");
		fuzz_seed();
		buf_put_u8(&fuzz_draft, mode);
		FUZZ_DRAFT("\2\0\0\2\3\0\3\1\0");
		fuzz_seed();
	}
	buf_put_u8(&fuzz_draft, 0);
	FUZZ_DRAFT_PIECE(RAW_FRAME, "ffffffssssss\x08\x06\0\1\x08\0\6\4\0\1ssssss\x0a\0\2\x0f"
				    "tttttt\x0a\0\2\2");
	FUZZ_DRAFT_PIECE(RESOLV_CONF, "nameserver 192.0.2.1 # one\nnameserver 2001:db8::1%1\n");
	fuzz_seed();
}
