/* Tests how requests are checked and rewritten, and how responses come back. */
#include "services/broker/exchange.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include <cmocka.h>

#include "services/broker/base64.h"

#define KEY "made-up-key"
#define MASKED "***********"
#define GET "GET / HTTP/1.1\r\nHost: api.test\r\n"
#define POST "POST / HTTP/1.1\r\nHost: api.test\r\n"
#define CHUNKED "Transfer-Encoding: chunked\r\n"
#define IDENTITY "Accept-Encoding: identity\r\n"
#define UPGRADE "Connection: Upgrade\r\nUpgrade: websocket\r\n\r\n"
#define OK "HTTP/1.1 200 OK\r\n"
#define EMPTY OK "Content-Length: 0\r\n\r\n"
#define SWITCHING "HTTP/1.1 101 Switching\r\n" UPGRADE

static struct buf values, from_guest, to_server, from_server, to_guest;
static struct secrets secrets;
static struct exchange exchange;
static struct error err;
static unsigned seed;

static void begin(void)
{
	static const struct destination destination = {
		.host = "api.test", .port = 443, .named = true};
	struct buf *buffers[] = {&from_guest, &to_server, &from_server, &to_guest};

	if (!secrets.count) {
		buf_put_string(&values, "KEY=" KEY);
		buf_put_string(&values, "ELSE=another-made-up-key");
		secrets_add(&secrets, "KEY@api.test", &values, (uint8_t[STATE_SEED_BYTES]){0},
			    &err);
		secrets_add(&secrets, "ELSE@else.test", &values, (uint8_t[STATE_SEED_BYTES]){0},
			    &err);
	}
	for (size_t i = 0; i < ARRAY_SIZE(buffers); i++)
		buf_free(buffers[i]);
	exchange_destroy(&exchange);
	exchange_init(&exchange,
		      &(struct request_route){&destination, &secrets,
					      secrets_bound_to(&secrets, &destination), NULL});
}

/* In these tests '$' is the placeholder for this host, and '%' that for another. */
static void expand(struct buf *out, const char *text)
{
	for (; *text; text++) {
		if (*text == '$' || *text == '%')
			buf_printf(out, "%s", secrets.list[*text == '%'].placeholder);
		else
			buf_put(out, text, 1);
	}
}

/* Delivers the text in random pieces of at most max_bytes, or whole if that is 0. */
static int deliver(bool is_guest, const char *text, size_t max_bytes)
{
	AUTO_BUF struct buf bytes = {0};
	int result = 0;

	expand(&bytes, text);
	do {
		size_t size_bytes = max_bytes ? 1 + (size_t)rand_r(&seed) % max_bytes : SIZE_MAX;

		size_bytes = MIN(size_bytes, buf_size(&bytes));
		buf_put(is_guest ? &from_guest : &from_server, buf_data(&bytes), size_bytes);
		buf_consume(&bytes, size_bytes);
		result = is_guest ? exchange_from_guest(&exchange, &from_guest, &to_server, &err)
				  : exchange_from_server(&exchange, &from_server, &to_guest, &err);
	} while (result == 0 && buf_size(&bytes));
	return result;
}

static int guest_sends(const char *text)
{
	return deliver(true, text, 0);
}

static int server_sends(const char *text)
{
	return deliver(false, text, 0);
}

static const char *as_text(struct buf *buf)
{
	buf_printf(buf, "%s", "");
	return (const char *)buf_data(buf);
}

static void expect(struct buf *got, const char *text)
{
	AUTO_BUF struct buf wanted = {0};

	expand(&wanted, text);
	assert_string_equal(as_text(got), as_text(&wanted));
	buf_free(got);
}

static void requests_come_out_the_same_however_they_are_split(void **state)
{
	static const char *const cases[][2] = {
		{GET "\r\n", GET "\r\n"},
		{GET "A: $\r\nB: x$$y\r\n\r\n",
		 GET "A: " KEY "\r\nB: x" KEY KEY "y\r\n" IDENTITY "\r\n"},
		{GET "A: %\r\n$: 1\r\n\r\n", GET "A: %\r\n$: 1\r\n\r\n"},
		{GET "Accept-Encoding: gzip\r\n\r\n", GET "Accept-Encoding: gzip\r\n\r\n"},
		{GET "Accept-Encoding: gzip\r\nA: $\r\n\r\n", GET "A: " KEY "\r\n" IDENTITY "\r\n"},
		{GET "A:\r\nB:  b \r\n\r\n", GET "A: \r\nB: b\r\n\r\n"},
		{GET "Authorization: Basic !\r\n\r\n", GET "Authorization: Basic !\r\n\r\n"},
		{"GET /$ HTTP/1.1\nhost: API.test.:443\n\n",
		 "GET /$ HTTP/1.1\r\nHost: API.test.:443\r\n\r\n"},
		{POST "Content-Length: 51\r\n\r\n$", POST "Content-Length: 51\r\n\r\n$"},
		{POST CHUNKED "\r\n1;x=$\r\na\r\n0\r\nA: $\r\n\r\n",
		 POST CHUNKED "\r\n1\r\na\r\n0\r\n\r\n"},
		{POST CHUNKED "\r\n1\r\na\r\n0\r\nTransfer-Encoding: x\r\n\r\n",
		 POST CHUNKED "\r\n1\r\na\r\n0\r\n\r\n"},
		{GET "Connection: Upgrade, Host\r\nUpgrade: h2c\r\nContent_Length: 1\r\n\r\n",
		 GET "\r\n"},
		{GET "Connection: close\r\n\r\n", GET "Connection: close\r\n\r\n"},
	};

	(void)state;
	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		for (size_t max_bytes = 0; max_bytes < 100; max_bytes++) {
			begin();
			if (deliver(true, cases[i][0], max_bytes) < 0)
				fail_msg("row %zu: %s", i, err.text);
			expect(&to_server, cases[i][1]);
		}
	}
}

static void a_doubtful_request_is_not_passed_on(void **state)
{
	static const char *const cases[] = {
		"GET / HTTP/1.1\r\nHost: else.test\r\nA: $\r\n\r\n",
		"GET / HTTP/1.1\r\nHost: api.test:444\r\n\r\n",
		"GET / HTTP/1.1\r\nHost: api.test:443@else.test\r\n\r\n",
		"GET / HTTP/1.1\r\nHost: api.test\r\n else.test\r\n\r\n",
		"GET / HTTP/1.0\r\n\r\n",
		GET "Host: else.test\r\n\r\n",
		GET "Host : else.test\r\n\r\n",
		GET "A: a\rHost: else.test\r\n\r\n",
		GET "A: \001\r\n\r\n",
		"GET https://else.test/ HTTP/1.1\r\nHost: api.test\r\n\r\n",
		"CONNECT else.test:443 HTTP/1.1\r\nHost: api.test\r\n\r\n",
		"TRACE / HTTP/1.1\r\nHost: api.test\r\nA: $\r\n\r\n",
		"PRI * HTTP/2.0\r\n\r\n",
		"GET /\r\nHost: api.test\r\n\r\n",
		POST "Content-Length: 1\r\n" CHUNKED "\r\n",
		POST "Content-Length: 1\r\nContent-Length: 2\r\n\r\n",
		POST "Transfer-Encoding: gzip, chunked\r\n\r\n",
		POST CHUNKED "Transfer-Encoding: identity\r\n\r\n",
		"POST / HTTP/1.0\r\nHost: api.test\r\n" CHUNKED "\r\n",
	};

	(void)state;
	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		for (size_t max_bytes = 0; max_bytes < 20; max_bytes++) {
			begin();
			if (deliver(true, cases[i], max_bytes) == 0 || buf_size(&to_server))
				fail_msg("row %zu was passed on", i);
		}
	}
}

static void an_endless_head_is_refused(void **state)
{
	size_t sent_bytes = 0;

	(void)state;
	begin();
	guest_sends(GET);
	while (guest_sends("A: 12345\r\n") == 0)
		assert_true((sent_bytes += 10) <= MESSAGE_MAX_HEAD_BYTES);
}

static void put_basic(struct buf *out, const char *before, const char *credentials,
		      const char *after)
{
	AUTO_BUF struct buf plain = {0};

	expand(&plain, credentials);
	buf_printf(out, "%s", before);
	base64_encode(out, &plain);
	buf_printf(out, "%s", after);
}

static void basic_credentials_are_swapped_at_every_alignment(void **state)
{
	static const char *const cases[][2] = {
		{":$", ":" KEY}, {"a:$", "a:" KEY}, {"ab:$", "ab:" KEY}, {"$:%", KEY ":%"}};

	(void)state;
	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		AUTO_BUF struct buf sent = {0};
		AUTO_BUF struct buf wanted = {0};

		begin();
		put_basic(&sent, GET "authorization: basic ", cases[i][0], "\r\n\r\n");
		put_basic(&wanted, GET "authorization: Basic ", cases[i][1],
			  "\r\n" IDENTITY "\r\n");
		assert_int_equal(deliver(true, as_text(&sent), 7), 0);
		expect(&to_server, as_text(&wanted));
	}
}

static void the_next_request_waits_for_the_final_response(void **state)
{
	(void)state;
	begin();
	guest_sends("HEAD / HTTP/1.1\r\nHost: api.test\r\n\r\n" GET "\r\n");
	expect(&to_server, "HEAD / HTTP/1.1\r\nHost: api.test\r\n\r\n");
	server_sends("HTTP/1.1 100 Continue\r\n\r\n");
	guest_sends("");
	expect(&to_server, "");
	server_sends(OK CHUNKED "\r\n");
	guest_sends("");
	expect(&to_server, GET "\r\n");
	expect(&to_guest, "HTTP/1.1 100 Continue\r\n\r\n" OK CHUNKED "\r\n");
}

static void only_the_servers_consent_ends_the_checks(void **state)
{
	(void)state;
	begin();
	guest_sends(GET UPGRADE "\201raw");
	expect(&to_server, GET UPGRADE);
	server_sends(EMPTY);
	assert_int_equal(guest_sends(""), -1);

	begin();
	guest_sends(GET UPGRADE "\201raw$");
	server_sends(SWITCHING "\201" KEY);
	guest_sends("");
	expect(&to_server, GET UPGRADE "\201raw$");
	expect(&to_guest, SWITCHING "\201" MASKED);

	begin();
	guest_sends(GET "\r\n");
	assert_int_equal(server_sends(SWITCHING), -1);
}

static void a_reflection_is_masked_however_it_is_split(void **state)
{
	(void)state;
	for (size_t max_bytes = 0; max_bytes < 200; max_bytes++) {
		begin();
		guest_sends(GET "A: $\r\n\r\n");
		deliver(false, OK "A: " KEY "\r\nContent-Length: 29\r\n\r\nm" KEY "\n" KEY "made-",
			max_bytes);
		expect(&to_guest, OK "A: " MASKED "\r\nContent-Length: 29\r\n\r\nm" MASKED
				     "\n" MASKED "made-");
	}
}

static void whole_lines_are_not_held_back(void **state)
{
	(void)state;
	begin();
	guest_sends(GET "A: $\r\n\r\n");
	server_sends(OK CHUNKED "\r\n4\r\nab\n\n\r\n");
	expect(&to_guest, OK CHUNKED "\r\n4\r\nab\n\n\r\n");
}

static void holding_back_does_not_tell_a_right_guess_from_a_wrong_one(void **state)
{
	(void)state;
	begin();
	guest_sends(GET "A: $\r\n\r\n");
	server_sends(OK "\r\nwrong");
	expect(&to_guest, OK "\r\n");
	exchange_flush(&exchange, &to_guest);
	server_sends("made-");
	expect(&to_guest, "wrong");
	exchange_flush(&exchange, &to_guest);
	server_sends("up-key\n");
	expect(&to_guest, "made-******\n");
}

/* Whatever is passed on must be a fixed point: read again, it is the same one request. */
static void a_damaged_request_is_refused_or_comes_out_canonical(void **state)
{
	static const char alphabet[] = "\r\n\t :;,0a-";

	(void)state;
	seed = 3;
	for (int i = 0; i < 20000; i++) {
		char text[] = POST "A: %\r\n" CHUNKED
				   "Content-Lengtx: 5\r\n\r\n2\r\nab\r\n0\r\nB: c\r\n\r\n";
		AUTO_BUF struct buf first = {0};

		for (int count = 1 + rand_r(&seed) % 3; count; count--)
			text[(size_t)rand_r(&seed) % (sizeof(text) - 1)] =
				alphabet[(size_t)rand_r(&seed) % (sizeof(alphabet) - 1)];
		begin();
		if (guest_sends(text) < 0 || exchange.sending)
			continue;
		buf_printf(&first, "%s", as_text(&to_server));
		begin();
		assert_int_equal(guest_sends(as_text(&first)), 0);
		assert_false(exchange.sending || buf_size(&from_guest));
		expect(&to_server, as_text(&first));
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(requests_come_out_the_same_however_they_are_split),
		cmocka_unit_test(a_doubtful_request_is_not_passed_on),
		cmocka_unit_test(an_endless_head_is_refused),
		cmocka_unit_test(basic_credentials_are_swapped_at_every_alignment),
		cmocka_unit_test(the_next_request_waits_for_the_final_response),
		cmocka_unit_test(only_the_servers_consent_ends_the_checks),
		cmocka_unit_test(a_reflection_is_masked_however_it_is_split),
		cmocka_unit_test(whole_lines_are_not_held_back),
		cmocka_unit_test(holding_back_does_not_tell_a_right_guess_from_a_wrong_one),
		cmocka_unit_test(a_damaged_request_is_refused_or_comes_out_canonical),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
