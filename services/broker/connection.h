/* Carries one allowed connection, in a thread of its own. */
#pragma once

#include "services/broker/broker.h"

/* On success the thread answers the query; on failure the caller must. */
int connection_start(struct broker *broker, const struct broker_query *query,
		     const struct destination *destination, struct error *err);

/* Cuts the guest off from every connection that the allow-list no longer permits. */
void connections_cut_denied(struct broker *broker);
