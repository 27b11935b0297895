/*
 * What libtinyvm and tinyvm-screen say to each other, in frames on a socket. That program is the
 * terminal of one session, and answers each frame with one SCREEN_LINES.
 */
#pragma once

#include "common/frame.h"

#define SCREEN_PROGRAM "tinyvm-screen"
#define SCREEN_FD 3
#define SCREEN_MAX_ANSWER_BYTES (4 * MIB)

/* The first three start with the time, in 8 bytes. */
enum screen_frame {
	SCREEN_OUTPUT = 1, /* then what the session wrote, which may be nothing */
	SCREEN_RESIZE = 2, /* then the rows and the columns, in 2 bytes each */
	SCREEN_END = 3,
	SCREEN_LINES = 4, /* for each: when it appeared, in 8 bytes, and a string */
};
