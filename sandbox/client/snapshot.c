/*
 * Makes, lists and deletes snapshots. One is made in a directory whose name starts with a dot, and
 * takes its own name in one step. Such a directory that nobody has locked is debris.
 */
#include <dirent.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/random.h>
#include <sys/stat.h>

#include "sandbox/client/handle.h"
#include "sandbox/state/saved_machine.h"

static int locate(struct store *store, const char *name, struct error *err)
{
	if (value_name(&(struct value){.text = name}, err) < 0)
		return error_prefix(err, "'%.200s' cannot name a snapshot", name);
	*store = (struct store){.is_snapshot = true};
	snprintf(store->name, sizeof(store->name), "%s", name);
	return store_locate(store, err);
}

static int name_at_random(struct store *store, struct error *err)
{
	uint64_t random;

	if (getrandom(&random, sizeof(random), 0) < 0)
		return error_sys(err, "cannot choose a name");
	snprintf(store->name, sizeof(store->name), ".%016" PRIx64, random);
	store->is_snapshot = true;
	return 0;
}

static int is_passing(const struct dirent *entry)
{
	return entry->d_name[0] == '.' && name_is_valid(entry->d_name + 1) &&
	       strlen(entry->d_name) <= NAME_MAX_BYTES;
}

void snapshot_collect(const struct store *home, tinyvm_record *removed)
{
	struct store store = {.is_snapshot = true};
	struct dirent **entries = NULL;
	struct error ignored;
	struct claim claim;
	char path[PATH_MAX];

	memcpy(store.home, home->home, sizeof(store.home));
	int count = scandir(store_path(&store, "", path), &entries, is_passing, NULL);

	for (int i = 0; i < count; free(entries[i++])) {
		snprintf(store.name, sizeof(store.name), "%.*s", NAME_MAX_BYTES,
			 entries[i]->d_name);
		snprintf(path, sizeof(path), STORE_SNAPSHOTS "/%s", store.name);
		if (store_claim(&store, false, &claim, &ignored) == 0 &&
		    store_delete(&store, &claim, &ignored) == 0 && removed)
			record_add(removed, RECORD_ITEM, "removed", path);
	}
	free(entries);
}

/* Leaves the directory claimed, even if it could not be filled. */
static int fill(tinyvm *vm, const char *verb, struct store *passing, struct claim *claim,
		struct error *err)
{
	char line[NAME_MAX_BYTES + 16];
	int result;

	memcpy(passing->home, vm->store.home, sizeof(passing->home));
	snapshot_collect(passing, NULL);
	/* Another collector may take a new directory for debris before it is locked. */
	do {
		result = name_at_random(passing, err) < 0 ? -1
							  : store_claim(passing, true, claim, err);
	} while (result < 0 && err->code == EBUSY);
	snprintf(line, sizeof(line), "%s %s\n", verb, passing->name);
	return result < 0 ? -1 : request_save(vm, line, err);
}

static void clean_up(const struct store *store, struct claim *claim)
{
	store_release(claim);
	snapshot_collect(store, NULL);
	base_collect(store, NULL);
}

/* Whatever had the name is left under the passing one. */
static int publish(const struct store *passing, const char *name, struct error *err)
{
	AUTO_CLOSE int fd = saved_lock(passing, LOCK_EX, err);

	if (fd < 0)
		return -1;
	int result = renameat(fd, passing->name, fd, name);

	if (result < 0 && (errno == ENOTEMPTY || errno == EEXIST))
		result = renameat2(fd, passing->name, fd, name, RENAME_EXCHANGE);
	if (result < 0 && errno == EINVAL)
		return error_set(
			err, ENOTSUP,
			"the file system of %s cannot replace snapshot '%s' in one step; choose another name, `tinyvm snapshot rm` it first, or set TINYVM_HOME to a local directory",
			passing->home, name);
	return result < 0 || fsync(fd) < 0 ? error_sys(err, "cannot store snapshot '%s'", name) : 0;
}

int tinyvm_snapshot(tinyvm *vm, const char *name, struct error *err)
{
	struct claim claim = {-1, -1};
	struct store store;

	if (locate(&store, name, err) < 0)
		return -1;
	int result = fill(vm, "SAVE", &store, &claim, err) < 0 ? -1 : publish(&store, name, err);

	clean_up(&store, &claim);
	return result;
}

static tinyvm *start_clone(const struct store *from, const char *name, const tinyvm_config *given,
			   struct error *err)
{
	tinyvm_config config = {0};

	config_merge(&config, given, 0);
	record_remove(&config.values, "from");
	record_add(&config.values, RECORD_TEXT, "from", from->name);
	tinyvm *clone = tinyvm_config_set(&config, "name", name, err) < 0
				? NULL
				: tinyvm_create(&config, TINYVM_NO_WAIT | TINYVM_OWN_BOOT, err);

	record_clear(&config.values);
	return clone;
}

int tinyvm_fork(tinyvm *vm, const char *const *names, size_t count, const tinyvm_config *config,
		tinyvm **clones, struct error *err)
{
	struct claim claim = {-1, -1};
	struct error ignored;
	struct store store;
	size_t started = 0, ready = 0;
	int result = fill(vm, "FORK", &store, &claim, err);

	while (!result && started < count &&
	       (clones[started] = start_clone(&store, names ? names[started] : NULL, config, err)))
		started++;
	while (started == count && ready < count &&
	       tinyvm_wait(clones[ready], TINYVM_READY, -1, err) > 0)
		ready++;
	while (ready < count && started--) {
		if (tinyvm_kill(clones[started], &ignored) == 0)
			tinyvm_remove(clones[started], &ignored);
		tinyvm_close(clones[started]);
		clones[started] = NULL;
	}
	clean_up(&store, &claim);
	return ready < count ? -1 : result;
}

int snapshot_settings(const struct store *home, const tinyvm_config *given, tinyvm_config *whole,
		      struct error *err)
{
	struct store store = {.is_snapshot = true};
	AUTO_RECORD tinyvm_record manifest = {0};

	memcpy(store.home, home->home, sizeof(store.home));
	snprintf(store.name, sizeof(store.name), "%s", config_text(given, "from"));
	if (saved_read(&store, &manifest, whole, err) < 0)
		return -1;
	return saved_settings_clone(whole, given, err) < 0 ? saved_blame(&store, err) : 0;
}

tinyvm_record *tinyvm_snapshot_list(struct error *err)
{
	AUTO_RECORD tinyvm_record names = {0};
	struct store store = {.is_snapshot = true};

	return inventory_list(&store, &names, err) < 0 ? NULL : record_export(&names, err);
}

static uint64_t stored_bytes(const struct store *store, const char *file)
{
	char path[PATH_MAX];
	struct stat info;

	return stat(store_path(store, file, path), &info) < 0 ? 0 : (uint64_t)info.st_blocks * 512;
}

tinyvm_record *tinyvm_snapshot_inspect(const char *name, struct error *err)
{
	AUTO_RECORD tinyvm_record manifest = {0}, facts = {0};
	tinyvm_config settings = {0};
	struct store store;
	char path[PATH_MAX];
	int result =
		locate(&store, name, err) < 0 ? -1 : saved_read(&store, &manifest, &settings, err);

	if (!result) {
		record_add(&facts, RECORD_TEXT, "name", name);
		record_add(&facts, RECORD_TEXT, "path", store_path(&store, "", path));
		record_add(&facts, RECORD_TEXT, "sandbox", record_text(&manifest, "sandbox"));
		record_add_number(&facts, "created", record_number(&manifest, "created"));
		record_add_number(&facts, "memory_bytes", stored_bytes(&store, STORE_MEMORY));
		record_add_number(&facts, "disk_bytes", stored_bytes(&store, STORE_FROZEN));
		record_add_all(&facts, "settings.", record_reader(&settings.values));
		inventory_add_defaults(&facts);
	}
	record_clear(&settings.values);
	return result < 0 ? NULL : record_export(&facts, err);
}

int tinyvm_snapshot_verify(const char *name, struct error *err)
{
	AUTO_RECORD tinyvm_record manifest = {0};
	tinyvm_config settings = {0};
	struct store store;
	AUTO_CLOSE int lock_fd =
		locate(&store, name, err) < 0 ? -1 : saved_lock(&store, LOCK_SH, err);
	int result = lock_fd < 0 ? -1 : saved_read(&store, &manifest, &settings, err);

	record_clear(&settings.values);
	return result < 0 ? -1 : saved_check(&store, &manifest, true, err);
}

int tinyvm_snapshot_remove(const char *name, struct error *err)
{
	struct store store;
	AUTO_CLOSE int fd = locate(&store, name, err) < 0 ? -1 : saved_lock(&store, LOCK_EX, err);

	if (fd < 0 || name_at_random(&store, err) < 0)
		return -1;
	if (renameat(fd, name, fd, store.name) < 0 || fsync(fd) < 0)
		return errno == ENOENT ? error_set(err, ENOENT, SAVED_NO_SNAPSHOT, name)
				       : error_sys(err, "cannot delete snapshot '%s'", name);
	close_fd(&fd);
	clean_up(&store, &(struct claim){-1, -1});
	return 0;
}
