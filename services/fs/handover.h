/* Lets a new server take over when the host has replaced a shared directory. See fs_proto.h. */
#pragma once

#include "common/buf.h"
#include "services/fs/server.h"

/* Looks at the shares' paths, unless it has just done so, and warns of what it cannot follow. */
bool fs_handover_is_due(struct fs_server *server);
/* `unanswered` is the rest of the device's stream, as far as it has been read. Sets errno. */
int fs_handover_write(const struct fs_server *server, const struct buf *unanswered);
/* Appends what an earlier server left, which is in the form of that stream. Sets errno. */
int fs_handover_read(const struct fs_server *server, struct buf *stream);
