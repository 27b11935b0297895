/* Makes, names and deletes the snapshots' directories. */
#include "sandbox/state/snapshot_store.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/random.h>

#include "sandbox/state/saved_machine.h"

static int name_draft(const struct store *home, struct store *draft, struct error *err)
{
	char name[NAME_MAX_BYTES];
	uint64_t random;

	if (getrandom(&random, sizeof(random), 0) < 0)
		return error_sys(err, "cannot choose a name");
	snprintf(name, sizeof(name), ".%016" PRIx64, random);
	*draft = store_sibling(home, name, true);
	return 0;
}

static int is_draft(const struct dirent *entry)
{
	return entry->d_name[0] == '.' && name_is_valid(entry->d_name + 1) &&
	       strlen(entry->d_name) <= NAME_MAX_BYTES;
}

void snapshot_store_collect(const struct store *home, struct record *removed)
{
	struct store top = store_sibling(home, "", true);
	struct dirent **entries = NULL;
	struct error ignored;
	struct claim claim;
	char path[PATH_MAX];
	int count = scandir(store_path(&top, "", path), &entries, is_draft, NULL);

	for (int i = 0; i < count; free(entries[i++])) {
		struct store draft = store_sibling(home, entries[i]->d_name, true);

		snprintf(path, sizeof(path), STORE_SNAPSHOTS "/%s", draft.name);
		if (store_claim(&draft, false, &claim, &ignored) == 0 &&
		    store_delete(&draft, &claim, &ignored) == 0 && removed)
			record_add(removed, RECORD_ITEM, "removed", path);
	}
	free(entries);
}

int snapshot_store_draft(const struct store *home, struct store *draft, struct claim *claim,
			 struct error *err)
{
	snapshot_store_collect(home, NULL);
	for (;;) {
		if (name_draft(home, draft, err) < 0)
			return -1;
		int result = store_claim(draft, true, claim, err);

		/* Another collector may take a new directory for debris before it is locked. */
		if (!result || err->code != EBUSY)
			return result;
	}
}

int snapshot_store_publish(const struct store *draft, const char *name, struct error *err)
{
	AUTO_CLOSE int fd = saved_lock(draft, LOCK_EX, err);

	if (fd < 0)
		return -1;
	int result = renameat(fd, draft->name, fd, name);

	if (result < 0 && (errno == ENOTEMPTY || errno == EEXIST))
		result = renameat2(fd, draft->name, fd, name, RENAME_EXCHANGE);
	if (result < 0 && errno == EINVAL) {
		error_set(
			err, ENOTSUP,
			"the file system of %s cannot replace snapshot '%s' in one step; choose another name, remove the snapshot first, or use a local directory as the home",
			draft->home, name);
		return error_for_command(
			err,
			"choose another name, `tinyvm snapshot rm` it first, or set TINYVM_HOME to a local directory");
	}
	return result < 0 || fsync(fd) < 0 ? error_sys(err, "cannot store snapshot '%s'", name) : 0;
}

int snapshot_store_withdraw(const struct store *snapshot, struct error *err)
{
	AUTO_CLOSE int fd = saved_lock(snapshot, LOCK_EX, err);
	struct store debris;

	if (fd < 0 || name_draft(snapshot, &debris, err) < 0)
		return -1;
	if (renameat(fd, snapshot->name, fd, debris.name) == 0 && fsync(fd) == 0)
		return 0;
	return errno == ENOENT ? store_report_missing(snapshot, err)
			       : error_sys(err, "cannot delete snapshot '%s'", snapshot->name);
}
