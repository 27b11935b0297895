#include "tools/runtime/netlink.h"

#include <string.h>
#include <sys/socket.h>

#define MAX_ANSWER_BYTES (32 * KIB)

static void put_aligned(struct buf *request, const void *data, size_t size_bytes)
{
	buf_put(request, data, size_bytes);
	buf_put(request, "\0\0\0", -size_bytes % NLMSG_ALIGNTO);
}

void netlink_begin(struct buf *request, uint16_t type, uint16_t flags, const void *head,
		   size_t head_bytes)
{
	struct nlmsghdr header = {.nlmsg_type = type,
				  .nlmsg_flags = NLM_F_REQUEST | NLM_F_ACK | flags};

	buf_put(request, &header, sizeof(header));
	put_aligned(request, head, head_bytes);
}

size_t netlink_add(struct buf *request, uint16_t type, const void *data, size_t size_bytes)
{
	struct rtattr attribute = {(uint16_t)(sizeof(attribute) + size_bytes), type};
	size_t place = buf_size(request);

	buf_put(request, &attribute, sizeof(attribute));
	put_aligned(request, data, size_bytes);
	return place;
}

void netlink_end_nest(struct buf *request, size_t place)
{
	if (!request->failed)
		((struct rtattr *)(buf_data(request) + place))->rta_len =
			(uint16_t)(buf_size(request) - place);
}

struct nlmsghdr *netlink_next(struct buf *dump)
{
	struct nlmsghdr *message = (struct nlmsghdr *)buf_data(dump);

	if (buf_size(dump) < sizeof(*message) || message->nlmsg_len < sizeof(*message) ||
	    NLMSG_ALIGN(message->nlmsg_len) > buf_size(dump))
		return NULL;
	buf_consume(dump, NLMSG_ALIGN(message->nlmsg_len));
	return message;
}

int netlink_ask(struct buf *request, struct buf *dump)
{
	AUTO_CLOSE int fd = socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_ROUTE);
	AUTO_BUF struct buf in = {0};

	if (fd < 0 || request->failed || buf_size(request) < sizeof(struct nlmsghdr))
		return -1;
	((struct nlmsghdr *)buf_data(request))->nlmsg_len = (uint32_t)buf_size(request);
	if (send(fd, buf_data(request), buf_size(request), 0) < 0)
		return -1;
	while (buf_read(&in, fd, MAX_ANSWER_BYTES) > 0) {
		for (struct nlmsghdr *message; (message = netlink_next(&in));) {
			if (message->nlmsg_type == NLMSG_ERROR || message->nlmsg_type == NLMSG_DONE)
				return (errno = -*(int *)NLMSG_DATA(message)) ? -1 : 0;
			if (dump)
				buf_put(dump, message, NLMSG_ALIGN(message->nlmsg_len));
		}
	}
	return -1;
}

void *netlink_find(struct nlmsghdr *message, size_t head_bytes, uint16_t type)
{
	size_t place = sizeof(*message) + NLMSG_ALIGN(head_bytes);

	while (place + sizeof(struct rtattr) <= message->nlmsg_len) {
		struct rtattr *attribute = (struct rtattr *)((char *)message + place);

		if (attribute->rta_type == type)
			return attribute + 1;
		place += MAX(RTA_ALIGN(attribute->rta_len), sizeof(*attribute));
	}
	return NULL;
}
