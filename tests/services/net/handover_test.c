/* How names and connections are handed to the broker, with the test in the broker's place. */
#include "services/net/handover.h"

#include <sys/socket.h>

#include "common/io.h"
#include "tests/services/net/fake_guest.h"

#define STAND_IN (BROKER_STAND_IN_NETWORK + 1)

static struct handover handover;
static struct link link_to_guest;
static struct loop loop;
static struct nat nat;
static int broker, guest;
static struct buf dns_answer;

static int set_up(void **state)
{
	struct error err;
	int ends[2];

	(void)state;
	assert_int_equal(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK, 0, ends), 0);
	broker = ends[1];
	guest = fake_guest_connect(&link_to_guest);
	nat = (struct nat){.link = &link_to_guest};
	handover = (struct handover){.fd = ends[0], .loop = &loop, .nat = &nat};
	return loop_init(&loop, &err) < 0 ? -1 : handover_start(&handover, &err);
}

static int tear_down(void **state)
{
	(void)state;
	close_fd(&broker);
	close_fd(&guest);
	close_fd(&handover.fd);
	close_fd(&link_to_guest.fd);
	buf_free(&handover.unsent);
	buf_free(&dns_answer);
	loop_destroy(&loop);
	return 0;
}

static enum verdict judge(enum policy_brokered brokered, const struct frame *frame,
			  struct packet *packet)
{
	static struct policy policy;

	policy = (struct policy){.brokered = brokered, .knows_host = brokered != POLICY_BROKER_ALL};
	return filter_frame(&policy, (const uint8_t *)frame, sizeof(*frame), packet);
}

static bool guest_connects(uint16_t port)
{
	struct frame syn = frame_to(STAND_IN, IPPROTO_TCP, port);
	struct packet packet;

	assert_int_equal(judge(POLICY_BROKER_ALL, &syn, &packet), VERDICT_BROKER);
	return handover_input(&handover, &packet);
}

static bool next_query(struct broker_query *query)
{
	loop_run_once(&loop, 0);
	return recv(broker, query, sizeof(*query), 0) == sizeof(*query);
}

static void answer(struct broker_query *query, enum broker_verdict verdict)
{
	query->verdict = verdict;
	assert_int_equal(io_send_message(broker, query, sizeof(*query), NULL, 0), 0);
	loop_run_once(&loop, 0);
}

static void keep_answer(const struct dns_client *client, const uint8_t *message, size_t size_bytes)
{
	(void)client;
	buf_free(&dns_answer);
	buf_put(&dns_answer, message, size_bytes);
}

static struct broker_query look_up(const char *message, size_t size_bytes)
{
	struct broker_query query;

	dns_serve(&handover.backend, &(struct dns_client){.answer = keep_answer},
		  (const uint8_t *)message, size_bytes);
	assert_true(next_query(&query));
	query.address.s_addr = htonl(STAND_IN);
	return query;
}

static void the_mode_says_what_the_broker_decides(void **state)
{
	static const struct {
		enum policy_brokered brokered;
		uint32_t address;
		uint8_t protocol;
		enum verdict verdict;
	} cases[] = {
		{POLICY_BROKER_NONE, STAND_IN, IPPROTO_TCP, VERDICT_REFUSE},
		{POLICY_BROKER_STAND_INS, STAND_IN, IPPROTO_TCP, VERDICT_BROKER},
		{POLICY_BROKER_STAND_INS, PUBLIC_ADDRESS, IPPROTO_TCP, VERDICT_FORWARD},
		{POLICY_BROKER_ALL, PUBLIC_ADDRESS, IPPROTO_TCP, VERDICT_BROKER},
		{POLICY_BROKER_ALL, PUBLIC_ADDRESS, IPPROTO_UDP, VERDICT_BROKER},
		{POLICY_BROKER_ALL, PUBLIC_ADDRESS, IPPROTO_ICMP, VERDICT_REFUSE},
		{POLICY_BROKER_ALL, NET_GATEWAY, IPPROTO_TCP, VERDICT_REFUSE},
		{POLICY_BROKER_ALL, NET_DNS, IPPROTO_UDP, VERDICT_DNS},
	};
	struct packet packet;

	(void)state;
	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		struct frame frame = frame_to(cases[i].address, cases[i].protocol, DNS_PORT);

		assert_int_equal(judge(cases[i].brokered, &frame, &packet), cases[i].verdict);
	}
}

static void a_granted_name_has_one_address_and_no_other_record(void **state)
{
	static const char with_edns[] = "\x12\x34\1\0\0\1\0\0\0\0\0\1\1a\4test\0\0\1\0\1"
					"\0\0\x29\x10\0\0\0\0\0\0\0";
	static const char for_ipv6[] = "\x12\x34\1\0\0\1\0\0\0\0\0\0\1a\4test\0\0\x1c\0\1";
	struct broker_query query = look_up(with_edns, sizeof(with_edns) - 1);

	(void)state;
	assert_string_equal(query.name, "a.test");
	answer(&query, BROKER_GRANTED);
	assert_memory_equal(buf_data(&dns_answer) + 2, "\x81\x80\0\1\0\1\0\0\0\1", 10);
	assert_memory_equal(buf_data(&dns_answer) + QUERY_BYTES + 10, "\0\4\xc6\x12\0\1\0\0\x29",
			    9);
	query = look_up(for_ipv6, sizeof(for_ipv6) - 1);
	answer(&query, BROKER_GRANTED);
	assert_memory_equal(buf_data(&dns_answer) + 2, "\x81\x80\0\1\0\0\0\0\0\0", 10);
}

static void any_other_name_does_not_exist(void **state)
{
	static const char odd_label[] = "\x12\x34\1\0\0\1\0\0\0\0\0\0\7a.test\0\0\0\1\0\1";
	struct broker_query query = look_up(odd_label, sizeof(odd_label) - 1);

	(void)state;
	assert_string_equal(query.name, "a?test?");
	answer(&query, BROKER_NOT_MINE);
	assert_int_equal(buf_data(&dns_answer)[3] & 0xf, DNS_NXDOMAIN);
}

static void a_repeated_syn_is_asked_about_once_and_then_reset(void **state)
{
	struct broker_query query;
	struct broker_query second;
	struct frame reply;

	(void)state;
	assert_true(guest_connects(443) && guest_connects(443));
	assert_true(next_query(&query));
	assert_false(next_query(&second) || fake_guest_receive(guest, &reply));
	assert_int_equal(query.port, 443);
	answer(&query, BROKER_REFUSED);
	assert_true(fake_guest_receive(guest, &reply) && reply.tcp.rst);
}

static void a_flood_waits_up_to_the_cap_and_loses_nothing(void **state)
{
	struct broker_query query;
	int count = 0;

	(void)state;
	for (uint16_t port = 1; port <= HANDOVER_MAX_WAITING; port++)
		assert_true(guest_connects(port));
	assert_false(guest_connects(UINT16_MAX));
	while (next_query(&query))
		assert_int_equal(query.port, ++count);
	assert_int_equal(count, HANDOVER_MAX_WAITING);
}

static void the_end_of_the_broker_is_noticed(void **state)
{
	(void)state;
	close_fd(&broker);
	loop_run_once(&loop, 0);
	assert_true(handover.closed);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(the_mode_says_what_the_broker_decides),
		TEST(a_granted_name_has_one_address_and_no_other_record),
		TEST(any_other_name_does_not_exist),
		TEST(a_repeated_syn_is_asked_about_once_and_then_reset),
		TEST(a_flood_waits_up_to_the_cap_and_loses_nothing),
		TEST(the_end_of_the_broker_is_noticed),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
