/* Tells the keeper of each decision, at a bounded rate. Any thread may call these. */
#pragma once

#include <pthread.h>

#include "contracts/broker_proto.h"

#define REPORT_BURST_LINES 500
#define REPORT_LINES_PER_S 20

enum report_verdict {
	REPORT_ALLOW,
	REPORT_DENY,
	REPORT_FAIL, /* allowed, but the server could not be reached or trusted */
	REPORT_VERDICTS
};

/* A host and a port, as in a rule. */
#define REPORT_TARGET_BYTES (RULE_NAME_BYTES + sizeof(":65535"))

/* Zero-initialise it, and set fd. */
struct report {
	int fd;
	pthread_mutex_t lock;
	/* Each verdict has its own allowance, so that heavy traffic cannot hide a denial. */
	uint64_t busy_until_ns[REPORT_VERDICTS];
	uint64_t dropped;
	char hints[BROKER_MAX_HINTS][REPORT_TARGET_BYTES];
	size_t hint_count;
};

/* Port 0 means a look-up. The host and the detail may be any text from the guest. */
void report_decision(struct report *report, enum report_verdict verdict, const char *host,
		     uint16_t port, const char *detail);
/* Suggests the rule for a canonical name or an address. Port 0 means the default ports. */
void report_hint(struct report *report, const char *host, uint16_t port);
/* Says how many lines were dropped since the last one, if any were. */
void report_flush(struct report *report);
/* Any other message. It waits for room. */
void report_send(struct report *report, enum broker_message kind, const char *text);
