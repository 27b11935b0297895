/* Knocks at a TCP port of the guest until it accepts, for `boot --until-port`. */
#pragma once

#include "common/loop.h"
#include "services/net/filter.h"
#include "services/net/link.h"

/* Zero-initialise it, and set the first four fields. */
struct probe {
	struct loop *loop;
	struct link *link;
	uint16_t port; /* 0 if there is nothing to wait for */
	int report_fd; /* gets the now_ns() of the answer, as 8 bytes */
	struct loop_timer next;
};

void probe_start(struct probe *probe);
/* True if the packet was the awaited answer. */
bool probe_input(struct probe *probe, const struct packet *packet);
