/* Takes apart what browsers and guests send. None of it needs a connection or a sandbox. */
#pragma once

#include "tools/serve/wire.h"

/* Browsers take it only from its own host, and only over TLS or from localhost. */
#define PREVIEW_COOKIE "__Host-tinyvm-preview"
/* A preview's host name begins with this, and 32 hex digits. */
#define PREVIEW_PREFIX "preview-"

/* Whether it is "http[s]://HOST[:PORT]", once it is in lower case and has lost a final slash. */
bool address_tidy_url(char *url);
/* What follows the scheme. */
const char *address_host_of(const char *url);
/* Whether two of the form HOST[:PORT] have one host. */
bool address_has_same_host(const char *one, const char *other);
/* Whether an Origin header, which may be NULL, is that of a page which came from this Host. */
bool address_is_own_origin(const char *origin, const char *host);
bool address_is_preview(const char *host);

/* Appends a Cookie header with all of these cookies but the preview's own, if that leaves any. */
void cookies_put_others(const char *cookies, struct buf *out);

/* Adds to an array the ports that listen in the text of /proc/net/tcp or tcp6, once each. */
void ports_add_listening(char *table, json_t *ports);
