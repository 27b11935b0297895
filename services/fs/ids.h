/*
 * Gives objects the numbers by which the guest names them. An id is a slot and a serial number that
 * starts at random, so one from a freed object, or one that a snapshot left out, finds nothing.
 */
#pragma once

#include "common/util.h"

#define FS_ID_SLOT_BITS 21
/* No id is lower, which leaves the small numbers for nodes that every server has. */
#define FS_MAX_IDS (UINT32_C(1) << FS_ID_SLOT_BITS)

struct fs_id_slot {
	void *object; /* NULL in a free slot */
	uint64_t id;  /* in a free slot, the next free slot plus one */
};

/* Zero it and set the first two fields. */
struct fs_ids {
	uint32_t limit;
	uint64_t serial;
	struct fs_id_slot *slots;
	uint32_t count, used, capacity, first_free;
};

/* Returns 0 at the limit, or without memory. */
uint64_t fs_ids_add(struct fs_ids *ids, void *object);
/* Makes this the id that the next fs_ids_add gives. Its slot must lie past all that were used. */
bool fs_ids_plan(struct fs_ids *ids, uint64_t id);
void *fs_ids_find(const struct fs_ids *ids, uint64_t id);
void fs_ids_remove(struct fs_ids *ids, uint64_t id);
/* Passes every object to `release`, and leaves the table empty. */
void fs_ids_clear(struct fs_ids *ids, void (*release)(void *object));
