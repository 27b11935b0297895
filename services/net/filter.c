/*
 * The frame filter. libslirp gets only whole, plain TCP, UDP and echo packets from the guest's
 * address to an allowed one. Its DHCP and TFTP servers listen on denied addresses, and its code for
 * fragments, IP options, urgent data, ARP, NC-SI and IPv6 never sees a guest's bytes.
 */
#include "services/net/filter.h"

#include <string.h>

#include "contracts/broker_proto.h"
#include "contracts/guest_net.h"

static enum verdict filter_arp(const uint8_t *bytes, size_t size_bytes, struct ether_arp *arp)
{
	uint32_t guest = htonl(NET_GUEST);

	if (size_bytes < sizeof(*arp))
		return VERDICT_DROP;
	memcpy(arp, bytes, sizeof(*arp));
	if (ntohs(arp->arp_hrd) != ARPHRD_ETHER || ntohs(arp->arp_pro) != ETHERTYPE_IP ||
	    arp->arp_hln != ETH_ALEN || arp->arp_pln != sizeof(guest) ||
	    ntohs(arp->arp_op) != ARPOP_REQUEST ||
	    memcmp(arp->arp_spa, &guest, sizeof(guest)) != 0 ||
	    memcmp(arp->arp_tpa, &guest, sizeof(guest)) == 0)
		return VERDICT_DROP;
	return VERDICT_ARP;
}

static bool parse_ip(const uint8_t *bytes, size_t size_bytes, struct packet *packet)
{
	if (size_bytes < sizeof(packet->ip))
		return false;
	memcpy(&packet->ip, bytes, sizeof(packet->ip));
	packet->bytes = bytes;
	packet->size_bytes = ntohs(packet->ip.tot_len);
	size_t header_bytes = (size_t)packet->ip.ihl * 4;

	return packet->ip.version == IPVERSION && header_bytes >= sizeof(packet->ip) &&
	       header_bytes <= packet->size_bytes &&
	       packet->size_bytes <= MIN(size_bytes, (size_t)GUEST_NET_MTU);
}

/* For TCP, UDP and ICMP. Of ICMP, only an echo request passes. */
static bool parse_transport(struct packet *packet)
{
	const uint8_t *bytes = packet->bytes + sizeof(packet->ip);
	size_t size_bytes = packet->size_bytes - sizeof(packet->ip);
	size_t header_bytes = sizeof(packet->udp);

	memcpy(&packet->tcp, bytes, MIN(size_bytes, sizeof(packet->tcp)));
	if (packet->ip.protocol == IPPROTO_TCP) {
		header_bytes = (size_t)packet->tcp.th_off * 4;
		if (header_bytes < sizeof(packet->tcp))
			return false;
	}
	if (header_bytes > size_bytes ||
	    (packet->ip.protocol == IPPROTO_UDP && ntohs(packet->udp.len) != size_bytes) ||
	    (packet->ip.protocol == IPPROTO_ICMP && packet->icmp.type != ICMP_ECHO))
		return false;
	packet->payload = bytes + header_bytes;
	packet->payload_bytes = size_bytes - header_bytes;
	return true;
}

static bool is_brokered(const struct policy *policy, uint32_t address)
{
	/* libslirp gives the addresses of the virtual subnet meanings of its own. */
	if (policy->brokered == POLICY_BROKER_ALL)
		return (address ^ NET_GUEST) >> (32 - GUEST_NET_PREFIX_BITS);
	return policy->brokered == POLICY_BROKER_STAND_INS &&
	       (address & BROKER_STAND_IN_MASK) == BROKER_STAND_IN_NETWORK;
}

static enum verdict filter_ip(const struct policy *policy, struct packet *packet)
{
	uint32_t destination = ntohl(packet->ip.daddr);
	uint16_t fragment = ntohs(packet->ip.frag_off);
	uint8_t protocol = packet->ip.protocol;

	/* RFC 1122, 3.2.2: no error answers a later fragment, multicast or broadcast. */
	if (ntohl(packet->ip.saddr) != NET_GUEST || (fragment & IP_OFFMASK) ||
	    IN_MULTICAST(destination) || destination == INADDR_BROADCAST)
		return VERDICT_DROP;
	if ((fragment & ~IP_DF) || (size_t)packet->ip.ihl * 4 != sizeof(packet->ip) ||
	    (protocol != IPPROTO_TCP && protocol != IPPROTO_UDP && protocol != IPPROTO_ICMP))
		return VERDICT_REFUSE;
	if (!parse_transport(packet))
		return VERDICT_DROP;
	/* Before 4.9.2, libslirp trusts the urgent pointer and can send out its own memory. */
	if (protocol == IPPROTO_TCP && (packet->tcp.th_flags & TH_URG))
		return VERDICT_REFUSE;
	/* TCP has its ports where UDP does. */
	if (destination == NET_DNS && protocol != IPPROTO_ICMP &&
	    ntohs(packet->udp.dest) == DNS_PORT)
		return VERDICT_DNS;
	if (is_brokered(policy, destination))
		return protocol == IPPROTO_ICMP ? VERDICT_REFUSE : VERDICT_BROKER;
	return policy_allows(policy, destination) ? VERDICT_FORWARD : VERDICT_REFUSE;
}

enum verdict filter_frame(const struct policy *policy, const uint8_t *frame, size_t size_bytes,
			  struct packet *packet)
{
	struct ether_header ethernet;

	*packet = (struct packet){0};
	if (size_bytes < ETH_HLEN)
		return VERDICT_DROP;
	memcpy(&ethernet, frame, ETH_HLEN);
	if (ntohs(ethernet.ether_type) == ETHERTYPE_ARP)
		return filter_arp(frame + ETH_HLEN, size_bytes - ETH_HLEN, &packet->arp);
	if (ntohs(ethernet.ether_type) != ETHERTYPE_IP ||
	    !parse_ip(frame + ETH_HLEN, size_bytes - ETH_HLEN, packet))
		return VERDICT_DROP;
	return filter_ip(policy, packet);
}

bool filter_admits(const struct policy *policy, const uint8_t *bytes, size_t size_bytes)
{
	struct iphdr ip;

	if (size_bytes < sizeof(ip))
		return false;
	memcpy(&ip, bytes, sizeof(ip));
	/* libslirp's UDP sockets are not connected, so the host and its LAN could write to them. */
	return ip.protocol != IPPROTO_UDP || policy_allows(policy, ntohl(ip.saddr));
}
