/* Makes, forks from, describes and deletes snapshots. */
#include <stdio.h>
#include <sys/file.h>
#include <sys/stat.h>

#include "sandbox/client/handle.h"
#include "sandbox/images/base_copies.h"
#include "sandbox/state/saved_machine.h"
#include "sandbox/state/snapshot_store.h"

static int locate(const tinyvm_context *context, const char *name, struct store *store,
		  struct error *err)
{
	*store = (struct store){.is_snapshot = true};
	snprintf(store->name, sizeof(store->name), "%s", name);
	return name_check(name, "snapshot", err) < 0 ? -1 : context_home(context, store->home, err);
}

/* Leaves the draft claimed, even if it could not be filled. */
static int save_to_draft(tinyvm *vm, const char *verb, struct store *draft, struct claim *claim,
			 struct error *err)
{
	char line[NAME_MAX_BYTES + 16];

	if (snapshot_store_draft(&vm->store, draft, claim, err) < 0)
		return -1;
	snprintf(line, sizeof(line), "%s %s\n", verb, draft->name);
	return request_save(vm, line, err);
}

static void clean_up(const struct store *home)
{
	snapshot_store_collect(home, NULL);
	base_collect(home, NULL);
}

int tinyvm_snapshot(tinyvm *vm, const char *name, struct error *err)
{
	struct claim claim = {-1, -1};
	struct store draft;

	if (name_check(name, "snapshot", err) < 0)
		return -1;
	int result = save_to_draft(vm, "SAVE", &draft, &claim, err) < 0
			     ? -1
			     : snapshot_store_publish(&draft, name, err);

	store_release(&claim);
	clean_up(&vm->store);
	return result;
}

static tinyvm *start_clone(const tinyvm *parent, const struct store *draft, const char *name,
			   const tinyvm_config *given, struct error *err)
{
	AUTO_CONFIG tinyvm_config config = {.context = parent->context};

	config_copy(&config, given, 0);
	config_remove(&config, SETTING(from));
	config_append(&config, SETTING(from), draft->name);
	if (config_put(&config, SETTING(name), name, err) < 0)
		return NULL;
	return launch_new(&config, TINYVM_NO_WAIT | TINYVM_OWN_BOOT, err);
}

int snapshot_fork(tinyvm *vm, const char *const *names, size_t count, const tinyvm_config *config,
		  tinyvm **clones, struct error *err)
{
	struct claim claim = {-1, -1};
	struct error ignored;
	struct store draft;
	size_t started = 0, ready = 0;

	for (size_t i = 0; names && i < count; i++) {
		if (names[i] && name_check(names[i], "sandbox", err) < 0)
			return -1;
	}
	int result = save_to_draft(vm, "FORK", &draft, &claim, err);

	while (!result && started < count &&
	       (clones[started] =
			start_clone(vm, &draft, names ? names[started] : NULL, config, err)))
		started++;
	while (started == count && ready < count &&
	       tinyvm_wait(clones[ready], TINYVM_READY, -1, err) > 0)
		ready++;
	while (ready < count && started--) {
		if (tinyvm_kill(clones[started], &ignored) == 0)
			tinyvm_discard(clones[started], &ignored);
		tinyvm_close(clones[started]);
		clones[started] = NULL;
	}
	store_release(&claim);
	clean_up(&vm->store);
	return ready < count ? -1 : result;
}

tinyvm_record *tinyvm_snapshot_list_in(const tinyvm_context *context, struct error *err)
{
	AUTO_RECORD struct record names = {0};
	struct store area = {.is_snapshot = true};

	if (context_home(context, area.home, err) < 0 || store_list(&area, &names, err) < 0)
		return NULL;
	return answer_take(&names, err);
}

static uint64_t stored_bytes(const struct store *store, const char *file)
{
	char path[PATH_MAX];
	struct stat info;

	return stat(store_path(store, file, path), &info) < 0 ? 0 : (uint64_t)info.st_blocks * 512;
}

tinyvm_record *tinyvm_snapshot_inspect_in(const tinyvm_context *context, const char *name,
					  struct error *err)
{
	AUTO_RECORD struct record manifest = {0}, facts = {0};
	AUTO_CONFIG tinyvm_config settings = {0};
	struct store store;
	char path[PATH_MAX];

	if (locate(context, name, &store, err) < 0 ||
	    saved_read(&store, &manifest, &settings, err) < 0)
		return NULL;
	record_add(&facts, RECORD_TEXT, "name", name);
	record_add(&facts, RECORD_TEXT, "path", store_path(&store, "", path));
	record_add(&facts, RECORD_TEXT, "image_path", store_path(&store, STORE_BASE, path));
	record_add(&facts, RECORD_TEXT, "sandbox", record_text(&manifest, "sandbox"));
	record_add_number(&facts, "created", record_number(&manifest, "created"));
	record_add_number(&facts, "memory_bytes", stored_bytes(&store, STORE_MEMORY));
	record_add_number(&facts, "disk_bytes", stored_bytes(&store, STORE_FROZEN));
	record_add_all(&facts, "settings.", record_reader(&settings.values));
	inventory_add_defaults(&facts);
	return answer_take(&facts, err);
}

int tinyvm_snapshot_verify_in(const tinyvm_context *context, const char *name, struct error *err)
{
	AUTO_RECORD struct record manifest = {0};
	AUTO_CONFIG tinyvm_config settings = {0};
	struct store store;
	AUTO_CLOSE int lock_fd =
		locate(context, name, &store, err) < 0 ? -1 : saved_lock(&store, LOCK_SH, err);

	if (lock_fd < 0 || saved_read(&store, &manifest, &settings, err) < 0)
		return -1;
	return saved_check(&store, &manifest, true, err);
}

int tinyvm_snapshot_remove_in(const tinyvm_context *context, const char *name, struct error *err)
{
	struct store store;

	if (locate(context, name, &store, err) < 0 || snapshot_store_withdraw(&store, err) < 0)
		return -1;
	clean_up(&store);
	return 0;
}
