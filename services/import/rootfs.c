/*
 * Keeps the image's names in memory, and writes each directory once, at the end. libext2fs would
 * search a whole directory for every name that a layer adds, finds or removes.
 */
#include <search.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "services/import/import.h"

#define MAX_LINKS_FOLLOWED 40
#define PENDING_BYTES (64 * KIB)
/* Where e2fsck puts what it finds. It complains if there is none. */
#define LOST_AND_FOUND "lost+found"

static struct node root = {&root, "", .ino = EXT4_ROOT, .type = S_IFDIR};
static void *by_name;
static uint16_t layer;

static int compare(const void *first, const void *second)
{
	const struct node *a = first, *b = second;

	if (a->parent != b->parent)
		return (uintptr_t)a->parent < (uintptr_t)b->parent ? -1 : 1;
	return strcmp(a->name, b->name);
}

struct node *rootfs_child(struct node *parent, const char *name)
{
	struct node **found = tfind(&(struct node){parent, .name = name}, &by_name, compare);

	return found ? *found : NULL;
}

static void touch(struct node *node)
{
	for (; node->layer != layer; node = node->parent)
		node->layer = layer;
}

/* With its strings behind it. It is not yet in the tree. */
static struct node *allocate(struct node like, struct error *err)
{
	size_t name_bytes = strlen(like.name) + 1;
	size_t target_bytes = like.target ? strlen(like.target) + 1 : 0;
	struct node *node = malloc(sizeof(*node) + name_bytes + target_bytes);

	if (!node) {
		error_set(err, ENOMEM, "out of memory");
		return NULL;
	}
	char *strings = (char *)(node + 1);

	*node = like;
	node->name = memcpy(strings, like.name, name_bytes);
	if (like.target)
		node->target = memcpy(strings + name_bytes, like.target, target_bytes);
	return node;
}

/* Children come before their parent, so each node may be freed once the next is known. */
static struct node *deepest(struct node *node)
{
	while (!LIST_EMPTY(&node->children))
		node = LIST_FIRST(&node->children);
	return node;
}

static struct node *after(const struct node *node, const struct node *top)
{
	if (node == top)
		return NULL;
	return LIST_NEXT(node, siblings) ? deepest(LIST_NEXT(node, siblings)) : node->parent;
}

static int remove_beneath(struct node *top, bool itself, bool lower_only, struct error *err)
{
	for (struct node *node = deepest(top), *next; node; node = next) {
		next = after(node, top);
		if ((node == top && !itself) || (lower_only && node->layer == layer))
			continue;
		if (ext4_unlink(node->ino, err) < 0)
			return -1;
		tdelete(node, &by_name, compare);
		LIST_REMOVE(node, siblings);
		free(node);
	}
	return 0;
}

int rootfs_hide(struct node *top, bool itself, struct error *err)
{
	return remove_beneath(top, itself, true, err);
}

static struct node *insert(struct node like, struct error *err)
{
	struct node *node = allocate(like, err), *old = rootfs_child(like.parent, like.name);

	if (!node || (old && remove_beneath(old, true, false, err) < 0) ||
	    (!tsearch(node, &by_name, compare) && error_set(err, ENOMEM, "out of memory"))) {
		free(node);
		return NULL;
	}
	LIST_INSERT_HEAD(&node->parent->children, node, siblings);
	touch(node);
	return node;
}

struct node *rootfs_put(struct node *parent, const char *name, struct archive_entry *entry,
			struct error *err)
{
	struct node *old = *name ? rootfs_child(parent, name) : &root;
	struct node like = {parent, name, .type = (uint16_t)archive_entry_filetype(entry)};

	if (old && S_ISDIR(old->type) && S_ISDIR(like.type)) {
		touch(old);
		return ext4_put(&old->ino, entry, err) < 0 ? NULL : old;
	}
	if (S_ISLNK(like.type))
		like.target = archive_entry_symlink(entry);
	return ext4_put(&like.ino, entry, err) < 0 ? NULL : insert(like, err);
}

int rootfs_link(struct node *parent, const char *name, const struct node *original,
		struct error *err)
{
	struct node like = {parent, name, original->target, .ino = original->ino,
			    .type = original->type};

	return ext4_link(like.ino, err) == 0 && insert(like, err) ? 0 : -1;
}

static struct node *put_directory(struct node *parent, const char *name, mode_t mode,
				  struct error *err)
{
	struct archive_entry *entry = archive_entry_new();

	if (!entry) {
		error_set(err, ENOMEM, "out of memory");
		return NULL;
	}
	archive_entry_set_mode(entry, S_IFDIR | mode);
	archive_entry_set_mtime(entry, time(NULL), 0);
	struct node *node = rootfs_put(parent, name, entry, err);

	archive_entry_free(entry);
	return node;
}

/* One name further. The result may be of any type. */
static struct node *step(struct node *at, const char *name, bool create, struct error *err)
{
	if (!*name || !strcmp(name, "."))
		return at;
	struct node *next = strcmp(name, "..") ? rootfs_child(at, name) : at->parent;

	if (next)
		return next;
	if (create && strlen(name) <= NAME_MAX)
		return put_directory(at, name, 0755, err);
	error_set(err, ENOENT, "there is no directory '%.200s'", name);
	return NULL;
}

/* Puts a link's target in front of what is left of a path. False if that gets too long. */
static bool prepend(char pending[PENDING_BYTES], const char *target, const char *rest)
{
	size_t length = strlen(target), rest_bytes = strlen(rest) + 1;

	if (length + 1 + rest_bytes > PENDING_BYTES)
		return false;
	memmove(pending + length + 1, rest, rest_bytes);
	*stpcpy(pending, target) = '/';
	return true;
}

struct node *rootfs_directory(const char *path, bool create, struct error *err)
{
	static char pending[PENDING_BYTES];
	struct node *at = &root;
	int links = 0;

	if (!prepend(pending, "", path)) {
		error_set(err, ENAMETOOLONG, "'%.200s' is too long a name", path);
		return NULL;
	}
	for (char *rest = pending; rest;) {
		struct node *next = step(at, strsep(&rest, "/"), create, err);

		if (!next)
			return NULL;
		if (S_ISDIR(next->type)) {
			at = next;
			continue;
		}
		if (!next->target || ++links > MAX_LINKS_FOLLOWED ||
		    !prepend(pending, next->target, rest ? rest : "")) {
			error_set(err, next->target ? ELOOP : ENOTDIR,
				  "'%.200s' does not lead to a directory", next->name);
			return NULL;
		}
		rest = pending;
		at = *rest == '/' ? &root : at;
	}
	return at;
}

int rootfs_start(struct error *err)
{
	return put_directory(&root, "", 0755, err) ? 0 : -1;
}

void rootfs_next_layer(void)
{
	layer++;
}

int rootfs_finish(struct error *err)
{
	if (!rootfs_child(&root, LOST_AND_FOUND) &&
	    !put_directory(&root, LOST_AND_FOUND, 0700, err))
		return -1;
	for (const struct node *node = deepest(&root); node; node = after(node, &root)) {
		if (S_ISDIR(node->type) && ext4_list(node, err) < 0)
			return -1;
	}
	return 0;
}
