/* The public calls that start sandboxes. Each resolves its settings first, as tinyvm(1) would. */
#include "sandbox/project/project.h"

#define PER_PROJECT_TRIES 5

/* What only a sandbox that is being created needs. Some of it is slow to find. */
static int complete_new(tinyvm_config *config, struct record *advice, struct error *err)
{
	if (remembered_inherit(config, err) < 0 ||
	    (config_number(config, SETTING(branch)) && branch_add_bases(config, err) < 0))
		return -1;
	return config_number(config, SETTING(allow_mirrors))
		       ? mirrors_add_hosts(config, advice, err)
		       : 0;
}

static int fill_if_branch(tinyvm *vm, const tinyvm_config *config, struct error *err)
{
	AUTO_SPEC struct spec spec = {0};
	struct error ignored;

	if (!config_number(config, SETTING(branch)) ||
	    (spec_parse(&spec, config, err) == 0 && tinyvm_wait(vm, TINYVM_READY, -1, err) > 0 &&
	     branch_fill(vm, &spec, err) == 0))
		return 0;
	if (tinyvm_kill(vm, &ignored) == 0)
		tinyvm_discard(vm, &ignored);
	return -1;
}

static tinyvm *create(const tinyvm_config *resolved, unsigned flags, struct record *advice,
		      struct error *err)
{
	AUTO_CONFIG tinyvm_config config = {0};

	if (config_duplicate(&config, resolved, err) < 0 ||
	    complete_new(&config, advice, err) < 0 ||
	    (config_number(&config, SETTING(allow_mirrors)) &&
	     mirrors_add_images(&config, SETTING(added_allow), err) < 0))
		return NULL;
	AUTO_HANDLE tinyvm *vm = launch_new(&config, flags, err);

	return vm && fill_if_branch(vm, &config, err) == 0 ? handle_take(&vm) : NULL;
}

/* The command may well work without these, so a failure is only advice. */
static void furnish(tinyvm *vm, const tinyvm_config *config, struct record *advice)
{
	AUTO_SPEC struct spec spec = {0};
	struct error failure;

	if (spec_parse(&spec, config, &failure) < 0 || (!spec.shared_login && !spec.set_up) ||
	    tinyvm_wait(vm, TINYVM_READY, -1, &failure) < 0)
		return;
	if ((spec.shared_login && login_copy_files(vm, &spec, &failure) < 0) ||
	    (spec.set_up &&
	     guest_script_run(vm, &(struct guest_script){"set-up", spec.set_up, NULL, NULL}, NULL,
			      &failure) < 0))
		project_advise(advice, &failure);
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
			int result = per_project_reuse(vm, config, flags, advice, err);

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
	const struct option_entry *const of_shares[] = {SETTING(hide), SETTING(shadow),
							SETTING(protect), SETTING(unprotect)};

	for (size_t i = 0;
	     !spec->shares.count && !spec->from && !spec->branch && i < ARRAY_SIZE(of_shares);
	     i++) {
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
	if (spec.branch && spec.from)
		return error_set(err, EINVAL,
				 "a clone has its snapshot's files; leave out --branch");
	if ((spec.allow_packages && mirrors_add_images(resolved, SETTING(allow), err) < 0) ||
	    (spec.branch && branch_name(resolved, err) < 0))
		return -1;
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
	else if (vm)
		furnish(vm, &resolved, &advice);
	remember(vm, &resolved, &advice);
	return with_advice(vm, &advice);
}

tinyvm *tinyvm_create_stopped(const tinyvm_config *config, struct error *err)
{
	AUTO_CONFIG tinyvm_config resolved = {0};
	AUTO_RECORD struct record advice = {0};

	if (config_number(config, SETTING(branch))) {
		error_set(
			err, EINVAL,
			"it takes a running guest to receive a private copy; create it, and then stop it");
		return NULL;
	}
	if (prepare(&resolved, config, &advice, err) < 0 ||
	    complete_new(&resolved, &advice, err) < 0)
		return NULL;
	/* It takes KVM to ask the image, which this call can do without. */
	if (config_number(&resolved, SETTING(allow_mirrors)) &&
	    mirrors_add_images(&resolved, SETTING(added_allow), err) < 0)
		project_advise(&advice, err);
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
