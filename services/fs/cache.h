/*
 * Decides what the guest may cache, and notices when that has gone wrong. virtio-fs gives a server
 * no way to call the guest, so the tools are time-outs, and ESTALE, on which Linux looks a whole
 * path up again and retries once.
 */
#pragma once

#include "services/fs/request.h"

/* How long the guest may go on believing a name or attributes. */
#define FS_CACHE_NS NS_PER_S

/* Call it for each request that a guest process makes in its own name. */
void fs_cache_note_caller(struct fs_request *request);
/* Call it for each node that is given out under a name. */
void fs_cache_note_name(struct fs_node *node);

/* How long the guest may keep the name, or the attributes, that it is about to be sent. */
uint64_t fs_cache_lease_name(const struct fs_request *request);
uint64_t fs_cache_lease_attrs(const struct fs_request *request, struct fs_node *node,
			      const struct stat *st);

/* The host is changing this file, so its attributes are not to be cached for a while. */
void fs_cache_unsettle(const struct fs_request *request, struct fs_node *node);
/* The guest has changed the data, and will ask for attributes again of its own accord. */
void fs_cache_note_write(struct fs_node *node);
/* What the guest has cached of the file dates from a snapshot. */
void fs_cache_note_restore(struct fs_node *node);

/* Returns the FOPEN_ flags for an open of the request's node, or ESTALE to have it retried. */
int fs_cache_open(struct fs_request *request, const struct stat *st);
