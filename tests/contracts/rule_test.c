/* Tests the parsing and matching of rules and bindings. */
#include "contracts/rule.h"

#include <arpa/inet.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include <cmocka.h>

static struct rule parsed(const char *text)
{
	struct error err;
	struct rule rule;

	if (rule_parse(&rule, text, &err) < 0)
		fail_msg("%s", err.text);
	return rule;
}

static void names_match_whole_labels_in_any_case(void **state)
{
	static const struct {
		const char *rule, *name;
		uint16_t port;
		bool matches;
	} cases[] = {
		{"example.com", "example.com", 443, true},
		{"example.com", "example.com", 80, true},
		{"example.com", "example.com", 22, false},
		{"example.com:22", "example.com", 22, true},
		{"example.com:22", "example.com", 443, false},
		{"Example.COM.", "eXample.com.", 443, true},
		{"example.com", "www.example.com", 443, false},
		{"example.com", "example.com.evil.test", 443, false},
		{"example.com", "example.com..", 443, false},
		{"*.example.com", "a.example.com", 443, true},
		{"*.example.com", "a.b.example.com", 443, true},
		{"*.example.com", "example.com", 443, false},
		{"*.example.com", ".example.com", 443, false},
		{"*.example.com", "badexample.com", 443, false},
		{"*.example.com", "evil.test/.example.com", 443, false},
		{"*.example.com", "a\r\n.example.com", 443, false},
		{"192.0.2.1:443", "192.0.2.1", 443, false},
	};

	(void)state;
	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		struct rule rule = parsed(cases[i].rule);
		char name[RULE_NAME_BYTES];
		bool matches = rule_canonical_name(name, cases[i].name, strlen(cases[i].name)) &&
			       rule_matches_name(&rule, name) &&
			       rule_matches_port(&rule, cases[i].port);

		if (matches != cases[i].matches)
			fail_msg("%s against %s:%u", cases[i].rule, cases[i].name, cases[i].port);
	}
}

static void a_name_ends_at_neither_a_nul_nor_the_limit(void **state)
{
	char name[RULE_NAME_BYTES];
	char text[RULE_NAME_BYTES];

	(void)state;
	assert_false(rule_canonical_name(name, "a.test\0.b", 9));
	for (size_t i = 0; i < sizeof(text); i++)
		text[i] = i % 10 == 9 ? '.' : 'a';
	assert_true(rule_canonical_name(name, text, sizeof(text) - 1));
	assert_false(rule_canonical_name(name, text, sizeof(text)));
}

static void a_bad_rule_is_explained(void **state)
{
	static const char *const cases[][2] = {
		{"", "write HOST"},
		{"a b", "write HOST"},
		{"a..b", "write HOST"},
		{"-a.test", "write HOST"},
		{"b\303\274cher.test", "ASCII"},
		{"a\033[0m", "'a?[0m'"},
		{"0x7f000001:80", "write HOST"},
		{"127.1:80", "write HOST"},
		{"1.2.3.256:80", "write HOST"},
		{"*", "only come first"},
		{"a.*.test", "only come first"},
		{"https://a.test", "not a URL"},
		{"a.test/x", "without a path"},
		{"a.test:", "port"},
		{"a.test:0", "port"},
		{"a.test:65536", "port"},
		{"a.test:+80", "port"},
		{"192.0.2.1", "needs a port"},
		{"[2001:db8::1]", "needs a port"},
		{"2001:db8::1:443", "IPv6"},
		{"192.0.2.0/33:80", "0 to 32"},
		{"192.0.2.1/24:80", "first address"},
	};
	struct error err;
	struct rule rule;

	(void)state;
	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		if (rule_parse(&rule, cases[i][0], &err) == 0 || !strstr(err.text, cases[i][1]))
			fail_msg("'%s' is not refused with '%s'", cases[i][0], cases[i][1]);
	}
}

static void ranges_match_as_arithmetic_says(void **state)
{
	unsigned seed = 1;

	(void)state;
	for (int i = 0; i < 20000; i++) {
		unsigned bits = (unsigned)rand_r(&seed) % 33;
		uint32_t mask = (uint32_t)(UINT64_MAX << (32 - bits));
		uint32_t base = (uint32_t)rand_r(&seed) * 3 & mask;
		uint32_t near = base ^ 1U << rand_r(&seed) % 32;
		struct in6_addr address = rule_map_ipv4((struct in_addr){htonl(near)});
		char text[64];

		snprintf(text, sizeof(text), "%s/%u:1", inet_ntoa((struct in_addr){htonl(base)}),
			 bits);
		struct rule rule = parsed(text);

		assert_int_equal(rule_matches_address(&rule, &address), (near & mask) == base);
		assert_int_equal(ntohl(rule_last_address(&rule).s6_addr32[3]), base | ~mask);
	}
}

static void an_ipv6_range_holds_no_ipv4_address(void **state)
{
	struct rule everything = parsed("[::]/0:443");
	struct rule ipv4 = parsed("192.0.2.1:443");
	struct rule ipv6 = parsed("[2001:DB8:0::1]:443");
	char text[RULE_NAME_BYTES];

	(void)state;
	assert_true(rule_matches_address(&everything, &ipv6.address));
	assert_false(rule_matches_address(&everything, &ipv4.address));
	rule_format_address(text, &ipv6.address);
	assert_string_equal(text, "[2001:db8::1]");
}

static void any_text_is_refused_or_gives_a_plain_name(void **state)
{
	static const char *const pieces[] = {
		"a", "B", "1",	".",  ".",  "*.", ":",	  "80",	    "/",
		"[", "]", "::", "\n", "0x", "$(", "\377", "1.2.3.4"};
	unsigned seed = 2;

	(void)state;
	for (int i = 0; i < 100000; i++) {
		char text[80] = "";
		char *end = text;
		struct error err;
		struct rule rule;

		for (int count = rand_r(&seed) % 8; count; count--)
			end = stpcpy(end, pieces[(size_t)rand_r(&seed) % ARRAY_SIZE(pieces)]);
		if (rule_parse(&rule, text, &err) < 0)
			continue;
		assert_int_equal(strspn(rule.name, "abx.0123456789"), strlen(rule.name));
		assert_false(inet_aton(rule.name, &(struct in_addr){0}));
		assert_true(rule.name[0] || rule.port);
	}
}

static void a_binding_covers_tls_ports_of_its_hosts(void **state)
{
	struct rule_binding binding;
	struct error err;

	(void)state;
	assert_int_equal(rule_parse_binding(&binding, "KEY_1@A.test,*.b.test:8443", &err), 0);
	assert_string_equal(binding.variable, "KEY_1");
	assert_true(rule_binding_matches(&binding, "a.test", 443));
	assert_true(rule_binding_matches(&binding, "x.b.test", 8443));
	assert_false(rule_binding_matches(&binding, "a.test", 80));
	assert_false(rule_binding_matches(&binding, "x.b.test", 443));
}

static void a_bad_binding_is_refused_without_showing_a_value(void **state)
{
	static const char *const cases[] = {
		"",
		"KEY",
		"KEY@",
		"@a.test",
		"1KEY@a.test",
		"KEY@a.test,",
		"KEY@a.test:80",
		"KEY@192.0.2.1:443",
		"KEY=hush@a.test",
		"sk-hush@a.test",
		"KEY@a.test=hush",
		"K@a,a,a,a,a,a,a,a,a,a,a,a,a,a,a,a,a",
	};
	struct rule_binding binding;
	struct error err;

	(void)state;
	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		assert_int_equal(rule_parse_binding(&binding, cases[i], &err), -1);
		assert_null(strstr(err.text, "hush"));
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(names_match_whole_labels_in_any_case),
		cmocka_unit_test(a_name_ends_at_neither_a_nul_nor_the_limit),
		cmocka_unit_test(a_bad_rule_is_explained),
		cmocka_unit_test(ranges_match_as_arithmetic_says),
		cmocka_unit_test(an_ipv6_range_holds_no_ipv4_address),
		cmocka_unit_test(any_text_is_refused_or_gives_a_plain_name),
		cmocka_unit_test(a_binding_covers_tls_ports_of_its_hosts),
		cmocka_unit_test(a_bad_binding_is_refused_without_showing_a_value),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
