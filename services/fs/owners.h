/*
 * With --true-owners the guest sees and sets the host's own owners, set-ID bits and extended
 * attributes. The guest's kernel checks its users' rights. Failures are negative errno values.
 */
#pragma once

#include "services/fs/request.h"

/* All of these do nothing without --true-owners. */

/* Gives the file that was just made under the request's name to its maker, and describes it. */
int fs_owners_claim(struct fs_request *request, struct stat *st);
/* Carries out a SETATTR's change of owner, and its dropping of set-ID bits. */
int fs_owners_change(struct fs_request *request, int fd);
/* The host's kernel would keep them, since the server is privileged. */
int fs_owners_drop_set_id(struct fs_server *server, int fd);

int fs_op_getxattr(struct fs_request *request);
int fs_op_listxattr(struct fs_request *request);
int fs_op_setxattr(struct fs_request *request);
int fs_op_removexattr(struct fs_request *request);
