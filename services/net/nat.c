/* Sets up libslirp and answers its callbacks. */
#include "services/net/nat.h"

#include <dlfcn.h>
#include <malloc.h>
#include <slirp/libslirp.h>
#include <stdio.h>
#include <string.h>

#define GLIB_LOG_LEVEL_ERROR (1 << 2)
/* What libslirp gives each direction of a TCP connection. */
#define BUFFER_BYTES (128 * 1024)
/* The largest that libslirp sends. A size that does not divide its buffers makes it regrow them. */
#define SEGMENT_BYTES (BUFFER_BYTES / 4)

typedef void glib_log_fn(const char *domain, int level, const char *message, void *context);

/* libslirp 4.9 has a new name for it. */
#if SLIRP_CHECK_VERSION(4, 9, 0)
#define FILL_POLLS slirp_pollfds_fill_socket
#else
#define FILL_POLLS slirp_pollfds_fill
#endif

/* libslirp's POLLPRI is left out: a server's urgent data then arrives as ordinary data. */
static const struct {
	int slirp;
	short poll;
} event_bits[] = {
	{SLIRP_POLL_IN, POLLIN},
	{SLIRP_POLL_OUT, POLLOUT},
	{SLIRP_POLL_ERR, POLLERR},
	{SLIRP_POLL_HUP, POLLHUP},
};

static ssize_t send_packet(const void *frame, size_t size_bytes, void *context)
{
	struct nat *nat = context;
	struct iovec packet = {(uint8_t *)frame + ETH_HLEN, size_bytes - ETH_HLEN};

	/* It is always IPv4, since libslirp has no ARP question to ask or answer. */
	if (size_bytes > ETH_HLEN && filter_admits(nat->policy, packet.iov_base, packet.iov_len))
		link_send(nat->link, ETHERTYPE_IP, &packet, 1);
	return (ssize_t)size_bytes;
}

static void ignore_guest_error(const char *message, void *context)
{
	(void)message;
	(void)context;
}

static int64_t read_clock(void *context)
{
	(void)context;
	return (int64_t)now_ns();
}

/* This and the next are also called for a socket that could not be made. */
static void count_opened(int fd, void *context)
{
	((struct nat *)context)->socket_count += fd >= 0;
}

static void count_closed(int fd, void *context)
{
	((struct nat *)context)->socket_count -= fd >= 0;
}

static void ignore_wakeup(void *context)
{
	(void)context;
}

static void log_only_fatal(const char *domain, int level, const char *message, void *context)
{
	(void)domain;
	(void)context;
	if (level & GLIB_LOG_LEVEL_ERROR)
		fprintf(stderr, "tinyvm-net: %s\n", message);
}

/* A guest can provoke warnings. libslirp has loaded GLib, so the build needs none of its files. */
static void silence_glib(void)
{
	glib_log_fn *(*set_handler)(glib_log_fn *, void *) =
		dlsym(RTLD_DEFAULT, "g_log_set_default_handler");

	if (set_handler)
		set_handler(log_only_fatal, NULL);
}

/* Any hardware address will do, because the link writes its own Ethernet headers. */
static void announce_guest(struct nat *nat)
{
	uint32_t guest = htonl(NET_GUEST);
	struct {
		struct ether_header ethernet;
		struct ether_arp arp;
	} frame = {
		.ethernet.ether_type = htons(ETHERTYPE_ARP),
		.arp.ea_hdr = {htons(ARPHRD_ETHER), htons(ETHERTYPE_IP), ETH_ALEN, sizeof(guest),
			       htons(ARPOP_REPLY)},
	};

	memcpy(frame.arp.arp_spa, &guest, sizeof(guest));
	slirp_input(nat->slirp, (const uint8_t *)&frame, sizeof(frame));
}

int nat_init(struct nat *nat, struct link *link, const struct policy *policy, size_t socket_limit,
	     struct error *err)
{
	static const SlirpCb callbacks = {
		.send_packet = send_packet,
		.guest_error = ignore_guest_error,
		.clock_get_ns = read_clock,
		.register_poll_fd = count_opened,
		.unregister_poll_fd = count_closed,
		.notify = ignore_wakeup,
	};
	const uint32_t mask = UINT32_MAX << (32 - GUEST_NET_PREFIX_BITS);
	const SlirpConfig config = {
#if SLIRP_CHECK_VERSION(4, 7, 0)
		.version = 4,
		.disable_dhcp = true,
#else
		/* Its DHCP server cannot be turned off, but the filter lets nothing reach that. */
		.version = 3,
#endif
		.in_enabled = true,
		.vnetwork = {htonl(NET_GUEST & mask)},
		.vnetmask = {htonl(mask)},
		.vhost = {htonl(NET_GATEWAY)},
		.vdhcp_start = {htonl(NET_GUEST)},
		.vnameserver = {htonl(NET_DNS)},
		.if_mtu = GUEST_NET_MTU,
		.if_mru = SEGMENT_BYTES + sizeof(struct iphdr) + sizeof(struct tcphdr),
		.disable_host_loopback = true,
		.disable_dns = true,
	};

	silence_glib();
	/* Mapped buffers cost only the pages that are used, and go back to the host when freed. */
	mallopt(M_MMAP_THRESHOLD, BUFFER_BYTES);
	/* Fixing that threshold fixes this one too, so low that packets would shrink and grow the
	 * heap. */
	mallopt(M_TRIM_THRESHOLD, (int)(4 * MIB));
	*nat = (struct nat){.link = link, .policy = policy, .socket_limit = socket_limit};
	nat->slirp = slirp_new(&config, &callbacks, nat);
	if (!nat->slirp)
		return error_set(err, ENOTSUP,
				 "libslirp %s cannot be set up; build tinyvm again on this machine",
				 slirp_version_string());
	announce_guest(nat);
	return 0;
}

bool nat_input(struct nat *nat, const struct packet *packet)
{
	bool may_open_socket = packet->ip.protocol != IPPROTO_TCP || packet->tcp.syn;

	if (may_open_socket && nat->socket_count >= nat->socket_limit)
		return false;
	slirp_input(nat->slirp, packet->bytes - ETH_HLEN, (int)(ETH_HLEN + packet->size_bytes));
	return true;
}

static int add_poll(int fd, int events, void *context)
{
	struct nat *nat = context;
	struct pollfd entry = {.fd = fd};

	if (nat->poll_count == NAT_MAX_SOCKETS)
		return -1;
	for (size_t i = 0; i < ARRAY_SIZE(event_bits); i++) {
		if (events & event_bits[i].slirp)
			entry.events = (short)(entry.events | event_bits[i].poll);
	}
	nat->polls[nat->poll_count] = entry;
	return (int)nat->poll_count++;
}

static int get_events(int index, void *context)
{
	const struct nat *nat = context;
	int events = 0;

	if (!nat->polls[index].revents || link_congested(nat->link))
		return 0;
	/*
	 * libslirp answers an error by reading, and aborts if its buffer is full, which is when it
	 * does not ask to read. A write finds the same error.
	 */
	if (!(nat->polls[index].events & POLLIN))
		return SLIRP_POLL_OUT;
	for (size_t i = 0; i < ARRAY_SIZE(event_bits); i++) {
		if (nat->polls[index].revents & event_bits[i].poll)
			events |= event_bits[i].slirp;
	}
	return events;
}

size_t nat_prepare(struct nat *nat, struct pollfd polls[NAT_MAX_SOCKETS], uint32_t *timeout_ms)
{
	nat->polls = polls;
	nat->poll_count = 0;
	/* With no sockets libslirp has no timers, yet it would ask to be woken every second. */
	if (nat->socket_count)
		FILL_POLLS(nat->slirp, timeout_ms, add_poll, nat);
	return nat->poll_count;
}

void nat_dispatch(struct nat *nat)
{
	slirp_pollfds_poll(nat->slirp, !nat->poll_count, get_events, nat);
}
