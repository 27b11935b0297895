/* virtio-net. It reads no frame, and holds one back rather than dropping it when a side is full. */
#include "devices/net.h"

#include <linux/if_ether.h>
#include <linux/if_tun.h>
#include <linux/virtio_net.h>
#include <string.h>
#include <sys/ioctl.h>

#include "devices/meter.h"

enum {
	RX,
	TX
};

#define HEADER_BYTES sizeof(struct virtio_net_hdr_v1)
#define MAX_FRAME_BYTES (HEADER_BYTES + ETH_HLEN + 4 + 65535)

struct net {
	struct virtio virtio;
	struct virtio_net_config config;
	int fd;
	bool tx_blocked;
	unsigned long tap_offloads; /* as they were last set */
	size_t held_bytes;	    /* of a frame that waits for room in the guest */
	union {
		struct virtio_net_hdr_v1 header;
		uint8_t bytes[MAX_FRAME_BYTES];
	} held;
};

/* Copies the held frame into as many buffers as it needs. False if the guest has too few. */
static bool deliver(struct net *net)
{
	struct virtq *queue = &net->virtio.queues[RX];
	size_t limit = virtio_has(&net->virtio, VIRTIO_NET_F_MRG_RXBUF) ? queue->size : 1;
	uint16_t heads[VIRTQ_MAX_SIZE], count = 0;
	uint32_t sizes[VIRTQ_MAX_SIZE];
	struct iovec header_parts[HEADER_BYTES];
	struct span header = {.parts = header_parts};
	size_t done = 0;

	for (; done < net->held_bytes && count < limit; count++) {
		struct virtq_chain *chain = virtq_pop(queue);

		if (!chain) {
			while (count)
				virtq_unpop(queue, heads[--count]);
			return false;
		}
		/* The header is written again at the end, when the count is known. */
		for (size_t i = 0; !count && i < MIN(chain->to_guest.count, HEADER_BYTES); i++) {
			header_parts[header.count++] = chain->to_guest.parts[i];
			header.size_bytes += header_parts[i].iov_len;
		}
		heads[count] = chain->head;
		sizes[count] = (uint32_t)span_write(&chain->to_guest, net->held.bytes + done,
						    net->held_bytes - done);
		done += sizes[count];
	}
	net->held.header.num_buffers = count;
	if (!virtio_has(&net->virtio, VIRTIO_NET_F_GUEST_CSUM))
		net->held.header.flags = 0;
	span_write(&header, &net->held.header, HEADER_BYTES);
	/* A frame that can never fit is dropped: the driver discards empty buffers. */
	for (uint16_t i = 0; i < count; i++)
		virtq_push(queue, heads[i], done == net->held_bytes ? sizes[i] : 0);
	return true;
}

static void receive(struct net *net)
{
	struct meter *meter = net->virtio.device.host->meter;

	while (net->virtio.queues[RX].ready && virtio_running(&net->virtio)) {
		if (!net->held_bytes) {
			ssize_t got = read(net->fd, net->held.bytes, sizeof(net->held.bytes));

			if (got <= 0)
				break;
			net->held_bytes = MIN(MAX((size_t)got, HEADER_BYTES), MAX_FRAME_BYTES);
		}
		if (!meter_may_move_frame(meter, METER_NET_RECEIVED) || !deliver(net))
			break;
		meter_count_frame(meter, METER_NET_RECEIVED, net->held_bytes - HEADER_BYTES);
		net->held_bytes = 0;
	}
	virtq_publish(&net->virtio.queues[RX]);
}

static void on_ready(void *context, uint32_t events);

static int watch(struct net *net, bool tx_blocked)
{
	net->tx_blocked = tx_blocked;
	return loop_watch(net->virtio.device.host->loop, net->fd,
			  EPOLLIN | EPOLLET | (tx_blocked ? EPOLLOUT : 0), on_ready, net);
}

static void transmit(struct net *net)
{
	struct virtq *queue = &net->virtio.queues[TX];
	struct virtq_chain *chain;
	struct meter *meter = net->virtio.device.host->meter;
	bool blocked = false;

	while (meter_may_move_frame(meter, METER_NET_SENT) && (chain = virtq_pop(queue))) {
		const struct span *frame = &chain->from_guest;

		/* Any other failure loses the frame, as a cut cable would. */
		blocked = frame->size_bytes > HEADER_BYTES &&
			  frame->size_bytes <= MAX_FRAME_BYTES &&
			  writev(net->fd, frame->parts, (int)frame->count) < 0 && errno == EAGAIN;
		if (blocked) {
			virtq_unpop(queue, chain->head);
			break;
		}
		meter_count_frame(meter, METER_NET_SENT,
				  MIN(MAX(frame->size_bytes, HEADER_BYTES), MAX_FRAME_BYTES) -
					  HEADER_BYTES);
		virtq_push(queue, chain->head, 0);
	}
	virtq_publish(queue);
	watch(net, blocked);
}

static void on_ready(void *context, uint32_t events)
{
	struct net *net = context;

	if (events & EPOLLIN) {
		net->virtio.has_news = true;
		receive(net);
	}
	if (net->tx_blocked)
		transmit(net);
}

/* The TAP device may then hand over a TCP stream in pieces of 64 KiB, and not frame by frame. */
static void match_offloads(struct net *net)
{
	const struct virtio *virtio = &net->virtio;
	unsigned long wanted =
		(virtio_has(virtio, VIRTIO_NET_F_GUEST_TSO4) ? TUN_F_CSUM | TUN_F_TSO4 : 0) |
		(virtio_has(virtio, VIRTIO_NET_F_GUEST_TSO6) ? TUN_F_CSUM | TUN_F_TSO6 : 0);

	if (wanted != net->tap_offloads)
		ioctl(net->fd, TUNSETOFFLOAD, wanted);
	net->tap_offloads = wanted;
}

static void net_notify(struct virtio *virtio, uint32_t queue_index)
{
	match_offloads((struct net *)virtio);
	if (queue_index == RX)
		receive((struct net *)virtio);
	else
		transmit((struct net *)virtio);
}

static void net_destroy(struct virtio *virtio)
{
	loop_unwatch(virtio->device.host->loop, ((struct net *)virtio)->fd);
}

static const struct virtio_ops net_ops = {
	.name = "network",
	.id = VIRTIO_ID_NET,
	.queue_count = 2,
	.queue_size = VIRTQ_MAX_SIZE,
	.notify = net_notify,
	.destroy = net_destroy,
};

struct virtio *net_create(const struct device_host *host, const struct net_config *config,
			  struct error *err)
{
	struct net *net = virtio_create(sizeof(*net), &net_ops, host, err);

	if (!net)
		return NULL;
	net->fd = config->fd;
	net->config.mtu = config->mtu;
	memcpy(net->config.mac, config->mac, sizeof(config->mac));
	net->virtio.config = &net->config;
	net->virtio.config_bytes = sizeof(net->config);
	net->virtio.offered_features |=
		VIRTIO_FEATURE(VIRTIO_NET_F_MAC) | VIRTIO_FEATURE(VIRTIO_NET_F_MTU) |
		VIRTIO_FEATURE(VIRTIO_NET_F_MRG_RXBUF) | VIRTIO_FEATURE(VIRTIO_NET_F_GUEST_CSUM);
	if (config->offloads)
		net->virtio.offered_features |= VIRTIO_FEATURE(VIRTIO_NET_F_CSUM) |
						VIRTIO_FEATURE(VIRTIO_NET_F_HOST_TSO4) |
						VIRTIO_FEATURE(VIRTIO_NET_F_HOST_TSO6) |
						VIRTIO_FEATURE(VIRTIO_NET_F_GUEST_TSO4) |
						VIRTIO_FEATURE(VIRTIO_NET_F_GUEST_TSO6);
	if (watch(net, false) < 0) {
		error_sys(err, "cannot watch the network");
		net->virtio.device.ops->destroy(&net->virtio.device);
		return NULL;
	}
	return &net->virtio;
}
