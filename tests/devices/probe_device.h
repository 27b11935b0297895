/* A virtio device that only counts notifications, so that a test can work its queues by hand. */
#pragma once

#include "tests/devices/driver.h"

#define PROBE_CONFIG "0123456789"

extern unsigned probe_notified;

/* It has two queues. */
struct virtio *probe_create(void);
