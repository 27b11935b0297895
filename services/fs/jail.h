/* Lets a server with --true-owners keep root's powers over files, within its one share. */
#pragma once

#include "common/confine.h"
#include "services/fs/server.h"

/* Makes the share the root directory, and changes the confinement that is yet to be applied. */
int fs_jail_enter(struct fs_server *server, struct confinement *confinement, struct error *err);
