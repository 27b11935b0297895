/* The sandbox's own certificate authority, which only its guest trusts. Read-only once open. */
#pragma once

#include <openssl/x509.h>

#include "services/broker/state.h"

struct authority {
	EVP_PKEY *key;
	X509 *certificate;
	EVP_PKEY *server_key; /* of every certificate that it issues; never stored */
};

/* Loads the stored CA, or makes and stores one. Call authority_close() even after a failure. */
int authority_open(struct authority *authority, struct state *state, struct error *err);
void authority_close(struct authority *authority);

/* Appends the CA's certificate in PEM, with a NUL that the size does not count. */
void authority_export(const struct authority *authority, struct buf *pem);
/* A server certificate for a canonical name, or NULL. The caller frees it. */
X509 *authority_issue(const struct authority *authority, const char *name);
