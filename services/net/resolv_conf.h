/* The name servers that a resolv.conf lists. */
#pragma once

#include <netinet/in.h>

#include "common/util.h"

/* As many as the host's own programs use. */
#define RESOLVERS_MAX 3

union socket_address {
	struct sockaddr any;
	struct sockaddr_in v4;
	struct sockaddr_in6 v6;
};

struct resolvers {
	size_t count;
	union socket_address addresses[RESOLVERS_MAX];
};

/* Overwrites the text. With no usable line the result is 127.0.0.1, as resolv.conf(5) says. */
struct resolvers resolv_conf_parse(char *text);
