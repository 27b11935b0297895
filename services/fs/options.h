/* Reads the command line that common/fs_proto.h describes. */
#pragma once

#include "services/fs/server.h"

/* `arguments` ends with NULL, and does not begin with the program's name. */
int fs_options_apply(struct fs_server *server, char *const *arguments, int first_share_fd,
		     struct error *err);
