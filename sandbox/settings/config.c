/* Checks, keeps and merges settings. */
#include "sandbox/settings/config.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "sandbox/settings/firecracker_file.h"
#include "sandbox/settings/ini_file.h"
#include "sandbox/settings/rule_lists.h"

#define MAX_INCLUDE_DEPTH 8

tinyvm_config *tinyvm_config_new_in(const tinyvm_context *context, struct error *err)
{
	tinyvm_config *config = malloc(sizeof(*config));

	if (!config) {
		error_set(err, ENOMEM, "out of memory");
		return NULL;
	}
	*config = (tinyvm_config){.context = context};
	return config;
}

tinyvm_config *tinyvm_config_new(struct error *err)
{
	return tinyvm_config_new_in(NULL, err);
}

void tinyvm_config_set_progress(tinyvm_config *config, tinyvm_image_progress_fn *progress,
				void *context)
{
	config->progress = (struct config_progress){progress, context};
}

void config_clear(tinyvm_config *config)
{
	record_clear(&config->values);
	record_clear(&config->cleared);
	record_clear(&config->choices);
}

void tinyvm_config_free(tinyvm_config *config)
{
	if (config)
		config_clear(config);
	free(config);
}

static int check_memory(const tinyvm_config *config, struct error *err)
{
	return config->values.entries.failed || config->cleared.entries.failed ||
			       config->choices.entries.failed
		       ? error_set(err, ENOMEM, "out of memory")
		       : 0;
}

int config_duplicate(tinyvm_config *to, const tinyvm_config *from, struct error *err)
{
	if (!from)
		return 0;
	*to = *from;
	to->values = to->cleared = to->choices = (struct record){0};
	record_add_all(&to->values, "", record_reader(&from->values));
	record_add_all(&to->cleared, "", record_reader(&from->cleared));
	record_add_all(&to->choices, "", record_reader(&from->choices));
	return check_memory(to, err);
}

/* `changed` is left with the old settings, for its owner to free. */
static void swap_settings(tinyvm_config *config, tinyvm_config *changed)
{
	tinyvm_config old = *config;

	config->values = changed->values;
	config->cleared = changed->cleared;
	config->choices = changed->choices;
	*changed = old;
}

void config_remove(tinyvm_config *config, const struct option_entry *setting)
{
	record_remove(&config->values, setting->option.name);
}

void config_append(tinyvm_config *config, const struct option_entry *setting, const char *text)
{
	enum record_kind kind = RECORD_TEXT;

	if (setting->option.flags & TINYVM_REPEATABLE)
		kind = RECORD_ITEM;
	else if (setting->parse == value_switch || setting->parse == value_cpus)
		kind = RECORD_LITERAL;
	record_add(&config->values, kind, setting->option.name, text);
}

static void clear_setting(tinyvm_config *config, const struct option_entry *setting)
{
	config_remove(config, setting);
	record_remove(&config->cleared, setting->option.name);
	record_add(&config->cleared, RECORD_TEXT, setting->option.name, "");
}

static int store(tinyvm_config *config, const struct option_entry *setting, const char *text,
		 struct error *err)
{
	const char *key = setting->option.name;

	if (setting->max_count && config_item(config, setting, setting->max_count - 1))
		return error_set(err, EINVAL, "%s can be given at most %zu times", key,
				 setting->max_count);
	/* The text may be one that tinyvm_config_get returned, and so move. */
	AUTO_FREE char *copy = strdup(text);

	if (!copy || !buf_reserve(&config->values.entries, strlen(key) + strlen(copy) + 3)) {
		config->values.entries.failed = false;
		return error_set(err, ENOMEM, "out of memory");
	}
	if (!(setting->option.flags & TINYVM_REPEATABLE))
		config_remove(config, setting);
	config_append(config, setting, copy);
	return 0;
}

/* Errors about rules and secrets quote what they can; a secret may have been given by mistake. */
static int name_bad_value(const struct option_entry *setting, const char *text, struct error *err)
{
	if (setting->parse == value_rule || setting->parse == value_secret ||
	    setting->parse == value_endpoint)
		return error_prefix(err, "%s", setting->option.name);
	return error_prefix(err, "%s '%.200s'", setting->option.name, text);
}

static int read_firecracker_file(tinyvm_config *config, const char *path, struct error *err);

/* NOLINTBEGIN(misc-no-recursion): files include each other, up to MAX_INCLUDE_DEPTH */
static int take_value(tinyvm_config *config, const struct option_entry *setting,
		      const struct value *value, struct error *err)
{
	const char *text =
		buf_size(&value->canonical) ? (char *)buf_data(&value->canonical) : value->text;

	if (value->canonical.failed)
		return error_set(err, ENOMEM, "out of memory");
	if (!strcmp(setting->option.name, "config"))
		return config_read_file(config, text, err);
	if (!strcmp(setting->option.name, "firecracker-config"))
		return read_firecracker_file(config, text, err);
	if (!strcmp(setting->option.name, "no-tty"))
		return store(config, SETTING(tty), value->number ? "false" : "true", err);
	return value->omitted ? 0 : store(config, setting, text, err);
}

static int take_rule_list(tinyvm_config *config, const char *text, struct error *err)
{
	AUTO_RECORD struct record rules = {0};
	struct record_entry entry;

	if (!strcmp(text, RULE_LIST_PACKAGES))
		return store(config, SETTING(allow_packages), "true", err);
	if (rule_list_expand(config->context, text, &rules, err) < 0)
		return error_prefix(err, "allow");
	for (struct reader all = record_reader(&rules); record_next(&all, &entry);) {
		if (store(config, SETTING(allow), entry.value, err) < 0)
			return -1;
	}
	return 0;
}

static int put_at(tinyvm_config *config, const struct option_entry *setting, const char *text,
		  const char *base_dir, struct error *err)
{
	struct value value = {.text = text, .context = config->context, .base_dir = base_dir};
	int result = 0;

	if (!text || !*text)
		clear_setting(config, setting);
	else if (setting == SETTING(allow) && *text == '@')
		result = take_rule_list(config, text, err);
	else if (setting->parse(&value, err) < 0)
		result = name_bad_value(setting, text, err);
	else
		result = take_value(config, setting, &value, err);
	/* A list that is cleared stays on, and so denies everything. */
	if (!result &&
	    (setting == SETTING(allow) || (setting == SETTING(allow_mirrors) && value.number)))
		result = store(config, SETTING(allow_list), "true", err);
	buf_free(&value.canonical);
	return result;
}

static int put_line(void *config, const char *key, const char *text, const char *base_dir,
		    struct error *err)
{
	const struct option_entry *setting = option_require(key, err);

	return setting ? put_at(config, setting, text, base_dir, err) : -1;
}

int config_read_file(tinyvm_config *config, const char *path, struct error *err)
{
	AUTO_CONFIG tinyvm_config changed = {0};

	if (config->include_depth == MAX_INCLUDE_DEPTH)
		return error_set(err, ELOOP, "config files include each other without end");
	if (config_duplicate(&changed, config, err) < 0)
		return -1;
	changed.include_depth++;
	if (ini_file_read(path, config->include_depth > 0, put_line, &changed, err) < 0)
		return -1;
	swap_settings(config, &changed);
	return 0;
}

static int read_firecracker_file(tinyvm_config *config, const char *path, struct error *err)
{
	AUTO_CONFIG tinyvm_config changed = {0};

	if (config_duplicate(&changed, config, err) < 0 ||
	    firecracker_file_read(path, put_line, &changed, err) < 0)
		return -1;
	swap_settings(config, &changed);
	return 0;
}
/* NOLINTEND(misc-no-recursion) */

int config_put(tinyvm_config *config, const struct option_entry *setting, const char *text,
	       struct error *err)
{
	return put_at(config, setting, text, NULL, err);
}

int config_put_format(tinyvm_config *config, const struct option_entry *setting, struct error *err,
		      const char *format, ...)
{
	AUTO_FREE char *text = NULL;
	va_list args;

	va_start(args, format);
	if (vasprintf(&text, format, args) < 0)
		text = NULL;
	va_end(args);
	return text ? config_put(config, setting, text, err)
		    : error_set(err, ENOMEM, "out of memory");
}

static bool reaches_host(const tinyvm_config *config, const struct option_entry *setting,
			 const char *text)
{
	struct value value = {.text = text, .context = config->context};
	struct error ignored;

	if (text && *text)
		setting->parse(&value, &ignored);
	buf_free(&value.canonical);
	return setting->option.flags & TINYVM_REACHES_HOST || value.reaches_host;
}

int tinyvm_config_set(tinyvm_config *config, const char *key, const char *value, struct error *err)
{
	const struct option_entry *setting = option_require(key, err);

	if (!setting)
		return -1;
	if (context_refuses_host(config->context) && reaches_host(config, setting, value)) {
		error_set(err, EPERM, "that would reach the host, which is not allowed here");
		return name_bad_value(setting, value ? value : "", err);
	}
	return config_put(config, setting, value, err);
}

int tinyvm_config_merge(tinyvm_config *config, const tinyvm_config *over, struct error *err)
{
	AUTO_CONFIG tinyvm_config changed = {0};
	struct record_entry entry;

	if (config_duplicate(&changed, config, err) < 0)
		return -1;
	for (struct reader all = record_reader(&over->cleared); record_next(&all, &entry);)
		clear_setting(&changed, option_find(entry.key));
	for (struct reader all = record_reader(&over->values); record_next(&all, &entry);) {
		if (store(&changed, option_find(entry.key), entry.value, err) < 0)
			return -1;
	}
	if (check_memory(&changed, err) < 0)
		return -1;
	swap_settings(config, &changed);
	return 0;
}

const char *config_item(const tinyvm_config *config, const struct option_entry *setting,
			size_t index)
{
	return config ? record_get(&config->values, setting->option.name, index) : NULL;
}

const char *tinyvm_config_get(const tinyvm_config *config, const char *key, size_t index)
{
	const struct option_entry *setting = option_find(key);

	return setting ? config_item(config, setting, index) : NULL;
}

bool config_has_item(const tinyvm_config *config, const struct option_entry *setting,
		     const char *text)
{
	struct record_entry entry;

	for (struct reader all = record_reader(&config->values); record_next(&all, &entry);) {
		if (!strcmp(entry.key, setting->option.name) && !strcmp(entry.value, text))
			return true;
	}
	return false;
}

bool config_was_cleared(const tinyvm_config *config, const struct option_entry *setting)
{
	return record_get(&config->cleared, setting->option.name, 0);
}

const char *config_text(const tinyvm_config *config, const struct option_entry *setting)
{
	const char *text = config_item(config, setting, 0);

	return text ? text : setting->option.fallback;
}

uint64_t config_number(const tinyvm_config *config, const struct option_entry *setting)
{
	const char *text = config_text(config, setting);
	struct error ignored;
	uint64_t number = 0;

	if (text)
		option_parse_number(setting, text, &number, &ignored);
	return number;
}

uint64_t tinyvm_config_number(const tinyvm_config *config, const char *key)
{
	const struct option_entry *setting = option_find(key);

	return setting ? config_number(config, setting) : 0;
}

bool config_same(const tinyvm_config *a, const tinyvm_config *b, const struct option_entry *setting)
{
	if (setting->type == FIELD_NUMBER || setting->type == FIELD_SWITCH)
		return config_number(a, setting) == config_number(b, setting);
	for (size_t i = 0;; i++) {
		const char *ours = i ? config_item(a, setting, i) : config_text(a, setting);
		const char *theirs = i ? config_item(b, setting, i) : config_text(b, setting);

		if (!ours || !theirs || strcmp(ours, theirs) != 0)
			return !ours && !theirs;
	}
}

void config_copy(tinyvm_config *to, const tinyvm_config *from, unsigned flags)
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
	AUTO_CONFIG tinyvm_config kept = {0};
	const struct option_entry *setting;

	/* What `run` has no option for belongs to the sandbox: its image, and changes to its rules.
	 */
	for (size_t i = 0; replace && (setting = option_at(i)); i++) {
		if (setting->option.flags & TINYVM_FOR_RUN && setting != SETTING(from))
			config_remove(stored, setting);
	}
	config_copy(&kept, changes, 0);
	/* A private copy stays that of its own project. */
	if (config_item(stored, SETTING(branch_bases), 0))
		config_remove(&kept, SETTING(project));
	else if (replace)
		config_remove(stored, SETTING(project));
	if (replace)
		config_remove(stored, SETTING(git_excludes));
	config_remove(&kept, SETTING(image));
	config_remove(&kept, SETTING(from));
	config_copy(stored, &kept, 0);
}
