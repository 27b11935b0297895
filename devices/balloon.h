/* virtio-balloon (virtio 1.2, 5.5), for its free page reporting alone: it never inflates. */
#pragma once

#include "devices/virtio.h"

/* The guest has no use for what this range of its memory holds. */
typedef void balloon_release_fn(void *context, uint8_t *host, size_t size_bytes);

struct virtio *balloon_create(const struct device_host *host, balloon_release_fn *release,
			      struct error *err);
