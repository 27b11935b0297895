/* Builds ARP, ICMP, UDP and TCP packets for the guest. */
#include "services/net/reply.h"

#include <string.h>

/* RFC 1812, 4.3.2.3: as much of the offending packet as fits in 576 bytes. */
#define ICMP_QUOTE_BYTES ((size_t)548)

/* RFC 1071. Only the last piece of a sum may have an odd size. */
static uint32_t checksum_add(uint32_t sum, const void *data, size_t size_bytes)
{
	const uint8_t *bytes = data;

	for (size_t i = 0; i < size_bytes; i += 2) {
		uint16_t word = 0;

		memcpy(&word, bytes + i, MIN(size_bytes - i, sizeof(word)));
		sum += ntohs(word);
	}
	return sum;
}

static uint16_t checksum_finish(uint32_t sum)
{
	while (sum >> 16)
		sum = (sum >> 16) + (sum & 0xffff);
	return htons((uint16_t)~sum);
}

/* `checksum` points into `header`. */
static void send_ip(struct link *link, uint32_t source, uint8_t protocol, struct iovec header,
		    uint16_t *checksum, struct iovec data)
{
	size_t size_bytes = header.iov_len + data.iov_len;
	struct iphdr ip = {
		.version = IPVERSION,
		.ihl = sizeof(ip) / 4,
		.tot_len = htons((uint16_t)(sizeof(ip) + size_bytes)),
		.frag_off = htons(IP_DF),
		.ttl = IPDEFTTL,
		.protocol = protocol,
		.saddr = htonl(source),
		.daddr = htonl(NET_GUEST),
	};
	uint32_t sum = checksum_add(0, header.iov_base, header.iov_len);

	if (protocol != IPPROTO_ICMP) {
		sum = checksum_add(sum + protocol + (uint32_t)size_bytes, &ip.saddr, 4);
		sum = checksum_add(sum, &ip.daddr, 4);
	}
	*checksum = checksum_finish(checksum_add(sum, data.iov_base, data.iov_len));
	ip.check = checksum_finish(checksum_add(0, &ip, sizeof(ip)));
	link_send(link, ETHERTYPE_IP, (struct iovec[]){{&ip, sizeof(ip)}, header, data}, 3);
}

void reply_udp(struct link *link, uint32_t source, struct udphdr header, const void *data,
	       size_t size_bytes)
{
	header.len = htons((uint16_t)(sizeof(header) + size_bytes));
	send_ip(link, source, IPPROTO_UDP, (struct iovec){&header, sizeof(header)}, &header.check,
		(struct iovec){(void *)data, size_bytes});
}

void reply_tcp(struct link *link, uint32_t source, struct tcphdr header, const void *data,
	       size_t size_bytes)
{
	header.th_off = sizeof(header) / 4;
	send_ip(link, source, IPPROTO_TCP, (struct iovec){&header, sizeof(header)}, &header.th_sum,
		(struct iovec){(void *)data, size_bytes});
}

/* RFC 9293, 3.10.7.1 */
static void send_reset(struct link *link, const struct packet *packet)
{
	const struct tcphdr *tcp = &packet->tcp;
	struct tcphdr reset = {
		.th_sport = tcp->th_dport, .th_dport = tcp->th_sport, .th_flags = TH_RST};

	if (tcp->ack) {
		reset.th_seq = tcp->th_ack;
	} else {
		reset.th_flags |= TH_ACK;
		reset.th_ack = htonl(ntohl(tcp->th_seq) + (uint32_t)packet->payload_bytes +
				     tcp->syn + tcp->fin);
	}
	reply_tcp(link, ntohl(packet->ip.daddr), reset, NULL, 0);
}

void reply_refusal(struct link *link, const struct packet *packet)
{
	struct icmphdr icmp = {.type = ICMP_DEST_UNREACH, .code = ICMP_PKT_FILTERED};
	struct iovec quote = {(void *)packet->bytes, MIN(packet->size_bytes, ICMP_QUOTE_BYTES)};

	if (packet->ip.protocol != IPPROTO_TCP || !packet->payload)
		send_ip(link, NET_GATEWAY, IPPROTO_ICMP, (struct iovec){&icmp, sizeof(icmp)},
			&icmp.checksum, quote);
	else if (!packet->tcp.rst)
		send_reset(link, packet);
}

void reply_arp(struct link *link, const struct ether_arp *request)
{
	struct ether_arp reply = {.ea_hdr = request->ea_hdr};

	reply.arp_op = htons(ARPOP_REPLY);
	memcpy(reply.arp_sha, link_gateway_mac, ETH_ALEN);
	memcpy(reply.arp_spa, request->arp_tpa, sizeof(reply.arp_spa));
	memcpy(reply.arp_tha, request->arp_sha, ETH_ALEN);
	memcpy(reply.arp_tpa, request->arp_spa, sizeof(reply.arp_tpa));
	link_send(link, ETHERTYPE_ARP, &(struct iovec){&reply, sizeof(reply)}, 1);
}
