/* A process that plays the keeper of the sandbox "box", in a home in the working directory. */
#pragma once

#include "common/record.h"
#include "sandbox/tinyvm.h"
#include "tests/support/check.h"

/* What it does on the connections of commands, in the order in which they come. */
enum fake_command {
	FAKE_SILENT,	 /* nothing, after the keeper's OK */
	FAKE_FLOOD,	 /* output without end */
	FAKE_ANSWER,	 /* prints "answer", and exits with 3 */
	FAKE_END_OF_RUN, /* the sandbox ends with the keeper's `message` */
	FAKE_FRAMES,	 /* sends the keeper's `frames` */
};

struct fake_keeper {
	const char *message;
	const char *answer;	  /* to every line but WATCH and CONNECT */
	const char *watch_answer; /* in place of "OK running" */
	enum fake_command commands[4];
	struct buf frames;
};

/* Returns once it listens, in place of any earlier one. That one stays alive. */
void fake_keeper_start(const struct fake_keeper *script);
void fake_keepers_kill(void);
/* Makes the home, with "box" as a stopped sandbox of these settings. */
void fake_keeper_store(const struct record *settings);
