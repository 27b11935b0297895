/* Reads HTTPS_PROXY, HTTP_PROXY and NO_PROXY, and picks the proxy for a destination. */
#pragma once

#include "common/buf.h"
#include "services/broker/allow_list.h"

#define PROXY_TOKEN_BYTES 4096

struct proxy {
	char host[RULE_NAME_BYTES]; /* empty if there is no proxy */
	uint16_t port;
	char token[PROXY_TOKEN_BYTES];		    /* the credentials in Base64, or empty */
	char authorization[PROXY_TOKEN_BYTES + 32]; /* the header line with them, or empty */
};

/* Read-only once loaded. */
struct proxies {
	struct proxy http;  /* for port 80 */
	struct proxy https; /* for every other port */
	const char *exceptions;
};

/* `values` must outlive the result. Errors do not repeat a URL, since it may hold a password. */
int proxies_load(struct proxies *proxies, const struct buf *values, struct error *err);
/* NULL to connect directly. */
const struct proxy *proxies_choose(const struct proxies *proxies,
				   const struct destination *destination);
