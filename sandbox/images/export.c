/* Flattens a sandbox's image and layers into one file, as bytes: the guest wrote them. */
#include <fcntl.h>
#include <libgen.h>
#include <stdio.h>
#include <string.h>

#include "common/io.h"
#include "common/layer.h"
#include "common/write_signals.h"
#include "contracts/image_label.h"
#include "sandbox/images/base_fill.h"
#include "sandbox/images/image_store.h"

#define BLOCK LAYER_BLOCK_BYTES
#define RUN_BYTES MIB

/* From the top down. */
enum {
	OWN,
	FROZEN,
	BASE,
	LEVELS
};

struct level {
	int fd;
	struct layer_layout layout;
	uint8_t *bitmap; /* NULL for the base, and for a layer that is not there */
};

struct export
{
	struct level levels[LEVELS];
	struct record label;
	uint8_t *run;
	tinyvm_image_progress_fn *progress;
	void *context;
};

static int open_layer(int dir_fd, const char *file, struct level *level, struct error *err)
{
	const struct layer_layout *layout = &level->layout;

	if ((level->fd = openat(dir_fd, file, O_RDONLY | O_CLOEXEC)) < 0)
		return error_sys(err, "cannot open its %s", file);
	if (layer_read_layout(level->fd, &level->layout, err) < 0)
		return -1;
	if (!(level->bitmap = malloc(layout->bitmap_bytes)) ||
	    io_pread_all(level->fd, level->bitmap, layout->bitmap_bytes, layout->bitmap_offset) < 0)
		return error_sys(err, "cannot read its %s", file);
	return 0;
}

static int open_levels(const struct store *store, int dir_fd, struct export *export,
		       struct error *err)
{
	AUTO_RECORD struct record settings = {0};
	struct level *own = &export->levels[OWN], *frozen = &export->levels[FROZEN],
		     *base = &export->levels[BASE];

	if (store_has(store, STORE_MANIFEST))
		return error_set(
			err, EBUSY,
			"it is hibernated, so some of its files are only in its memory; start it, and then stop it");
	if (store_read_record(store, STORE_SETTINGS, &settings, err) < 0 ||
	    open_layer(dir_fd, STORE_LAYER, own, err) < 0 ||
	    (*record_text(&settings, "from") && open_layer(dir_fd, STORE_FROZEN, frozen, err) < 0))
		return -1;
	if (frozen->bitmap && frozen->layout.disk_bytes > own->layout.disk_bytes)
		return error_set(err, EINVAL, "its layers differ in size, so one is damaged");
	base->fd = openat(dir_fd, STORE_BASE, O_RDONLY | O_CLOEXEC);
	off_t end = base->fd < 0 ? -1 : lseek(base->fd, 0, SEEK_END);

	if (end < 0 || !(export->run = malloc(RUN_BYTES)))
		return error_sys(err, "cannot open its image");
	if (base_fill(base->fd, NULL, err) < 0)
		return -1;
	base->layout.disk_bytes = (uint64_t)end;
	return image_label_read(base->fd, STORE_BASE, &base->layout.disk_bytes, &export->label,
				err);
}

static const struct level *level_at(const struct export *export, uint64_t offset)
{
	const struct level *level = export->levels;
	uint64_t block = offset / BLOCK;

	while (level < &export->levels[BASE] &&
	       !(offset < level->layout.disk_bytes && level->bitmap[block / 8] & 1 << block % 8))
		level++;
	return level;
}

/* Holes and blocks of zeros stay holes. A disk that has grown has zeros past its base. */
static int copy_run(const struct level *level, uint8_t *run, uint64_t start, uint64_t end,
		    int to_fd)
{
	uint64_t from = level->layout.data_offset + start;
	off_t data = lseek(level->fd, (off_t)from, SEEK_DATA);
	size_t size_bytes = MAX(MIN(end, level->layout.disk_bytes), start) - start, kept = 0;

	if (data < 0 ? errno == ENXIO : (uint64_t)data >= from + size_bytes)
		return 0;
	if (io_pread_all(level->fd, run, size_bytes, from) < 0)
		return -1;
	for (size_t at = 0; at < size_bytes; at += BLOCK) {
		size_t step = MIN(BLOCK, size_bytes - at);

		if (run[at] || memcmp(run + at, run + at + 1, step - 1) != 0)
			continue;
		if (io_pwrite_all(to_fd, run + kept, at - kept, start + kept) < 0)
			return -1;
		kept = at + step;
	}
	return io_pwrite_all(to_fd, run + kept, size_bytes - kept, start + kept);
}

static int flatten(struct export *export, int to_fd, struct error *err)
{
	uint64_t disk_bytes = export->levels[OWN].layout.disk_bytes;

	for (uint64_t start = 0, end = 0; start < disk_bytes; start = end) {
		const struct level *level = level_at(export, start);

		while (end < disk_bytes && end - start < RUN_BYTES &&
		       level_at(export, end) == level)
			end = MIN(end + BLOCK, disk_bytes);
		if (export->progress &&
		    export->progress(export->context, "exporting", start, disk_bytes))
			return error_set(err, ECANCELED, "it was interrupted");
		if (copy_run(level, export->run, start, end, to_fd) < 0)
			return error_sys(err, "cannot copy its disk");
	}
	return image_label_write(to_fd, disk_bytes, &export->label, err);
}

/* A directory that may be written but not read cannot be synced, which is no failure. */
static int sync_name(char *path, struct error *err)
{
	AUTO_CLOSE int fd = open(dirname(path), O_RDONLY | O_DIRECTORY | O_CLOEXEC);

	return fd >= 0 && fsync(fd) < 0 && errno != EINVAL ? error_sys(err, "cannot sync %s", path)
							   : 0;
}

/* The file gets its name only when it is whole. */
static int write_image(struct export *export, const char *path, struct error *err)
{
	AUTO_WRITE_SIGNALS sigset_t held = write_signals_hold();
	char partial[PATH_MAX + 16];

	if (faccessat(AT_FDCWD, path, F_OK, AT_SYMLINK_NOFOLLOW) == 0)
		return error_set(err, EEXIST, "%s exists; delete it, or name another file", path);
	snprintf(partial, sizeof(partial), "%s.partial-XXXXXX", path);
	AUTO_CLOSE int fd = mkostemp(partial, O_CLOEXEC);

	if (fd < 0)
		return error_sys(err, "cannot create %s", path);
	int result = flatten(export, fd, err);

	/* Not every file system can refuse to replace. */
	if (!result && renameat2(AT_FDCWD, partial, AT_FDCWD, path, RENAME_NOREPLACE) < 0 &&
	    (errno != EINVAL || rename(partial, path) < 0))
		result = error_sys(err, "cannot create %s", path);
	if (result < 0)
		unlink(partial);
	return result < 0 ? -1 : sync_name(partial, err);
}

int image_export(const struct store *store, const char *path, tinyvm_image_progress_fn *progress,
		 void *context, struct error *err)
{
	struct export export = {
		{{.fd = -1}, {.fd = -1}, {.fd = -1}}, .progress = progress, context};
	struct claim claim;

	if (store_claim_as(store, HELD_TO_EXPORT, &claim, err) < 0)
		return err->code != EBUSY || store_is_lent(store)
			       ? -1
			       : error_set(
					 err, EBUSY,
					 "sandbox '%s' is running, so its disk is changing; stop it first",
					 store->name);
	int result = open_levels(store, claim.dir_fd, &export, err);

	if (!result)
		result = write_image(&export, path, err);
	for (size_t i = 0; i < LEVELS; i++) {
		close_fd(&export.levels[i].fd);
		free(export.levels[i].bitmap);
	}
	free(export.run);
	record_clear(&export.label);
	store_release(&claim);
	return result < 0 ? error_prefix(err, "cannot export '%s'", store->name) : 0;
}
