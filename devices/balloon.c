/* virtio-balloon: passes on the ranges that the guest reports as free. */
#include "devices/balloon.h"

#include <linux/virtio_balloon.h>

enum {
	INFLATE,
	DEFLATE,
	REPORTING
};

/* Linux reports this many ranges at once, and wants a queue that holds them. */
#define QUEUE_SIZE 32

struct balloon {
	struct virtio virtio;
	balloon_release_fn *release;
};

/* One request a turn, since freeing memory is slow. */
static void balloon_notify(struct virtio *virtio, uint32_t queue_index)
{
	struct virtq *queue = &virtio->queues[queue_index];
	const struct virtq_chain *chain = virtq_pop(queue);

	if (!chain)
		return;
	for (size_t i = 0; queue_index == REPORTING && i < MIN(chain->to_guest.count, QUEUE_SIZE);
	     i++)
		((struct balloon *)virtio)
			->release(virtio->device.host->context, chain->to_guest.parts[i].iov_base,
				  chain->to_guest.parts[i].iov_len);
	virtq_push(queue, chain->head, 0);
	virtq_publish(queue);
	virtq_kick(queue);
}

static const struct virtio_ops balloon_ops = {
	.name = "balloon",
	.id = VIRTIO_ID_BALLOON,
	.queue_count = 3,
	.queue_size = QUEUE_SIZE,
	.notify = balloon_notify,
};

struct virtio *balloon_create(const struct device_host *host, balloon_release_fn *release,
			      struct error *err)
{
	struct balloon *balloon = virtio_create(sizeof(*balloon), &balloon_ops, host, err);

	if (!balloon)
		return NULL;
	/* It has no config: what is not there reads as zero, which asks for no pages. */
	balloon->release = release;
	balloon->virtio.offered_features |= VIRTIO_FEATURE(VIRTIO_BALLOON_F_REPORTING);
	return &balloon->virtio;
}
