/* The least that a virtio device can be. */
#include "tests/devices/probe_device.h"

unsigned probe_notified;

static void probe_notify(struct virtio *virtio, uint32_t queue_index)
{
	assert_true(queue_index < virtio->ops->queue_count);
	probe_notified++;
}

struct virtio *probe_create(void)
{
	static const struct virtio_ops ops = {"probe", VIRTIO_ID_RNG, 2, VIRTQ_MAX_SIZE,
					      .notify = probe_notify};
	static const char config[sizeof(PROBE_CONFIG) - 1] = PROBE_CONFIG;
	struct virtio *virtio = virtio_create(sizeof(*virtio), &ops, &driver.host, &check_err);

	assert_non_null(virtio);
	virtio->config = config;
	virtio->config_bytes = sizeof(config);
	return virtio;
}
