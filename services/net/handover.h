/* Asks tinyvm-broker about names and connections, and acts on its answers. */
#pragma once

#include "common/loop.h"
#include "contracts/broker_proto.h"
#include "services/net/dns.h"
#include "services/net/nat.h"

#define HANDOVER_MAX_WAITING 1024
/* The Ethernet and IP headers, and a TCP header with all the options that it can have. */
#define HANDOVER_SYN_BYTES (ETH_HLEN + sizeof(struct iphdr) + 60)

/* What waits for an answer. Its place in the table is the query's tag. */
struct handover_wait {
	uint8_t question; /* 0 if the place is free */
	union {
		struct {
			struct dns_query query;
			struct dns_client client;
		} lookup;
		struct {
			struct packet packet; /* points into `frame` */
			uint8_t frame[HANDOVER_SYN_BYTES];
		} syn;
	};
};

/* Zero-initialise it and set the fields before `closed`. */
struct handover {
	struct dns_backend backend; /* set by handover_start */
	int fd;
	struct loop *loop;
	struct nat *nat;
	struct dns_backend *others; /* for names that are not the broker's; NULL to refuse them */
	bool closed;		    /* the broker has gone */
	struct buf unsent;	    /* whole queries */
	size_t used_count;	    /* no later place has ever been taken */
	struct handover_wait waits[HANDOVER_MAX_WAITING];
};

int handover_start(struct handover *handover, struct error *err);

/* Takes a packet that the filter gave VERDICT_BROKER. Returns false if it is to be refused. */
bool handover_input(struct handover *handover, const struct packet *packet);
