/* Keeps the node tree, and the hash table that finds a child by name. */
#include "services/fs/nodes.h"

#include <string.h>
#include <sys/stat.h>

static struct fs_node **bucket(const struct fs_nodes *nodes, const struct fs_node *parent,
			       const char *name)
{
	uint64_t hash = nodes->hash_seed ^ (parent->id * UINT64_C(0x9e3779b97f4a7c15));

	for (; *name; name++)
		hash = (hash ^ (uint8_t)*name) * UINT64_C(0x100000001b3);
	return &nodes->buckets[(hash ^ hash >> 32) & (nodes->bucket_count - 1)];
}

static void hash_insert(struct fs_nodes *nodes, struct fs_node *node)
{
	struct fs_node **head = bucket(nodes, node->parent, node->name);

	node->next_in_bucket = *head;
	*head = node;
}

static bool hash_grow(struct fs_nodes *nodes)
{
	size_t count = MAX(4 * nodes->bucket_count, 256);
	struct fs_node **buckets = calloc(count, sizeof(void *));

	if (!buckets)
		return false;
	free(nodes->buckets);
	nodes->buckets = buckets;
	nodes->bucket_count = count;
	for (uint32_t slot = 0; slot < nodes->ids.used; slot++) {
		struct fs_node *node = nodes->ids.slots[slot].object;

		if (node && node->parent)
			hash_insert(nodes, node);
	}
	return true;
}

static void free_node(void *object)
{
	struct fs_node *node = object;

	free(node->name);
	free(node);
}

void fs_nodes_clear(struct fs_nodes *nodes)
{
	fs_ids_clear(&nodes->ids, free_node);
	free(nodes->buckets);
	nodes->buckets = NULL;
	nodes->bucket_count = 0;
}

struct fs_node *fs_node_child(const struct fs_nodes *nodes, const struct fs_node *parent,
			      const char *name)
{
	struct fs_node *node = nodes->buckets ? *bucket(nodes, parent, name) : NULL;

	while (node && (node->parent != parent || strcmp(node->name, name) != 0))
		node = node->next_in_bucket;
	return node;
}

void fs_node_attach(struct fs_nodes *nodes, struct fs_node *node, struct fs_node *parent,
		    const char *name)
{
	for (const struct fs_node *above = parent; above; above = above->parent)
		if (above == node)
			return;
	node->name = strdup(name);
	if (!node->name)
		return;
	node->parent = parent;
	parent->children++;
	hash_insert(nodes, node);
}

/* Returns the former parent, which may now be unused. */
static struct fs_node *unhook(struct fs_nodes *nodes, struct fs_node *node)
{
	struct fs_node *parent = node ? node->parent : NULL;
	struct fs_node **link;

	if (!parent)
		return NULL;
	for (link = bucket(nodes, parent, node->name); *link != node;)
		link = &(*link)->next_in_bucket;
	*link = node->next_in_bucket;
	free(node->name);
	node->name = NULL;
	node->parent = NULL;
	parent->children--;
	return parent;
}

/*
 * A guest with memory to spare never forgets, but looks a name up again when its node is stale.
 * Directories stay: a process that works in one holds no name for it.
 */
static void evict(struct fs_nodes *nodes, const struct fs_node *keep)
{
	for (uint32_t tried = 0; tried < nodes->ids.used; tried++) {
		struct fs_node *node =
			nodes->ids.slots[nodes->next_victim++ % nodes->ids.used].object;

		if (node && node != keep && !S_ISDIR(node->type) && !node->children &&
		    !node->handles) {
			fs_node_forget(nodes, node, UINT64_MAX);
			return;
		}
	}
}

struct fs_node *fs_node_new(struct fs_nodes *nodes, struct fs_share *share)
{
	struct fs_node *node;

	if (nodes->ids.count >= nodes->bucket_count && !hash_grow(nodes))
		return NULL;
	node = calloc(1, sizeof(*node));
	if (!node)
		return NULL;
	node->id = fs_ids_add(&nodes->ids, node);
	if (!node->id) {
		free(node);
		return NULL;
	}
	node->share = share;
	return node;
}

struct fs_node *fs_node_add(struct fs_nodes *nodes, struct fs_node *parent, const char *name)
{
	struct fs_node *node;

	if (nodes->ids.count >= nodes->ids.limit)
		evict(nodes, parent);
	node = fs_node_new(nodes, parent->share);
	if (node)
		fs_node_attach(nodes, node, parent, name);
	return node;
}

void fs_node_forget(struct fs_nodes *nodes, struct fs_node *node, uint64_t lookups)
{
	node->lookups -= MIN(lookups, node->lookups);
	while (node && node->id >= FS_MAX_IDS && !node->lookups && !node->children &&
	       !node->handles) {
		struct fs_node *parent = unhook(nodes, node);

		fs_ids_remove(&nodes->ids, node->id);
		free_node(node);
		node = parent;
	}
}

void fs_node_detach(struct fs_nodes *nodes, struct fs_node *node)
{
	struct fs_node *parent = unhook(nodes, node);

	if (parent)
		fs_node_forget(nodes, parent, 0);
}

void fs_node_rename(struct fs_nodes *nodes, struct fs_node *from, const char *from_name,
		    struct fs_node *to, const char *to_name, bool exchange)
{
	struct fs_node *moved = fs_node_child(nodes, from, from_name);
	struct fs_node *replaced = fs_node_child(nodes, to, to_name);

	if (moved == replaced)
		return;
	unhook(nodes, moved);
	unhook(nodes, replaced);
	if (moved)
		fs_node_attach(nodes, moved, to, to_name);
	if (replaced && exchange)
		fs_node_attach(nodes, replaced, from, from_name);
	else if (replaced)
		replaced->unlinked = true;
	/* Holding `to` keeps it from being freed as an ancestor of `from`. */
	to->lookups++;
	fs_node_forget(nodes, from, 0);
	fs_node_forget(nodes, to, 1);
}
