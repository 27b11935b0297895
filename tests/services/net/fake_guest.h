/* What the network tests share: cmocka, frames as a guest makes them, and seeded random numbers. */
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include <cmocka.h>

#include "services/net/filter.h"
#include "services/net/link.h"

/* Only ever handed to pure functions; no test sends a packet there. */
#define PUBLIC_ADDRESS IPV4(11, 22, 33, 44)
#define GUEST_PORT 40000

/* "a.test", type A, with id 0x1234 and recursion desired. */
#define QUERY "\x12\x34\1\0\0\1\0\0\0\0\0\0\1a\4test\0\0\1\0\1"
#define QUERY_BYTES (sizeof(QUERY) - 1)

struct frame {
	struct ether_header ethernet;
	struct iphdr ip;
	union {
		struct tcphdr tcp;
		struct udphdr udp;
		struct icmphdr icmp;
	};
	uint8_t data[1000]; /* of a TCP segment */
} __attribute__((packed, aligned(4)));

/* A SYN, an empty datagram or an echo request. */
struct frame frame_to(uint32_t destination, uint8_t protocol, uint16_t port);
/* Judges it under a policy that knows of no public network on the host. */
enum verdict frame_filter(const struct frame *frame, struct packet *packet);

/* Gives the link a socket, and returns the guest's end of it. */
int fake_guest_connect(struct link *link);
/* Takes the next frame sent to the guest and checks its checksums. False if there is none. */
bool fake_guest_receive(int fd, struct frame *frame);

/* The same sequence on every run. */
uint32_t random_u32(void);
/* A copy with a few bytes changed and perhaps cut short, in an allocation of its exact size. */
uint8_t *random_damage(const void *bytes, size_t *size_bytes);
