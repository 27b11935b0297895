/*
 * The cache of templates for warm starts. A template is one file: a machine's memory, laid out as
 * in a snapshot, and after that its state. Its name is a hash of all that shaped it. Any of the
 * files may be deleted at any time.
 */
#pragma once

#include "sandbox/state/store.h"

#define TEMPLATES_MAX_COUNT 16
#define TEMPLATES_MAX_BYTES (2 * GIB)

struct template_file {
	const struct store *home;
	char name[64];
	int dir_fd, draft_fd; /* while this process is the one that makes it; else -1 */
};

/* `shape` holds every byte that the template depends on. */
void template_name(struct template_file *entry, const struct store *home, uint64_t memory_bytes,
		   const struct buf *shape);
/* Its descriptor, or -1 if it is missing or has been changed since it was made. */
int template_open(const struct template_file *entry);
void template_discard(const struct template_file *entry);

/*
 * Opens an empty draft to write it in. Fails with EBUSY if another process is making it, EEXIST if
 * one has, and ENOSPC if the disk has little room beside so many bytes.
 */
int template_claim(struct template_file *entry, uint64_t expected_bytes, struct error *err);
/* Gives the draft its name, and deletes the least recently used templates beyond the bounds. */
int template_commit(struct template_file *entry, struct error *err);
/* Deletes the draft, if there is one. */
void template_abandon(struct template_file *entry);

/* Deletes them all, and lists them under "removed". */
void templates_empty(const struct store *home, struct record *removed);
