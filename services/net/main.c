/* tinyvm-net: sets up, confines itself, and routes the guest's frames until their socket closes. */
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>

#include "contracts/host_networks.h"
#include "services/net/allow_list_filter.h"
#include "services/net/dns_forward.h"
#include "services/net/dns_tcp.h"
#include "services/net/handover.h"
#include "services/net/nat.h"
#include "services/net/probe.h"
#include "services/net/reply.h"
#include "services/net/syscalls.h"

#define FRAMES_PER_ROUND 64
#define OTHER_FDS (DNS_FORWARD_MAX_FDS + 16)
/* Above what NAT_MAX_SOCKETS connections need; it bounds libslirp's out-of-order queues. */
#define MEMORY_MAX_BYTES (3 * GIB)

enum {
	POLL_LINK,
	POLL_LOOP,
	POLL_NAT
};

struct net {
	struct loop loop;
	struct link link;
	struct policy policy;
	struct host_networks host;
	struct resolv_reader resolv_reader;
	struct dns_forward dns_forward;
	struct dns_tcp dns_tcp;
	struct nat nat;
	struct handover handover;
	struct probe probe;
	struct pollfd polls[POLL_NAT + NAT_MAX_SOCKETS];
};

static void route_frame(struct net *net, const uint8_t *frame, size_t size_bytes)
{
	struct packet packet;

	switch (filter_frame(&net->policy, frame, size_bytes, &packet)) {
	case VERDICT_DROP:
		break;
	case VERDICT_ARP:
		reply_arp(&net->link, &packet.arp);
		break;
	case VERDICT_REFUSE:
		if (!probe_input(&net->probe, &packet))
			reply_refusal(&net->link, &packet);
		break;
	case VERDICT_DNS:
		if (packet.ip.protocol == IPPROTO_TCP)
			dns_tcp_input(&net->dns_tcp, &packet);
		else
			dns_serve_udp(net->dns_tcp.backend, &net->link, &packet);
		break;
	case VERDICT_BROKER:
		if (!handover_input(&net->handover, &packet))
			reply_refusal(&net->link, &packet);
		break;
	case VERDICT_FORWARD:
		if (!nat_input(&net->nat, &packet))
			reply_refusal(&net->link, &packet);
		break;
	}
}

static void route_frames(struct net *net)
{
	for (int i = 0; i < FRAMES_PER_ROUND && !link_congested(&net->link); i++) {
		size_t size_bytes;
		const uint8_t *frame = link_receive(&net->link, &size_bytes);

		if (!frame)
			return;
		route_frame(net, frame, size_bytes);
	}
}

/* Until the loop's next timer, or UINT32_MAX, which poll(2) takes as -1. */
static uint32_t timer_wait_ms(const struct loop *loop)
{
	if (!loop->timers)
		return UINT32_MAX;
	uint64_t now = now_ns();

	return (uint32_t)((MAX(loop->timers->deadline_ns, now) - now + NS_PER_MS - 1) / NS_PER_MS);
}

/* libslirp lists its sockets anew each round, which suits poll(2). The epoll loop nests in it. */
static int run_round(struct net *net, struct error *err)
{
	struct pollfd *polls = net->polls;
	bool congested = link_congested(&net->link);
	uint32_t timeout_ms = timer_wait_ms(&net->loop);
	size_t count = POLL_NAT;

	polls[POLL_LINK] = (struct pollfd){
		.fd = net->link.fd,
		.events = (congested ? 0 : POLLIN) | (buf_size(&net->link.queue) ? POLLOUT : 0),
	};
	polls[POLL_LOOP] = (struct pollfd){.fd = net->loop.epoll_fd, .events = POLLIN};
	if (!congested)
		count += nat_prepare(&net->nat, polls + POLL_NAT, &timeout_ms);
	if (poll(polls, count, (int)timeout_ms) < 0)
		return errno == EINTR ? 0 : error_sys(err, "cannot wait for packets");
	if (polls[POLL_LINK].revents & POLLOUT)
		link_flush(&net->link);
	/* Before the loop, where an answer of the broker's can make libslirp drop a socket. */
	if (!congested)
		nat_dispatch(&net->nat);
	/* Before the frames, so that they meet the policy for the host's latest addresses. */
	if (polls[POLL_LOOP].revents || !timer_wait_ms(&net->loop))
		loop_run_once(&net->loop, 0);
	if (polls[POLL_LINK].revents & POLLIN)
		route_frames(net);
	net->link.closed |= polls[POLL_LINK].revents & (POLLHUP | POLLERR);
	return 0;
}

/* What the descriptor limit leaves for libslirp, once DNS has its share. */
static size_t socket_limit(void)
{
	struct rlimit fds = {0};

	getrlimit(RLIMIT_NOFILE, &fds);
	return MIN(fds.rlim_max - MIN(fds.rlim_max / 4, (rlim_t)OTHER_FDS),
		   (rlim_t)NAT_MAX_SOCKETS);
}

/* All that reaches the host's network. An allow-list has none of it, and so denies by itself. */
static int start_public(struct net *net, struct error *err)
{
	if (resolv_reader_start(&net->resolv_reader, err) < 0 ||
	    host_networks_start(&net->host, &net->loop, &net->policy, err) < 0)
		return -1;
	dns_forward_init(&net->dns_forward, &net->loop, &net->resolv_reader);
	net->dns_tcp.backend = &net->dns_forward.backend;
	return 0;
}

static int start_handover(struct net *net, struct error *err)
{
	net->handover.fd = BROKER_NET_FD;
	net->handover.loop = &net->loop;
	net->handover.nat = &net->nat;
	net->handover.others = net->dns_tcp.backend;
	net->dns_tcp.backend = &net->handover.backend;
	return handover_start(&net->handover, err);
}

static int read_mode(struct net *net, int argc, char **argv, struct error *err)
{
	const size_t probe_length = strlen(GUEST_NET_PROBE_OPTION);
	struct policy *policy = &net->policy;

	if (argc == 2 && strncmp(argv[1], GUEST_NET_PROBE_OPTION, probe_length) == 0)
		net->probe = (struct probe){&net->loop, &net->link,
					    (uint16_t)strtoul(argv[1] + probe_length, NULL, 10),
					    .report_fd = GUEST_NET_PROBE_FD};
	else if (argc == 2 && strcmp(argv[1], "--allow-list") == 0)
		policy->brokered = POLICY_BROKER_ALL;
	else if (argc == 2 && strcmp(argv[1], "--secrets") == 0)
		policy->brokered = POLICY_BROKER_STAND_INS;
	else if (argc != 1)
		return error_set(err, EINVAL,
				 "it takes --allow-list, --secrets, --probe=PORT or nothing");
	return 0;
}

static int start(struct net *net, struct error *err)
{
	const bool is_public = net->policy.brokered != POLICY_BROKER_ALL;
	const struct confine_limit limits[] = {
		{RLIMIT_NOFILE, NAT_MAX_SOCKETS + OTHER_FDS},
		{RLIMIT_DATA, MEMORY_MAX_BYTES},
	};
	const struct confinement confinement = {
		.name = "tinyvm-net",
		.filter = is_public ? &syscall_filter : allow_list_filter,
		.limits = limits,
		.limit_count = ARRAY_SIZE(limits),
		.may_connect_tcp = is_public,
	};
	int room_bytes = (int)MIB;

	net->link.fd = GUEST_NET_FRAME_FD;
	if (setsockopt(net->link.fd, SOL_SOCKET, SO_SNDBUF, &room_bytes, sizeof(room_bytes)) < 0)
		return error_set(err, errno,
				 "descriptor %d is not a socket; tinyvm starts this program",
				 net->link.fd);
	closefrom((net->policy.brokered ? BROKER_NET_FD
		   : net->probe.port	? GUEST_NET_PROBE_FD
					: GUEST_NET_FRAME_FD) +
		  1);
	/* libslirp sends without MSG_NOSIGNAL. */
	signal(SIGPIPE, SIG_IGN);
	net->dns_tcp = (struct dns_tcp){.loop = &net->loop, .link = &net->link};
	if (loop_init(&net->loop, err) < 0 || (is_public && start_public(net, err) < 0) ||
	    (net->policy.brokered && start_handover(net, err) < 0) ||
	    nat_init(&net->nat, &net->link, &net->policy, socket_limit(), err) < 0)
		return -1;
	probe_start(&net->probe);
	return confine(&confinement, err);
}

int main(int argc, char **argv)
{
	static struct net net;
	struct error err;
	int result = read_mode(&net, argc, argv, &err) < 0 ? -1 : start(&net, &err);

	/* The death of a peer is no failure of ours, and the keeper should name that peer. */
	while (result == 0 && !net.link.closed && !net.handover.closed)
		result = run_round(&net, &err);
	if (result < 0) {
		error_prefix(&err, "tinyvm-net");
		error_print(&err);
		return 1;
	}
	if (net.policy.brokered != POLICY_BROKER_ALL)
		resolv_reader_stop(&net.resolv_reader);
	return 0;
}
