/* Reads the name in a guest's TLS hello, ends TLS from the guest, and begins it to a server. */
#pragma once

#include <pthread.h>

#include "services/broker/authority.h"
#include "services/broker/stream.h"

/* Zero-initialise it. Threads share it. */
struct tls {
	struct authority authority; /* open if there are secrets */
	struct buf trusted_pem;
	/* Each is made at its first use: together they would take longer than a boot. */
	pthread_mutex_t lock;
	SSL_CTX *hello_context, *guest_context, *server_context;
};

/*
 * Receives the guest's hello and checks that it names `name`. The bytes stay in guest->in, to be
 * passed on. Here and in tls_accept, the error is EACCES for a wrong hello and ENODATA for none.
 */
int tls_check_hello(struct tls *tls, struct stream *guest, const char *name, uint64_t deadline_ns,
		    struct error *err);
/* Answers the guest as the server `name`, if that is the name it asks for. */
int tls_accept(struct tls *tls, struct stream *guest, const char *name, uint64_t deadline_ns,
	       struct error *err);
/* Fails unless a trusted CA vouches that the server is `name`. */
int tls_connect(struct tls *tls, struct stream *server, const char *name, uint64_t deadline_ns,
		struct error *err);
