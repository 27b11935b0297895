/* Answers tinyvm-net's questions: which names exist, and which connections may begin. */
#include "services/broker/query.h"

#include <arpa/nameser.h>
#include <stdio.h>
#include <string.h>

#include "common/io.h"
#include "services/broker/connection.h"

/* The guest can make up names under a wildcard, and must not crowd out those the user listed. */
#define MAX_WILDCARD_NAMES (STATE_MAX_NAMES - 2 * RULE_MAX_COUNT)
#define NOT_LISTED "not on the allow-list"

static enum broker_verdict look_up(struct broker *broker, struct broker_query *query)
{
	enum name_match match = MATCH_NONE;
	bool public_mode = broker->allow_list.public_mode;
	char name[RULE_NAME_BYTES];
	struct error err;

	query->name[sizeof(query->name) - 1] = '\0';
	bool valid = rule_canonical_name(name, query->name, strlen(query->name));

	if (valid)
		match = public_mode ? secrets_match_name(&broker->secrets, name)
				    : allow_list_match_name(&broker->allow_list, name,
							    ALLOW_LIST_ANY_PORT);
	if (!match && public_mode)
		return BROKER_NOT_MINE;
	if (!match) {
		char detail[64];

		snprintf(detail, sizeof(detail), NOT_LISTED " (DNS type %u)", query->record_type);
		report_decision(&broker->report, REPORT_DENY, query->name, 0, detail);
		/* Programs ask for other records in passing, as apt does for SRV, and do without.
		 */
		if (valid && query->record_type == ns_t_a)
			report_hint(&broker->report, name, 0);
		return BROKER_REFUSED;
	}
	if (state_stand_in(&broker->state, name,
			   match == MATCH_EXACT ? STATE_MAX_NAMES : MAX_WILDCARD_NAMES,
			   &query->address, &err) == 0)
		return BROKER_GRANTED;
	report_decision(&broker->report, REPORT_FAIL, name, 0, err.text);
	return BROKER_REFUSED;
}

static struct destination find_destination(struct broker *broker, const struct broker_query *query)
{
	const char *name = state_name_of(&broker->state, query->address);
	struct destination destination = {
		.port = query->port, .named = name, .address = rule_map_ipv4(query->address)};

	if (name)
		snprintf(destination.host, sizeof(destination.host), "%s", name);
	else
		rule_format_address(destination.host, &destination.address);
	return destination;
}

static bool start_connection(struct broker *broker, const struct broker_query *query)
{
	struct destination to = find_destination(broker, query);
	struct error err;

	if (!allow_list_permits(&broker->allow_list, &to)) {
		report_decision(&broker->report, REPORT_DENY, to.host, to.port, NOT_LISTED);
		/* The guest must not get to suggest that the user open the host or its network. */
		if (to.port && (to.named || broker->allow_list.is_public(&to.address)))
			report_hint(&broker->report, to.host, to.port);
		return false;
	}
	if (connection_start(broker, query, &to, &err) == 0)
		return true;
	report_decision(&broker->report, REPORT_FAIL, to.host, to.port, err.text);
	return false;
}

void query_answer(struct broker *broker, struct broker_query *query)
{
	query->verdict = BROKER_REFUSED;
	if (query->question == BROKER_DATAGRAM) {
		struct destination to = find_destination(broker, query);

		report_decision(&broker->report, REPORT_DENY, to.host, to.port,
				"UDP is not carried");
		return;
	}
	if (query->question == BROKER_CONNECT && start_connection(broker, query))
		return;
	if (query->question == BROKER_LOOK_UP)
		query->verdict = (uint8_t)look_up(broker, query);
	io_send_message(broker->net_fd, query, sizeof(*query), NULL, 0);
}
