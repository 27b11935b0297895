/* Between the library and tinyvm-import, which makes one image and exits. */
#pragma once

#include "common/error.h"

/*
 * Besides stdin. The request is a record: "source" or "reference", "disk-size" in bytes, tinyvm's
 * "prefix", and perhaps "tag", "insecure" and a list "environment".
 */
enum {
	IMPORT_REPORT_FD = 3, /* SOCK_SEQPACKET; once it is closed, the importer gives up */
	IMPORT_REQUEST_FD,    /* a file */
	IMPORT_WORK_FD,	      /* an empty directory, which the library deletes afterwards */
};

#define IMPORT_RESULT "image" /* in that directory */

enum import_stage {
	IMPORT_DOWNLOADING,
	IMPORT_UNPACKING,
	IMPORT_ENDED, /* with `error`, whose code is 0 if the image is whole and synced */
};

/* Sent several times a second. */
struct import_report {
	enum import_stage stage;
	uint64_t done_bytes, total_bytes; /* the total is 0 if it is not known */
	char error[ERROR_LINE_BYTES];
};
