/* The public calls that start sandboxes. Each resolves its settings first, as tinyvm(1) would. */
#include "sandbox/project/project.h"

#define PER_PROJECT_TRIES 5

/* Mirrors are slow to find, so they are added only to a sandbox that is being created. */
static int add_mirrors_if_wanted(tinyvm_config *config, struct record *advice, struct error *err)
{
	return config_number(config, SETTING(allow_mirrors))
		       ? host_tools_add_mirrors(config, advice, err)
		       : 0;
}

static tinyvm *create(const tinyvm_config *resolved, unsigned flags, struct record *advice,
		      struct error *err)
{
	AUTO_CONFIG tinyvm_config config = {0};

	if (config_duplicate(&config, resolved, err) < 0 ||
	    add_mirrors_if_wanted(&config, advice, err) < 0)
		return NULL;
	return launch_new(&config, flags, err);
}

static tinyvm *reuse_or_create(const tinyvm_config *config, unsigned flags, struct record *advice,
			       struct error *err)
{
	/* Another run in this directory may be creating, starting or stopping the sandbox just now.
	 */
	for (int tries = 0; tries < PER_PROJECT_TRIES; tries++) {
		AUTO_HANDLE tinyvm *vm =
			tinyvm_open_in(config->context, config_text(config, SETTING(name)), err);

		if (vm) {
			int result = per_project_reuse(vm, config, flags, err);

			if (result)
				return result > 0 ? handle_take(&vm) : NULL;
		} else if (err->code != ENOENT || (vm = create(config, flags, advice, err)) ||
			   err->code != EEXIST) {
			return handle_take(&vm);
		}
	}
	error_set(err, EBUSY, "this directory's sandbox keeps starting and stopping; try again");
	return NULL;
}

static void advise_no_effect(struct record *advice, const struct option_entry *setting,
			     const char *when)
{
	struct error warning;

	error_set(&warning, EINVAL, "--%s has no effect %s", setting->option.name, when);
	project_advise(advice, &warning);
}

/* A clone has its snapshot's shares. */
static void check_effects(const struct spec *spec, struct record *advice)
{
	const struct option_entry *const of_shares[] = {SETTING(hide), SETTING(protect),
							SETTING(unprotect)};

	for (size_t i = 0; !spec->shares.count && !spec->from && i < ARRAY_SIZE(of_shares); i++) {
		if (spec_has(spec, of_shares[i]))
			advise_no_effect(advice, of_shares[i], "without a --share");
	}
}

static void check_effects_on_joined(const tinyvm_config *config, struct record *advice)
{
	const struct option_entry *const of_a_boot[] = {SETTING(console), SETTING(cgroup),
							SETTING(timeline)};

	for (size_t i = 0; i < ARRAY_SIZE(of_a_boot); i++) {
		if (config_text(config, of_a_boot[i]))
			advise_no_effect(advice, of_a_boot[i],
					 "on a sandbox that is running already");
	}
}

static int prepare(tinyvm_config *resolved, const tinyvm_config *config, struct record *advice,
		   struct error *err)
{
	AUTO_SPEC struct spec spec = {0};

	if (resolve_copy(resolved, config, err) < 0 || spec_parse(&spec, resolved, err) < 0)
		return -1;
	workspace_check_worktrees(spec.shares, advice);
	check_effects(&spec, advice);
	return per_project_is_wanted(resolved) ? per_project_name(resolved, err) : 0;
}

/* The sandbox is there by now, so a failure to remember is only advice. */
static void remember(tinyvm *vm, const tinyvm_config *config, struct record *advice)
{
	struct error failure;

	if (vm && per_project_is_wanted(config) &&
	    remembered_store(&vm->store, config, &failure) < 0) {
		error_prefix(&failure, "the next run will not remember this run's options");
		project_advise(advice, &failure);
	}
}

static tinyvm *with_advice(tinyvm *vm, const struct record *advice)
{
	if (vm)
		record_add_all(&vm->warnings, "", record_reader(advice));
	return vm;
}

tinyvm *tinyvm_create(const tinyvm_config *config, unsigned flags, struct error *err)
{
	AUTO_CONFIG tinyvm_config resolved = {0};
	AUTO_RECORD struct record advice = {0};

	if (flags & TINYVM_BARE)
		return launch_new(config, flags, err);
	if (prepare(&resolved, config, &advice, err) < 0)
		return NULL;
	tinyvm *vm = per_project_is_wanted(&resolved)
			     ? reuse_or_create(&resolved, flags, &advice, err)
			     : create(&resolved, flags, &advice, err);

	if (vm && vm->origin == TINYVM_JOINED)
		check_effects_on_joined(&resolved, &advice);
	remember(vm, &resolved, &advice);
	return with_advice(vm, &advice);
}

tinyvm *tinyvm_create_stopped(const tinyvm_config *config, struct error *err)
{
	AUTO_CONFIG tinyvm_config resolved = {0};
	AUTO_RECORD struct record advice = {0};

	if (prepare(&resolved, config, &advice, err) < 0 ||
	    add_mirrors_if_wanted(&resolved, &advice, err) < 0)
		return NULL;
	tinyvm *vm = launch_new_stopped(&resolved, err);

	remember(vm, &resolved, &advice);
	return with_advice(vm, &advice);
}

int tinyvm_start(tinyvm *vm, const tinyvm_config *changes, unsigned flags, struct error *err)
{
	AUTO_CONFIG tinyvm_config resolved = {0};

	return resolve_copy(&resolved, changes, err) < 0 ? -1
							 : launch_again(vm, &resolved, flags, err);
}

int tinyvm_fork(tinyvm *vm, const char *const *names, size_t count, const tinyvm_config *config,
		tinyvm **clones, struct error *err)
{
	AUTO_CONFIG tinyvm_config resolved = {0};

	if (resolve_copy(&resolved, config, err) < 0)
		return -1;
	return snapshot_fork(vm, names, count, &resolved, clones, err);
}
