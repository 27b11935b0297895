/* Parses and matches the rules of --allow and the bindings of --secret. */
#pragma once

#include <netinet/in.h>

#include "common/error.h"

/* The longest DNS name and its NUL. */
#define RULE_MAX_COUNT 1024 /* in one allow-list */
#define RULE_NAME_BYTES 254
#define RULE_VARIABLE_BYTES 128
#define RULE_BINDING_MAX_HOSTS 16

#define RULE_PORT_HTTP 80
#define RULE_PORT_HTTPS 443

/* HOST[:PORT], *.DOMAIN[:PORT], ADDRESS[/BITS]:PORT, or the last with [IPV6] as its address. */
struct rule {
	char name[RULE_NAME_BYTES]; /* canonical; empty in an address rule */
	bool wildcard;		    /* matches what is below the name, and not the name itself */
	struct in6_addr address;    /* IPv4 as ::ffff:a.b.c.d */
	unsigned prefix_bits;	    /* of those 128 */
	uint16_t port;		    /* 0 stands for 80 and 443 */
};

/* NAME@HOST[,HOST...] */
struct rule_binding {
	char variable[RULE_VARIABLE_BYTES];
	struct rule hosts[RULE_BINDING_MAX_HOSTS]; /* names, each with a port: 443 unless given */
	size_t host_count;
};

int rule_parse(struct rule *rule, const char *text, struct error *err);
/* Its errors never repeat what follows a '=', which may be a value given by mistake. */
int rule_parse_binding(struct rule_binding *binding, const char *text, struct error *err);

/*
 * Makes a name canonical: lower case, no final dot. Returns false if it is no host name, which
 * includes everything that a resolver would read as an address.
 */
bool rule_canonical_name(char name[RULE_NAME_BYTES], const char *text, size_t size_bytes);

/* Whether two rules are the same, however each was spelt. */
bool rule_equals(const struct rule *a, const struct rule *b);
/* The name must be canonical. */
bool rule_matches_name(const struct rule *rule, const char *name);
bool rule_matches_address(const struct rule *rule, const struct in6_addr *address);
bool rule_matches_port(const struct rule *rule, uint16_t port);
bool rule_binding_matches(const struct rule_binding *binding, const char *name, uint16_t port);

/* The highest address that an address rule matches. */
struct in6_addr rule_last_address(const struct rule *rule);
struct in6_addr rule_map_ipv4(struct in_addr address);
/* Writes an address as a rule or a URL has it: IPv6 in brackets. */
void rule_format_address(char text[RULE_NAME_BYTES], const struct in6_addr *address);
