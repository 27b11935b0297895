/* Parses the nameserver lines of resolv.conf. */
#include "services/net/resolv_conf.h"

#include <arpa/inet.h>
#include <net/if.h>
#include <string.h>

#include "services/net/filter.h"

static bool parse_address(char *text, union socket_address *address)
{
	char *scope = text;

	strsep(&scope, "%");
	*address = (union socket_address){.v6 = {AF_INET6, .sin6_port = htons(DNS_PORT)}};
	if (inet_pton(AF_INET6, text, &address->v6.sin6_addr) != 1) {
		address->v4 = (struct sockaddr_in){.sin_family = AF_INET, htons(DNS_PORT)};
		return inet_pton(AF_INET, text, &address->v4.sin_addr) == 1;
	}
	if (scope) {
		unsigned index = if_nametoindex(scope);

		address->v6.sin6_scope_id = index ? index : (uint32_t)strtoul(scope, NULL, 10);
	}
	return true;
}

struct resolvers resolv_conf_parse(char *text)
{
	struct resolvers resolvers = {0};
	char fallback[] = "127.0.0.1";

	while (text && resolvers.count < RESOLVERS_MAX) {
		char *line = strsep(&text, "\n"), *rest;
		char *keyword = strtok_r(line, " \t", &rest);
		char *value = strtok_r(NULL, " \t\r#;", &rest);

		if (keyword && value && strcmp(keyword, "nameserver") == 0)
			resolvers.count +=
				parse_address(value, &resolvers.addresses[resolvers.count]);
	}
	if (!resolvers.count)
		resolvers.count = parse_address(fallback, &resolvers.addresses[0]);
	return resolvers;
}
