/* Gives a project's sandbox the rules and ports that a later run adds, without starting it anew. */
#include <stdio.h>
#include <string.h>

#include "sandbox/project/project.h"
#include "sandbox/settings/rules.h"

static bool has_rule(const struct record *record, const struct option_entry *setting,
		     const char *rule)
{
	return rules_key_includes(record, setting->option.name, rule);
}

bool additions_cover(const tinyvm_config *wanted, const tinyvm_config *present,
		     const struct option_entry *setting)
{
	const char *text;

	if (setting != SETTING(allow) && setting != SETTING(publish))
		return false;
	for (size_t i = 0; (text = config_item(present, setting, i)); i++) {
		bool is_denied = setting == SETTING(allow) &&
				 has_rule(&present->values, SETTING(removed_allow), text);

		if (!is_denied && !config_has_item(wanted, setting, text))
			return false;
	}
	return true;
}

int additions_lift_denials(tinyvm *vm, const tinyvm_config *wanted, const tinyvm_config *present,
			   struct error *err)
{
	const char *rule;

	for (size_t i = 0; (rule = config_item(present, SETTING(removed_allow), i)); i++) {
		if (config_number(present, SETTING(allow_list)) &&
		    has_rule(&wanted->choices, SETTING(allow), rule) &&
		    tinyvm_allow(vm, rule, err) < 0)
			return -1;
	}
	return 0;
}

/* Each of the facts' "ports" ends with ":HOST_PORT -> GUEST_PORT". */
static bool is_published(const struct record *facts, const struct publication *wanted)
{
	char end[sizeof(":65535 -> 65535")];
	const char *line;

	snprintf(end, sizeof(end), ":%u -> %u", wanted->host_port, wanted->guest_port);
	const char *sought = wanted->host_port ? end : strchr(end, ' ');

	for (size_t i = 0; (line = record_get(facts, "ports", i)); i++) {
		const char *found = strstr(line, sought);

		if (found && !strcmp(found, sought))
			return true;
	}
	return false;
}

static int publish_new_ports(tinyvm *vm, const tinyvm_config *wanted, const tinyvm_config *present,
			     const struct record *facts, struct error *err)
{
	struct publication publication;
	char line[LINE_MAX_BYTES];
	const char *text;

	for (size_t i = 0; (text = config_item(wanted, SETTING(publish), i)); i++) {
		if (publication_parse(text, &publication, err) < 0)
			return -1;
		if (config_has_item(present, SETTING(publish), text) ||
		    is_published(facts, &publication))
			continue;
		tinyvm_record *answer = tinyvm_publish(vm, text, err);

		if (!answer)
			return -1;
		snprintf(line, sizeof(line), "%s -> %u", tinyvm_record_get(answer, "url", 0),
			 publication.guest_port);
		record_add(&vm->facts, RECORD_ITEM, "ports", line);
		tinyvm_record_free(answer);
	}
	return 0;
}

int additions_apply(tinyvm *vm, const tinyvm_config *wanted, const tinyvm_config *present,
		    const struct record *facts, struct error *err)
{
	const char *rule;

	for (size_t i = 0; (rule = config_item(wanted, SETTING(allow), i)); i++) {
		if (!rules_include(facts, rule) &&
		    !has_rule(&present->values, SETTING(removed_allow), rule) &&
		    tinyvm_allow(vm, rule, err) < 0)
			return -1;
	}
	return publish_new_ports(vm, wanted, present, facts, err);
}
