/* Tests the allow-list's decisions, with the real address policy and no packet sent. */
#include "services/broker/allow_list.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include <cmocka.h>

#include "contracts/address_policy.h"

static struct allow_list list;

/* The host is on the public network 11.0.1.0/24. */
static bool is_public(const struct in6_addr *address)
{
	static const struct policy policy = {.knows_host = true,
					     .host_range_count = 1,
					     .host_ranges = {{IPV4(11, 0, 1, 0), 24}}};

	return IN6_IS_ADDR_V4MAPPED(address) &&
	       policy_allows(&policy, ntohl(address->s6_addr32[3]));
}

static void begin(const char *rule)
{
	struct error err;

	list = (struct allow_list){.is_public = is_public};
	if (rule)
		assert_int_equal(allow_list_add(&list, rule, &err), 0);
}

static void a_private_address_needs_a_rule_that_means_it(void **state)
{
	static const struct {
		const char *rule, *target;
		bool by_name, by_address;
	} cases[] = {
		{NULL, "11.0.0.1:443", true, false},
		{"a.test", "11.0.0.1:443", true, false},
		{"a.test", "127.0.0.1:443", false, false},
		{"a.test", "0.0.0.0:443", false, false},
		{"a.test", "10.1.2.3:443", false, false},
		{"a.test", "169.254.169.254:80", false, false},
		{"a.test", "11.0.1.7:443", false, false},
		{"a.test", "[::1]:443", false, false},
		{"a.test", "[::ffff:10.1.2.3]:443", false, false},
		{"a.test", "[64:ff9b::10.1.2.3]:443", false, false},
		{"10.1.2.3:443", "10.1.2.3:443", true, true},
		{"10.1.2.3:443", "10.1.2.3:80", false, false},
		{"10.1.2.3:443", "10.1.2.4:443", false, false},
		{"10.0.0.0/8:443", "10.1.2.3:443", true, true},
		{"11.0.1.7:443", "11.0.1.7:443", true, true},
		{"[fc00::]/7:443", "[fd00::1]:443", true, true},
		{"0.0.0.0/0:80", "11.0.0.1:80", true, true},
		{"0.0.0.0/0:80", "169.254.169.254:80", false, false},
		{"0.0.0.0/1:80", "127.0.0.1:80", false, false},
		{"169.0.0.0/8:80", "169.254.169.254:80", false, false},
		{"192.0.0.0/8:80", "192.168.0.1:80", false, false},
		{"[::]/0:80", "[::1]:80", false, false},
	};
	struct error err;
	struct rule to;

	(void)state;
	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		begin(cases[i].rule);
		assert_int_equal(rule_parse(&to, cases[i].target, &err), 0);
		if (allow_list_permits_resolved(&list, &to.address, to.port) != cases[i].by_name ||
		    allow_list_permits_address(&list, &to.address, to.port) != cases[i].by_address)
			fail_msg("row %zu, %s", i, cases[i].target);
	}
}

static void an_empty_list_has_no_name(void **state)
{
	(void)state;
	begin(NULL);
	assert_int_equal(allow_list_match_name(&list, "a.test", ALLOW_LIST_ANY_PORT), MATCH_NONE);
}

static void an_exact_rule_outranks_a_wildcard(void **state)
{
	struct error err;

	(void)state;
	begin("*.test");
	assert_int_equal(allow_list_add(&list, "a.test:22", &err), 0);
	assert_int_equal(allow_list_match_name(&list, "a.test", ALLOW_LIST_ANY_PORT), MATCH_EXACT);
	assert_int_equal(allow_list_match_name(&list, "a.test", 443), MATCH_WILDCARD);
	assert_int_equal(allow_list_match_name(&list, "b.test", 22), MATCH_NONE);
}

static void a_full_list_takes_only_rules_that_it_has(void **state)
{
	struct error err;
	char rule[32];

	(void)state;
	begin(NULL);
	for (int port = 1; port <= RULE_MAX_COUNT; port++) {
		snprintf(rule, sizeof(rule), "a.test:%d", port);
		assert_int_equal(allow_list_add(&list, rule, &err), 0);
	}
	assert_int_equal(allow_list_add(&list, "A.test:1", &err), 0);
	assert_int_equal(allow_list_add(&list, "b.test", &err), -1);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_private_address_needs_a_rule_that_means_it),
		cmocka_unit_test(an_empty_list_has_no_name),
		cmocka_unit_test(an_exact_rule_outranks_a_wildcard),
		cmocka_unit_test(a_full_list_takes_only_rules_that_it_has),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
