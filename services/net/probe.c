/* Sends the guest an ARP request, and then a SYN from the gateway's address, again and again. */
#include "services/net/probe.h"

#include <linux/sockios.h>
#include <string.h>
#include <sys/ioctl.h>

#include "common/io.h"
#include "services/net/reply.h"

/* Each knock costs the guest an interrupt, so a shorter wait would slow the boot that is timed. */
#define INTERVAL_NS (2 * NS_PER_MS)
#define OWN_PORT 49152

static const uint8_t broadcast[ETH_ALEN] = {0xff, 0xff, 0xff, 0xff, 0xff, 0xff};

static void ask_for_mac(struct link *link)
{
	uint32_t gateway = htonl(NET_GATEWAY), guest = htonl(NET_GUEST);
	struct ether_arp arp = {.ea_hdr = {htons(ARPHRD_ETHER), htons(ETHERTYPE_IP), ETH_ALEN,
					   sizeof(guest), htons(ARPOP_REQUEST)}};

	memcpy(arp.arp_sha, link_gateway_mac, ETH_ALEN);
	memcpy(arp.arp_spa, &gateway, sizeof(gateway));
	memcpy(arp.arp_tpa, &guest, sizeof(guest));
	link_send(link, ETHERTYPE_ARP, &(struct iovec){&arp, sizeof(arp)}, 1);
}

static void knock(void *context)
{
	struct probe *probe = context;
	struct tcphdr syn = {.th_sport = htons(OWN_PORT),
			     .th_dport = htons(probe->port),
			     .th_flags = TH_SYN,
			     .th_win = htons(UINT16_MAX)};
	int unread_bytes = 0;

	loop_timer_start(probe->loop, &probe->next, INTERVAL_NS);
	/* Knocks must not pile up while the guest has no driver. */
	if (ioctl(probe->link->fd, SIOCOUTQ, &unread_bytes) == 0 && unread_bytes)
		return;
	if (!memcmp(probe->link->guest_mac, broadcast, ETH_ALEN))
		ask_for_mac(probe->link);
	else
		reply_tcp(probe->link, NET_GATEWAY, syn, NULL, 0);
}

void probe_start(struct probe *probe)
{
	if (!probe->port)
		return;
	memcpy(probe->link->guest_mac, broadcast, ETH_ALEN);
	probe->next = (struct loop_timer){.expired = knock, .context = probe};
	knock(probe);
}

bool probe_input(struct probe *probe, const struct packet *packet)
{
	if (!probe->port || !packet->payload || packet->ip.protocol != IPPROTO_TCP ||
	    ntohl(packet->ip.daddr) != NET_GATEWAY || ntohs(packet->tcp.th_sport) != probe->port ||
	    packet->tcp.th_flags != (TH_SYN | TH_ACK))
		return false;
	io_write_all(probe->report_fd, &(uint64_t){now_ns()}, sizeof(uint64_t));
	loop_timer_stop(probe->loop, &probe->next);
	probe->port = 0;
	return true;
}
