/* Decides, from the rules, which names and addresses the guest may reach. */
#include "services/broker/allow_list.h"

#include <string.h>

/* The widest private ranges are 10.0.0.0/8 and fc00::/7. */
#define WIDEST_PRIVATE_IPV4_BITS (96 + 8)
#define WIDEST_PRIVATE_IPV6_BITS 7

/* Returns rule_count if the list lacks it. */
static size_t find_rule(const struct allow_list *list, const struct rule *rule)
{
	size_t index = 0;

	while (index < list->rule_count && !rule_equals(&list->rules[index], rule))
		index++;
	return index;
}

int allow_list_add(struct allow_list *list, const char *rule_text, struct error *err)
{
	struct rule rule;
	int result = 0;

	if (list->public_mode)
		return error_set(err, EINVAL,
				 "this sandbox has no allow-list; start it with --allow");
	if (rule_parse(&rule, rule_text, err) < 0)
		return -1;
	pthread_mutex_lock(&list->lock);
	if (find_rule(list, &rule) == list->rule_count) {
		if (list->rule_count < RULE_MAX_COUNT)
			list->rules[list->rule_count++] = rule;
		else
			result = error_set(err, ENOSPC, "an allow-list can have %d rules",
					   RULE_MAX_COUNT);
	}
	pthread_mutex_unlock(&list->lock);
	return result;
}

int allow_list_remove(struct allow_list *list, const char *rule_text, struct error *err)
{
	struct rule rule;

	if (rule_parse(&rule, rule_text, err) < 0)
		return -1;
	pthread_mutex_lock(&list->lock);
	size_t index = find_rule(list, &rule);

	if (index < list->rule_count)
		list->rules[index] = list->rules[--list->rule_count];
	pthread_mutex_unlock(&list->lock);
	return 0;
}

enum name_match allow_list_match_name(struct allow_list *list, const char *name, uint16_t port)
{
	enum name_match match = list->public_mode ? MATCH_WILDCARD : MATCH_NONE;

	pthread_mutex_lock(&list->lock);
	for (size_t i = 0; i < list->rule_count && match != MATCH_EXACT; i++) {
		const struct rule *rule = &list->rules[i];

		if (rule_matches_name(rule, name) &&
		    (port == ALLOW_LIST_ANY_PORT || rule_matches_port(rule, port)))
			match = rule->wildcard ? MATCH_WILDCARD : MATCH_EXACT;
	}
	pthread_mutex_unlock(&list->lock);
	return match;
}

/* Whoever writes 0.0.0.0/0:443 means the internet, not the host or its metadata service. */
static bool means_private_range(const struct allow_list *list, const struct rule *rule)
{
	struct in6_addr last = rule_last_address(rule);
	unsigned widest = IN6_IS_ADDR_V4MAPPED(&rule->address) ? WIDEST_PRIVATE_IPV4_BITS
							       : WIDEST_PRIVATE_IPV6_BITS;

	return rule->prefix_bits >= widest && !list->is_public(&rule->address) &&
	       !list->is_public(&last);
}

bool allow_list_permits_address(struct allow_list *list, const struct in6_addr *address,
				uint16_t port)
{
	bool allowed = false;

	pthread_mutex_lock(&list->lock);
	for (size_t i = 0; i < list->rule_count && !allowed; i++) {
		const struct rule *rule = &list->rules[i];

		allowed = rule_matches_address(rule, address) && rule_matches_port(rule, port) &&
			  (list->is_public(address) || means_private_range(list, rule));
	}
	pthread_mutex_unlock(&list->lock);
	return allowed;
}

bool allow_list_permits_resolved(struct allow_list *list, const struct in6_addr *address,
				 uint16_t port)
{
	return list->is_public(address) || allow_list_permits_address(list, address, port);
}

bool allow_list_permits(struct allow_list *list, const struct destination *destination)
{
	if (!destination->port)
		return false;
	return destination->named
		       ? allow_list_match_name(list, destination->host, destination->port)
		       : allow_list_permits_address(list, &destination->address, destination->port);
}
