/* Answers tinyvm-net's questions, in the main thread. It trusts them no more than the guest. */
#pragma once

#include "services/broker/broker.h"

void query_answer(struct broker *broker, struct broker_query *query);
