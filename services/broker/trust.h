/* The CAs that real servers are verified against: the host's, and those given with --ca. */
#pragma once

#include <openssl/x509.h>

#include "common/buf.h"
#include "common/error.h"

/* Both append PEM text to `pem`. They read files, so they come before confinement. */
int trust_read_host(struct buf *pem, struct error *err);
int trust_read_file(struct buf *pem, const char *path, struct error *err);

/* Returns how many certificates the text has, and adds them to the store unless that is NULL. */
size_t trust_parse(const struct buf *pem, X509_STORE *store);
