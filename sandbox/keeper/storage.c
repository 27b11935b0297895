/* The sandbox's directory, its root disk and layer, and its extra disks. */
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/random.h>
#include <sys/stat.h>

#include "common/layer.h"
#include "sandbox/images/disk_file.h"
#include "sandbox/images/image_store.h"
#include "sandbox/keeper/keeper.h"

/* Shared with the monitor, whose I/O ring can keep a file open, and so locked, past its exit. */
static int locked_fds[MONITOR_MAX_DISKS + 1];
static size_t locked_count;
static uint64_t root_bytes;
static bool root_is_grown, root_must_grow;
static size_t first_extra; /* among the locked */

static int load_settings(struct error *err)
{
	tinyvm_config changes = keeper.config;
	struct record_entry entry;

	keeper.config = (tinyvm_config){0};
	if (store_read_record(&keeper.store, STORE_SETTINGS, &keeper.config.values, err) < 0)
		return -1;
	for (struct reader all = record_reader(&keeper.config.values); record_next(&all, &entry);) {
		if (!option_find(entry.key))
			return error_set(err, ENOTSUP,
					 "sandbox '%s' has the setting '%s'; use a newer tinyvm",
					 keeper.store.name, entry.key);
	}
	config_restart(&keeper.config, &changes,
		       !strcmp(record_text(&keeper.request, "mode"), "replace"));
	record_clear(&changes.values);
	return 0;
}

static int claim_new(const char *name, struct error *err)
{
	bool busy = store_claim(&keeper.store, true, &keeper.claim, err) < 0;

	if (busy && err->code != EBUSY)
		return -1;
	if (busy || (name && store_has(&keeper.store, STORE_SETTINGS))) {
		store_release(&keeper.claim);
		return error_set(
			err, EEXIST,
			"the name '%s' is taken; use `tinyvm %s %s`, or `tinyvm rm %s` first",
			keeper.store.name, busy ? "exec" : "start", keeper.store.name,
			keeper.store.name);
	}
	return name ? store_empty(&keeper.claim, err) : 0;
}

int storage_claim(struct error *err)
{
	const char *name = config_text(&keeper.config, "name");
	uint64_t random = 0;

	if (!name && getrandom(&random, sizeof(random), 0) < 0)
		return error_sys(err, "cannot choose a name");
	if (name)
		snprintf(keeper.store.name, sizeof(keeper.store.name), "%s", name);
	else
		snprintf(keeper.store.name, sizeof(keeper.store.name), "vm-%012" PRIx64,
			 random >> 16);
	keeper.persistent = keeper.restarted ||
			    (name && !keeper.bare && !tinyvm_config_number(&keeper.config, "rm"));
	keeper.needs_sync = keeper.persistent;
	if (keeper.restarted ? store_claim(&keeper.store, false, &keeper.claim, err) < 0 ||
				       load_settings(err) < 0
			     : claim_new(name, err) < 0)
		return -1;
	/* No outcome means that the last run ended without the keeper. */
	journal_init(&keeper.journal, keeper.claim.dir_fd,
		     keeper.restarted && unlinkat(keeper.claim.dir_fd, STORE_OUTCOME, 0) < 0);
	return 0;
}

static int add_locked(struct launch *launch, int fd)
{
	if (fd >= 0)
		locked_fds[locked_count++] = fcntl(fd, F_DUPFD_CLOEXEC, 0);
	return launch_add_fd(launch, fd);
}

static int open_image(const char *image, uint64_t *size_bytes, struct error *err)
{
	AUTO_CLOSE int fd = image_store_open(&keeper.store, keeper.prefix, image, size_bytes,
					     &keeper.label, err);

	/* Someone else's kernel may know other file systems. */
	if (fd < 0 || (!keeper.bare && image_check_root(fd, image, *size_bytes, err) < 0))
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

	if (image_fd < 0 || (keeper.cloned ? adopt_snapshot_disk(image_fd, err)
					   : base_link(&keeper.store, image_fd, dir_fd, err)) < 0)
		return -1;
	AUTO_CLOSE int layer_fd =
		openat(dir_fd, STORE_LAYER, O_CREAT | O_EXCL | O_RDWR | O_CLOEXEC, 0600);
	AUTO_CLOSE int parent_fd = openat(dir_fd, "..", O_RDONLY | O_DIRECTORY | O_CLOEXEC);

	if (layer_fd < 0 || fsync(parent_fd) < 0)
		return error_sys(err, "cannot create a disk layer in %s", keeper.store.home);
	size_bytes = MAX(size_bytes, tinyvm_config_number(&keeper.config, "disk-size"));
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
	uint64_t image_bytes = disk->size_bytes,
		 wanted = tinyvm_config_number(&keeper.config, "disk-size");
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
	root_must_grow = keeper.restarted ? root_bytes > present : wanted;
	if (!keeper.persistent || own.disk_bytes == root_bytes)
		return 0;
	return layer_grow(launch->fds[disk->layer_fd], &own, root_bytes, err);
}

static int add_root(struct launch *launch, const char *image, struct error *err)
{
	struct monitor_disk *disk = &launch->config.disks[launch->config.disk_count++];
	char path[PATH_MAX];

	/* One that exists already has paid for its layer. */
	if (!keeper.restarted && store_check_holes(&keeper.store, keeper.claim.dir_fd, err) < 0)
		return -1;
	if (keeper.cloned)
		image = store_path(&keeper.origin, STORE_BASE, path);
	if (keeper.persistent && !keeper.restarted && create_stored_disk(image, err) < 0)
		return -1;
	disk->throwaway = !keeper.persistent;
	disk->image_fd = add_locked(
		launch,
		open_image(keeper.persistent ? store_path(&keeper.store, STORE_BASE, path) : image,
			   &disk->size_bytes, err));
	if (disk->image_fd < 0)
		return -1;
	disk->layer_fd = keeper.persistent ? add_locked(launch, open_stored_layer(err))
					   : launch_add_fd(launch, storage_open_scratch(err));
	disk->frozen_fd = -1;
	first_extra = locked_count;
	if (disk->layer_fd < 0)
		return -1;
	if (keeper.bare || !config_text(&keeper.config, "from"))
		return size_root(launch, disk, err);
	disk->frozen_fd = launch_add_fd(
		launch, open_frozen(keeper.persistent ? &keeper.store : &keeper.origin, err));
	return disk->frozen_fd < 0 ? -1 : size_root(launch, disk, err);
}

static int add_extra(struct launch *launch, const char *text, struct error *err)
{
	const char *colon = strrchr(text, ':');
	bool read_only = colon && !strcmp(colon, ":ro");
	AUTO_FREE char *path =
		strndup(text, read_only || (colon && !strcmp(colon, ":rw")) ? (size_t)(colon - text)
									    : SIZE_MAX);

	if (!path || launch->config.disk_count == MONITOR_MAX_DISKS)
		return error_set(err, EINVAL, "there are too many disks");
	struct monitor_disk *disk = &launch->config.disks[launch->config.disk_count++];

	*disk = (struct monitor_disk){.layer_fd = -1, .frozen_fd = -1, .read_only = read_only};
	disk->image_fd = add_locked(
		launch, image_open_disk("disk", path, !read_only, &disk->size_bytes, err));
	keeper.needs_sync |= !read_only;
	return disk->image_fd < 0 ? -1 : 0;
}

int storage_add_disks(struct launch *launch, struct error *err)
{
	const char *image = config_text(&keeper.config, "image"), *extra;

	if (!image && !keeper.bare)
		return error_set(
			err, EINVAL,
			"no image was given; set \"image\" to an ext4 file, or to busybox");
	if (image && add_root(launch, image, err) < 0)
		return -1;
	for (size_t i = 0; (extra = tinyvm_config_get(&keeper.config, "disk", i)); i++) {
		if (add_extra(launch, extra, err) < 0)
			return -1;
	}
	return 0;
}

void storage_describe(struct buf *setup)
{
	char number[24];

	snprintf(number, sizeof(number), "%" PRIu64, root_bytes);
	setup_put(setup, "root-bytes", root_is_grown ? number : NULL);
	setup_put(setup, "must-grow", root_must_grow ? "true" : NULL);
}

int storage_image(uint64_t *size_bytes)
{
	*size_bytes = root_bytes;
	return locked_fds[0];
}

int storage_describe_disks(tinyvm_record *manifest, struct error *err)
{
	const char *text;
	struct stat info;
	char stamp[64];

	for (size_t i = 0; (text = tinyvm_config_get(&keeper.config, "disk", i)); i++) {
		int fd = locked_fds[first_extra + i];

		if ((fcntl(fd, F_GETFL) & O_ACCMODE) != O_RDONLY)
			return error_set(
				err, EINVAL,
				"--disk %.200s is writable, and would not match the saved memory for long; run it with :ro or without that disk",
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
	tinyvm_config kept = {0};

	config_merge(&kept, &keeper.config, TINYVM_STORED);
	int result = store_write_record(keeper.claim.dir_fd, STORE_SETTINGS, &kept.values, err);

	record_clear(&kept.values);
	return result;
}

void storage_release(const tinyvm_record *outcome)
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
	if (keeper.restarted || (keeper.persistent && keeper.was_ready)) {
		result = store_write_record(keeper.claim.dir_fd, STORE_OUTCOME, outcome, &err);
	} else {
		result = store_delete(&keeper.store, &keeper.claim, &err);
		if (keeper.persistent)
			base_collect(&keeper.store, NULL);
	}
	store_release(&keeper.claim);
	if (result < 0)
		events_warn(err.text);
}
