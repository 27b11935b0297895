/*
 * Fills the checkpoint: saves each path of a project just before the guest first changes it, and
 * notes afterwards how the guest left it. A change whose path cannot be saved has to be refused.
 */
#pragma once

#include "services/fs/place.h"

/* Call it before a change to this path. */
int fs_record(const struct fs_place *place);
/* The same for a file that the guest has open. One without a name was saved when it lost that. */
int fs_record_node(struct fs_server *server, const struct fs_node *node);
/* For all that is beneath the path too, and for where each part will be if it moves `to`. */
int fs_record_tree(const struct fs_place *place, const struct fs_place *to);

/* The guest is closing a file that it had open for writing. */
void fs_record_close(struct fs_server *server, const struct fs_node *node);
/* After each request. */
void fs_record_settle(struct fs_server *server);
/* At the end, when files may still be open. */
void fs_record_finish(struct fs_server *server);
