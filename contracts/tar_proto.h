/*
 * Between the library and tinyvm-tar, which turns a tar archive into a tree's frames, or those into
 * an archive, and exits:
 *
 *	tinyvm-tar unpack		tinyvm-tar pack ROOT_NAME
 */
#pragma once

#include "common/error.h"

enum {
	TAR_REPORT_FD = 3, /* gets one struct tar_report, at the end */
	TAR_ARCHIVE_FD,
	TAR_AGENT_FD,	/* on which the agent has been sent its PUT or GET */
	TAR_SCRATCH_FD, /* an empty file */
};

struct tar_report {
	uint64_t skipped;
	uint8_t peer_failed;
	char error[ERROR_LINE_BYTES]; /* its code is 0 for success */
};
