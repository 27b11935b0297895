/* What a client of `tinyvm serve` sends, up to the point where a sandbox would be touched. */
#include "tests/fuzz/fuzz.h"
#include "tools/serve/web/parsing.h"

#define SEED(text) (FUZZ_DRAFT(text), fuzz_seed())

static tinyvm_context *context;

void fuzz_set_up(void)
{
	context = tinyvm_context_new("/nowhere", &fuzz_err);
	REQUIRE(context);
	tinyvm_context_refuse_host(context);
	SEED("{\"templateID\":\"base\",\"timeout\":5,\"envVars\":{\"A\":\"b\"},\"metadata\":{\"a\":\"b\"},\"network\":{\"allowOut\":[\"a.example\"],\"denyOut\":[\"0.0.0.0/0\"]}}");
	SEED("\0\0\0\0\2{}");
	SEED("Basic dXNlcjo=");
	SEED("8080-sb0123456789abcdef0123.localhost:1");
	SEED("a=%2520&b=c");
	SEED("/sandboxes/a/pause");
	SEED("a=b; " PREVIEW_COOKIE "=1;c");
	SEED("HTTPS://[::1]:8/");
	SEED(PREVIEW_PREFIX "0123456789abcdef0123456789abcdef.localhost:1");
	SEED("  sl  local_address rem_address st\n   0: 0100007F:1F90 00000000:0000 0A 0\n");
}

static void take_from_browser_or_guest(const char *text)
{
	AUTO_FREE char *url = strdup(text), *table = strdup(text);
	AUTO_JSON json_t *ports = json_array();
	AUTO_BUF struct buf header = {0};

	REQUIRE(url && table);
	REQUIRE(!address_tidy_url(url) || !strpbrk(address_host_of(url), " ;/'\n"));
	REQUIRE(!address_has_same_host(text, "localhost") || !address_is_preview(text));
	REQUIRE(!address_is_own_origin(text, "localhost:1") || strcasestr(text, "://localhost:1"));
	cookies_put_others(text, &header);
	REQUIRE(!buf_size(&header) || !strstr((char *)buf_data(&header), "; " PREVIEW_COOKIE));
	ports_add_listening(table, ports);
	for (size_t i = 0; i < json_array_size(ports); i++)
		REQUIRE(json_integer_value(json_array_get(ports, i)) <= UINT16_MAX);
}

static void take_order(const json_t *body)
{
	AUTO_SETTINGS tinyvm_config *config = tinyvm_config_new_in(context, &fuzz_err);
	AUTO_JSON json_t *rules = order_rules(json_object_get(body, "network"), true, &fuzz_err);
	const char *variable;

	REQUIRE(order_timeout_ms(body, 1, &fuzz_err) < INT64_MAX / 2);
	if (fuzz_may_fail(order_check_sandbox(body, &fuzz_err)) == 0)
		REQUIRE(member_text(body, "templateID"));
	for (size_t i = 0; i < json_array_size(rules); i++)
		REQUIRE(json_string_length(json_array_get(rules, i)));
	fuzz_may_fail(order_set_variables(config, json_object_get(body, "envVars"), &fuzz_err));
	/* Without a value it would be the host's. */
	for (size_t i = 0; (variable = tinyvm_config_get(config, "env", i)); i++)
		REQUIRE(*variable != '=' && strchr(variable, '='));
}

static void require_round_trip(struct reader bytes)
{
	AUTO_JSON json_t *text = wire_encode_bytes(bytes.data, bytes.size_bytes);
	AUTO_BUF struct buf back = {0};

	REQUIRE_OK(wire_decode_bytes(json_string_value(text), &back, &fuzz_err));
	REQUIRE(buf_size(&back) == bytes.size_bytes);
	REQUIRE(!bytes.size_bytes || !memcmp(buf_data(&back), bytes.data, bytes.size_bytes));
}

void fuzz_run(struct reader *input)
{
	AUTO_FREE char *text = fuzz_text(*input), *user = wire_read_user(text, &fuzz_err);
	AUTO_JSON json_t *filter = wire_read_filter(text, &fuzz_err);
	char name[NAME_BYTES];
	uint16_t port;

	for (int has_envelope = 0; has_envelope < 2; has_envelope++) {
		AUTO_JSON json_t *body = wire_read_body(*input, has_envelope, &fuzz_err);

		if (body)
			take_order(body);
	}
	REQUIRE(!user || !strchr(user, ':'));
	REQUIRE(!filter || json_is_object(filter));
	REQUIRE(!wire_read_host(text, &port, name) || port);
	REQUIRE(!wire_match_path("/sandboxes/*/pause", text, name) || !strchr(name, '/'));
	require_round_trip(*input);
	take_from_browser_or_guest(text);
}
