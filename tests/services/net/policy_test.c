/* The `public` policy, as a function of addresses. */
#include <arpa/inet.h>

#include "tests/services/net/fake_guest.h"

static uint32_t address(const char *text)
{
	return ntohl(inet_addr(text));
}

static void special_ranges_are_denied_to_their_exact_edges(void **state)
{
	static const char *const ranges[][2] = {
		{"0.0.0.0", "0.255.255.255"},	    {"10.0.0.0", "10.255.255.255"},
		{"100.64.0.0", "100.127.255.255"},  {"127.0.0.0", "127.255.255.255"},
		{"168.63.129.16", "168.63.129.16"}, {"169.254.0.0", "169.254.255.255"},
		{"172.16.0.0", "172.31.255.255"},   {"192.0.0.0", "192.0.0.255"},
		{"192.0.2.0", "192.0.2.255"},	    {"192.31.196.0", "192.31.196.255"},
		{"192.52.193.0", "192.52.193.255"}, {"192.88.99.0", "192.88.99.255"},
		{"192.168.0.0", "192.168.255.255"}, {"192.175.48.0", "192.175.48.255"},
		{"198.18.0.0", "198.19.255.255"},   {"198.51.100.0", "198.51.100.255"},
		{"203.0.113.0", "203.0.113.255"},   {"224.0.0.0", "255.255.255.255"},
	};
	const struct policy policy = {.knows_host = true};

	(void)state;
	for (size_t i = 0; i < ARRAY_SIZE(ranges); i++) {
		uint32_t first = address(ranges[i][0]), last = address(ranges[i][1]);

		assert_false(policy_allows(&policy, first));
		assert_false(policy_allows(&policy, last));
		assert_true(!first || policy_allows(&policy, first - 1));
		assert_true(last == UINT32_MAX || policy_allows(&policy, last + 1));
	}
}

static void nothing_is_allowed_until_the_host_is_known(void **state)
{
	(void)state;
	assert_false(policy_allows(&(struct policy){0}, PUBLIC_ADDRESS));
}

static void host_ranges_deny_what_they_hold_and_no_more(void **state)
{
	const struct policy bare = {.knows_host = true};

	(void)state;
	for (int round = 0; round < 50000; round++) {
		struct policy policy = {.knows_host = true};
		uint32_t probe = random_u32();
		bool expected = policy_allows(&bare, probe);

		for (int i = 0; i < 3; i++) {
			struct ip_range range = {probe ^ random_u32() >> random_u32() % 32,
						 random_u32() % 33};
			uint64_t size = UINT64_C(1) << (32 - range.prefix_bits);

			assert_int_equal(policy_add_host_range(&policy, range), 0);
			expected &= probe / size != range.address / size;
		}
		assert_int_equal(policy_allows(&policy, probe), expected);
	}
}

static void only_new_public_ranges_fill_the_table(void **state)
{
	struct policy policy = {0};

	(void)state;
	for (uint32_t i = 0; i < POLICY_MAX_HOST_RANGES; i++)
		assert_false(
			policy_add_host_range(&policy, (struct ip_range){PUBLIC_ADDRESS + i, 32}));
	assert_false(policy_add_host_range(&policy, (struct ip_range){PUBLIC_ADDRESS, 32}));
	assert_false(policy_add_host_range(&policy, (struct ip_range){NET_GUEST, 24}));
	assert_int_equal(policy_add_host_range(&policy, (struct ip_range){PUBLIC_ADDRESS, 8}), -1);
}

static void the_numeric_addresses_match_the_contract(void **state)
{
	(void)state;
	assert_int_equal(address(GUEST_NET_ADDRESS), NET_GUEST);
	assert_int_equal(address(GUEST_NET_GATEWAY), NET_GATEWAY);
	assert_int_equal(address(GUEST_NET_DNS), NET_DNS);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(special_ranges_are_denied_to_their_exact_edges),
		cmocka_unit_test(nothing_is_allowed_until_the_host_is_known),
		cmocka_unit_test(host_ranges_deny_what_they_hold_and_no_more),
		cmocka_unit_test(only_new_public_ranges_fill_the_table),
		cmocka_unit_test(the_numeric_addresses_match_the_contract),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
