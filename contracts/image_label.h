/* The label that follows an imported image's file system, which docs/formats.md specifies. */
#pragma once

#include "common/record.h"

#define IMAGE_LABEL_BYTES (128 * KIB)

/* Takes the size of the file, and leaves that of the disk. Without a label, adds no entry. */
int image_label_read(int fd, const char *path, uint64_t *size_bytes, struct record *label,
		     struct error *err);
/* Dates the label, ends the file with it, and syncs that. */
int image_label_write(int fd, uint64_t disk_bytes, struct record *label, struct error *err);
