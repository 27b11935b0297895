/* A growing array of slots with a free list. */
#include "services/fs/ids.h"

static bool grow(struct fs_ids *ids)
{
	uint32_t capacity = MAX(2 * ids->capacity, 64);
	struct fs_id_slot *slots = reallocarray(ids->slots, capacity, sizeof(*slots));

	if (!slots)
		return false;
	ids->slots = slots;
	ids->capacity = capacity;
	return true;
}

uint64_t fs_ids_add(struct fs_ids *ids, void *object)
{
	uint32_t slot;
	uint64_t id;

	if (ids->count >= ids->limit)
		return 0;
	if (ids->first_free) {
		slot = ids->first_free - 1;
		ids->first_free = (uint32_t)ids->slots[slot].id;
	} else if (ids->used < ids->capacity || grow(ids)) {
		slot = ids->used++;
	} else {
		return 0;
	}
	do
		id = ++ids->serial << FS_ID_SLOT_BITS | slot;
	while (id < FS_MAX_IDS);
	ids->slots[slot] = (struct fs_id_slot){object, id};
	ids->count++;
	return id;
}

static void vacate(struct fs_ids *ids, uint32_t slot)
{
	ids->slots[slot] = (struct fs_id_slot){NULL, ids->first_free};
	ids->first_free = slot + 1;
}

bool fs_ids_plan(struct fs_ids *ids, uint64_t id)
{
	uint64_t slot = id % FS_MAX_IDS;

	if (id < FS_MAX_IDS || slot < ids->used)
		return false;
	while (ids->used <= slot) {
		if (ids->used == ids->capacity && !grow(ids))
			return false;
		vacate(ids, ids->used++);
	}
	ids->serial = (id >> FS_ID_SLOT_BITS) - 1;
	return true;
}

void *fs_ids_find(const struct fs_ids *ids, uint64_t id)
{
	uint64_t slot = id % FS_MAX_IDS;

	return slot < ids->used && ids->slots[slot].id == id ? ids->slots[slot].object : NULL;
}

void fs_ids_remove(struct fs_ids *ids, uint64_t id)
{
	vacate(ids, (uint32_t)(id % FS_MAX_IDS));
	ids->count--;
}

void fs_ids_clear(struct fs_ids *ids, void (*release)(void *object))
{
	for (uint32_t slot = 0; slot < ids->used; slot++)
		if (ids->slots[slot].object)
			release(ids->slots[slot].object);
	free(ids->slots);
	*ids = (struct fs_ids){.limit = ids->limit, .serial = ids->serial};
}
