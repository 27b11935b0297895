/* Names the one sandbox that a project keeps, and joins or starts it if it exists. */
#include <string.h>

#include "sandbox/project/project.h"

bool per_project_is_wanted(const tinyvm_config *config)
{
	return config_number(config, SETTING(per_project)) && !config_number(config, SETTING(rm));
}

int per_project_name(tinyvm_config *config, struct error *err)
{
	const char *profile = config_text(config, SETTING(profile));
	AUTO_BUF struct buf name = {0};
	char project[PATH_MAX];

	if (config_text(config, SETTING(name)))
		return 0;
	if (project_directory(config->context, project, err) < 0)
		return -1;
	project_put_label(&name, profile ? profile : "project");
	project_put_suffix(&name, project);
	return name.failed ? error_set(err, ENOMEM, "out of memory")
			   : config_put(config, SETTING(name), (const char *)buf_data(&name), err);
}

tinyvm *tinyvm_open_project(const tinyvm_context *context, struct error *err)
{
	AUTO_RECORD struct record found = {0};
	char project[PATH_MAX];

	if (project_directory(context, project, err) < 0 ||
	    project_find_sandboxes(context, project, &found, err) < 0)
		return NULL;
	const char *name = record_get(&found, "name", 0), *other = record_get(&found, "name", 1);

	if (other)
		error_set(err, ENOTUNIQ,
			  "this directory has more than one sandbox, %s and %s; give a name", name,
			  other);
	else if (!name)
		error_set(err, ENOENT, "this directory has no sandbox of its own; give a name");
	return name && !other ? tinyvm_open_in(context, name, err) : NULL;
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

/* The live project must never cover a private copy, nor stand in for one. */
static int check_kind(const tinyvm *vm, const tinyvm_config *wanted, const tinyvm_config *present,
		      struct error *err)
{
	bool has_copy = config_item(present, SETTING(branch_bases), 0);

	if (has_copy == (bool)config_number(wanted, SETTING(branch)))
		return branch_check_filled(vm, err);
	return error_set(
		err, EEXIST,
		"sandbox '%s' has %s private copy of the repository; %s --branch, or give another name",
		vm->store.name, has_copy ? "a" : "no", has_copy ? "add" : "leave out");
}

/* The old image still works, so nothing here stops the run. */
static void take_up_image(tinyvm *vm, const tinyvm_config *wanted, const tinyvm_config *present,
			  bool is_stopped, struct record *advice)
{
	struct error trouble;

	if (!renewal_is_due(vm, present))
		return;
	error_set(
		&trouble, EBUSY,
		"the image has been rebuilt, and sandbox '%s' takes it up at the first run after it has stopped",
		vm->store.name);
	if (!is_stopped || renewal_carry_out(vm, wanted, present, advice, &trouble) < 0)
		project_advise(advice, &trouble);
}

int per_project_reuse(tinyvm *vm, const tinyvm_config *config, unsigned flags,
		      struct record *advice, struct error *err)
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
	if (check_kind(vm, config, &present, err) < 0)
		return -1;
	list_changes(config, &present, &changes);
	if ((!is_stopped && check_changes(name, state, &changes, config, &present, err) < 0) ||
	    additions_lift_denials(vm, config, &present, err) < 0)
		return -1;
	take_up_image(vm, config, &present, is_stopped, advice);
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
