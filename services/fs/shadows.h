/*
 * Keeps the guest's changes to shadowed paths in a tree of the sandbox's own, which lies over the
 * share. That tree holds three kinds of entry:
 *
 *   the guest's own   a file, link or directory, which the guest sees in place of the host's
 *   a tombstone       the guest has removed what the host still has
 *   a frame           a directory that only leads to other entries
 *
 * A directory that both sides have shows the entries of both. When the host changes a path after
 * the guest did, the guest's version is dropped: as in any share, the later change counts.
 */
#pragma once

#include "services/fs/place.h"

/* Of the directories in that tree. */
#define FS_MAX_SHADOW_DEPTH 64

/* Opens the tree, if an earlier run has left one. */
void fs_shadow_open(const struct fs_server *server, struct fs_share *share);
/* Sets the place's is_shadow and is_removed. */
void fs_shadow_resolve(struct fs_place *place);
/* Whether the tree has anything at this path. */
bool fs_shadow_has_entry(const struct fs_place *place);

typedef int fs_shadow_child_fn(void *context, const struct fs_place *child);
/* Lists what a directory holds for the guest, hidden entries included. */
int fs_shadow_each_child(const struct fs_place *directory, fs_shadow_child_fn *each, void *context);

/*
 * Checks that the guest may make an entry of this type, and moves the place to where it belongs.
 * Returns 1 for a directory that is there now, as it only had to be uncovered.
 */
int fs_shadow_prepare_new(struct fs_place *place, mode_t type);
/* Gives a node's file a shadow with the same contents, and moves the place there. */
int fs_shadow_copy_up(struct fs_place *place, struct fs_node *node);
/* The caller has checked the rules, in these two. */
int fs_shadow_remove(const struct fs_place *place, bool is_directory);
int fs_shadow_rename(const struct fs_place *from, struct fs_place *to, unsigned flags,
		     bool replaces_shadowed);
