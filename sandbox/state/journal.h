/* A sandbox's log, which docs/formats.md specifies: frames, in two files of bounded size. */
#pragma once

#include "common/agent_proto.h"
#include "sandbox/tinyvm.h"

#define JOURNAL_FILE_BYTES (8 * MIB)
/* Entries that are a line of the host's text. The others have the types of the link's frames. */
#define JOURNAL_REMARK 1
#define JOURNAL_NETWORK 2

struct journal {
	int dir_fd, fd; /* the directory stays the caller's */
	uint64_t size_bytes;
};

/* After an unclean end, cuts off a half-written entry. The file is opened by the first append. */
void journal_init(struct journal *journal, int dir_fd, bool unclean);
/* A full disk loses the entry and leaves the log whole. */
int journal_append(struct journal *journal, uint16_t type, struct reader payload,
		   struct error *err);

/* Reads one file of a log. Zero-initialise it, set `fd`, and free `in` afterwards. */
struct journal_reader {
	int fd;
	uint64_t offset; /* behind the last entry that was taken */
	uint64_t
		first_ns; /* the time of the file's first entry, which tells it from others; or 0 */
	struct buf in;
	bool has_told; /* of the damage that is at `offset` */
};

/*
 * 1 with the next entry, whose data lasts until the next call; 0 if the file has no more yet.
 * Damage comes as a remark, and the entries behind it follow.
 */
int journal_next(struct journal_reader *reader, uint64_t *time_ns, tinyvm_event *entry,
		 struct error *err);

/* Reads status, signal and flags as the agent's EXIT has them. */
void journal_read_exit(struct reader *payload, tinyvm_event *event);
