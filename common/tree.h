/*
 * Copies a file or a tree over a socket, as frames. The host and the guest run the same code, and
 * the receiver trusts nothing: it makes entries only beneath the destination, and follows no link.
 */
#pragma once

#include <sys/stat.h>

#include "common/agent_proto.h"

#define TREE_MAX_DEPTH 256

struct tree_copy {
	int fd;
	struct buf *in;	  /* bytes already read from fd */
	uint64_t idle_ns; /* how long the other side may stall; 0 for ever */
	void (*progress)(struct tree_copy *copy); /* optional */
	uint64_t entries, bytes;
	uint64_t skipped; /* devices, sockets and pipes, which are not copied */
	bool peer_failed; /* the error is the other side's */
	/* Of what is received. */
	bool keep_setuid;
	uid_t owner; /* -1: whoever runs this */
	gid_t group;
};

/* A link at `path` itself is followed; links beneath it are copied as links. */
int tree_send(struct tree_copy *copy, const char *path, struct error *err);

/*
 * As cp(1) has it: if `path` is a directory, the copy goes into it under the last name of
 * `source_path` (its contents, if that is "."); otherwise the copy becomes `path`.
 */
int tree_receive(struct tree_copy *copy, const char *path, const char *source_path,
		 struct error *err);

/* The next frame from the other side. Its ERROR frame becomes our error. */
int tree_next_frame(struct tree_copy *copy, struct frame *frame, struct error *err);
