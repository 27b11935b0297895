/* Reads HTTPS_PROXY, HTTP_PROXY and NO_PROXY, and picks the proxy for a destination. */
#include "services/broker/proxy.h"

#include <ctype.h>
#include <http_parser.h>
#include <stdio.h>
#include <string.h>

#include "services/broker/base64.h"
#include "services/broker/values.h"

#define SCHEME "http://"
#define SEPARATORS ", \t"

static int set_credentials(struct proxy *proxy, const char *text, size_t length, struct error *err)
{
	AUTO_BUF struct buf plain = {0};
	AUTO_BUF struct buf token = {0};

	for (size_t i = 0; i < length; i++) {
		uint8_t byte = (uint8_t)text[i];

		if (byte == '%' && i + 2 < length && isxdigit((uint8_t)text[i + 1]) &&
		    isxdigit((uint8_t)text[i + 2])) {
			byte = (uint8_t)strtoul((char[]){text[i + 1], text[i + 2], '\0'}, NULL, 16);
			i += 2;
		}
		buf_put_u8(&plain, byte);
	}
	if (!memchr(text, ':', length))
		buf_put_u8(&plain, ':');
	base64_encode(&token, &plain);
	if (token.failed || buf_size(&token) >= sizeof(proxy->token))
		return error_set(err, E2BIG, "its credentials are too long");
	memcpy(proxy->token, buf_data(&token), buf_size(&token));
	snprintf(proxy->authorization, sizeof(proxy->authorization),
		 "Proxy-Authorization: Basic %s\r\n", proxy->token);
	return 0;
}

static int parse_proxy(struct proxy *proxy, const char *value, struct error *err)
{
	AUTO_BUF struct buf text = {0};
	struct http_parser_url parts = {0};

	if (!value)
		return 0;
	buf_printf(&text, "%s%s", strstr(value, "://") ? "" : SCHEME, value);
	const char *url = (const char *)buf_data(&text);

	if (!url || strncasecmp(url, SCHEME, strlen(SCHEME)) != 0 ||
	    http_parser_parse_url(url, buf_size(&text), 0, &parts) != 0 ||
	    parts.field_data[UF_HOST].len >= sizeof(proxy->host))
		return error_set(err, EINVAL, "write it as http://[USER:PASSWORD@]HOST[:PORT]");
	memcpy(proxy->host, url + parts.field_data[UF_HOST].off, parts.field_data[UF_HOST].len);
	proxy->port = parts.port ? parts.port : RULE_PORT_HTTP;
	if (!parts.field_data[UF_USERINFO].len)
		return 0;
	return set_credentials(proxy, url + parts.field_data[UF_USERINFO].off,
			       parts.field_data[UF_USERINFO].len, err);
}

/* The lower-case name wins, as it does in curl. */
static const char *find_either(const struct buf *values, const char *lower, const char *upper)
{
	const char *value = values_find(values, lower);

	return value ? value : values_find(values, upper);
}

int proxies_load(struct proxies *proxies, const struct buf *values, struct error *err)
{
	*proxies = (struct proxies){.exceptions = find_either(values, "no_proxy", "NO_PROXY")};
	if (parse_proxy(&proxies->http, find_either(values, "http_proxy", "HTTP_PROXY"), err) < 0)
		return error_prefix(err, "cannot use HTTP_PROXY");
	if (parse_proxy(&proxies->https, find_either(values, "https_proxy", "HTTPS_PROXY"), err) <
	    0)
		return error_prefix(err, "cannot use HTTPS_PROXY");
	return 0;
}

/* An entry is a rule, except that a name covers all below it and no port means every port. */
static bool is_exception(const char *entry, size_t length, const struct destination *destination)
{
	int dots = (int)strspn(entry, "*.");
	char text[2 * RULE_NAME_BYTES];
	struct error ignored;
	struct rule rule;

	if (length == 1 && entry[0] == '*')
		return true;
	snprintf(text, sizeof(text), "%.*s", (int)length - dots, entry + dots);
	if (!strchr(text, ':'))
		snprintf(text, sizeof(text), "%.*s:%u", (int)length - dots, entry + dots,
			 destination->port);
	if (rule_parse(&rule, text, &ignored) < 0 || rule.port != destination->port)
		return false;
	if (!destination->named)
		return rule_matches_address(&rule, &destination->address);
	rule.wildcard = true;
	return rule.name[0] && (strcmp(rule.name, destination->host) == 0 ||
				rule_matches_name(&rule, destination->host));
}

const struct proxy *proxies_choose(const struct proxies *proxies,
				   const struct destination *destination)
{
	const struct proxy *proxy =
		destination->port == RULE_PORT_HTTP ? &proxies->http : &proxies->https;

	if (!proxy->host[0])
		return NULL;
	for (const char *entry = proxies->exceptions; entry && *entry;) {
		size_t length = strcspn(entry, SEPARATORS);

		if (length && is_exception(entry, length, destination))
			return NULL;
		entry += MAX(length, (size_t)1);
	}
	return proxy;
}
