/* Decides what becomes of each frame from the guest. Pure functions, with no state. */
#pragma once

#include <net/ethernet.h>
#include <netinet/if_ether.h>
#include <netinet/ip.h>
#include <netinet/ip_icmp.h>
#include <netinet/tcp.h>
#include <netinet/udp.h>

#include "contracts/address_policy.h"

/* The addresses of contracts/guest_net.h, as numbers. */
#define NET_GUEST IPV4(10, 0, 2, 15)
#define NET_GATEWAY IPV4(10, 0, 2, 2)
#define NET_DNS IPV4(10, 0, 2, 3)
#define DNS_PORT 53

enum verdict {
	VERDICT_DROP,	 /* ill-formed, spoofed, or not to be answered */
	VERDICT_ARP,	 /* asks for an address other than the guest's own */
	VERDICT_REFUSE,	 /* denied, and the sender is told so */
	VERDICT_DNS,	 /* for our name server, by UDP or TCP */
	VERDICT_BROKER,	 /* TCP or UDP that the broker decides about */
	VERDICT_FORWARD, /* for libslirp */
};

/* A frame's headers, copied out for alignment and still in network byte order. */
struct packet {
	struct ether_arp arp;
	struct iphdr ip;
	union { /* valid if `payload` is set */
		struct tcphdr tcp;
		struct udphdr udp;
		struct icmphdr icmp;
	};
	const uint8_t *bytes; /* from the IP header on, in the frame */
	size_t size_bytes;
	const uint8_t *payload; /* NULL for fragments, IP options and other protocols */
	size_t payload_bytes;
};

/* Takes an Ethernet frame. Unless the verdict is to drop it, fills in `packet`. */
enum verdict filter_frame(const struct policy *policy, const uint8_t *frame, size_t size_bytes,
			  struct packet *packet);

/* Whether an IP packet from libslirp may go on to the guest. */
bool filter_admits(const struct policy *policy, const uint8_t *bytes, size_t size_bytes);
