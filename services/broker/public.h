/* Says which addresses are public, by the same policy that tinyvm-net applies. */
#pragma once

#include <netinet/in.h>

#include "common/error.h"

/* Call it before confinement. */
int public_start(struct error *err);
/* Safe in any thread. As in tinyvm-net, no IPv6 address is. */
bool public_includes(const struct in6_addr *address);
