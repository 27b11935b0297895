/*
 * Copies a file or a tree over a socket, as frames. The host and the guest run the same code, and
 * the receiver trusts nothing: it makes entries only beneath the destination, and follows no link.
 */
#pragma once

#include <limits.h>
#include <sys/stat.h>

#include "common/agent_proto.h"

#define TREE_MAX_DEPTH 256

struct tree_copy {
	int fd;
	struct buf *in;	  /* bytes already read from fd */
	uint64_t idle_ns; /* how long the other side may stall; 0 for ever */
	void (*progress)(struct tree_copy *copy); /* optional */
	/* Optional, for sending. The path starts with a slash, at the root of what is sent. */
	bool (*leaves_out)(struct tree_copy *copy, const char *path);
	uint64_t entries, bytes;
	uint64_t skipped;   /* devices, sockets and pipes, which are not copied */
	bool peer_failed;   /* the error is the other side's */
	bool reads_streams; /* what is sent may itself be a pipe or a device, such as /dev/stdin */
	/* Of what is received. */
	bool keep_setuid;
	uid_t owner; /* -1: whoever runs this */
	gid_t group;
};

/* tree_frames.c */

struct tree_entry {
	uint16_t type;
	char name[NAME_MAX + 1]; /* empty for the root */
	mode_t mode;
	struct timespec modified;
	bool is_implied; /* a directory that only leads to others; one that exists stays as it is */
	const char *target; /* lasts until the next frame is read */
};

void tree_put_entry(struct buf *out, const struct tree_entry *entry);
/* Sends `out` until keep_bytes are left. If the receiver has given up, fails with its reason. */
int tree_flush(struct tree_copy *copy, struct buf *out, size_t keep_bytes, struct error *err);
/* The next frame from the other side. Its ERROR frame becomes our error. */
int tree_next_frame(struct tree_copy *copy, struct frame *frame, struct error *err);
/* The next entry, or below the root a TREE_LEAVE. Its name cannot lead out of its directory. */
int tree_next_entry(struct tree_copy *copy, bool is_root, struct tree_entry *entry,
		    struct error *err);
/* Writes the contents that follow a TREE_FILE. `name` is for errors. */
int tree_receive_contents(struct tree_copy *copy, int fd, const char *name, struct error *err);
/* Takes the frame that ends a copy, and its count of what was left out. */
int tree_receive_end(struct tree_copy *copy, struct error *err);
/* Copies the first `length` bytes of text, if they are a name that stays in its directory. */
bool tree_take_name(char name[NAME_MAX + 1], const char *text, size_t length);
/* Where the last name of a path starts, and its length without trailing slashes. */
const char *tree_last_name(const char *path, size_t *length);
/* Returns -1, with EPROTO. */
int tree_garbled(struct error *err, const char *what);

/* tree_send.c and tree_receive.c */

/* A link at `path` itself is followed; links beneath it are copied as links. */
int tree_send(struct tree_copy *copy, const char *path, struct error *err);

/*
 * As cp(1) has it: if `path` is a directory, the copy goes into it under the last name of
 * `source_path` (its contents, if that is "."); otherwise the copy becomes `path`. A file is
 * written through a `path` that is a link, a device or a pipe.
 */
int tree_receive(struct tree_copy *copy, const char *path, const char *source_path,
		 struct error *err);
