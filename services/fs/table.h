/*
 * Carries the guest's ids over a snapshot: the table of what it holds, by name and with no content.
 * docs/shares.md has the format.
 */
#pragma once

#include "common/buf.h"
#include "services/fs/server.h"

/* Appends at most FS_MAX_TABLE_BYTES. What does not fit is stale after a restore. */
void fs_table_save(const struct fs_server *server, struct buf *table);
/* Into a new server. The table may be any bytes: it grants only what a request would be granted. */
void fs_table_restore(struct fs_server *server, struct reader table);
