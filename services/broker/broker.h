/* What the broker's threads share. Each part's header says who may use it when. */
#pragma once

#include <stdatomic.h>

#include "services/broker/proxy.h"
#include "services/broker/report.h"
#include "services/broker/secrets.h"
#include "services/broker/tls.h"

#define BROKER_MAX_CONNECTIONS 1024

struct broker {
	int net_fd;
	struct buf values;
	struct state state;
	struct allow_list allow_list;
	struct secrets secrets;
	struct proxies proxies;
	struct tls tls;
	struct report report;
	atomic_uint connection_count;
};
