/* Carries one allowed connection, in a thread of its own. */
#pragma once

#include "services/broker/broker.h"

/* On success the thread answers the query; on failure the caller must. */
int connection_start(struct broker *broker, const struct broker_query *query,
		     const struct destination *destination, struct error *err);
