/*
 * Takes up an image that has been rebuilt. The project's sandbox gets a new disk with the guest
 * user's home on it, and its old disk stays, as a sandbox of another name.
 */
#include <fcntl.h>
#include <pwd.h>
#include <stdio.h>
#include <string.h>

#include "common/dir.h"
#include "common/io.h"
#include "sandbox/images/image_store.h"
#include "sandbox/project/project.h"
#include "sandbox/settings/install.h"

/* ext4's superblock lies within these, and has a random id and the time of the last write. */
#define MARK_BYTES (4 * KIB)
#define MAX_PASSWD_BYTES MIB

static uint64_t mark_of_file(int fd)
{
	uint64_t words[MARK_BYTES / sizeof(uint64_t)], mark = 0;

	if (fd < 0 || io_pread_all(fd, words, sizeof(words), 0) < 0)
		return 0;
	for (size_t i = 0; i < ARRAY_SIZE(words); i++) {
		mark = (mark ^ words[i]) * UINT64_C(0x9e3779b97f4a7c15);
		mark ^= mark >> 29;
	}
	return mark | 1;
}

uint64_t renewal_mark_of(const struct store *home, const char *image)
{
	AUTO_RECORD struct record label = {0};
	char prefix[PATH_MAX];
	struct error ignored;

	if (install_prefix(prefix, &ignored) < 0)
		return 0;
	AUTO_CLOSE int fd = image_store_open(home, prefix, image, &(uint64_t){0}, &label, &ignored);

	return mark_of_file(fd);
}

/* A private copy's work is on its disk, and a clone's image is its snapshot's. */
bool renewal_is_due(const tinyvm *vm, const tinyvm_config *present)
{
	const char *image = config_text(present, SETTING(image));
	char path[PATH_MAX];

	if (!image || config_item(present, SETTING(branch_bases), 0) ||
	    config_item(present, SETTING(from), 0))
		return false;
	AUTO_CLOSE int fd = open(store_path(&vm->store, STORE_BASE, path), O_RDONLY | O_CLOEXEC);
	uint64_t old = mark_of_file(fd), new = renewal_mark_of(&vm->store, image);

	return old && new &&old != new;
}

/* Leaves `home` empty if the user has none. */
static int find_home(tinyvm *guest, const char *user, char home[PATH_MAX], struct error *err)
{
	AUTO_FREE char *name = strndup(user, strcspn(user, ":"));
	size_t size_bytes = 0;
	AUTO_FREE char *text =
		tinyvm_file_read(guest, "/etc/passwd", MAX_PASSWD_BYTES, &size_bytes, NULL, err);
	FILE *file = text && name ? fmemopen(text, size_bytes + 1, "r") : NULL;
	char fields[4 * KIB], number[16];
	struct passwd entry, *found;

	*home = '\0';
	if (!file)
		return err->code == ENOENT ? 0 : -1;
	while (!*home && fgetpwent_r(file, &entry, fields, sizeof(fields), &found) == 0) {
		snprintf(number, sizeof(number), "%u", entry.pw_uid);
		if ((!strcmp(name, entry.pw_name) || !strcmp(name, number)) && entry.pw_dir &&
		    *entry.pw_dir == '/' && entry.pw_dir[1])
			snprintf(home, PATH_MAX, "%s", entry.pw_dir);
	}
	fclose(file);
	return 0;
}

static int pack_home(const tinyvm *vm, const tinyvm_config *stored, char home[PATH_MAX],
		     int archive_fd, struct error *err)
{
	char base[PATH_MAX];
	AUTO_GUEST tinyvm *guest = guest_reach(vm, err);
	tinyvm_record *image =
		guest ? tinyvm_image_inspect_in(vm->context,
						store_path(&vm->store, STORE_BASE, base), err)
		      : NULL;

	if (!image)
		return -1;
	const char *user =
		config_text(stored, SETTING(user)) ?: record_get(&image->record, "user", 0);
	int result = find_home(guest, user && *user ? user : "0", home, err);

	tinyvm_record_free(image);
	if (result < 0 || !*home)
		return result;
	return tinyvm_copy_out_tar(guest, home, archive_fd, err) < 0 ? -1 : 0;
}

static int carry_home(const tinyvm *vm, tinyvm *draft, const tinyvm_config *stored,
		      struct error *err)
{
	char home[PATH_MAX];
	AUTO_CLOSE int dir_fd = store_open(&draft->store, err);
	AUTO_CLOSE int archive_fd =
		dir_fd < 0 ? -1 : store_open_scratch(&draft->store, dir_fd, err);

	if (archive_fd < 0 || pack_home(vm, stored, home, archive_fd, err) < 0)
		return -1;
	if (!*home)
		return 0;
	lseek(archive_fd, 0, SEEK_SET);
	strrchr(home, '/')[1] = '\0';
	return tinyvm_copy_in_tar(draft, archive_fd, home, err) < 0 ? -1 : 0;
}

/* Both are locked. One rename changes them over, so a crash leaves two whole sandboxes. */
static int change_over(const tinyvm *vm, const tinyvm *draft, const struct claim *old,
		       const struct claim *new, struct error *err)
{
	static const char *const kept[] = {STORE_CHOICES, STORE_CHECKPOINTS, STORE_SHADOWS,
					   STORE_BROKER,  STORE_OLD_LOG,     STORE_LOG};
	AUTO_CONFIG tinyvm_config stored = {0};
	char path[PATH_MAX], draft_path[PATH_MAX];

	if (store_read_record(&vm->store, STORE_SETTINGS, &stored.values, err) < 0 ||
	    store_write_record(new->dir_fd, STORE_SETTINGS, &stored.values, err) < 0)
		return -1;
	if (renameat2(AT_FDCWD, store_path(&vm->store, "", path), AT_FDCWD,
		      store_path(&draft->store, "", draft_path), RENAME_EXCHANGE) < 0)
		return error_sys(err, "cannot give %s its new disk", path);
	for (size_t i = 0; i < ARRAY_SIZE(kept); i++) {
		dir_delete(new->dir_fd, kept[i]);
		renameat(old->dir_fd, kept[i], new->dir_fd, kept[i]);
	}
	/* It is only there for the files on its disk now. A start would mend its name anyway. */
	config_remove(&stored, SETTING(shares));
	config_remove(&stored, SETTING(project));
	config_remove(&stored, SETTING(workdir));
	config_remove(&stored, SETTING(publish));
	if (config_put(&stored, SETTING(name), draft->store.name, err) == 0)
		store_write_record(old->dir_fd, STORE_SETTINGS, &stored.values, err);
	return 0;
}

static int lock_and_change_over(const tinyvm *vm, const tinyvm *draft, const tinyvm_config *stored,
				struct error *err)
{
	struct claim old = {-1, -1}, new = {-1, -1};
	int result = store_claim_as(&vm->store, HELD_BRIEFLY, &old, err) < 0
			     ? -1
			     : store_claim_as(&draft->store, HELD_BRIEFLY, &new, err);

	if (result == 0 && (!renewal_is_due(vm, stored) || store_has(&vm->store, STORE_MANIFEST)))
		result = error_set(err, EBUSY, "another run has used it meanwhile");
	if (result == 0)
		result = change_over(vm, draft, &old, &new, err);
	store_release(&new);
	store_release(&old);
	return result;
}

static tinyvm *make_draft(const tinyvm *vm, const tinyvm_config *stored,
			  const tinyvm_config *wanted, struct error *err)
{
	const struct option_entry *const needed[] = {SETTING(image),	  SETTING(user),
						     SETTING(disk_bytes), SETTING(boot_timeout_ms),
						     SETTING(start_mode), SETTING(memory_bytes)};
	AUTO_CONFIG tinyvm_config config = {.context = vm->context, .progress = wanted->progress};
	tinyvm *draft = NULL;

	for (size_t i = 0; i < ARRAY_SIZE(needed); i++) {
		if (config_item(stored, needed[i], 0))
			config_append(&config, needed[i], config_item(stored, needed[i], 0));
	}
	for (unsigned number = 1; !draft && (number == 1 || err->code == EEXIST); number++) {
		if (config_put_format(&config, SETTING(name), err, "%.54s-old%u", vm->store.name,
				      number) == 0)
			draft = launch_new_stopped(&config, err);
	}
	return draft;
}

int renewal_carry_out(tinyvm *vm, const tinyvm_config *wanted, const tinyvm_config *present,
		      struct record *advice, struct error *err)
{
	AUTO_HANDLE tinyvm *draft = make_draft(vm, present, wanted, err);
	struct error news;

	if (!draft || carry_home(vm, draft, present, err) < 0 ||
	    lock_and_change_over(vm, draft, present, err) < 0) {
		if (draft)
			tinyvm_discard(draft, &news);
		return error_prefix(
			err, "the image has been rebuilt, but sandbox '%s' keeps the old one",
			vm->store.name);
	}
	error_set(
		&news, 0,
		"the rebuilt image is in use, with the guest's home as it was, and the old disk is now sandbox '%s'; remove that once you need nothing else from it",
		draft->store.name);
	error_for_command(&news, "`tinyvm rm %s` deletes it", draft->store.name);
	project_advise(advice, &news);
	return 0;
}
