/* Parses and matches the rules of --allow and the bindings of --secret. */
#include "contracts/rule.h"

#include <arpa/inet.h>
#include <stdio.h>
#include <string.h>

#define DIGITS "0123456789"
#define LOWER_CASE "abcdefghijklmnopqrstuvwxyz"
#define UPPER_CASE "ABCDEFGHIJKLMNOPQRSTUVWXYZ"
#define LABEL_MAX_BYTES 63
#define ADDRESS_BITS 128U
#define IPV4_BITS 32U
#define IPV4_OFFSET 12
#define RULE_MAX_BYTES (RULE_NAME_BYTES + sizeof("*..:65535"))

bool rule_canonical_name(char name[RULE_NAME_BYTES], const char *text, size_t size_bytes)
{
	struct in_addr address;

	if (size_bytes && text[size_bytes - 1] == '.')
		size_bytes--;
	if (size_bytes >= RULE_NAME_BYTES || memchr(text, '\0', size_bytes))
		return false;
	/* Not tolower(): a program that links the library may have set any locale. */
	for (size_t i = 0; i < size_bytes; i++)
		name[i] = (char)(text[i] >= 'A' && text[i] <= 'Z' ? text[i] - 'A' + 'a' : text[i]);
	name[size_bytes] = '\0';
	for (const char *label = name;;) {
		size_t length = strspn(label, LOWER_CASE DIGITS "-_");

		if (!length || length > LABEL_MAX_BYTES || label[0] == '-')
			return false;
		if (label[length] != '.')
			return !label[length] && strspn(label, DIGITS) < length &&
			       !inet_aton(name, &address);
		label += length + 1;
	}
}

static bool parse_number(const char *text, unsigned max, unsigned *value)
{
	size_t length = strspn(text, DIGITS);

	if (!length || length > 5 || text[length])
		return false;
	*value = (unsigned)strtoul(text, NULL, 10);
	return *value <= max;
}

/* Ends the text at its last separator, and returns what came after it. */
static char *cut_tail(char *text, char separator)
{
	char *bracket = strchr(text, ']');
	char *found = strrchr(bracket ? bracket : text, separator);

	if (!found)
		return NULL;
	*found = '\0';
	return found + 1;
}

/* Returns how many bits that kind of address has, or 0 if the text is no address. */
static unsigned parse_address(struct in6_addr *address, const char *text)
{
	size_t length = strlen(text);
	char inner[RULE_MAX_BYTES] = "";
	struct in_addr ipv4;

	if (inet_pton(AF_INET, text, &ipv4) == 1) {
		*address = rule_map_ipv4(ipv4);
		return IPV4_BITS;
	}
	if (text[0] != '[' || text[length - 1] != ']')
		return 0;
	memcpy(inner, text + 1, length - 2);
	return inet_pton(AF_INET6, inner, address) == 1 ? ADDRESS_BITS : 0;
}

static uint8_t prefix_mask(const struct rule *rule, unsigned byte)
{
	unsigned bits = MIN(MAX(rule->prefix_bits, 8 * byte) - 8 * byte, 8U);

	return (uint8_t)(0xff00U >> bits);
}

static int parse_range(struct rule *rule, unsigned max_bits, const char *text, struct error *err)
{
	unsigned bits = max_bits;

	if (text && !parse_number(text, max_bits, &bits))
		return error_set(err, EINVAL, "the prefix length must be from 0 to %u", max_bits);
	rule->prefix_bits = ADDRESS_BITS - max_bits + bits;
	for (unsigned i = 0; i < sizeof(rule->address); i++) {
		if (rule->address.s6_addr[i] & ~prefix_mask(rule, i))
			return error_set(err, EINVAL, "a range must begin at its first address");
	}
	if (!rule->port)
		return error_set(err, EINVAL, "an address needs a port, as in 192.0.2.1:443");
	return 0;
}

static int parse_name(struct rule *rule, const char *text, struct error *err)
{
	rule->wildcard = strncmp(text, "*.", 2) == 0;
	if (rule->wildcard)
		text += 2;
	if (strchr(text, '*'))
		return error_set(err, EINVAL, "a * can only come first, as in *.example.com");
	if (strchr(text, ':'))
		return error_set(err, EINVAL, "write an IPv6 address as in [2001:db8::1]:443");
	if (!rule_canonical_name(rule->name, text, strlen(text)))
		return error_set(
			err, EINVAL,
			"write HOST[:PORT], *.example.com or ADDRESS[/BITS]:PORT, in ASCII");
	return 0;
}

static int parse_rule(struct rule *rule, const char *text, size_t size_bytes, struct error *err)
{
	char host[RULE_MAX_BYTES] = "";
	unsigned port = 0;

	*rule = (struct rule){0};
	if (size_bytes >= sizeof(host))
		return error_set(err, EINVAL, "it is longer than a host name can be");
	memcpy(host, text, size_bytes);
	if (strstr(host, "://"))
		return error_set(err, EINVAL, "give the host alone, not a URL");
	const char *port_text = cut_tail(host, ':');

	if (port_text && (!parse_number(port_text, UINT16_MAX, &port) || !port))
		return error_set(err, EINVAL, "the port must be a number from 1 to 65535");
	rule->port = (uint16_t)port;
	const char *bits_text = cut_tail(host, '/');
	unsigned max_bits = parse_address(&rule->address, host);

	if (max_bits)
		return parse_range(rule, max_bits, bits_text, err);
	if (bits_text)
		return error_set(err, EINVAL, "give the host alone, without a path");
	return parse_name(rule, host, err);
}

int rule_parse(struct rule *rule, const char *text, struct error *err)
{
	if (parse_rule(rule, text, strlen(text), err) < 0)
		return error_prefix(err, "bad rule '%.300s'", text);
	return 0;
}

static int add_host(struct rule_binding *binding, const char *text, size_t size_bytes,
		    struct error *err)
{
	if (binding->host_count == RULE_BINDING_MAX_HOSTS)
		return error_set(err, EINVAL, "a secret can have %d hosts", RULE_BINDING_MAX_HOSTS);
	struct rule *host = &binding->hosts[binding->host_count++];

	if (parse_rule(host, text, size_bytes, err) < 0)
		return -1;
	if (!host->name[0])
		return error_set(err, EINVAL, "give the host's name, not its address");
	if (host->port == RULE_PORT_HTTP)
		return error_set(err, EINVAL, "a secret is only sent over TLS, so not to port 80");
	if (!host->port)
		host->port = RULE_PORT_HTTPS;
	return 0;
}

int rule_parse_binding(struct rule_binding *binding, const char *text, struct error *err)
{
	size_t length = strspn(text, UPPER_CASE LOWER_CASE DIGITS "_");

	*binding = (struct rule_binding){0};
	if (strchr(text, '='))
		return error_set(
			err, EINVAL,
			"bad secret: write NAME@HOST, and put the value in the variable NAME");
	if (!length || length >= RULE_VARIABLE_BYTES || strspn(text, DIGITS) || text[length] != '@')
		return error_set(
			err, EINVAL,
			"bad secret: write NAME@HOST, where NAME is an environment variable");
	memcpy(binding->variable, text, length);
	for (const char *host = text + length; *host; host += length) {
		length = strcspn(++host, ",");
		if (add_host(binding, host, length, err) < 0)
			return error_prefix(err, "bad secret '%.300s'", text);
	}
	return 0;
}

bool rule_equals(const struct rule *a, const struct rule *b)
{
	return strcmp(a->name, b->name) == 0 && a->wildcard == b->wildcard &&
	       IN6_ARE_ADDR_EQUAL(&a->address, &b->address) && a->prefix_bits == b->prefix_bits &&
	       a->port == b->port;
}

bool rule_matches_name(const struct rule *rule, const char *name)
{
	size_t length = strlen(name);
	size_t suffix = strlen(rule->name);

	if (!rule->wildcard)
		return suffix && strcmp(rule->name, name) == 0;
	return length > suffix + 1 && name[length - suffix - 1] == '.' &&
	       strcmp(rule->name, name + length - suffix) == 0;
}

bool rule_matches_address(const struct rule *rule, const struct in6_addr *address)
{
	if (rule->name[0] || IN6_IS_ADDR_V4MAPPED(address) != IN6_IS_ADDR_V4MAPPED(&rule->address))
		return false;
	for (unsigned i = 0; i < sizeof(*address); i++) {
		if ((address->s6_addr[i] & prefix_mask(rule, i)) != rule->address.s6_addr[i])
			return false;
	}
	return true;
}

bool rule_matches_port(const struct rule *rule, uint16_t port)
{
	return rule->port ? port == rule->port : port == RULE_PORT_HTTP || port == RULE_PORT_HTTPS;
}

bool rule_binding_matches(const struct rule_binding *binding, const char *name, uint16_t port)
{
	for (size_t i = 0; i < binding->host_count; i++) {
		if (binding->hosts[i].port == port && rule_matches_name(&binding->hosts[i], name))
			return true;
	}
	return false;
}

struct in6_addr rule_last_address(const struct rule *rule)
{
	struct in6_addr last = rule->address;

	for (unsigned i = 0; i < sizeof(last); i++)
		last.s6_addr[i] |= (uint8_t)~prefix_mask(rule, i);
	return last;
}

struct in6_addr rule_map_ipv4(struct in_addr address)
{
	struct in6_addr mapped = {.s6_addr = {[10] = 0xff, [11] = 0xff}};

	memcpy(mapped.s6_addr + IPV4_OFFSET, &address, sizeof(address));
	return mapped;
}

void rule_format_address(char text[RULE_NAME_BYTES], const struct in6_addr *address)
{
	char ipv6[INET6_ADDRSTRLEN];

	if (IN6_IS_ADDR_V4MAPPED(address))
		inet_ntop(AF_INET, address->s6_addr + IPV4_OFFSET, text, RULE_NAME_BYTES);
	else
		snprintf(text, RULE_NAME_BYTES, "[%s]",
			 inet_ntop(AF_INET6, address, ipv6, sizeof(ipv6)));
}
