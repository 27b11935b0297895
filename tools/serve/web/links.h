/*
 * A link is a token and what it allows: a "role" until "end_ms", and for any role but the owner's a
 * "sandbox" with its "instance". Its file is named by the token's hash, which is its "id", so the
 * token itself is never stored. A link with a "parent" lasts no longer than that one.
 */
#pragma once

#include "tools/serve/stored.h"

#define DIGEST_BYTES 33
/* How often a connection that stays open looks whether its link still holds. */
#define LINK_CHECK_MS 1000

/* Each may do all that the ones before it may, but a preview may only be previewed. */
enum role {
	ROLE_NONE,
	ROLE_PREVIEW,
	ROLE_TICKET,
	ROLE_WATCH,
	ROLE_TYPE,
	ROLE_OWNER
};

enum role role_named(const char *name);
/* 128 bits of SHA-256, in hex. */
void link_digest(const char *text, char digest[DIGEST_BYTES]);
/* Adds the "id" and the "end_ms", stores it, and returns its token. */
json_t *link_make(json_t *link, int64_t lifetime_s, struct error *err);
/* `token` may be NULL. */
json_t *link_find(const char *token, struct error *err);
bool link_is_alive(const json_t *link);
/* The error for a link that is not. Returns -1. */
int link_refuse(struct error *err);
/* Only one of any number of callers succeeds. */
int link_revoke(const char *id, struct error *err);
/* Those that are alive. It deletes the others. */
json_t *links_all(struct error *err);

static inline enum role link_role(const json_t *link)
{
	return role_named(member_text(link, "role"));
}
