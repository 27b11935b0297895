/* What a client sends, taken apart and checked. None of it needs a connection or a sandbox. */
#pragma once

#include "tools/front.h"
#include "tools/members.h"

#define ID_BYTES 24
#define NAME_BYTES 64

/* wire.c: encodings. */

/* A JSON object, or with no bytes an empty one. A stream's request comes in an envelope. */
json_t *wire_read_body(struct reader body, bool has_envelope, struct error *err);
/* Takes the message, and appends it in an envelope of the Connect protocol. */
void wire_put_envelope(struct buf *out, bool is_last, json_t *message);
json_t *wire_encode_bytes(const void *data, size_t size_bytes);
/* Base64. The result is followed by a NUL that its size does not count. */
int wire_decode_bytes(const char *text, struct buf *out, struct error *err);
/* The name in "Basic BASE64(NAME:)". free(3) it. */
char *wire_read_user(const char *authorization, struct error *err);
/* Whether a host name has the form PORT-ID.DOMAIN. */
bool wire_read_host(const char *host, uint16_t *port, char id[ID_BYTES]);
/* "KEY=VALUE&...", each part escaped twice, as an object. */
json_t *wire_read_filter(const char *text, struct error *err);
/* Whether the path has the pattern's form. What stood for its '*' is copied to `name`. */
bool wire_match_path(const char *pattern, const char *path, char name[NAME_BYTES]);
/* Takes as long wherever they differ. `given` may be NULL. */
bool wire_is_secret(const char *given, const char *secret);
/* Whether the signature of a file's URL is that of this text. */
bool wire_is_signed(const char *signature, const char *text);
/* RFC 3339, from milliseconds since the epoch. */
json_t *wire_encode_time(int64_t time_ms);

/* orders.c: the bodies of requests for sandboxes. */

/* Refuses a field of a new sandbox that has the wrong type, or that cannot be honoured. */
int order_check_sandbox(const json_t *body, struct error *err);
/* The "timeout", or the fallback, in milliseconds. */
int64_t order_timeout_ms(const json_t *body, int64_t fallback_s, struct error *err);
/* The allow-list that they come to, as an array, or JSON's null for the whole Internet. */
json_t *order_rules(const json_t *network, bool has_internet, struct error *err);
/* Sets "env" for each member. `variables` may be NULL. */
int order_set_variables(tinyvm_config *config, const json_t *variables, struct error *err);
