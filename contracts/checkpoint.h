/*
 * A checkpoint: one file that holds each path as it was just before its first change. tinyvm-fs
 * writes it, and the library reads it. docs/formats.md has the format. Failures set errno.
 */
#pragma once

#include <sys/stat.h>

#include "common/buf.h"

#define CHECKPOINT_MAX_PATHS 1000000
/* Larger files leave the last quarter of the room to smaller ones, such as source. */
#define CHECKPOINT_SMALL_BYTES MIB
/* A root that starts so is the shadows of the directory that follows. Others are absolute. */
#define CHECKPOINT_SHADOWS "shadows"

enum {
	CHECKPOINT_LEFT_OUT = 1,    /* its contents did not fit, or could not be read */
	CHECKPOINT_HOST_EDITED = 2, /* between two changes by the guest */
};

struct checkpoint_entry {
	uint64_t offset, data_offset; /* in the file */
	uint32_t flags;
	uint64_t stamp_before, stamp_after;
	uint32_t mode; /* as st_mode; 0 if there was nothing */
	uint64_t modified_ns;
	uint64_t data_bytes; /* a file's contents, or a link's text */
	const char *root, *path;
	struct checkpoint_entry *next; /* in the order of the file */
	char names[];
};

struct checkpoint {
	int fd; /* stays the caller's */
	uint64_t limit_bytes;
	uint64_t began_ns; /* since the epoch */
	bool is_full;	   /* of paths, so that later ones are not in it at all */
	uint64_t size_bytes, data_bytes, names_bytes;
	size_t count;
	struct checkpoint_entry *first, *last;
	void *by_name;
};

/* Reads what the file holds so far, which may be nothing. Call checkpoint_free even if it fails. */
int checkpoint_load(struct checkpoint *checkpoint, int fd, uint64_t limit_bytes);
void checkpoint_free(struct checkpoint *checkpoint);
struct checkpoint_entry *checkpoint_find(const struct checkpoint *checkpoint, const char *root,
					 const char *path);

/*
 * Adds a path that it lacks. `name` in `dir_fd` is what is there now; a negative `dir_fd` stands
 * for nothing. Fails with E2BIG if it is full of paths.
 */
struct checkpoint_entry *checkpoint_save(struct checkpoint *checkpoint, const char *root,
					 const char *path, int dir_fd, const char *name);
/* Stores the entry's flags and its stamp_after. */
int checkpoint_update(const struct checkpoint *checkpoint, const struct checkpoint_entry *entry);

/* Tells an edited file from an untouched one. Nothing has the stamp 0. */
uint64_t checkpoint_stamp(int dir_fd, const char *name);
