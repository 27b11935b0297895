/* Reads the name in a guest's TLS hello, ends TLS from the guest, and begins it to a server. */
#include "services/broker/tls.h"

#include <openssl/err.h>
#include <openssl/x509v3.h>
#include <string.h>

#include "services/broker/trust.h"

/* In ALPN's form: each name behind its length. */
static const uint8_t protocols[] = "\010http/1.1\010http/1.0";
#define PROTOCOLS_BYTES (sizeof(protocols) - 1)

struct name_check {
	const char *expected;
	bool only_look; /* end the handshake even if the name is right */
	bool done, passed;
	struct error *err;
};

static int check_name(SSL *session, int *alert, void *unused)
{
	struct name_check *check = SSL_get_app_data(session);
	const char *given = SSL_get_servername(session, TLSEXT_NAMETYPE_host_name);
	char name[RULE_NAME_BYTES];

	(void)unused;
	*alert = SSL_AD_UNRECOGNIZED_NAME;
	if (!check)
		return SSL_TLSEXT_ERR_ALERT_FATAL;
	check->done = true;
	check->passed = given && rule_canonical_name(name, given, strlen(given)) &&
			strcmp(name, check->expected) == 0;
	if (!given)
		error_format(check->err, EACCES, "the TLS hello names no host");
	else if (!check->passed)
		error_format(check->err, EACCES, "the TLS hello is for another host, '%s'", given);
	return check->passed && !check->only_look ? SSL_TLSEXT_ERR_OK : SSL_TLSEXT_ERR_ALERT_FATAL;
}

static int choose_protocol(SSL *session, const uint8_t **chosen, uint8_t *length,
			   const uint8_t *offered, unsigned offered_bytes, void *unused)
{
	(void)session;
	(void)unused;
	return SSL_select_next_proto((uint8_t **)chosen, length, protocols, PROTOCOLS_BYTES,
				     offered, offered_bytes) == OPENSSL_NPN_NEGOTIATED
		       ? SSL_TLSEXT_ERR_OK
		       : SSL_TLSEXT_ERR_ALERT_FATAL;
}

/* Which versions are good enough is for the guest and the real server to settle. */
static void set_up_hello(struct tls *tls, SSL_CTX *context)
{
	(void)tls;
	SSL_CTX_set_security_level(context, 0);
	SSL_CTX_set_min_proto_version(context, 0);
	SSL_CTX_set_tlsext_servername_callback(context, check_name);
}

static void set_up_guest(struct tls *tls, SSL_CTX *context)
{
	(void)tls;
	SSL_CTX_set_tlsext_servername_callback(context, check_name);
	SSL_CTX_set_alpn_select_cb(context, choose_protocol, NULL);
	SSL_CTX_set_num_tickets(context, 0);
}

static void set_up_server(struct tls *tls, SSL_CTX *context)
{
	SSL_CTX_set_verify(context, SSL_VERIFY_PEER, NULL);
	trust_parse(&tls->trusted_pem, SSL_CTX_get_cert_store(context));
	/* A company often hands out the intermediate CA of its proxy, and not the root. */
	X509_VERIFY_PARAM_set_flags(SSL_CTX_get0_param(context), X509_V_FLAG_PARTIAL_CHAIN);
}

static SSL *new_session(struct tls *tls, SSL_CTX **context, void (*set_up)(struct tls *, SSL_CTX *))
{
	pthread_mutex_lock(&tls->lock);
	if (!*context && (*context = SSL_CTX_new(TLS_method()))) {
		SSL_CTX_set_min_proto_version(*context, TLS1_2_VERSION);
		SSL_CTX_set_session_cache_mode(*context, SSL_SESS_CACHE_OFF);
		/* Many peers just close, and HTTP's framing shows what was cut short. */
		SSL_CTX_set_options(*context, SSL_OP_IGNORE_UNEXPECTED_EOF | SSL_OP_NO_TICKET |
						      SSL_OP_NO_RENEGOTIATION);
		SSL_CTX_set_mode(*context, SSL_MODE_ENABLE_PARTIAL_WRITE |
						   SSL_MODE_ACCEPT_MOVING_WRITE_BUFFER);
		set_up(tls, *context);
	}
	SSL *session = *context ? SSL_new(*context) : NULL;

	pthread_mutex_unlock(&tls->lock);
	return session;
}

static const char *last_fault(void)
{
	const char *reason = ERR_reason_error_string(ERR_peek_last_error());

	return reason ? reason : "the connection ended or timed out";
}

/* Plays the server to a copy of the guest's bytes, as far as the name. */
static void read_hello(SSL *session, struct stream *guest, uint64_t deadline_ns)
{
	for (size_t fed = 0; stream_await_input(guest, deadline_ns); fed = buf_size(&guest->in)) {
		BIO_write(SSL_get_rbio(session), buf_data(&guest->in) + fed,
			  (int)(buf_size(&guest->in) - fed));
		ERR_clear_error();
		if (SSL_get_error(session, SSL_accept(session)) != SSL_ERROR_WANT_READ)
			return;
	}
}

int tls_check_hello(struct tls *tls, struct stream *guest, const char *name, uint64_t deadline_ns,
		    struct error *err)
{
	struct name_check check = {.expected = name, .only_look = true, .err = err};
	SSL *session = new_session(tls, &tls->hello_context, set_up_hello);
	char *alert;

	if (session)
		SSL_set_bio(session, BIO_new(BIO_s_mem()), BIO_new(BIO_s_mem()));
	if (!session || !SSL_get_rbio(session) || !SSL_get_wbio(session) ||
	    !SSL_set_app_data(session, &check)) {
		SSL_free(session);
		return error_set(err, ENOMEM, "cannot start TLS");
	}
	read_hello(session, guest, deadline_ns);
	if (!check.done)
		error_format(err, buf_size(&guest->in) ? EACCES : ENODATA,
			     "the guest sent no TLS hello: %s", last_fault());
	if (!check.passed) {
		long size_bytes = BIO_get_mem_data(SSL_get_wbio(session), &alert);

		buf_put(&guest->out, alert, (size_t)size_bytes);
	}
	SSL_free(session);
	return check.passed ? 0 : -1;
}

int tls_accept(struct tls *tls, struct stream *guest, const char *name, uint64_t deadline_ns,
	       struct error *err)
{
	struct name_check check = {.expected = name, .err = err};
	X509 *certificate = authority_issue(&tls->authority, name);
	SSL *session = guest->tls = new_session(tls, &tls->guest_context, set_up_guest);
	bool ready = certificate && session && SSL_use_certificate(session, certificate) &&
		     SSL_use_PrivateKey(session, tls->authority.server_key) &&
		     SSL_set_fd(session, guest->fd) && SSL_set_app_data(session, &check);

	X509_free(certificate);
	if (!ready)
		return error_set(err, ENOMEM, "cannot start TLS: %s", last_fault());
	SSL_set_accept_state(session);
	bool accepted = stream_handshake(guest, deadline_ns);

	SSL_set_app_data(session, NULL);
	if (check.done && !check.passed)
		return -1;
	if (accepted && check.passed)
		return 0;
	if (check.passed)
		return error_set(err, EPROTO, "TLS with the guest failed: %s", last_fault());
	return error_set(err, BIO_number_read(SSL_get_rbio(session)) ? EACCES : ENODATA,
			 "the guest sent no TLS hello: %s", last_fault());
}

int tls_connect(struct tls *tls, struct stream *server, const char *name, uint64_t deadline_ns,
		struct error *err)
{
	SSL *session = server->tls = new_session(tls, &tls->server_context, set_up_server);

	/* What a proxy sent behind its consent would pass for the server's words. */
	if (buf_size(&server->in))
		return error_set(err, EPROTO, "the server spoke before TLS began");
	if (!session || !SSL_set_fd(session, server->fd) || !SSL_set1_host(session, name) ||
	    !SSL_set_tlsext_host_name(session, name) ||
	    SSL_set_alpn_protos(session, protocols, PROTOCOLS_BYTES) != 0)
		return error_set(err, ENOMEM, "cannot start TLS: %s", last_fault());
	SSL_set_hostflags(session, X509_CHECK_FLAG_NO_PARTIAL_WILDCARDS);
	SSL_set_connect_state(session);
	if (stream_handshake(server, deadline_ns))
		return 0;
	long verdict = SSL_get_verify_result(session);

	if (verdict != X509_V_OK)
		return error_set(err, EPROTO,
				 "the server's certificate is not trusted: %s; --ca adds a CA",
				 X509_verify_cert_error_string(verdict));
	return error_set(err, EPROTO, "TLS with the server failed: %s", last_fault());
}
