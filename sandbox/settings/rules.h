/*
 * A sandbox's allow-list: the rules of "allow" and "added-allow", without those of "removed-allow".
 * Later changes are kept apart from "allow" so that they outlast a start that replaces the
 * settings.
 */
#pragma once

#include "sandbox/settings/config.h"

#define RULES_KEY "rules"
#define RULES_NO_LIST "%s has no allow-list to change; run it with --allow"

/* Adds each rule that is in force to `list`, once, under RULES_KEY. */
void rules_list(const tinyvm_config *config, struct record *list);
/* Whether a list like that has the rule, however it is spelt. */
bool rules_include(const struct record *list, const char *rule);
/* The same for the values of any key. */
bool rules_key_includes(const struct record *record, const char *key, const char *rule);

/* Both fail if there is no allow-list. `sandbox` is its name, for errors. */
typedef int rules_change_fn(tinyvm_config *config, const char *sandbox, const char *rule,
			    struct error *err);
rules_change_fn rules_add, rules_remove;

/* Takes every spelling of the rule out of one of the three settings. */
void rules_drop(tinyvm_config *config, const struct option_entry *setting, const char *rule);
