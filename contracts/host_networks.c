/* Reads the host's IPv4 addresses and routes from netlink, and again at every change. */
#include "contracts/host_networks.h"

#include <linux/rtnetlink.h>
#include <netinet/in.h>
#include <string.h>
#include <sys/socket.h>

#include "common/buf.h"

#define DUMP_BUFFER_BYTES (32 * KIB)
#define DUMP_TRIES 4
/* A wider route with no gateway is a VPN's or a modem's way to the internet, not a LAN. */
#define ON_LINK_MIN_PREFIX_BITS 16

/* Adds the address in an attribute of the message, if it has that attribute. */
static int add_attribute(struct policy *policy, struct reader attributes, uint16_t type,
			 uint32_t prefix_bits)
{
	const struct rtattr *attribute;

	while ((attribute = reader_bytes(&attributes, sizeof(*attribute)))) {
		size_t size_bytes = attribute->rta_len - sizeof(*attribute);
		const uint32_t *value = reader_bytes(&attributes, ALIGN_UP(size_bytes, 4));

		if (value && attribute->rta_type == type && size_bytes == sizeof(*value))
			return policy_add_host_range(
				policy, (struct ip_range){ntohl(*value), MIN(prefix_bits, 32)});
	}
	return 0;
}

static int add_address(struct policy *policy, struct reader body)
{
	const struct ifaddrmsg *address = reader_bytes(&body, sizeof(*address));

	/* The two differ on a point-to-point link, where IFA_ADDRESS is the peer's. */
	if (!address || add_attribute(policy, body, IFA_ADDRESS, address->ifa_prefixlen) < 0)
		return -1;
	return add_attribute(policy, body, IFA_LOCAL, 32);
}

static int add_route(struct policy *policy, struct reader body)
{
	const struct rtmsg *route = reader_bytes(&body, sizeof(*route));

	if (!route)
		return -1;
	bool own = route->rtm_table == RT_TABLE_LOCAL;
	bool on_link =
		route->rtm_scope >= RT_SCOPE_LINK && route->rtm_dst_len >= ON_LINK_MIN_PREFIX_BITS;

	if ((own || on_link) && add_attribute(policy, body, RTA_DST, route->rtm_dst_len) < 0)
		return -1;
	return add_attribute(policy, body, RTA_GATEWAY, 32);
}

/* Returns true at the end of the dump. Sets *failed if something of it was missed. */
static bool take_messages(struct host_networks *host, struct reader messages, bool *failed)
{
	const struct nlmsghdr *header;

	while ((header = reader_bytes(&messages, sizeof(*header)))) {
		struct reader body = {.size_bytes = header->nlmsg_len - sizeof(*header)};

		body.data = reader_bytes(&messages, ALIGN_UP(body.size_bytes, 4));
		if (!body.data) {
			*failed = true;
			return true;
		}
		if (header->nlmsg_seq != host->sequence)
			continue;
		*failed |= header->nlmsg_flags & NLM_F_DUMP_INTR;
		if (header->nlmsg_type == RTM_NEWADDR) {
			*failed |= add_address(host->policy, body) < 0;
		} else if (header->nlmsg_type == RTM_NEWROUTE) {
			*failed |= add_route(host->policy, body) < 0;
		} else {
			*failed |= header->nlmsg_type != NLMSG_DONE || reader_u32(&body);
			return true;
		}
	}
	return false;
}

static bool dump(struct host_networks *host, uint16_t type)
{
	static _Alignas(struct nlmsghdr) uint8_t answer[DUMP_BUFFER_BYTES];
	struct {
		struct nlmsghdr header;
		struct rtmsg body; /* struct ifaddrmsg also begins with the family */
	} request = {
		{sizeof(request), type, NLM_F_REQUEST | NLM_F_DUMP, ++host->sequence, 0},
		{.rtm_family = AF_INET},
	};
	bool failed = false;

	if (send(host->query_fd, &request, sizeof(request), 0) < 0)
		return false;
	for (;;) {
		/* The kernel queues each part during the call before, so this need not wait. */
		ssize_t got = recv(host->query_fd, answer, sizeof(answer), MSG_TRUNC);

		if (got <= 0 || (size_t)got > sizeof(answer))
			return false;
		if (take_messages(host, (struct reader){answer, (size_t)got, false}, &failed))
			return !failed;
	}
}

static void refresh(void *context)
{
	struct host_networks *host = context;

	loop_timer_stop(host->loop, &host->retry);
	for (int i = 0; i < DUMP_TRIES; i++) {
		host->policy->host_range_count = 0;
		host->policy->knows_host = dump(host, RTM_GETADDR) && dump(host, RTM_GETROUTE);
		if (host->policy->knows_host)
			return;
	}
	loop_timer_start(host->loop, &host->retry, NS_PER_S);
}

static void on_change(void *context, uint32_t events)
{
	struct host_networks *host = context;
	char ignored;

	(void)events;
	/* Reading everything again also covers the notices lost to an overflow (ENOBUFS). */
	while (recv(host->changes_fd, &ignored, 1, 0) >= 0 || errno == ENOBUFS)
		continue;
	refresh(host);
}

int host_networks_start(struct host_networks *host, struct loop *loop, struct policy *policy,
			struct error *err)
{
	const int type = SOCK_RAW | SOCK_CLOEXEC | SOCK_NONBLOCK;
	struct sockaddr_nl groups = {.nl_family = AF_NETLINK,
				     .nl_groups = RTMGRP_IPV4_IFADDR | RTMGRP_IPV4_ROUTE};

	*host = (struct host_networks){
		.loop = loop,
		.policy = policy,
		.changes_fd = socket(AF_NETLINK, type, NETLINK_ROUTE),
		.query_fd = socket(AF_NETLINK, type, NETLINK_ROUTE),
		.retry = {.expired = refresh, .context = host},
	};
	if (host->changes_fd < 0 || host->query_fd < 0 ||
	    bind(host->changes_fd, (struct sockaddr *)&groups, sizeof(groups)) < 0 ||
	    loop_watch(loop, host->changes_fd, EPOLLIN, on_change, host) < 0)
		return error_sys(err, "cannot watch the host's addresses through netlink");
	refresh(host);
	if (!policy->knows_host)
		return error_set(err, EIO,
				 "cannot list the host's networks, or over %d of them are public",
				 POLICY_MAX_HOST_RANGES);
	return 0;
}
