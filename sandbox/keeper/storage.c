/* The sandbox's directory, its root disk and layer, and its extra disks. */
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/random.h>
#include <sys/stat.h>

#include "common/layer.h"
#include "sandbox/images/base_copies.h"
#include "sandbox/images/disk_file.h"
#include "sandbox/images/image_store.h"
#include "sandbox/keeper/keeper.h"
#include "sandbox/settings/share_links.h"

/* Shared with the monitor, whose I/O ring can keep a file open, and so locked, past its exit. */
static int locked_fds[MONITOR_MAX_DISKS + 1];
static struct file_stamp stamps[ARRAY_SIZE(locked_fds)]; /* from when each was opened */
static size_t locked_count;
static uint64_t root_bytes;
static bool root_is_grown, root_must_grow;
static size_t first_extra; /* among the locked */

/* A visit needs only the files: the disk, and those of the shares that still exist. */
static void keep_only_files(tinyvm_config *config)
{
	const struct option_entry *const dropped[] = {
		SETTING(allow),		SETTING(allow_list), SETTING(added_allow), SETTING(secrets),
		SETTING(cas),		SETTING(publish),    SETTING(host_ports),  SETTING(net),
		SETTING(idle_pause_ms), SETTING(disks),	     SETTING(shares)};
	AUTO_CONFIG tinyvm_config stored = {0};
	const char *share;
	char path[PATH_MAX];

	config_copy(&stored, config, 0);
	for (size_t i = 0; i < ARRAY_SIZE(dropped); i++)
		config_remove(config, dropped[i]);
	config_append(config, SETTING(net), "none");
	for (size_t i = 0; (share = config_item(&stored, SETTING(shares), i)); i++) {
		share_host_directory(share, path);
		if (access(path, F_OK) == 0)
			config_append(config, SETTING(shares), share);
	}
}

static int load_settings(struct error *err)
{
	AUTO_CONFIG tinyvm_config changes = keeper.config;

	keeper.config = (tinyvm_config){0};
	if (store_read_record(&keeper.store, STORE_SETTINGS, &keeper.config.values, err) < 0)
		return err->code == ENOENT ? store_report_missing(&keeper.store, err) : -1;
	config_restart(&keeper.config, &changes,
		       !strcmp(record_text(&keeper.request, "mode"), "replace"));
	if (keeper.start == START_VISIT)
		keep_only_files(&keeper.config);
	if (spec_parse(&keeper.spec, &keeper.config, err) < 0)
		return error_prefix(err, "sandbox '%s'", keeper.store.name);
	return 0;
}

static int claim_new(const char *name, struct error *err)
{
	bool busy = store_claim(&keeper.store, true, &keeper.claim, err) < 0;

	if (busy && err->code != EBUSY)
		return -1;
	if (busy || (name && store_has(&keeper.store, STORE_SETTINGS))) {
		store_release(&keeper.claim);
		error_set(err, EEXIST,
			  "the name '%s' is taken; use that sandbox, or remove it first",
			  keeper.store.name);
		return error_for_command(err, "use `tinyvm %s %s`, or `tinyvm rm %s` first",
					 busy ? "exec" : "start", keeper.store.name,
					 keeper.store.name);
	}
	return name ? store_empty(&keeper.claim, err) : 0;
}

static int claim_old(struct error *err)
{
	bool is_visit = keeper.start == START_VISIT;

	if (store_claim_as(&keeper.store, is_visit ? HELD_TO_COPY : HELD_BY_KEEPER, &keeper.claim,
			   err) < 0)
		return -1;
	if (is_visit && store_has(&keeper.store, STORE_MANIFEST))
		return error_set(err, EBUSY, "sandbox '%s' is hibernated; resume it",
				 keeper.store.name);
	return load_settings(err);
}

/* The outcome is absent while the sandbox runs. False if it was so already: the last keeper died.
 */
static bool withdraw_outcome(void)
{
	AUTO_RECORD struct record last = {0};
	struct error ignored;

	if (keeper_is_restart() && store_has(&keeper.store, STORE_MANIFEST) &&
	    store_read_record(&keeper.store, STORE_OUTCOME, &last, &ignored) == 0)
		keeper.lost_writes = (int)record_number(&last, KEEPER_LOST_WRITES_KEY);
	bool was_there = unlinkat(keeper.claim.dir_fd, STORE_OUTCOME, 0) == 0;

	store_reserve_record(keeper.claim.dir_fd, STORE_OUTCOME);
	return was_there;
}

int storage_claim(struct error *err)
{
	const char *name = keeper.spec.name;
	uint64_t random = 0;

	if (!name && getrandom(&random, sizeof(random), 0) < 0)
		return error_sys(err, "cannot choose a name");
	if (name)
		snprintf(keeper.store.name, sizeof(keeper.store.name), "%s", name);
	else
		snprintf(keeper.store.name, sizeof(keeper.store.name), "vm-%012" PRIx64,
			 random >> 16);
	keeper.persistent = keeper_is_restart() || (name && !keeper_is_bare() && !keeper.spec.rm);
	keeper.needs_sync = keeper.persistent;
	if ((keeper_is_restart() ? claim_old(err) : claim_new(name, err)) < 0)
		return -1;
	if (keeper.start == START_VISIT)
		return 0;
	bool was_unclean = keeper.persistent && !withdraw_outcome() && keeper_is_restart();

	journal_init(&keeper.journal, keeper.claim.dir_fd, was_unclean);
	return 0;
}

static int add_locked(struct launch *launch, int fd)
{
	if (fd >= 0) {
		stamps[locked_count] = file_stamp_of(fd);
		locked_fds[locked_count++] = fcntl(fd, F_DUPFD_CLOEXEC, 0);
	}
	return launch_add_fd(launch, fd);
}

static int open_image(const char *image, uint64_t *size_bytes, struct error *err)
{
	AUTO_CLOSE int fd = image_store_open(&keeper.store, keeper.prefix, image, size_bytes,
					     &keeper.label, err);

	/* Someone else's kernel may know other file systems. */
	if (fd < 0 || (!keeper_is_bare() && image_check_root(fd, image, *size_bytes, err) < 0))
		return -1;
	return take_fd(&fd);
}

int storage_open_scratch(struct error *err)
{
	return store_open_scratch(&keeper.store, keeper.claim.dir_fd, err);
}

static int open_frozen(const struct store *holder, struct error *err)
{
	char path[PATH_MAX];

	return image_open_file("the frozen layer", store_path(holder, STORE_FROZEN, path), false,
			       err);
}

/* Hard links count the users of a snapshot's files. */
static int adopt_snapshot_disk(int image_fd, struct error *err)
{
	AUTO_CLOSE int frozen_fd = open_frozen(&keeper.origin, err);

	if (frozen_fd < 0 || base_adopt(image_fd, keeper.claim.dir_fd, STORE_BASE, err) < 0)
		return -1;
	return base_adopt(frozen_fd, keeper.claim.dir_fd, STORE_FROZEN, err);
}

static int create_stored_disk(const char *image, struct error *err)
{
	int dir_fd = keeper.claim.dir_fd;
	uint64_t size_bytes = 0;
	AUTO_CLOSE int image_fd = open_image(image, &size_bytes, err);

	store_change_holder(&keeper.claim, HELD_TO_PREPARE);
	if (image_fd < 0 ||
	    (keeper.start == START_CLONE
		     ? adopt_snapshot_disk(image_fd, err)
		     : base_link(&keeper.store, image_fd, dir_fd, events_progress, err)) < 0)
		return -1;
	AUTO_CLOSE int layer_fd =
		openat(dir_fd, STORE_LAYER, O_CREAT | O_EXCL | O_RDWR | O_CLOEXEC, 0600);
	AUTO_CLOSE int parent_fd = openat(dir_fd, "..", O_RDONLY | O_DIRECTORY | O_CLOEXEC);

	if (layer_fd < 0 || fsync(parent_fd) < 0)
		return error_sys(err, "cannot create a disk layer in %s", keeper.store.home);
	size_bytes = MAX(size_bytes, keeper.spec.disk_bytes);
	return layer_format(layer_fd, size_bytes, err) < 0 ? -1 : storage_store_settings(err);
}

/* The monitor of a keeper that was killed may still be finishing a write. */
static int open_stored_layer(struct error *err)
{
	char path[PATH_MAX];
	uint64_t ignored;

	for (int tries = 0;; tries++) {
		int fd = image_open_disk("the disk layer",
					 store_path(&keeper.store, STORE_LAYER, path), true,
					 &ignored, err);

		if (fd >= 0 || err->code != EBUSY || tries == 500)
			return fd;
		nanosleep(&(struct timespec){.tv_nsec = 10 * NS_PER_MS}, NULL);
	}
}

static int read_layer(const struct launch *launch, int index, struct layer_layout *layout,
		      struct error *err)
{
	return index < 0 ? 0 : layer_read_layout(launch->fds[index], layout, err);
}

/* The disk is as large as the largest of its files, or as --disk-size. */
static int size_root(const struct launch *launch, struct monitor_disk *disk, struct error *err)
{
	uint64_t image_bytes = disk->size_bytes, wanted = keeper.spec.disk_bytes;
	struct layer_layout own = {0}, frozen = {0};

	if (read_layer(launch, keeper.persistent ? disk->layer_fd : -1, &own, err) < 0 ||
	    read_layer(launch, disk->frozen_fd, &frozen, err) < 0)
		return -1;
	uint64_t present = MAX(image_bytes, MAX(own.disk_bytes, frozen.disk_bytes));

	/* A stored one is behind if a start has grown the layer and then failed. */
	if (wanted < present && *record_text(&keeper.request, "setting.disk-size"))
		return error_set(err, EINVAL,
				 "a disk only grows, and this one is %" PRIu64
				 "M; give a larger --disk-size, or none",
				 ALIGN_UP(present, MIB) / MIB);
	root_bytes = disk->size_bytes = MAX(present, wanted);
	disk->added_bytes = root_bytes - image_bytes;
	root_is_grown = wanted || disk->added_bytes;
	root_must_grow = keeper_is_restart() ? root_bytes > present : wanted;
	if (!keeper.persistent || own.disk_bytes == root_bytes)
		return 0;
	return layer_grow(launch->fds[disk->layer_fd], &own, root_bytes, err);
}

/* Otherwise it is a copy in the state directory, which nothing writes. */
static bool image_is_users(void)
{
	return !keeper.persistent && keeper.start != START_CLONE;
}

static int add_root(struct launch *launch, const char *image, struct error *err)
{
	struct monitor_disk *disk = &launch->config.disks[launch->config.disk_count++];
	char path[PATH_MAX];

	/* One that exists already has paid for its layer. */
	if (!keeper_is_restart() && store_check_holes(&keeper.store, keeper.claim.dir_fd, err) < 0)
		return -1;
	if (keeper.start == START_CLONE)
		image = store_path(&keeper.origin, STORE_BASE, path);
	if (keeper.persistent && !keeper_is_restart() && create_stored_disk(image, err) < 0)
		return -1;
	disk->throwaway = !keeper.persistent;
	disk->image_fd = add_locked(
		launch,
		open_image(keeper.persistent ? store_path(&keeper.store, STORE_BASE, path) : image,
			   &disk->size_bytes, err));
	if (disk->image_fd < 0)
		return -1;
	if (image_is_users())
		disk->image_stamp = stamps[0];
	else if (image_loan_attach(launch, disk, err) < 0)
		return -1;
	disk->layer_fd = keeper.persistent ? add_locked(launch, open_stored_layer(err))
					   : launch_add_fd(launch, storage_open_scratch(err));
	disk->frozen_fd = -1;
	first_extra = locked_count;
	if (disk->layer_fd < 0)
		return -1;
	if (keeper_is_bare() || !keeper.spec.from)
		return size_root(launch, disk, err);
	disk->frozen_fd = launch_add_fd(
		launch, open_frozen(keeper.persistent ? &keeper.store : &keeper.origin, err));
	return disk->frozen_fd < 0 ? -1 : size_root(launch, disk, err);
}

static int add_extra(struct launch *launch, const char *text, struct error *err)
{
	bool read_only = disk_split(text).read_only;
	AUTO_FREE char *path = strndup(text, disk_split(text).path_length);

	if (!path || launch->config.disk_count == MONITOR_MAX_DISKS)
		return error_set(err, EINVAL, "there are too many disks");
	struct monitor_disk *disk = &launch->config.disks[launch->config.disk_count++];

	*disk = (struct monitor_disk){.layer_fd = -1, .frozen_fd = -1, .read_only = read_only};
	disk->image_fd = add_locked(
		launch, image_open_disk("disk", path, !read_only, &disk->size_bytes, err));
	keeper.needs_sync |= !read_only;
	return disk->image_fd < 0 ? -1 : 0;
}

static int check_has_image(struct error *err)
{
	if (keeper.spec.image || keeper_is_bare())
		return 0;
	return error_set(err, EINVAL,
			 "no image was given; set \"image\" to an ext4 file, or to busybox");
}

int storage_add_disks(struct launch *launch, struct error *err)
{
	if (check_has_image(err) < 0 ||
	    (keeper.spec.image && add_root(launch, keeper.spec.image, err) < 0))
		return -1;
	for (size_t i = 0; i < keeper.spec.disks.count; i++) {
		if (add_extra(launch, keeper.spec.disks.items[i], err) < 0)
			return -1;
	}
	return 0;
}

int storage_create(struct error *err)
{
	if (!keeper.spec.name || keeper.spec.rm)
		return error_set(
			err, EINVAL,
			"a sandbox that keeps no disk cannot be stored; give it a name, and leave out \"rm\"");
	if (keeper.spec.from)
		return error_set(
			err, EINVAL,
			"a clone has its snapshot's memory only while it runs; start it, and then hibernate it");
	if (check_has_image(err) < 0 || storage_claim(err) < 0 ||
	    store_check_holes(&keeper.store, keeper.claim.dir_fd, err) < 0)
		return -1;
	return create_stored_disk(keeper.spec.image, err);
}

void storage_describe(struct buf *setup)
{
	char number[24];

	snprintf(number, sizeof(number), "%" PRIu64, root_bytes);
	put_pair(setup, "root-bytes", root_is_grown ? number : NULL);
	put_pair(setup, "keeps-disk", keeper.persistent ? "true" : NULL);
	put_pair(setup, "must-grow", root_must_grow ? "true" : NULL);
	snprintf(number, sizeof(number), "%zu", 1 + keeper.spec.disks.count);
	put_pair(setup, "new-disks", keeper.is_warm ? number : NULL);
}

int storage_image(uint64_t *size_bytes)
{
	*size_bytes = root_bytes;
	return locked_fds[0];
}

int storage_check_image(int fd, struct error *err)
{
	if (!image_is_users() || file_stamp_holds(fd, stamps[0]))
		return 0;
	return error_set(
		err, ESTALE,
		"its image %.200s has been changed since it started, and no longer matches its memory; replace an image by renaming another onto it",
		keeper.spec.image);
}

int storage_describe_disks(struct record *manifest, struct error *err)
{
	struct stat info;
	char stamp[64];

	for (size_t i = 0; i < keeper.spec.disks.count; i++) {
		const char *text = keeper.spec.disks.items[i];
		int fd = locked_fds[first_extra + i];

		if ((fcntl(fd, F_GETFL) & O_ACCMODE) != O_RDONLY)
			return error_set(
				err, EINVAL,
				"--disk %.200s is writable, and would not match the saved memory for long; run it with :ro or without that disk",
				text);
		if (!file_stamp_holds(fd, stamps[first_extra + i]))
			return error_set(
				err, ESTALE,
				"--disk %.200s has been changed since the sandbox started, and no longer matches its memory",
				text);
		if (fstat(fd, &info) < 0)
			return error_sys(err, "cannot examine --disk %.200s", text);
		snprintf(stamp, sizeof(stamp), "%jd %jd.%09ld", (intmax_t)info.st_size,
			 (intmax_t)info.st_mtim.tv_sec, info.st_mtim.tv_nsec);
		record_add(manifest, RECORD_ITEM, "disk", stamp);
	}
	return 0;
}

int storage_store_settings(struct error *err)
{
	AUTO_CONFIG tinyvm_config kept = {0};

	config_copy(&kept, &keeper.config, TINYVM_STORED);
	return store_write_record(keeper.claim.dir_fd, STORE_SETTINGS, &kept.values, err);
}

void storage_sync_extra_disks(void)
{
	for (size_t i = first_extra; i < locked_count; i++) {
		bool is_writable = (fcntl(locked_fds[i], F_GETFL) & O_ACCMODE) != O_RDONLY;

		if (is_writable && fdatasync(locked_fds[i]) < 0 && !keeper.lost_writes)
			keeper.lost_writes = errno;
	}
}

void storage_release(const struct record *outcome)
{
	struct error err;
	int result = 0;

	while (locked_count) {
		image_unlock(locked_fds[--locked_count]);
		close_fd(&locked_fds[locked_count]);
	}
	/* A stored outcome vouches for the end of the log. */
	if (keeper.persistent && keeper.journal.fd >= 0)
		fdatasync(keeper.journal.fd);
	close_fd(&keeper.journal.fd);
	keeper.journal.dir_fd = -1;
	if (keeper.claim.lock_fd < 0)
		return;
	/* One that never booted holds nothing of the user's, and would only keep the name taken. */
	bool is_kept = keeper_is_restart() || (keeper.persistent && keeper.ready_ns) ||
		       (keeper.start == START_LATER && keeper.started_ns);

	if (is_kept && keeper.start != START_VISIT) {
		result = store_write_record(keeper.claim.dir_fd, STORE_OUTCOME, outcome, &err);
		events_announce(store_has(&keeper.store, STORE_MANIFEST) ? "hibernated"
									 : "stopped");
	} else if (!is_kept) {
		events_announce("removed");
		result = store_delete(&keeper.store, &keeper.claim, &err);
		if (keeper.persistent)
			base_collect(&keeper.store, NULL);
	}
	store_release(&keeper.claim);
	if (result < 0)
		events_warn(&err);
}
