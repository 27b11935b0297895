/* Parsing and writing DNS messages. */
#include "services/net/dns_message.h"
#include "tests/services/net/fake_guest.h"

/* QUERY with EDNS: 1232 bytes, DNSSEC wanted, and a cookie option. */
static const char edns_query[] = "\x12\x34\1\0\0\1\0\0\0\0\0\1\1a\4test\0\0\1\0\1"
				 "\0\0\x29\x04\xd0\0\0\x80\0\0\6\0\x0a\0\2hi";

static enum dns_code code_with(size_t offset, uint8_t value)
{
	uint8_t message[] = QUERY;
	struct dns_query query;

	message[offset] = value;
	return dns_parse_query(message, QUERY_BYTES, &query);
}

static void a_query_keeps_its_edns_size_and_loses_its_options(void **state)
{
	uint8_t out[DNS_SHORT_MESSAGE_BYTES];
	struct dns_query query;

	(void)state;
	assert_int_equal(
		dns_parse_query((const uint8_t *)edns_query, sizeof(edns_query) - 1, &query),
		DNS_NOERROR);
	assert_int_equal(dns_write_query(&query, 0x1234, out), QUERY_BYTES + 11);
	assert_memory_equal(out, edns_query, QUERY_BYTES + 9);
	assert_int_equal(dns_get_u16(out + QUERY_BYTES + 9), 0);
}

static void only_plain_queries_are_resolved(void **state)
{
	(void)state;
	assert_int_equal(code_with(21, 33), DNS_NOERROR);   /* SRV */
	assert_int_equal(code_with(21, 252), DNS_REFUSED);  /* zone transfer */
	assert_int_equal(code_with(2, 5 << 3), DNS_NOTIMP); /* update */
	assert_int_equal(code_with(2, 0x80), DNS_IGNORE);   /* response */
	assert_int_equal(code_with(5, 2), DNS_FORMERR);	    /* two questions */
	assert_int_equal(code_with(12, 0xc0), DNS_FORMERR); /* compression */
}

static void a_name_ends_at_255_bytes(void **state)
{
	(void)state;
	for (size_t name_bytes = 255; name_bytes <= 256; name_bytes++) {
		uint8_t message[300] = {[5] = 1, [12] = 63, [76] = 63, [140] = 63};
		struct dns_query query;

		message[204] = name_bytes - 194;
		assert_int_equal(dns_parse_query(message, sizeof(message), &query),
				 name_bytes == 255 ? DNS_NOERROR : DNS_FORMERR);
	}
}

static void an_answer_must_match_the_id_and_question(void **state)
{
	uint8_t answer[DNS_SHORT_MESSAGE_BYTES];
	struct dns_query query;

	(void)state;
	dns_parse_query((const uint8_t *)QUERY, QUERY_BYTES, &query);
	size_t size_bytes = dns_write_error(&query, DNS_NXDOMAIN, answer);

	assert_int_equal(dns_check_answer(&query, 0x1235, answer, size_bytes), DNS_IGNORE);
	answer[13] = 'A';
	assert_int_equal(dns_check_answer(&query, 0x1234, answer, size_bytes), DNS_NXDOMAIN);
	answer[13] = 'b';
	assert_int_equal(dns_check_answer(&query, 0x1234, answer, size_bytes), DNS_IGNORE);
}

static void any_accepted_query_survives_being_rewritten(void **state)
{
	(void)state;
	for (int round = 0; round < 200000; round++) {
		size_t size_bytes = sizeof(edns_query) - 1;
		AUTO_FREE uint8_t *message = random_damage(edns_query, &size_bytes);
		uint8_t out[DNS_SHORT_MESSAGE_BYTES], again[DNS_SHORT_MESSAGE_BYTES];
		struct dns_query query;

		if (dns_parse_query(message, size_bytes, &query) != DNS_NOERROR) {
			assert_true(dns_write_error(&query, DNS_FORMERR, out) >= DNS_HEADER_BYTES);
			continue;
		}
		size_bytes = dns_write_query(&query, 7, out);
		assert_int_equal(dns_parse_query(out, size_bytes, &query), DNS_NOERROR);
		assert_int_equal(dns_write_query(&query, 7, again), size_bytes);
		assert_memory_equal(out, again, size_bytes);
		size_bytes = dns_write_error(&query, DNS_SERVFAIL, out);
		assert_int_equal(dns_check_answer(&query, 7, out, size_bytes), DNS_SERVFAIL);
		AUTO_FREE uint8_t *answer = random_damage(out, &size_bytes);

		assert_true(dns_check_answer(&query, 7, answer, size_bytes) < 16);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_query_keeps_its_edns_size_and_loses_its_options),
		cmocka_unit_test(only_plain_queries_are_resolved),
		cmocka_unit_test(a_name_ends_at_255_bytes),
		cmocka_unit_test(an_answer_must_match_the_id_and_question),
		cmocka_unit_test(any_accepted_query_survives_being_rewritten),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
