/* Feeds the server from the device's socket. */
#pragma once

#include "services/fs/server.h"

/* Answers requests on a blocking socket, and returns 0 when the other end has closed it. */
int fs_serve(struct fs_server *server, int socket_fd, struct error *err);
