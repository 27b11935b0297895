/* What the monitor counts for the keeper, in a page that they share. Only the monitor writes it. */
#pragma once

#include <stdint.h>

enum meter_count {
	METER_DISK_READ,
	METER_DISK_WRITTEN,
	METER_DISK_OPERATIONS,
	METER_NET_RECEIVED,
	METER_NET_SENT,
	METER_COUNT,
};

/* Each second; 0 is no limit. */
struct meter_limits {
	uint64_t disk_bytes, disk_operations, net_bytes;
};
