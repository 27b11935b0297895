/* Feeds the server from the device's socket. */
#pragma once

#include "services/fs/server.h"

/* Answers requests on a blocking socket. Returns 0 when that has closed, and 1 after a handover. */
int fs_serve(struct fs_server *server, int socket_fd, struct error *err);
