/* Requests to rtnetlink, on the host and in the guest. Failures set errno. */
#pragma once

#include <linux/rtnetlink.h>

#include "common/buf.h"

/* Starts a request in an empty buffer. */
void netlink_begin(struct buf *request, uint16_t type, uint16_t flags, const void *head,
		   size_t head_bytes);
/* Returns its place, for netlink_end_nest if attributes are to follow within it. */
size_t netlink_add(struct buf *request, uint16_t type, const void *data, size_t size_bytes);
void netlink_end_nest(struct buf *request, size_t place);
/* Sends it, and waits for the answer. `dump` gets the messages of that, and may be NULL. */
int netlink_ask(struct buf *request, struct buf *dump);

/* Takes the next message off a dump, or gives NULL. */
struct nlmsghdr *netlink_next(struct buf *dump);
/* The data of an attribute behind a head of that size, or NULL. */
void *netlink_find(struct nlmsghdr *message, size_t head_bytes, uint16_t type);
