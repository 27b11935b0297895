/* tinyvm-broker: HTTP from both sides, tinyvm-net's questions, and its state file. */
#include <sys/socket.h>

#include "services/broker/connection.h"
#include "services/broker/exchange.h"
#include "services/broker/query.h"
#include "tests/fuzz/fuzz.h"

/* Inputs lose the '~', so a secret appears only where the broker or the server put it. */
#define KEY "made~up~key"
#define OTHER_KEY "other~key~too"
#define HEAD " HTTP/1.1\r\nHost: api.test\r\n"
#define CHUNKS "Transfer-Encoding: chunked\r\n\r\nc\r\n\3.\r\n0\r\nA: b\r\n\r\n"
#define UPGRADE "Connection: Upgrade\r\nUpgrade: websocket\r\n\r\n"

enum {
	GUEST,
	SERVER,
	PAUSE
};

static struct broker broker;
static int keeper_fd, net_fd;

/* Nothing is dialled. Only what the rules name may get this far. */
int __wrap_connection_start(struct broker *unused, const struct broker_query *query,
			    const struct destination *to, struct error *err)
{
	const char *dot = strstr(to->host, ".wild.test");

	(void)unused;
	(void)query;
	REQUIRE(to->port == 443 || to->port == 80);
	REQUIRE(!strcmp(to->host, "api.test") || !strcmp(to->host, "192.0.2.1") ||
		(dot && dot > to->host));
	return error_set(err, ENETUNREACH, "there is no network");
}

static bool nothing_is_public(const struct in6_addr *address)
{
	return !address;
}

/* Bytes 1 and 2 stand for the placeholders, and 3 for the server's copy of the key. */
static void expand(struct reader text, bool from_server, struct buf *out)
{
	while (text.size_bytes) {
		uint8_t byte = reader_u8(&text);

		if (byte == 1 || byte == 2)
			buf_printf(out, "%s", broker.secrets.list[byte - 1].placeholder);
		else if (byte == 3 && from_server)
			buf_printf(out, KEY);
		else if (byte != '~')
			buf_put_u8(out, byte);
	}
}

static bool holds(const struct buf *bytes, const char *text)
{
	return buf_size(bytes) && memmem(buf_data(bytes), buf_size(bytes), text, strlen(text));
}

static void run_exchange(struct reader *input, bool is_bound)
{
	static const struct destination to = {"api.test", 443, true};
	static const struct proxy proxy = {"proxy.test", 80, "dXNlcjpwYXNz",
					   "Proxy-Authorization: x\r\n"};
	struct buf in[2] = {0}, out[2] = {0};
	struct exchange exchange;
	bool asked = false;
	int result = 0;

	exchange_init(&exchange, &(struct request_route){&to, &broker.secrets, is_bound,
							 is_bound ? NULL : &proxy});
	while (result == 0 && fuzz_has_more(input)) {
		unsigned side = reader_u8(input) % 3;

		if (side == PAUSE)
			exchange_flush(&exchange, &out[GUEST]);
		else
			expand(fuzz_piece(input), side == SERVER && asked, &in[side]);
		result = exchange_from_server(&exchange, &in[SERVER], &out[GUEST], &fuzz_err);
		if (result == 0)
			result =
				exchange_from_guest(&exchange, &in[GUEST], &out[SERVER], &fuzz_err);
		asked = buf_size(&out[SERVER]);
	}
	if (result < 0)
		exchange_refuse(&exchange, HTTP_STATUS_FORBIDDEN, &fuzz_err, &out[GUEST]);
	fuzz_may_fail(result);
	REQUIRE(!holds(&out[SERVER], OTHER_KEY) && !holds(&out[is_bound ? GUEST : SERVER], KEY));
	exchange_destroy(&exchange);
	for (int side = GUEST; side <= SERVER; side++) {
		buf_free(&in[side]);
		buf_free(&out[side]);
	}
}

static void run_queries(struct reader *input)
{
	char line[BROKER_MESSAGE_MAX_BYTES];
	ssize_t got;

	while (fuzz_has_more(input)) {
		struct broker_query query = {.question = reader_u8(input) % 4,
					     .port = 443,
					     .address = {htonl(BROKER_STAND_IN_NETWORK + 1)},
					     .record_type = 1};
		struct reader name = fuzz_piece(input);

		memcpy(query.name, name.data, MIN(name.size_bytes, sizeof(query.name)));
		fuzz_damage(input, &query, offsetof(struct broker_query, name));
		query_answer(&broker, &query);
		fuzz_drain(net_fd);
		while ((got = recv(keeper_fd, line, sizeof(line), 0)) > 0)
			REQUIRE(fuzz_is_printable(line, (size_t)got));
	}
}

void fuzz_run(struct reader *input)
{
	unsigned kind = reader_u8(input) % 4;

	if (kind < 3) {
		run_exchange(input, kind < 2);
		return;
	}
	AUTO_CLOSE int fd = fuzz_file("state", fuzz_piece(input));

	broker.report = (struct report){.fd = broker.report.fd};
	if (fuzz_may_fail(state_open(&broker.state, fd, &fuzz_err)) == 0)
		run_queries(input);
	state_close(&broker.state);
}

static void seed_exchange(const char *request, const char *response)
{
	for (uint8_t kind = 0; kind < 3; kind += 2) {
		buf_put_u8(&fuzz_draft, kind);
		for (int round = 0; round < 2; round++) {
			fuzz_draft_piece(GUEST, request, strlen(request));
			fuzz_draft_piece(SERVER, response, strlen(response));
		}
		fuzz_seed();
	}
}

void fuzz_set_up(void)
{
	static const char *const rules[] = {"api.test", "*.wild.test", "192.0.2.1:443"};
	static const uint8_t seed[STATE_SEED_BYTES];

	buf_put_string(&broker.values, "KEY=" KEY);
	buf_put_string(&broker.values, "OTHER=" OTHER_KEY);
	REQUIRE_OK(secrets_add(&broker.secrets, "KEY@api.test", &broker.values, seed, &fuzz_err));
	REQUIRE_OK(secrets_add(&broker.secrets, "OTHER@b.test", &broker.values, seed, &fuzz_err));
	for (size_t i = 0; i < ARRAY_SIZE(rules); i++)
		REQUIRE_OK(allow_list_add(&broker.allow_list, rules[i], &fuzz_err));
	broker.allow_list.is_public = nothing_is_public;
	fuzz_socket_pair(SOCK_SEQPACKET, &broker.report.fd, &keeper_fd);
	fuzz_socket_pair(SOCK_SEQPACKET, &broker.net_fd, &net_fd);

	seed_exchange("GET /" HEAD "X-Key: \1\2\r\nAccept-Encoding: gzip\r\n\r\n",
		      "HTTP/1.1 200 \3\r\nA: \3\r\nContent-Length: 11\r\n\r\n\3");
	seed_exchange("POST /" HEAD
		      "Authorization: Basic dXNlcjpwYXNz\r\nContent-Length: 2\r\n\r\nab",
		      "HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 200 OK\r\n" CHUNKS);
	seed_exchange("PUT /" HEAD "Transfer-Encoding: chunked\r\n\r\n1\r\na\r\n0\r\n\r\n",
		      "HTTP/1.0 404 No\r\nConnection: close\r\n\r\n\3");
	seed_exchange("HEAD /" HEAD "\r\n", "HTTP/1.1 200 OK\r\nContent-Length: 5\r\n\r\n");
	seed_exchange("GET /" HEAD UPGRADE, "HTTP/1.1 101 Switching\r\n" UPGRADE "\3");
	FUZZ_DRAFT_PIECE(3, "TVMBROKR\1\0\0\0"
			    "0123456789abcdef0123456789abcdef\1\2\0\0\0CA\2\x08\0\0\0api.test");
	FUZZ_DRAFT_PIECE(BROKER_LOOK_UP, "a.Wild.test.");
	FUZZ_DRAFT("\0\2\0\0\0\3\0\0\0");
	fuzz_seed();
}
