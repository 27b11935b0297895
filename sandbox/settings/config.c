/* Checks and keeps settings. */
#include "sandbox/settings/config.h"

#include <string.h>

#include "common/rule.h"

tinyvm_config *tinyvm_config_new(struct error *err)
{
	tinyvm_config *config = calloc(1, sizeof(*config));

	if (!config)
		error_set(err, ENOMEM, "out of memory");
	return config;
}

void tinyvm_config_free(tinyvm_config *config)
{
	if (config)
		record_clear(&config->values);
	free(config);
}

static int store(tinyvm_config *config, const struct option_entry *entry, const struct value *value,
		 struct error *err)
{
	const char *key = entry->option.name;
	const char *text =
		buf_size(&value->canonical) ? (char *)buf_data(&value->canonical) : value->text;
	bool list = entry->option.flags & TINYVM_REPEATABLE;
	bool literal = entry->parse == value_switch || entry->parse == value_cpus;

	if (!strcmp(key, "no-tty")) {
		key = "tty";
		text = value->number ? "false" : "true";
	}
	if (entry->max_count && tinyvm_record_get(&config->values, key, entry->max_count - 1))
		return error_set(err, EINVAL, "%s can be given at most %zu times", key,
				 entry->max_count);
	/* The text may be one that tinyvm_config_get returned, and so move. */
	AUTO_FREE char *copy = strdup(text);

	if (!copy || value->canonical.failed ||
	    !buf_reserve(&config->values.entries, strlen(key) + strlen(copy) + 3)) {
		config->values.entries.failed = false;
		return error_set(err, ENOMEM, "out of memory");
	}
	if (!list)
		record_remove(&config->values, key);
	record_add(&config->values,
		   list	     ? RECORD_ITEM
		   : literal ? RECORD_LITERAL
			     : RECORD_TEXT,
		   key, copy);
	return 0;
}

/* Errors about rules and secrets quote what they can; a secret may have been given by mistake. */
static int name_bad_value(const struct option_entry *entry, const char *text, struct error *err)
{
	if (entry->parse == value_rule || entry->parse == value_secret)
		return error_prefix(err, "%s", entry->option.name);
	return error_prefix(err, "%s '%.200s'", entry->option.name, text);
}

int config_set_at(tinyvm_config *config, const char *key, const char *text, const char *base_dir,
		  struct error *err)
{
	const struct option_entry *entry = option_require(key, err);
	struct value value = {.text = text, .base_dir = base_dir};
	int result = 0;

	if (!entry)
		return -1;
	if (!text || !*text)
		record_remove(&config->values, entry->option.name);
	else if (entry->parse(&value, err) < 0)
		result = name_bad_value(entry, text, err);
	else if (!strcmp(entry->option.name, "config"))
		result = config_read_ini(
			config,
			buf_size(&value.canonical) ? (char *)buf_data(&value.canonical) : text,
			err);
	else if (!value.omitted)
		result = store(config, entry, &value, err);
	/* A list that is cleared stays on, and so denies everything. */
	if (!result && (!strcmp(key, "allow") || (!strcmp(key, "allow-mirrors") && value.number)))
		result = store(config, option_find("allow-list"), &(struct value){.text = "true"},
			       err);
	buf_free(&value.canonical);
	return result;
}

int tinyvm_config_set(tinyvm_config *config, const char *key, const char *value, struct error *err)
{
	return config_set_at(config, key, value, NULL, err);
}

const char *tinyvm_config_get(const tinyvm_config *config, const char *key, size_t index)
{
	const struct option_entry *entry = config ? option_find(key) : NULL;

	return entry ? tinyvm_record_get(&config->values, entry->option.name, index) : NULL;
}

const char *config_text(const tinyvm_config *config, const char *key)
{
	const char *text = tinyvm_config_get(config, key, 0);
	const struct option_entry *entry = text ? NULL : option_find(key);

	return entry ? entry->option.fallback : text;
}

uint64_t tinyvm_config_number(const tinyvm_config *config, const char *key)
{
	struct value value = {.text = config_text(config, key)};
	struct error ignored;
	int result = value.text ? option_find(key)->parse(&value, &ignored) : -1;

	buf_free(&value.canonical);
	return result < 0 ? 0 : value.number;
}

void config_merge(tinyvm_config *to, const tinyvm_config *from, unsigned flags)
{
	struct record_entry entry;

	for (int adding = 0; from && adding < 2; adding++) {
		for (struct reader all = record_reader(&from->values); record_next(&all, &entry);) {
			const struct option_entry *known = option_find(entry.key);

			if (!known || (known->option.flags & flags) != flags)
				continue;
			if (adding)
				record_add(&to->values, entry.kind, entry.key, entry.value);
			else
				record_remove(&to->values, entry.key);
		}
	}
}

void config_restart(tinyvm_config *stored, const tinyvm_config *changes, bool replace)
{
	tinyvm_config kept = {0};
	const tinyvm_option *option;

	/* What `run` has no option for belongs to the sandbox: its image, and what was added to it.
	 */
	for (size_t i = 0; replace && (option = tinyvm_option_at(i)); i++) {
		if (option->flags & TINYVM_FOR_RUN && strcmp(option->name, "from") != 0)
			record_remove(&stored->values, option->name);
	}
	config_merge(&kept, changes, 0);
	record_remove(&kept.values, "image");
	record_remove(&kept.values, "from");
	config_merge(stored, &kept, 0);
	record_clear(&kept.values);
}

static bool has_value(const tinyvm_config *config, const char *key, const char *value)
{
	struct record_entry entry;

	for (struct reader all = record_reader(&config->values); record_next(&all, &entry);) {
		if (!strcmp(entry.key, key) && !strcmp(entry.value, value))
			return true;
	}
	return false;
}

static size_t count_rules(const tinyvm_config *config)
{
	struct record_entry entry;
	size_t count = 0;

	for (struct reader all = record_reader(&config->values); record_next(&all, &entry);)
		count += !strcmp(entry.key, "allow") || (!strcmp(entry.key, "added-allow") &&
							 !has_value(config, "allow", entry.value));
	return count;
}

int config_add_rule(tinyvm_config *config, const char *sandbox, const char *rule, struct error *err)
{
	if (!tinyvm_config_number(config, "allow-list"))
		return error_set(err, EINVAL, "%s has no allow-list to add to; run it with --allow",
				 sandbox);
	if (has_value(config, "added-allow", rule))
		return 0;
	/* With one more, its broker would never start again. */
	if (!has_value(config, "allow", rule) && count_rules(config) >= RULE_MAX_COUNT)
		return error_set(err, ENOSPC,
				 "an allow-list can have %d rules, and that of %s is full",
				 RULE_MAX_COUNT, sandbox);
	return *rule ? tinyvm_config_set(config, "added-allow", rule, err)
		     : error_set(err, EINVAL, "the rule is empty");
}
