/*
 * A child process that reads /etc/resolv.conf on request.
 *
 * Landlock rules hold inodes, but that file gets replaced and may link anywhere. A rule wide enough
 * to follow it would open /etc and /run to the process that parses guest packets. This way that
 * process opens nothing, and all it can say to the child is "again".
 */
#pragma once

#include <sys/types.h>

#include "common/error.h"
#include "services/net/resolv_conf.h"

struct resolv_reader {
	int fd; /* the child exits when this closes */
	pid_t pid;
};

/* Call it before confining the process. */
int resolv_reader_start(struct resolv_reader *reader, struct error *err);
void resolv_reader_stop(struct resolv_reader *reader);

/* What the file lists now. None if the child has died. */
struct resolvers resolv_reader_get(const struct resolv_reader *reader);
