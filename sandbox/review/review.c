/* The public calls, which choose between a live project and a private copy. */
#include "sandbox/review/review.h"

#include "common/write_signals.h"

static int read_spec(tinyvm *vm, struct spec *spec, struct error *err)
{
	AUTO_RECORD struct record facts = {0};
	AUTO_CONFIG tinyvm_config settings = {0};

	if (inventory_describe(vm, &facts, err) < 0)
		return -1;
	record_add_group(&settings.values, &facts, "settings.");
	return spec_parse(spec, &settings, err);
}

static int check_has_checkpoints(const tinyvm *vm, const struct spec *spec, struct error *err)
{
	if (spec->project && store_has(&vm->store, STORE_CHECKPOINTS))
		return 0;
	return error_set(
		err, ENODATA,
		"sandbox '%s' has no checkpoint; only a sandbox that is kept, and has a --workspace, gets one",
		vm->store.name);
}

int tinyvm_diff(tinyvm *vm, unsigned runs, unsigned flags, tinyvm_difference_fn *each,
		void *context, int patch_fd, struct error *err)
{
	AUTO_WRITE_SIGNALS sigset_t held = write_signals_hold();
	struct listener listener = {each, context};
	AUTO_SPEC struct spec spec = {0};

	if (read_spec(vm, &spec, err) < 0)
		return -1;
	if (spec.branch_bases.count)
		return branch_diff(vm, &spec, &listener, patch_fd, err);
	return check_has_checkpoints(vm, &spec, err)
		       ?: live_diff(vm, &spec, runs, flags, &listener, patch_fd, err);
}

int tinyvm_undo(tinyvm *vm, unsigned runs, unsigned flags, tinyvm_difference_fn *each,
		void *context, struct error *err)
{
	AUTO_WRITE_SIGNALS sigset_t held = write_signals_hold();
	const char *name = vm->store.name;
	AUTO_SPEC struct spec spec = {0};
	struct claim claim;

	if (read_spec(vm, &spec, err) < 0)
		return -1;
	if (spec.branch_bases.count)
		return error_set(
			err, ENODATA,
			"sandbox '%s' works on a private copy, so the project has nothing to undo",
			name);
	if (check_has_checkpoints(vm, &spec, err) < 0)
		return -1;
	if (store_claim_as(&vm->store, HELD_BRIEFLY, &claim, err) < 0) {
		if (err->code != EBUSY || store_is_lent(&vm->store))
			return -1;
		error_set(
			err, EBUSY,
			"sandbox '%s' is running, and could change the files again; stop it first",
			name);
		return error_for_command(err, "`tinyvm stop %s` first", name);
	}
	AUTO_CHANGES struct changes *changes = changes_load(vm, &spec, runs, err);
	int result = changes ? undo_changes(changes, claim.dir_fd, &spec, flags,
					    &(struct listener){each, context}, err)
			     : -1;

	store_release(&claim);
	return result;
}

tinyvm_record *tinyvm_pull(tinyvm *vm, struct error *err)
{
	AUTO_RECORD struct record pulled = {0};
	AUTO_SPEC struct spec spec = {0};

	if (read_spec(vm, &spec, err) < 0)
		return NULL;
	if (spec.branch_bases.count)
		return pull_work(vm, &spec, &pulled, err) < 0 ? NULL : answer_take(&pulled, err);
	error_set(
		err, ENODATA,
		"sandbox '%s' has no private copy to pull from; one that is run with --branch has",
		vm->store.name);
	return NULL;
}

int tinyvm_remove(tinyvm *vm, struct error *err)
{
	AUTO_CONFIG tinyvm_config stored = {0};
	AUTO_SPEC struct spec spec = {0};

	/* One that is running is refused anyway, and a damaged one has to be removable. */
	if (!store_is_locked(&vm->store) &&
	    store_read_record(&vm->store, STORE_SETTINGS, &stored.values, err) == 0 &&
	    spec_parse(&spec, &stored, err) == 0 && spec.branch_bases.count &&
	    pull_check_done(vm, &spec, err) < 0)
		return -1;
	return tinyvm_discard(vm, err);
}
