/* Names the one sandbox that a directory keeps, and joins or starts it if it exists. */
#include <string.h>

#include "sandbox/project/project.h"

#define MAX_LABEL_BYTES 20

static void put_label(struct buf *name, const char *text)
{
	for (size_t i = 0; i < MAX_LABEL_BYTES && text[i]; i++)
		buf_printf(name, "%c", name_is_valid((char[]){'a', text[i], '\0'}) ? text[i] : '_');
}

bool per_project_is_wanted(const tinyvm_config *config)
{
	return config_number(config, SETTING(per_project)) && !config_number(config, SETTING(rm));
}

/* A sandbox's name is its profile's, and then this. */
static int put_suffix(struct buf *name, const tinyvm_context *context, struct error *err)
{
	char directory[PATH_MAX];

	if (context_directory(context, directory, err) < 0)
		return -1;
	buf_printf(name, "-");
	put_label(name, basename(directory));
	buf_printf(name, "-%010" PRIx64, text_hash(directory) >> 24);
	return name->failed ? error_set(err, ENOMEM, "out of memory") : 0;
}

int per_project_name(tinyvm_config *config, struct error *err)
{
	const char *profile = config_text(config, SETTING(profile));
	AUTO_BUF struct buf name = {0};

	if (config_text(config, SETTING(name)))
		return 0;
	put_label(&name, profile ? profile : "project");
	if (put_suffix(&name, config->context, err) < 0)
		return -1;
	return config_put(config, SETTING(name), (const char *)buf_data(&name), err);
}

static const char *find_by_suffix(const tinyvm_record *names, const char *suffix, struct error *err)
{
	const char *name, *found = NULL;

	for (size_t i = 0; (name = tinyvm_record_get(names, "name", i)); i++) {
		if (strlen(name) <= strlen(suffix) ||
		    strcmp(name + strlen(name) - strlen(suffix), suffix) != 0)
			continue;
		if (found) {
			error_set(
				err, ENOTUNIQ,
				"this directory has more than one sandbox, %s and %s; give a name",
				found, name);
			return NULL;
		}
		found = name;
	}
	if (!found)
		error_set(err, ENOENT, "this directory has no sandbox of its own; give a name");
	return found;
}

tinyvm *tinyvm_open_project(const tinyvm_context *context, struct error *err)
{
	AUTO_BUF struct buf suffix = {0};
	tinyvm_record *names =
		put_suffix(&suffix, context, err) < 0 ? NULL : tinyvm_list_in(context, err);
	const char *name =
		names ? find_by_suffix(names, (const char *)buf_data(&suffix), err) : NULL;
	tinyvm *vm = name ? tinyvm_open_in(context, name, err) : NULL;

	tinyvm_record_free(names);
	return vm;
}

/*
 * Of the sandbox's own settings; each command brings its user, directory and environment. What
 * "secret-if-set" does shows in "secret".
 */
static void list_changes(const tinyvm_config *wanted, const tinyvm_config *present,
			 struct record *changes)
{
	const unsigned own = TINYVM_STORED | TINYVM_FOR_RUN;
	const struct option_entry *setting;

	for (size_t i = 0; (setting = option_at(i)); i++) {
		if ((setting->option.flags & (own | TINYVM_FOR_EXEC)) == own &&
		    setting != SETTING(secrets_if_set) && !config_same(wanted, present, setting))
			record_add(changes, RECORD_ITEM, "changed", setting->option.name);
	}
}

static int refuse_other_image(const char *name, const tinyvm_config *present, struct error *err)
{
	error_set(
		err, EEXIST,
		"this directory's sandbox %s differs in its image, which was %s; add --rm for a throwaway, or remove it to begin again",
		name, record_text(&present->values, SETTING(image)->option.name));
	return error_for_command(err, "add --rm for a throwaway, or `tinyvm rm %s` to begin again",
				 name);
}

/* For a sandbox that is not stopped: refuses the changes that would need a new start. */
static int check_changes(const char *name, const char *state, const struct record *changes,
			 const tinyvm_config *wanted, const tinyvm_config *present,
			 struct error *err)
{
	AUTO_BUF struct buf options = {0};
	struct record_entry entry;

	for (struct reader all = record_reader(changes); record_next(&all, &entry);) {
		if (!additions_cover(wanted, present, option_find(entry.value)))
			buf_printf(&options, "%s--%s", buf_size(&options) ? ", " : "", entry.value);
	}
	if (!buf_size(&options) && !options.failed)
		return 0;
	return error_set(
		err, EBUSY,
		"this directory's sandbox %s is %s, and differs in %s; stop it first, or add --rm for a throwaway",
		name, state, options.failed ? "its settings" : (const char *)buf_data(&options));
}

int per_project_reuse(tinyvm *vm, const tinyvm_config *config, unsigned flags, struct error *err)
{
	AUTO_RECORD struct record facts = {0}, changes = {0};
	AUTO_CONFIG tinyvm_config present = {0};

	if (inventory_describe(vm, &facts, err) < 0)
		return err->code == ENOENT ? 0 : -1;
	const char *name = tinyvm_name(vm), *state = record_text(&facts, "state");
	bool is_stopped = !strcmp(state, "stopped");

	if (is_stopped && *record_text(&facts, "held_by"))
		return store_report_held(&vm->store, store_holder(&vm->store), err);
	/* Its settings are known once it is prepared, and asking for news waits for that. */
	if (*record_text(&facts, "held_by"))
		return tinyvm_wait(vm, TINYVM_ENDED, 0, err) < 0 && err->code != ENOENT ? -1 : 0;
	if (!strcmp(state, "stopping"))
		return tinyvm_wait(vm, TINYVM_ENDED, -1, err) < 0 && err->code != ENOENT ? -1 : 0;
	record_add_group(&present.values, &facts, "settings.");
	if (config_text(config, SETTING(image)) && !config_same(config, &present, SETTING(image)))
		return refuse_other_image(name, &present, err);
	list_changes(config, &present, &changes);
	if ((!is_stopped && check_changes(name, state, &changes, config, &present, err) < 0) ||
	    additions_lift_denials(vm, config, &present, err) < 0)
		return -1;
	if (!is_stopped && strcmp(state, "hibernated") != 0) {
		unsigned run;

		vm->origin = TINYVM_JOINED;
		if (run_join(vm, &run, err) < 0 ||
		    additions_apply(vm, config, &present, &facts, err) < 0)
			return -1;
		return flags & TINYVM_NO_WAIT ? 1 : tinyvm_wait(vm, TINYVM_READY, -1, err);
	}
	if (launch_again(vm, config, flags | TINYVM_REPLACE_SETTINGS, err) < 0)
		return err->code == EBUSY ? 0 : -1;
	vm->origin = TINYVM_REUSED;
	record_add_all(&vm->facts, "", record_reader(&changes));
	return 1;
}
