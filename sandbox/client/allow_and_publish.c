/* Changes a sandbox's allow-list, and publishes its ports. */
#include <stdio.h>
#include <string.h>

#include "contracts/rule.h"
#include "sandbox/client/handle.h"
#include "sandbox/settings/rule_lists.h"
#include "sandbox/settings/rules.h"

static int change_while_stopped(tinyvm *vm, rules_change_fn *change, const char *rule,
				struct error *err)
{
	AUTO_CONFIG tinyvm_config config = {0};
	struct claim claim;

	if (store_claim_as(&vm->store, HELD_BRIEFLY, &claim, err) < 0)
		return -1;
	bool done = store_read_record(&vm->store, STORE_SETTINGS, &config.values, err) == 0 &&
		    change(&config, vm->store.name, rule, err) == 0 &&
		    store_write_record(claim.dir_fd, STORE_SETTINGS, &config.values, err) == 0;

	store_release(&claim);
	return done ? 0 : -1;
}

static int change_rule(tinyvm *vm, const char *verb, rules_change_fn *change, const char *rule,
		       struct error *err)
{
	char line[LINE_MAX_BYTES];

	snprintf(line, sizeof(line), "%s %.300s\n", verb, rule);
	if (request_order(vm, line, err) == 0)
		return 0;
	return err->code == ESRCH ? change_while_stopped(vm, change, rule, err) : -1;
}

static int check_new_rule(const tinyvm *vm, const char *rule, struct error *err)
{
	struct value value = {.text = rule};

	if (value_rule(&value, err) < 0)
		return -1;
	if (value.reaches_host && context_refuses_host(vm->context))
		return error_set(
			err, EPERM,
			"the rule %s may reach the host, which is not allowed here; give a name",
			rule);
	return 0;
}

int tinyvm_allow(tinyvm *vm, const char *rule, struct error *err)
{
	AUTO_RECORD struct record rules = {0};
	struct record_entry entry;

	if (rule_list_expand(vm->context, rule, &rules, err) < 0)
		return -1;
	for (struct reader all = record_reader(&rules); record_next(&all, &entry);) {
		if (check_new_rule(vm, entry.value, err) < 0 ||
		    change_rule(vm, "ALLOW", rules_add, entry.value, err) < 0)
			return -1;
	}
	return rules.entries.failed ? error_set(err, ENOMEM, "out of memory") : 0;
}

int tinyvm_deny(tinyvm *vm, const char *rule, struct error *err)
{
	AUTO_RECORD struct record rules = {0};
	struct record_entry entry;
	struct error failure;
	int result = rule_list_expand(vm->context, rule, &rules, err);

	/* One of a list's rules that is gone already does not keep the others in force. */
	for (struct reader all = record_reader(&rules); record_next(&all, &entry);) {
		if (value_rule(&(struct value){.text = entry.value}, &failure) < 0 ||
		    change_rule(vm, "DENY", rules_remove, entry.value, &failure) < 0) {
			*err = failure;
			result = -1;
		}
	}
	return rules.entries.failed ? error_set(err, ENOMEM, "out of memory") : result;
}

/* Calls `change` for each rule of `list` that `other` lacks. */
static int change_missing(tinyvm *vm, const struct record *list, const struct record *other,
			  int (*change)(tinyvm *vm, const char *rule, struct error *err),
			  struct error *err)
{
	struct record_entry entry;

	for (struct reader all = record_reader(list); record_next(&all, &entry);) {
		if (!strcmp(entry.key, RULES_KEY) && !rules_include(other, entry.value) &&
		    change(vm, entry.value, err) < 0)
			return -1;
	}
	return 0;
}

int tinyvm_replace_rules(tinyvm *vm, const char *const *rules, struct error *err)
{
	AUTO_RECORD struct record old = {0}, new = {0};
	size_t count = 0;

	for (; rules[count]; count++) {
		if (count == RULE_MAX_COUNT)
			return error_set(err, ENOSPC, "an allow-list can have %d rules",
					 RULE_MAX_COUNT);
		if (check_new_rule(vm, rules[count], err) < 0)
			return -1;
		record_add(&new, RECORD_ITEM, RULES_KEY, rules[count]);
	}
	if (new.entries.failed)
		return error_set(err, ENOMEM, "out of memory");
	if (inventory_describe(vm, &old, err) < 0)
		return -1;
	if (strcmp(record_text(&old, "settings.allow-list"), "true") != 0)
		return error_set(err, EINVAL, RULES_NO_LIST, vm->store.name);
	/* The new rules go in first, so that nothing which they allow is cut, unless there is no
	 * room. */
	bool has_room = !record_get(&old, RULES_KEY, RULE_MAX_COUNT - count);

	if ((has_room && change_missing(vm, &new, &old, tinyvm_allow, err) < 0) ||
	    change_missing(vm, &old, &new, tinyvm_deny, err) < 0)
		return -1;
	return has_room ? 0 : change_missing(vm, &new, &old, tinyvm_allow, err);
}

tinyvm_record *tinyvm_publish(tinyvm *vm, const char *ports, struct error *err)
{
	char line[LINE_MAX_BYTES], answer[LINE_MAX_BYTES];
	AUTO_RECORD struct record result = {0};

	if (value_publish(&(struct value){.text = ports}, err) < 0) {
		error_prefix(err, "port '%.200s'", ports);
		return NULL;
	}
	snprintf(line, sizeof(line), "PUBLISH %.64s\n", ports);
	AUTO_CLOSE int fd = request(vm, line, answer, err);

	if (fd < 0)
		return NULL;
	record_add(&result, RECORD_TEXT, "url", answer + MIN(strlen(answer), strlen("OK ")));
	return answer_take(&result, err);
}
