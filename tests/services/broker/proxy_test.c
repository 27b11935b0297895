/* Tests how the proxy variables are read. */
#include "services/broker/proxy.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include <cmocka.h>

static struct proxies proxies;

static int load(struct buf *values, const char *first, const char *second, struct error *err)
{
	buf_put_string(values, first);
	buf_put_string(values, second);
	return proxies_load(&proxies, values, err);
}

static void a_url_gives_host_port_and_credentials(void **state)
{
	AUTO_BUF struct buf values = {0};
	struct error err;

	(void)state;
	assert_int_equal(load(&values, "HTTPS_PROXY=http://me:p%40ss@[2001:db8::1]:3128/",
			      "http_proxy=p.test", &err),
			 0);
	assert_string_equal(proxies.https.host, "2001:db8::1");
	assert_int_equal(proxies.https.port, 3128);
	assert_string_equal(proxies.https.token, "bWU6cEBzcw==");
	assert_string_equal(proxies.http.host, "p.test");
	assert_int_equal(proxies.http.port, 80);
	assert_string_equal(proxies.http.authorization, "");
}

static void a_bad_url_is_refused_without_its_password(void **state)
{
	AUTO_BUF struct buf values = {0};
	struct error err;

	(void)state;
	assert_int_equal(load(&values, "https_proxy=socks5://me:hush@p.test", "", &err), -1);
	assert_null(strstr(err.text, "hush"));
}

static void exceptions_match_whole_labels(void **state)
{
	static const struct {
		const char *exceptions;
		bool direct;
	} cases[] = {
		{"NO_PROXY=", false},
		{"NO_PROXY=*", true},
		{"NO_PROXY=a.corp.test", true},
		{"no_proxy=::1, CORP.test", true},
		{"NO_PROXY=.corp.test", true},
		{"NO_PROXY=*.corp.test", true},
		{"NO_PROXY=orp.test", false},
		{"NO_PROXY=corp.test:443", true},
		{"NO_PROXY=corp.test:80", false},
		{"NO_PROXY=,.,*.,10.0.0.0/8", false},
	};
	const struct destination destination = {.host = "a.corp.test", .port = 443, .named = true};

	(void)state;
	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		AUTO_BUF struct buf values = {0};
		struct error err;

		assert_int_equal(load(&values, "HTTPS_PROXY=p.test", cases[i].exceptions, &err), 0);
		if (!proxies_choose(&proxies, &destination) != cases[i].direct)
			fail_msg("%s", cases[i].exceptions);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_url_gives_host_port_and_credentials),
		cmocka_unit_test(a_bad_url_is_refused_without_its_password),
		cmocka_unit_test(exceptions_match_whole_labels),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
