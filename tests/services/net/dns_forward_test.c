/* Failover between resolvers, which are UDP sockets of the test's own. */
#include <sys/socket.h>

#include "services/net/dns_forward.h"
#include "tests/services/net/fake_guest.h"

#define NO_ANSWER DNS_IGNORE

static struct loop loop;
static struct dns_forward forward;
static struct resolv_reader reader;
static struct resolvers resolvers;
static int reader_end, mocks[2];
static struct dns_query query;
static enum dns_code result;

static void note_answer(const struct dns_client *client, const uint8_t *message, size_t size_bytes)
{
	(void)client;
	assert_int_equal(result, NO_ANSWER);
	result = dns_check_answer(&query, query.id, message, size_bytes);
}

static void ask(void)
{
	result = NO_ANSWER;
	assert_int_equal(write(reader_end, &resolvers, sizeof(resolvers)), sizeof(resolvers));
	forward.backend.resolve(&forward.backend, &query,
				&(struct dns_client){.answer = note_answer});
}

/* The mock must have a query waiting. */
static void answer_from(int mock, enum dns_code code, uint16_t id_change)
{
	uint8_t message[DNS_SHORT_MESSAGE_BYTES];
	struct sockaddr_in peer;
	socklen_t peer_bytes = sizeof(peer);
	struct dns_query seen;
	ssize_t got = recvfrom(mock, message, sizeof(message), 0, (void *)&peer, &peer_bytes);

	assert_int_equal(got, QUERY_BYTES);
	assert_int_equal(dns_parse_query(message, QUERY_BYTES, &seen), DNS_NOERROR);
	seen.id ^= id_change;
	sendto(mock, message, dns_write_error(&seen, code, message), 0, (void *)&peer, peer_bytes);
	loop_run_once(&loop, 500);
}

static void let_a_second_pass(void)
{
	loop_timer_start(&loop, loop.timers, 0);
	loop_run_once(&loop, 0);
}

static int set_up(void **state)
{
	struct timeval patience = {.tv_sec = 2};
	struct error err;
	int ends[2];

	(void)state;
	resolvers.count = ARRAY_SIZE(mocks);
	for (size_t i = 0; i < ARRAY_SIZE(mocks); i++) {
		union socket_address *address = &resolvers.addresses[i];
		socklen_t size_bytes = sizeof(address->v4);

		address->v4 = (struct sockaddr_in){AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
		mocks[i] = socket(AF_INET, SOCK_DGRAM, 0);
		if (bind(mocks[i], &address->any, size_bytes) ||
		    getsockname(mocks[i], &address->any, &size_bytes) ||
		    setsockopt(mocks[i], SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof(patience)))
			return -1;
	}
	if (socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends))
		return -1;
	reader.fd = ends[0];
	reader_end = ends[1];
	dns_parse_query((const uint8_t *)QUERY, QUERY_BYTES, &query);
	dns_forward_init(&forward, &loop, &reader);
	return loop_init(&loop, &err);
}

static int tear_down(void **state)
{
	(void)state;
	loop_destroy(&loop);
	return close(mocks[0]) || close(mocks[1]) || close(reader.fd) || close(reader_end) ||
	       forward.lookup_count;
}

static void a_failure_moves_on_and_nxdomain_does_not(void **state)
{
	(void)state;
	ask();
	answer_from(mocks[0], DNS_NXDOMAIN, 0);
	assert_int_equal(result, DNS_NXDOMAIN);
	ask();
	answer_from(mocks[0], DNS_REFUSED, 0);
	answer_from(mocks[1], DNS_NOERROR, 0);
	assert_int_equal(result, DNS_NOERROR);
}

static void a_silent_resolver_is_passed_over_next_time(void **state)
{
	(void)state;
	ask();
	let_a_second_pass();
	answer_from(mocks[1], DNS_NOERROR, 0);
	ask();
	answer_from(mocks[1], DNS_NOERROR, 0);
	assert_int_equal(result, DNS_NOERROR);
}

static void a_stray_answer_is_ignored_and_the_query_repeated(void **state)
{
	(void)state;
	ask();
	answer_from(mocks[0], DNS_NXDOMAIN, 1);
	let_a_second_pass();
	answer_from(mocks[0], DNS_NOERROR, 0);
	assert_int_equal(result, DNS_NOERROR);
}

static void silence_ends_in_servfail_after_four_seconds(void **state)
{
	(void)state;
	ask();
	for (int i = 0; i < 4; i++)
		let_a_second_pass();
	assert_int_equal(result, DNS_SERVFAIL);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test_setup_teardown(a_failure_moves_on_and_nxdomain_does_not, set_up,
						tear_down),
		cmocka_unit_test_setup_teardown(a_silent_resolver_is_passed_over_next_time, set_up,
						tear_down),
		cmocka_unit_test_setup_teardown(a_stray_answer_is_ignored_and_the_query_repeated,
						set_up, tear_down),
		cmocka_unit_test_setup_teardown(silence_ends_in_servfail_after_four_seconds, set_up,
						tear_down),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
