/* Between the library and tinyvm-task, which makes one blocking call and exits. */
#pragma once

#include "common/frame.h"

/* A stream socket, on which the frames below travel. */
#define TASK_SOCKET_FD 3
/* The caller's descriptor, for a read or a write. */
#define TASK_FILE_FD 4

enum task_call {
	TASK_STOP,
	TASK_SNAPSHOT,
	TASK_HIBERNATE,
	/* From here on, a call is cut short when the socket closes. */
	TASK_COPY_IN,
	TASK_COPY_OUT,
	TASK_READ,
	TASK_WRITE,
};

enum task_frame {
	/* The library's one frame. A record: "call", "home", "name", "setting.*" and the arguments.
	 */
	TASK_REQUEST = 1,
	TASK_PROGRESS = 2, /* u64 entries, u64 bytes */
	TASK_DONE = 3,	   /* u64 what the call returned */
	TASK_FAILED = 4,   /* string: the error, as error_encode writes it */
};
