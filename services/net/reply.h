/* The packets that tinyvm-net itself sends to the guest. Addresses are in host byte order. */
#pragma once

#include "services/net/filter.h"
#include "services/net/link.h"

/* Claims the address, so that even a packet for an unused one arrives here and is refused. */
void reply_arp(struct link *link, const struct ether_arp *request);

/* Sends a TCP reset or an ICMP "administratively prohibited". A reset is not answered. */
void reply_refusal(struct link *link, const struct packet *packet);

/* These fill in the header's length and checksum. The data must fit the MTU. */
void reply_udp(struct link *link, uint32_t source, struct udphdr header, const void *data,
	       size_t size_bytes);
void reply_tcp(struct link *link, uint32_t source, struct tcphdr header, const void *data,
	       size_t size_bytes);
