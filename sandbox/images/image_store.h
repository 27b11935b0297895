/* The images that have names: those in the state directory, and those that tinyvm ships. */
#pragma once

#include "sandbox/state/store.h"

#define STORE_IMAGES "images"
#define IMAGE_NAME_MAX_BYTES 200

/* The form in which a name is stored, without any ":latest". */
int image_store_name(const char *name, char stored[IMAGE_NAME_MAX_BYTES + 1], struct error *err);
/* As image_open_disk, for a name or a file. The size leaves out the label, which replaces `label`.
 */
int image_store_open(const struct store *store, const char *prefix, const char *image,
		     uint64_t *size_bytes, struct record *label, struct error *err);
/* Makes a stored image the directory's base, by a hard link. False if the file is no such image. */
bool image_store_link(const struct store *store, int image_fd, int dir_fd);

/* export.c: writes the disk of a stopped sandbox, with its image's defaults, to a new file. */
int image_export(const struct store *store, const char *path, tinyvm_image_progress_fn *progress,
		 void *context, struct error *err);

/* image_work.c. A directory among the images, in which one is made. It is locked until it is
 * deleted. */
struct image_work {
	int images_fd, dir_fd;
	char name[32];
};

int image_work_begin(const struct store *store, struct image_work *work, struct error *err);
void image_work_end(struct image_work *work);
/* Deletes those that crashes have left, and lists them under "removed" unless that is NULL. */
void image_work_collect(const struct store *store, struct record *removed);
