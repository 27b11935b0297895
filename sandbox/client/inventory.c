/* Lists, describes and deletes sandboxes. */
#include <dirent.h>
#include <stdio.h>
#include <string.h>

#include "sandbox/client/handle.h"
#include "sandbox/images/image_store.h"

static int inspect_running(tinyvm *vm, tinyvm_record *facts, struct error *err)
{
	char answer[LINE_MAX_BYTES], path[PATH_MAX];
	AUTO_CLOSE int fd = request(vm, "INSPECT\n", answer, err);
	AUTO_BUF struct buf in = {0};
	struct frame frame;

	if (fd < 0 || frame_receive(fd, &in, KEEPER_MAX_FRAME_BYTES, now_ns() + KEEPER_PATIENCE_NS,
				    &frame, err) < 0)
		return -1;
	record_add_all(facts, "", frame.payload);
	record_add(facts, RECORD_TEXT, "socket", store_path(&vm->store, STORE_SOCKET, path));
	return 0;
}

static int inspect_stopped(tinyvm *vm, tinyvm_record *facts, struct error *err)
{
	AUTO_RECORD tinyvm_record settings = {0}, outcome = {0};

	if (store_read_record(&vm->store, STORE_SETTINGS, &settings, err) < 0)
		return -1;
	record_add(facts, RECORD_TEXT, "state",
		   store_has(&vm->store, STORE_MANIFEST) ? "hibernated" : "stopped");
	record_add(facts, RECORD_LITERAL, "persistent", "true");
	if (store_read_record(&vm->store, STORE_OUTCOME, &outcome, err) < 0)
		record_add(facts, RECORD_TEXT, "reason", "failed");
	record_remove(&outcome, "code");
	record_add_all(facts, "", record_reader(&outcome));
	record_add_all(facts, "settings.", record_reader(&settings));
	return 0;
}

void inventory_add_defaults(tinyvm_record *facts)
{
	if (!*record_text(facts, "settings.cpus"))
		record_add(facts, RECORD_LITERAL, "settings.cpus", config_text(NULL, "cpus"));
	if (!*record_text(facts, "settings.mem"))
		record_add(facts, RECORD_TEXT, "settings.mem", config_text(NULL, "mem"));
}

tinyvm_record *tinyvm_inspect(tinyvm *vm, struct error *err)
{
	AUTO_RECORD tinyvm_record facts = {0};

	record_add(&facts, RECORD_TEXT, "name", vm->store.name);
	if (inspect_running(vm, &facts, err) < 0 &&
	    (err->code != ESRCH || inspect_stopped(vm, &facts, err) < 0))
		return NULL;
	inventory_add_defaults(&facts);
	return record_export(&facts, err);
}

int tinyvm_remove(tinyvm *vm, struct error *err)
{
	struct claim claim;

	if (store_claim(&vm->store, false, &claim, err) < 0) {
		if (err->code == EBUSY)
			error_set(
				err, EBUSY,
				"sandbox '%s' is running; stop it first, or use `tinyvm rm --force`",
				vm->store.name);
		return -1;
	}
	int result = store_delete(&vm->store, &claim, err);

	base_collect(&vm->store, NULL);
	return result;
}

static int is_sandbox_name(const struct dirent *entry)
{
	return name_is_valid(entry->d_name);
}

static int by_bytes(const struct dirent **a, const struct dirent **b)
{
	return strcmp((*a)->d_name, (*b)->d_name);
}

typedef void visit_fn(const struct store *store, bool exists, tinyvm_record *result);

static int visit_all(struct store *store, visit_fn *visit, tinyvm_record *result, struct error *err)
{
	struct dirent **entries = NULL;
	char path[PATH_MAX];

	if (store_locate(store, err) < 0)
		return -1;
	int count = scandir(store_path(store, "", path), &entries, is_sandbox_name, by_bytes);

	if (count < 0 && errno != ENOENT)
		return error_sys(err, "cannot list %s", path);
	for (int i = 0; i < count; i++) {
		snprintf(store->name, sizeof(store->name), "%.*s", NAME_MAX_BYTES,
			 entries[i]->d_name);
		visit(store,
		      store->is_snapshot || store_has(store, STORE_SETTINGS) ||
			      store_is_locked(store),
		      result);
		free(entries[i]);
	}
	free(entries);
	return 0;
}

static void list_one(const struct store *store, bool exists, tinyvm_record *names)
{
	if (exists)
		record_add(names, RECORD_ITEM, "name", store->name);
}

int inventory_list(struct store *store, tinyvm_record *names, struct error *err)
{
	return visit_all(store, list_one, names, err);
}

tinyvm_record *tinyvm_list(struct error *err)
{
	AUTO_RECORD tinyvm_record names = {0};
	struct store store = {0};

	return inventory_list(&store, &names, err) < 0 ? NULL : record_export(&names, err);
}

static void prune_one(const struct store *store, bool exists, tinyvm_record *removed)
{
	char text[NAME_MAX_BYTES + 16];
	struct error ignored;
	struct claim claim;

	if (exists || store_claim(store, false, &claim, &ignored) < 0)
		return;
	snprintf(text, sizeof(text), STORE_SANDBOXES "/%s", store->name);
	/* Asked again now that we hold the lock, and only a plain "no such file" counts. */
	if (!store_has(store, STORE_SETTINGS) && errno == ENOENT &&
	    store_delete(store, &claim, &ignored) == 0)
		record_add(removed, RECORD_ITEM, "removed", text);
	store_release(&claim);
}

tinyvm_record *tinyvm_prune(struct error *err)
{
	AUTO_RECORD tinyvm_record removed = {0};
	struct store store = {0};

	if (visit_all(&store, prune_one, &removed, err) < 0)
		return NULL;
	snapshot_collect(&store, &removed);
	base_collect(&store, &removed);
	image_work_collect(&store, &removed);
	return record_export(&removed, err);
}
