/*
 * Carries options from one run of a project's sandbox to the next, so that leaving one out never
 * gives the guest more than it had.
 *
 * Limits, such as "hide", are taken from the stored settings, wherever they came from. What grants
 * access comes back only if the user chose it: a rule that is taken out of a profile has to go. The
 * stored settings do not tell the two apart, so the user's choices are a record of their own.
 */
#include <fcntl.h>
#include <string.h>
#include <sys/file.h>

#include "sandbox/project/project.h"
#include "sandbox/settings/profile.h"
#include "sandbox/settings/rules.h"
#include "sandbox/settings/share_links.h"

/* In the choices, a key under which the user has emptied a profile's list. */
#define CLEARED_KEY "cleared"

struct last_run {
	tinyvm_config settings;
	struct record choices;
	bool is_anothers; /* the project's own sandbox, from which a private copy takes after */
};

static int read_if_there(const struct store *store, const char *file, struct record *record,
			 struct error *err)
{
	return store_read_record(store, file, record, err) < 0 && err->code != ENOENT ? -1 : 0;
}

static tinyvm *open_sandbox(const tinyvm_config *config, bool by_given_name, struct error *err)
{
	AUTO_CONFIG tinyvm_config named = {0};

	if (config_duplicate(&named, config, err) < 0)
		return NULL;
	if (!by_given_name)
		config_remove(&named, SETTING(name));
	return per_project_name(&named, err) < 0
		       ? NULL
		       : tinyvm_open_in(config->context, config_text(&named, SETTING(name)), err);
}

/* Leaves `last` empty if the project has no sandbox. */
static int read_last_run(const tinyvm_config *config, struct last_run *last, struct error *err)
{
	bool is_branch = config_number(config, SETTING(branch));
	AUTO_HANDLE tinyvm *vm = open_sandbox(config, true, err);

	last->is_anothers = is_branch && (!vm || !config_text(config, SETTING(name)));
	if (!vm && err->code == ENOENT && is_branch)
		vm = open_sandbox(config, false, err);
	if (!vm)
		return err->code == ENOENT ? 0 : -1;
	if (read_if_there(&vm->store, STORE_SETTINGS, &last->settings.values, err) < 0)
		return -1;
	return read_if_there(&vm->store, STORE_CHOICES, &last->choices, err);
}

static bool is_given(const tinyvm_config *own, const struct option_entry *setting)
{
	return config_item(own, setting, 0) || config_was_cleared(own, setting);
}

/* Whether one of the user's "publish" has the same port, on the host or in the guest. */
static bool is_port_given(const tinyvm_config *own, const char *text)
{
	struct publication old, new;
	struct error ignored;
	const char *given;

	for (size_t i = 0; (given = config_item(own, SETTING(publish), i)); i++) {
		if (publication_parse(text, &old, &ignored) == 0 &&
		    publication_parse(given, &new, &ignored) == 0 &&
		    (old.guest_port == new.guest_port ||
		     (old.host_port && old.host_port == new.host_port)))
			return true;
	}
	return false;
}

/* Puts back a network that was off, or an allow-list. */
static int recall_network(tinyvm_config *recalled, const tinyvm_config *last,
			  const tinyvm_config *own, struct error *err)
{
	if (is_given(own, SETTING(net)) || is_given(own, SETTING(allow_list)))
		return 0;
	if (!strcmp(config_text(last, SETTING(net)), "none"))
		return config_put(recalled, SETTING(net), "none", err);
	if (config_number(last, SETTING(allow_list)))
		return config_put(recalled, SETTING(allow_list), "true", err);
	return 0;
}

/* Call it after recall_network. A rule that has been denied since stays away. */
static int recall_choices(tinyvm_config *recalled, const struct last_run *last,
			  const tinyvm_config *own, struct error *err)
{
	bool has_list = config_number(recalled, SETTING(allow_list)) ||
			config_number(own, SETTING(allow_list));
	AUTO_RECORD struct record in_force = {0};
	struct record_entry entry;

	rules_list(&last->settings, &in_force);
	for (struct reader all = record_reader(&last->choices); record_next(&all, &entry);) {
		bool clears = !strcmp(entry.key, CLEARED_KEY);
		const struct option_entry *setting =
			option_require(clears ? entry.value : entry.key, err);
		const char *text = clears ? "" : entry.value;

		if (!setting)
			return -1;
		if (config_has_item(own, setting, text) ||
		    (setting == SETTING(allow) &&
		     !(has_list && (clears || rules_include(&in_force, text)))) ||
		    (setting == SETTING(publish) &&
		     (last->is_anothers || is_port_given(own, text))) ||
		    (setting == SETTING(secrets) && !clears))
			continue;
		if (config_put(recalled, setting, text, err) < 0)
			return -1;
	}
	return 0;
}

static void note_items(struct record *choices, const tinyvm_config *config,
		       const struct option_entry *setting)
{
	const char *text;

	for (size_t i = 0; (text = config_item(config, setting, i)); i++)
		record_add(choices, RECORD_ITEM, setting->option.name, text);
}

/* The lists that were emptied come first, since reading them back empties them again. */
static void note_choices(struct record *choices, const tinyvm_config *own)
{
	const struct option_entry *const grants[] = {
		SETTING(allow),	    SETTING(publish),	     SETTING(host_ports),
		SETTING(secrets),   SETTING(secrets_if_set), SETTING(shares),
		SETTING(unprotect), SETTING(disks),	     SETTING(endpoints)};
	const struct option_entry *const switches[] = {SETTING(workspace), SETTING(git_identity)};

	for (size_t i = 0; i < ARRAY_SIZE(grants); i++) {
		if (config_was_cleared(own, grants[i]))
			record_add(choices, RECORD_ITEM, CLEARED_KEY, grants[i]->option.name);
	}
	for (size_t i = 0; i < ARRAY_SIZE(switches); i++) {
		if (is_given(own, switches[i]) && !config_number(own, switches[i]))
			record_add_switch(choices, switches[i]->option.name, false);
	}
	if (config_number(own, SETTING(shared_login)))
		record_add_switch(choices, SETTING(shared_login)->option.name, true);
	note_items(choices, own, SETTING(allow));
	note_items(choices, own, SETTING(publish));
	note_items(choices, own, SETTING(secrets));
}

const char *remembered_binding(const struct record *record, const char *binding)
{
	const char *other;

	for (size_t i = 0; (other = record_get(record, SETTING(secrets)->option.name, i)); i++) {
		if (!strncmp(other, binding, strcspn(binding, "@") + 1))
			return other;
	}
	return NULL;
}

/* A secret is not given again unasked, but a "secret-if-set" of its name goes to its hosts. */
static void keep_bindings(struct record *choices, const struct record *last,
			  const tinyvm_config *own)
{
	const char *key = SETTING(secrets)->option.name, *binding;

	for (size_t i = 0; (binding = record_get(last, key, i)); i++) {
		if (!remembered_binding(&own->values, binding))
			record_add(choices, RECORD_ITEM, key, binding);
	}
}

/* The stored patterns come first, so that a run which adds none has the same list. */
static void keep_patterns(tinyvm_config *config, const tinyvm_config *last,
			  const struct option_entry *setting)
{
	AUTO_CONFIG tinyvm_config given = {0};
	const char *pattern;

	if (config_was_cleared(config, setting))
		return;
	note_items(&given.values, config, setting);
	config->values.entries.failed |= given.values.entries.failed;
	config_remove(config, setting);
	note_items(&config->values, last, setting);
	for (size_t i = 0; (pattern = config_item(&given, setting, i)); i++) {
		if (!config_has_item(last, setting, pattern))
			config_append(config, setting, pattern);
	}
}

static void keep_limits(tinyvm_config *config, const tinyvm_config *last)
{
	const struct option_entry *const limits[] = {
		SETTING(lifetime_ms), SETTING(disk_quota_bytes), SETTING(disk_rate),
		SETTING(disk_iops),   SETTING(net_rate),	 SETTING(cpu_percent)};

	for (size_t i = 0; i < ARRAY_SIZE(limits); i++) {
		if (!is_given(config, limits[i]) && config_item(last, limits[i], 0))
			config_append(config, limits[i], config_item(last, limits[i], 0));
	}
}

static int apply(tinyvm_config *config, const struct last_run *last, const tinyvm_config *own,
		 const char *program, struct error *err)
{
	AUTO_CONFIG tinyvm_config recalled = {.context = own->context, .progress = own->progress};
	AUTO_RECORD struct record choices = {0};

	if (recall_network(&recalled, &last->settings, own, err) < 0 ||
	    recall_choices(&recalled, last, own, err) < 0 ||
	    tinyvm_config_merge(&recalled, own, err) < 0)
		return -1;
	keep_limits(&recalled, &last->settings);
	note_choices(&choices, &recalled);
	keep_bindings(&choices, &last->choices, own);
	if (profile_apply(&recalled, program, err) < 0)
		return -1;
	keep_patterns(&recalled, &last->settings, SETTING(hide));
	keep_patterns(&recalled, &last->settings, SETTING(shadow));
	keep_patterns(&recalled, &last->settings, SETTING(protect));
	keep_patterns(&recalled, &last->settings, SETTING(labels));
	record_add_all(&recalled.choices, "", record_reader(&choices));
	if (choices.entries.failed || recalled.values.entries.failed)
		return error_set(err, ENOMEM, "out of memory");
	config_clear(config);
	return config_duplicate(config, &recalled, err);
}

int remembered_apply(tinyvm_config *config, const tinyvm_config *own, const char *program,
		     struct error *err)
{
	struct last_run last = {0};
	int result = config_number(config, SETTING(forget)) ? 0 : read_last_run(config, &last, err);

	if (result == 0)
		result = apply(config, &last, own, program, err);
	config_clear(&last.settings);
	record_clear(&last.choices);
	return result;
}

static void inherit_from(tinyvm_config *config, const char *project, const struct store *store)
{
	const struct option_entry *const limits[] = {SETTING(hide), SETTING(shadow),
						     SETTING(protect)};
	AUTO_CONFIG tinyvm_config other = {0};
	char directory[PATH_MAX];
	const char *pattern;

	/* Also of a project around it or within it: a guest can make a directory look like one. */
	if (store_read_record(store, STORE_SETTINGS, &other.values, &(struct error){0}) < 0 ||
	    !inventory_find_project(&other, directory) ||
	    !(path_beneath(directory, project) || path_beneath(project, directory)))
		return;
	for (size_t i = 0; i < ARRAY_SIZE(limits); i++) {
		for (size_t j = 0; !config_was_cleared(config, limits[i]) &&
				   (pattern = config_item(&other, limits[i], j));
		     j++) {
			if (!config_has_item(config, limits[i], pattern))
				config_append(config, limits[i], pattern);
		}
	}
}

int remembered_inherit(tinyvm_config *config, struct error *err)
{
	AUTO_RECORD struct record names = {0};
	struct record_entry entry;
	struct store home = {0};
	char project[PATH_MAX];

	if (config_number(config, SETTING(forget)) || !inventory_find_project(config, project) ||
	    !config_text(config, SETTING(project)))
		return 0;
	if (context_home(config->context, home.home, err) < 0 || store_list(&home, &names, err) < 0)
		return -1;
	for (struct reader all = record_reader(&names); record_next(&all, &entry);) {
		struct store store = store_sibling(&home, entry.value, false);

		inherit_from(config, project, &store);
	}
	return config->values.entries.failed ? error_set(err, ENOMEM, "out of memory") : 0;
}

static bool is_same_record(const struct record *a, const struct record *b)
{
	size_t size_bytes = buf_size(&a->entries);

	return size_bytes == buf_size(&b->entries) &&
	       (!size_bytes || !memcmp(buf_data(&a->entries), buf_data(&b->entries), size_bytes));
}

int remembered_store(const struct store *store, const tinyvm_config *config, struct error *err)
{
	AUTO_RECORD struct record stored = {0};

	if (read_if_there(store, STORE_CHOICES, &stored, err) == 0 &&
	    is_same_record(&stored, &config->choices))
		return 0;
	AUTO_CLOSE int dir_fd = store_open(store, err);

	if (dir_fd < 0)
		return -1;
	/* The sandbox's own lock is its keeper's. This one keeps two runs that join it apart. */
	flock(dir_fd, LOCK_EX);
	return store_write_record(dir_fd, STORE_CHOICES, &config->choices, err);
}
