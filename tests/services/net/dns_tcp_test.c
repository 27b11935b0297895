/* DNS over TCP, from the guest's side, with a backend that answers when the test says. */
#include "services/net/dns_tcp.h"
#include "tests/services/net/fake_guest.h"

#define FRAMED_QUERY "\0\x18" QUERY
#define FRAMED_BYTES (2 + QUERY_BYTES)

static struct loop loop;
static struct link wire;
static struct dns_tcp server;
static struct dns_client asker;
static size_t query_count;
static int guest;
static uint32_t sent, acknowledged;
static const uint8_t big_answer[60000];

static void remember(struct dns_backend *backend, const struct dns_query *query,
		     const struct dns_client *client)
{
	(void)backend;
	(void)query;
	asker = *client;
	query_count++;
}

static void send_segment(uint16_t port, uint8_t flags, uint16_t window, const void *data,
			 size_t size_bytes)
{
	struct frame frame = frame_to(NET_DNS, IPPROTO_TCP, DNS_PORT);
	struct packet packet;

	frame.ip.tot_len = htons(ntohs(frame.ip.tot_len) + size_bytes);
	frame.tcp.th_sport = htons(port);
	frame.tcp.th_flags = flags;
	frame.tcp.th_seq = htonl(sent);
	frame.tcp.th_ack = htonl(acknowledged);
	frame.tcp.th_win = htons(window);
	memcpy(frame.data, data, size_bytes);
	sent += size_bytes + ((flags & (TH_SYN | TH_FIN)) != 0);
	assert_int_equal(frame_filter(&frame, &packet), VERDICT_DNS);
	dns_tcp_input(&server, &packet);
}

struct heard {
	size_t size_bytes;
	uint8_t flags;
};

static struct heard listen_to_server(void)
{
	struct heard heard = {0};
	struct frame frame;

	for (; fake_guest_receive(guest, &frame); link_flush(&wire)) {
		size_t size_bytes =
			ETH_HLEN + ntohs(frame.ip.tot_len) - offsetof(struct frame, data);

		heard.size_bytes += size_bytes;
		heard.flags |= frame.tcp.th_flags;
		acknowledged = ntohl(frame.tcp.th_seq) + size_bytes + frame.tcp.syn + frame.tcp.fin;
	}
	return heard;
}

static uint8_t open_connection(uint16_t port)
{
	send_segment(port, TH_SYN, 0, "", 0);
	return listen_to_server().flags;
}

static int set_up(void **state)
{
	static struct dns_backend backend = {remember};
	struct error err;

	(void)state;
	query_count = 0;
	sent = UINT32_MAX - 10;
	guest = fake_guest_connect(&wire);
	server = (struct dns_tcp){.loop = &loop, .link = &wire, .backend = &backend};
	return loop_init(&loop, &err) || open_connection(GUEST_PORT) != (TH_SYN | TH_ACK);
}

static int tear_down(void **state)
{
	(void)state;
	while (loop.timers)
		loop.timers->expired(loop.timers->context);
	loop_destroy(&loop);
	buf_free(&wire.queue);
	return close(guest) || close(wire.fd);
}

static void queries_may_be_split_or_joined(void **state)
{
	static const char two[] = FRAMED_QUERY FRAMED_QUERY;

	(void)state;
	send_segment(GUEST_PORT, TH_ACK, 1000, two, 1);
	assert_int_equal(query_count, 0);
	send_segment(GUEST_PORT, TH_ACK, 1000, two + 1, sizeof(two) - 2);
	assert_int_equal(query_count, 2);
}

static void an_answer_keeps_to_the_window_and_precedes_the_fin(void **state)
{
	(void)state;
	send_segment(GUEST_PORT, TH_ACK | TH_FIN, 1000, FRAMED_QUERY, FRAMED_BYTES);
	asker.answer(&asker, big_answer, 3000);
	struct heard heard = listen_to_server();

	assert_true(heard.size_bytes == 1000 && !(heard.flags & TH_FIN));
	send_segment(GUEST_PORT, TH_ACK, 5000, "", 0);
	heard = listen_to_server();
	assert_true(heard.size_bytes == 2002 && (heard.flags & TH_FIN));
	send_segment(GUEST_PORT, TH_ACK, 5000, "", 0);
	assert_null(server.connections[0]);
}

static void a_late_answer_does_not_reach_the_next_connection(void **state)
{
	(void)state;
	send_segment(GUEST_PORT, TH_ACK, 1000, FRAMED_QUERY, FRAMED_BYTES);
	open_connection(GUEST_PORT);
	send_segment(GUEST_PORT, TH_ACK, 1000, "", 0);
	asker.answer(&asker, big_answer, 100);
	assert_int_equal(listen_to_server().size_bytes, 0);
}

static void a_guest_that_does_not_read_is_reset(void **state)
{
	(void)state;
	for (int i = 0; i < 3; i++) {
		send_segment(GUEST_PORT, TH_ACK, 0, FRAMED_QUERY, FRAMED_BYTES);
		asker.answer(&asker, big_answer, sizeof(big_answer));
	}
	loop_run_once(&loop, 0);
	assert_true(listen_to_server().flags & TH_RST);
}

static void connections_are_capped(void **state)
{
	(void)state;
	for (uint16_t port = 1; port < DNS_TCP_MAX_CONNECTIONS; port++)
		assert_int_equal(open_connection(port), TH_SYN | TH_ACK);
	assert_int_equal(open_connection(GUEST_PORT + 1), TH_RST | TH_ACK);
}

static void random_segments_do_no_harm(void **state)
{
	static const uint8_t flags[] = {TH_SYN, TH_RST, TH_ACK | TH_FIN, TH_ACK, TH_ACK, TH_ACK};
	size_t answer_count = 0;

	(void)state;
	for (int round = 0; round < 30000; round++) {
		size_t size_bytes = FRAMED_BYTES;
		AUTO_FREE uint8_t *data = random_damage(FRAMED_QUERY, &size_bytes);
		uint8_t kind = flags[random_u32() % ARRAY_SIZE(flags)];

		send_segment(GUEST_PORT, kind, random_u32(), data, kind == TH_SYN ? 0 : size_bytes);
		if (answer_count < query_count && random_u32() % 2) {
			asker.answer(&asker, big_answer, random_u32() % 2000);
			answer_count = query_count;
		}
		listen_to_server();
		loop_run_once(&loop, 0);
	}
	assert_true(query_count > 100);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test_setup_teardown(queries_may_be_split_or_joined, set_up, tear_down),
		cmocka_unit_test_setup_teardown(an_answer_keeps_to_the_window_and_precedes_the_fin,
						set_up, tear_down),
		cmocka_unit_test_setup_teardown(a_late_answer_does_not_reach_the_next_connection,
						set_up, tear_down),
		cmocka_unit_test_setup_teardown(a_guest_that_does_not_read_is_reset, set_up,
						tear_down),
		cmocka_unit_test_setup_teardown(connections_are_capped, set_up, tear_down),
		cmocka_unit_test_setup_teardown(random_segments_do_no_harm, set_up, tear_down),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
