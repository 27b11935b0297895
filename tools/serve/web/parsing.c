#include "tools/serve/web/parsing.h"

#include <ctype.h>

#define MAX_URL_BYTES 200
#define MAX_PORTS 100
#define TCP_STATE_LISTEN "0A"

const char *address_host_of(const char *url)
{
	if (!strncmp(url, "https://", 8))
		return url + 8;
	return strncmp(url, "http://", 7) ? "" : url + 7;
}

bool address_tidy_url(char *url)
{
	size_t length = strlen(url);

	for (size_t i = 0; i < length; i++)
		url[i] = (char)tolower((unsigned char)url[i]);
	if (length && url[length - 1] == '/')
		url[length - 1] = '\0';
	const char *host = address_host_of(url);

	return *host && length <= MAX_URL_BYTES &&
	       !host[strspn(host, "abcdefghijklmnopqrstuvwxyz0123456789.-:[]")];
}

static size_t host_length(const char *address)
{
	return strcspn(address, *address == '[' ? "]" : ":");
}

bool address_has_same_host(const char *one, const char *other)
{
	size_t length = host_length(one);

	return length == host_length(other) && !strncasecmp(one, other, length) &&
	       !one[length + strspn(one + length, "]:0123456789")];
}

bool address_is_own_origin(const char *origin, const char *host)
{
	return !origin || (*host && !strcasecmp(address_host_of(origin), host));
}

bool address_is_preview(const char *host)
{
	size_t length = strlen(PREVIEW_PREFIX);

	return !strncmp(host, PREVIEW_PREFIX, length) &&
	       strspn(host + length, "0123456789abcdef") == 32 && host[length + 32] == '.';
}

void cookies_put_others(const char *cookies, struct buf *out)
{
	bool has_any = false;

	while (*(cookies += strspn(cookies, "; \t"))) {
		size_t length = strcspn(cookies, ";");

		if (strncmp(cookies, PREVIEW_COOKIE, strlen(PREVIEW_COOKIE)) != 0) {
			buf_printf(out, "%s%.*s", has_any ? "; " : "Cookie: ", (int)length,
				   cookies);
			has_any = true;
		}
		cookies += length;
	}
	if (has_any)
		buf_printf(out, "\r\n");
}

static void add_once(json_t *ports, unsigned long port)
{
	for (size_t i = 0; i < json_array_size(ports); i++) {
		if (json_integer_value(json_array_get(ports, i)) == (json_int_t)port)
			return;
	}
	if (port && port <= UINT16_MAX && json_array_size(ports) < MAX_PORTS)
		json_array_append_new(ports, json_integer((json_int_t)port));
}

/* A line has a number, the local ADDRESS:PORT, the remote one and the state, in hex. */
void ports_add_listening(char *table, json_t *ports)
{
	for (char *line; (line = strsep(&table, "\n"));) {
		char *fields[4], *rest = NULL;

		for (size_t i = 0; i < ARRAY_SIZE(fields); i++)
			fields[i] = strtok_r(i ? NULL : line, " ", &rest);
		if (fields[3] && !strcmp(fields[3], TCP_STATE_LISTEN) && strchr(fields[1], ':'))
			add_once(ports, strtoul(strchr(fields[1], ':') + 1, NULL, 16));
	}
}
