/* Decides, from the rules, which names and addresses the guest may reach. Safe in any thread. */
#pragma once

#include <pthread.h>

#include "contracts/rule.h"

#define ALLOW_LIST_ANY_PORT 0

/* Where a connection goes. */
struct destination {
	char host[RULE_NAME_BYTES]; /* a canonical name, or `address` as text */
	uint16_t port;
	bool named;
	struct in6_addr address; /* unless named */
};

/* Zero-initialise it, and set the first two fields. */
struct allow_list {
	bool public_mode; /* there is no allow-list, and every name is allowed */
	bool (*is_public)(const struct in6_addr *address);
	pthread_mutex_t lock;
	struct rule rules[RULE_MAX_COUNT];
	size_t rule_count;
};

enum name_match {
	MATCH_NONE,
	MATCH_WILDCARD,
	MATCH_EXACT
};

int allow_list_add(struct allow_list *list, const char *rule_text, struct error *err);
/* A rule that the list lacks is no error. */
int allow_list_remove(struct allow_list *list, const char *rule_text, struct error *err);

enum name_match allow_list_match_name(struct allow_list *list, const char *name, uint16_t port);
/* Whether the guest may connect to an address that it gave itself. */
bool allow_list_permits_address(struct allow_list *list, const struct in6_addr *address,
				uint16_t port);
/* Whether an allowed name may lead to this address. */
bool allow_list_permits_resolved(struct allow_list *list, const struct in6_addr *address,
				 uint16_t port);

/* Whether the guest may connect there, by name or by address. */
bool allow_list_permits(struct allow_list *list, const struct destination *destination);
