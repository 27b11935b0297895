/* Works out and changes a sandbox's allow-list. */
#include "sandbox/settings/rules.h"

#include <string.h>

#include "contracts/rule.h"

/* Parsed rules, one after the other, so that a long list is parsed once and not for each question.
 */
static bool has_parsed(const struct buf *parsed, const struct rule *rule)
{
	const struct rule *all = (const struct rule *)buf_data(parsed);

	for (size_t i = 0; i < buf_size(parsed) / sizeof(*rule); i++) {
		if (rule_equals(&all[i], rule))
			return true;
	}
	return false;
}

/* Adds a setting's rules to `seen`, and those that were not there yet to `list`, which may be NULL.
 */
static void take_new(const tinyvm_config *config, const struct option_entry *setting,
		     struct buf *seen, struct record *list)
{
	struct record_entry entry;
	struct error ignored;
	struct rule rule;

	for (struct reader all = record_reader(&config->values); record_next(&all, &entry);) {
		if (strcmp(entry.key, setting->option.name) != 0 ||
		    rule_parse(&rule, entry.value, &ignored) < 0 || has_parsed(seen, &rule))
			continue;
		buf_put(seen, &rule, sizeof(rule));
		/* Without memory for the removed rules, the others must not pass for the whole
		 * list. */
		if (list && seen->failed)
			list->entries.failed = true;
		else if (list)
			record_add(list, RECORD_ITEM, RULES_KEY, entry.value);
	}
}

void rules_list(const tinyvm_config *config, struct record *list)
{
	AUTO_BUF struct buf seen = {0};

	if (!config_number(config, SETTING(allow_list)))
		return;
	take_new(config, SETTING(removed_allow), &seen, NULL);
	take_new(config, SETTING(allow), &seen, list);
	take_new(config, SETTING(added_allow), &seen, list);
}

static bool is_same_rule(const char *text, const char *other_text)
{
	struct rule rule, other;
	struct error ignored;

	return rule_parse(&rule, text, &ignored) == 0 &&
	       rule_parse(&other, other_text, &ignored) == 0 && rule_equals(&rule, &other);
}

bool rules_key_includes(const struct record *record, const char *key, const char *rule)
{
	struct record_entry entry;

	for (struct reader all = record_reader(record); record_next(&all, &entry);) {
		if (!strcmp(entry.key, key) && is_same_rule(entry.value, rule))
			return true;
	}
	return false;
}

bool rules_include(const struct record *list, const char *rule)
{
	return rules_key_includes(list, RULES_KEY, rule);
}

void rules_drop(tinyvm_config *config, const struct option_entry *setting, const char *rule)
{
	struct record kept = {0};
	struct record_entry entry;

	for (struct reader all = record_reader(&config->values); record_next(&all, &entry);) {
		if (strcmp(entry.key, setting->option.name) != 0 ||
		    !is_same_rule(entry.value, rule))
			record_add(&kept, entry.kind, entry.key, entry.value);
	}
	record_clear(&config->values);
	config->values = kept;
}

static int list_for_change(const tinyvm_config *config, const char *sandbox, const char *rule,
			   struct record *list, struct error *err)
{
	if (!config_number(config, SETTING(allow_list)))
		return error_set(err, EINVAL, RULES_NO_LIST, sandbox);
	rules_list(config, list);
	return rule_parse(&(struct rule){0}, rule, err);
}

int rules_add(tinyvm_config *config, const char *sandbox, const char *rule, struct error *err)
{
	AUTO_RECORD struct record list = {0};

	if (list_for_change(config, sandbox, rule, &list, err) < 0)
		return -1;
	/* With one more, its broker would never start again. */
	if (!rules_include(&list, rule) && record_get(&list, RULES_KEY, RULE_MAX_COUNT - 1))
		return error_set(err, ENOSPC,
				 "an allow-list can have %d rules, and that of %s is full",
				 RULE_MAX_COUNT, sandbox);
	rules_drop(config, SETTING(removed_allow), rule);
	rules_drop(config, SETTING(added_allow), rule);
	return config_put(config, SETTING(added_allow), rule, err);
}

int rules_remove(tinyvm_config *config, const char *sandbox, const char *rule, struct error *err)
{
	AUTO_RECORD struct record list = {0};

	if (list_for_change(config, sandbox, rule, &list, err) < 0)
		return -1;
	if (!rules_include(&list, rule)) {
		error_set(err, EINVAL,
			  "the allow-list of %s has no rule %s; give one as it stands in the list",
			  sandbox, rule);
		return error_for_command(err, "`tinyvm inspect %s` shows its rules", sandbox);
	}
	rules_drop(config, SETTING(added_allow), rule);
	if (!rules_key_includes(&config->values, SETTING(allow)->option.name, rule))
		return 0;
	return config_put(config, SETTING(removed_allow), rule, err);
}
