/* Lists, describes and deletes sandboxes. */
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "common/dir.h"
#include "sandbox/client/handle.h"
#include "sandbox/images/base_copies.h"
#include "sandbox/images/image_store.h"
#include "sandbox/settings/rules.h"
#include "sandbox/settings/share_links.h"
#include "sandbox/state/announce.h"
#include "sandbox/state/snapshot_store.h"
#include "sandbox/state/templates.h"
#include "sandbox/state/totals.h"

static int inspect_running(tinyvm *vm, struct record *facts, struct error *err)
{
	char answer[LINE_MAX_BYTES], path[PATH_MAX];
	AUTO_CLOSE int fd = request(vm, REQUEST_INSPECT, answer, err);
	AUTO_BUF struct buf in = {0};
	struct frame frame;

	if (fd < 0 || frame_receive(fd, &in, KEEPER_MAX_FRAME_BYTES, now_ns() + KEEPER_PATIENCE_NS,
				    &frame, err) < 0)
		return -1;
	record_add_all(facts, "", frame.payload);
	record_add(facts, RECORD_TEXT, "socket", store_path(&vm->store, STORE_SOCKET, path));
	return 0;
}

static void add_stored_totals(const tinyvm *vm, struct record *facts)
{
	AUTO_CLOSE int dir_fd = store_open(&vm->store, &(struct error){0});
	struct totals totals = totals_read(dir_fd);

	totals_describe(&totals, facts);
}

static int inspect_stopped(tinyvm *vm, struct record *facts, struct error *err)
{
	AUTO_RECORD struct record settings = {0}, outcome = {0};

	if (store_read_record(&vm->store, STORE_SETTINGS, &settings, err) < 0)
		return err->code == ENOENT ? store_report_missing(&vm->store, err) : -1;
	record_add(facts, RECORD_TEXT, "state",
		   store_has(&vm->store, STORE_MANIFEST) ? "hibernated" : "stopped");
	record_add(facts, RECORD_LITERAL, "persistent", "true");
	if (store_is_lent(&vm->store))
		record_add(facts, RECORD_TEXT, "held_by",
			   store_holder(&vm->store) == HELD_TO_EXPORT ? "export" : "copy");
	if (store_read_record(&vm->store, STORE_OUTCOME, &outcome, err) < 0)
		record_add(facts, RECORD_TEXT, "reason", "failed");
	record_remove(&outcome, "code");
	record_remove(&outcome, KEEPER_LOST_WRITES_KEY);
	record_remove(&outcome, KEEPER_ERROR_KEY);
	record_add_all(facts, "", record_reader(&outcome));
	add_stored_totals(vm, facts);
	record_add_all(facts, "settings.", record_reader(&settings));
	return 0;
}

/* A new sandbox has no stored settings yet. */
static void inspect_preparing(tinyvm *vm, struct record *facts)
{
	AUTO_RECORD struct record settings = {0};

	record_add(facts, RECORD_TEXT, "state", "booting");
	record_add(facts, RECORD_TEXT, "held_by", "preparation");
	add_stored_totals(vm, facts);
	store_read_record(&vm->store, STORE_SETTINGS, &settings, &(struct error){0});
	record_add_all(facts, "settings.", record_reader(&settings));
}

static int inspect(tinyvm *vm, struct record *facts, struct error *err)
{
	if (inspect_running(vm, facts, err) == 0)
		return 0;
	if (err->code != EINPROGRESS)
		return err->code == ESRCH ? inspect_stopped(vm, facts, err) : -1;
	inspect_preparing(vm, facts);
	return 0;
}

void inventory_add_defaults(struct record *facts)
{
	if (!*record_text(facts, "settings.cpus"))
		record_add(facts, RECORD_LITERAL, "settings.cpus", SETTING(cpus)->option.fallback);
	if (!*record_text(facts, "settings.mem"))
		record_add(facts, RECORD_TEXT, "settings.mem",
			   SETTING(memory_bytes)->option.fallback);
}

bool inventory_find_project(const tinyvm_config *settings, char directory[PATH_MAX])
{
	const char *text = config_item(settings, SETTING(project), 0);

	snprintf(directory, PATH_MAX, "%s", text ? text : "");
	if (text)
		return true;
	for (size_t i = 0; (text = config_item(settings, SETTING(shares), i)); i++) {
		struct share share = share_split(text);

		if (share.guest_length == strlen(GUEST_WORKSPACE) &&
		    !memcmp(share.guest, GUEST_WORKSPACE, share.guest_length)) {
			share_host_directory(text, directory);
			return true;
		}
	}
	return false;
}

static void drop_allowed_denials(struct record *facts)
{
	AUTO_RECORD struct record denied = {0};
	const char *hint, *rule;

	for (size_t i = 0; (hint = record_get(facts, "denied", i)); i++) {
		size_t j = 0;

		while ((rule = record_get(facts, "rules", j++)) && strcmp(rule, hint) != 0)
			;
		if (!rule)
			record_add(&denied, RECORD_ITEM, "denied", hint);
	}
	record_remove(facts, "denied");
	record_add_all(facts, "", record_reader(&denied));
}

/* A sandbox keeps its directory for life. */
static void add_instance(const char *directory, struct record *facts)
{
	struct statx about;

	if (statx(AT_FDCWD, directory, 0, STATX_INO | STATX_BTIME, &about) == 0)
		record_add_text(facts, "instance", "%llx-%llx-%x", about.stx_ino,
				about.stx_btime.tv_sec, about.stx_btime.tv_nsec);
}

int inventory_describe(tinyvm *vm, struct record *facts, struct error *err)
{
	AUTO_CONFIG tinyvm_config settings = {0};
	char project[PATH_MAX];

	record_add(facts, RECORD_TEXT, "name", vm->store.name);
	if (inspect(vm, facts, err) < 0)
		return -1;
	inventory_add_defaults(facts);
	record_add_group(&settings.values, facts, "settings.");
	rules_list(&settings, facts);
	drop_allowed_denials(facts);
	if (inventory_find_project(&settings, project))
		record_add(facts, RECORD_TEXT, "project", project);
	return facts->entries.failed || settings.values.entries.failed
		       ? error_set(err, ENOMEM, "out of memory")
		       : 0;
}

tinyvm_record *tinyvm_inspect(tinyvm *vm, struct error *err)
{
	AUTO_RECORD struct record facts = {0};
	char path[PATH_MAX];

	if (inventory_describe(vm, &facts, err) < 0)
		return NULL;
	record_add_number(&facts, "stored_bytes",
			  dir_stored_bytes(AT_FDCWD, store_path(&vm->store, "", path), true));
	add_instance(path, &facts);
	return answer_take(&facts, err);
}

int tinyvm_discard(tinyvm *vm, struct error *err)
{
	struct claim claim;

	if (store_claim_as(&vm->store, HELD_BRIEFLY, &claim, err) < 0) {
		if (err->code != EBUSY || store_is_lent(&vm->store))
			return -1;
		error_set(err, EBUSY, "sandbox '%s' is running; stop it first", vm->store.name);
		return error_for_command(err, "stop it first, or use `tinyvm rm --force`");
	}
	announce_state(&vm->store, "removed");
	int result = store_delete(&vm->store, &claim, err);

	base_collect(&vm->store, NULL);
	return result;
}

tinyvm_record *tinyvm_list_in(const tinyvm_context *context, struct error *err)
{
	AUTO_RECORD struct record directories = {0}, names = {0};
	struct record_entry entry;
	struct store home = {0};

	if (context_home(context, home.home, err) < 0 || store_list(&home, &directories, err) < 0)
		return NULL;
	for (struct reader all = record_reader(&directories); record_next(&all, &entry);) {
		struct store store = store_sibling(&home, entry.value, false);

		if (store_exists(&store))
			record_add(&names, RECORD_ITEM, "name", store.name);
	}
	return answer_take(&names, err);
}

static void prune_one(const struct store *store, struct record *removed)
{
	char text[NAME_MAX_BYTES + 16];
	struct error ignored;
	struct claim claim;

	if (store_exists(store) || store_claim_as(store, HELD_BRIEFLY, &claim, &ignored) < 0)
		return;
	snprintf(text, sizeof(text), STORE_SANDBOXES "/%s", store->name);
	/* Asked again now that we hold the lock, and only a plain "no such file" counts. */
	if (!store_has(store, STORE_SETTINGS) && errno == ENOENT &&
	    store_delete(store, &claim, &ignored) == 0)
		record_add(removed, RECORD_ITEM, "removed", text);
	store_release(&claim);
}

static bool is_orphaned(const struct store *store)
{
	AUTO_CONFIG tinyvm_config settings = {0};
	char project[PATH_MAX];

	return store_read_record(store, STORE_SETTINGS, &settings.values, &(struct error){0}) ==
		       0 &&
	       inventory_find_project(&settings, project) && access(project, F_OK) < 0 &&
	       errno == ENOENT;
}

/* Nothing that is still at work is a day old. */
static int prune_scratch(void *context, int dir_fd, const char *name)
{
	struct stat st;

	(void)context;
	if (fstatat(dir_fd, name, &st, 0) == 0 && st.st_mtime < time(NULL) - (time_t)24 * 3600)
		dir_delete(dir_fd, name);
	return 0;
}

static void prune_caches(const struct store *home)
{
	AUTO_CLOSE int home_fd = open(home->home, O_PATH | O_DIRECTORY | O_CLOEXEC);

	dir_each(home_fd, STORE_SCRATCH, prune_scratch, NULL);
	dir_delete(home_fd, STORE_PACKAGE_HOSTS);
}

tinyvm_record *tinyvm_prune_in(const tinyvm_context *context, struct error *err)
{
	AUTO_RECORD struct record directories = {0}, removed = {0};
	struct record_entry entry;
	struct store home = {0};

	if (context_home(context, home.home, err) < 0 || store_list(&home, &directories, err) < 0)
		return NULL;
	for (struct reader all = record_reader(&directories); record_next(&all, &entry);) {
		struct store store = store_sibling(&home, entry.value, false);

		prune_one(&store, &removed);
		if (is_orphaned(&store))
			record_add(&removed, RECORD_ITEM, "orphaned", store.name);
	}
	snapshot_store_collect(&home, &removed);
	base_collect(&home, &removed);
	image_work_collect(&home, &removed);
	templates_empty(&home, &removed);
	prune_caches(&home);
	return answer_take(&removed, err);
}
