/* Moves frames over the socket that contracts/guest_net.h describes. */
#include "services/net/link.h"

#include <netinet/in.h>
#include <string.h>
#include <sys/socket.h>

const uint8_t link_gateway_mac[ETH_ALEN] = {0x52, 0x55, 10, 0, 2, 2};

const uint8_t *link_receive(struct link *link, size_t *size_bytes)
{
	const size_t header_bytes = sizeof(struct virtio_net_hdr_v1);
	const uint8_t *frame = link->received + header_bytes;
	ssize_t got = recv(link->fd, link->received, sizeof(link->received), MSG_DONTWAIT);

	if (got <= 0) {
		link->closed |= !got || (errno != EAGAIN && errno != EINTR);
		return NULL;
	}
	*size_bytes = 0;
	if ((size_t)got >= header_bytes + ETH_HLEN) {
		*size_bytes = (size_t)got - header_bytes;
		memcpy(link->guest_mac, frame + offsetof(struct ether_header, ether_shost),
		       ETH_ALEN);
	}
	return frame;
}

/* Returns false if the message should be tried again later. */
static bool try_send(struct link *link, struct iovec *parts, size_t count)
{
	struct msghdr message = {.msg_iov = parts, .msg_iovlen = count};

	if (sendmsg(link->fd, &message, MSG_DONTWAIT | MSG_NOSIGNAL) >= 0)
		return true;
	link->closed |= errno == EPIPE || errno == ECONNRESET;
	return errno != EAGAIN;
}

static void enqueue(struct link *link, const struct iovec *parts, size_t count)
{
	size_t size_bytes = 0;

	for (size_t i = 0; i < count; i++)
		size_bytes += parts[i].iov_len;
	if (buf_size(&link->queue) + size_bytes > LINK_QUEUE_MAX_BYTES ||
	    !buf_reserve(&link->queue, sizeof(uint32_t) + size_bytes))
		return;
	buf_put_u32(&link->queue, (uint32_t)size_bytes);
	for (size_t i = 0; i < count; i++)
		buf_put(&link->queue, parts[i].iov_base, parts[i].iov_len);
}

void link_send(struct link *link, uint16_t ether_type, const struct iovec *parts, size_t count)
{
	struct virtio_net_hdr_v1 virtio = {.flags = VIRTIO_NET_HDR_F_DATA_VALID,
					   .num_buffers = htole16(1)};
	struct ether_header ethernet = {.ether_type = htons(ether_type)};
	struct iovec all[2 + LINK_MAX_PARTS] = {{&virtio, sizeof(virtio)}, {&ethernet, ETH_HLEN}};

	memcpy(ethernet.ether_dhost, link->guest_mac, ETH_ALEN);
	memcpy(ethernet.ether_shost, link_gateway_mac, ETH_ALEN);
	memcpy(all + 2, parts, count * sizeof(*parts));
	if (buf_size(&link->queue) || !try_send(link, all, 2 + count))
		enqueue(link, all, 2 + count);
}

void link_flush(struct link *link)
{
	while (buf_size(&link->queue)) {
		struct reader reader = {.data = buf_data(&link->queue),
					.size_bytes = buf_size(&link->queue)};
		size_t size_bytes = reader_u32(&reader);

		if (!try_send(link, &(struct iovec){(void *)reader.data, size_bytes}, 1))
			return;
		buf_consume(&link->queue, sizeof(uint32_t) + size_bytes);
	}
}
