/*
 * The file of what a restored guest remembers: stand-in addresses, placeholders and the CA.
 * It belongs to the main thread. docs/egress.md gives the format.
 */
#pragma once

#include "common/buf.h"
#include "contracts/broker_proto.h"

#define STATE_SEED_BYTES 32
#define STATE_MAX_NAMES 8192

struct state {
	int fd; /* stays the caller's */
	uint64_t size_bytes;
	uint8_t seed[STATE_SEED_BYTES];
	struct buf authority; /* empty until state_store_authority() */
	char *names[STATE_MAX_NAMES];
	size_t name_count;
};

/* Loads the file, or begins it if it is empty. Call state_close() even after a failure. */
int state_open(struct state *state, int fd, struct error *err);
void state_close(struct state *state);

int state_store_authority(struct state *state, const struct buf *authority, struct error *err);

/* The stand-in of a canonical name. A new name gets one if there are fewer than max_names. */
int state_stand_in(struct state *state, const char *name, size_t max_names, struct in_addr *address,
		   struct error *err);
/* NULL if the address stands in for no name. */
const char *state_name_of(const struct state *state, struct in_addr address);
