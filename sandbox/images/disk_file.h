/* Opens the files that a VM is made from, and says what is wrong with one that will not do. */
#pragma once

#include "common/error.h"

#define IMAGE_SECTOR_BYTES 512

/* A regular file or a block device, never waiting on a pipe. `what` names it in errors. */
int image_open_file(const char *what, const char *path, bool writable, struct error *err);

/* The same, locked against writers, or if writable against everyone. Any raw content will do. */
int image_open_disk(const char *what, const char *path, bool writable, uint64_t *size_bytes,
		    struct error *err);
void image_unlock(int fd);

/* Fails unless the disk is a whole ext2, ext3 or ext4 file system. */
int image_check_root(int fd, const char *path, uint64_t size_bytes, struct error *err);
