/* Makes the sandbox's certificate authority, and issues server certificates from it. */
#include "services/broker/authority.h"

#include <openssl/pem.h>
#include <openssl/rand.h>
#include <openssl/x509v3.h>
#include <stdio.h>

#define CURVE "P-256"
#define AUTHORITY_DAYS (20 * 365)
#define SERVER_DAYS 90
/* A guest's clock may lag, above all just after a restore. */
#define BACKDATED_DAYS 30

struct extension {
	int nid;
	const char *value;
};

/* What a certificate says. Strict verifiers (RFC 5280) want key identifiers and a key usage. */
struct profile {
	const char *title;
	int days;
	struct extension extensions[7]; /* up to one without a value */
};

static bool add_extensions(X509 *certificate, X509 *issuer, const struct extension *extension)
{
	X509V3_CTX context = {0};
	bool good = true;

	X509V3_set_ctx(&context, issuer, certificate, NULL, NULL, 0);
	for (; good && extension->value; extension++) {
		X509_EXTENSION *made =
			X509V3_EXT_conf_nid(NULL, &context, extension->nid, extension->value);

		good = made && X509_add_ext(certificate, made, -1);
		X509_EXTENSION_free(made);
	}
	return good;
}

/* The serial number is in the subject too, so that the CAs of two sandboxes differ by name. */
static bool set_identity(X509 *certificate, const char *title)
{
	char subject[64];
	uint64_t serial;

	if (RAND_bytes((uint8_t *)&serial, sizeof(serial)) != 1)
		return false;
	serial |= 1;
	snprintf(subject, sizeof(subject), "%s %016llx", title, (unsigned long long)serial);
	return ASN1_INTEGER_set_uint64(X509_get_serialNumber(certificate), serial) &&
	       X509_NAME_add_entry_by_NID(X509_get_subject_name(certificate), NID_commonName,
					  MBSTRING_ASC, (const uint8_t *)subject, -1, -1, 0);
}

/* It signs itself if the authority has no certificate yet. */
static X509 *make_certificate(const struct authority *authority, EVP_PKEY *key,
			      const struct profile *profile)
{
	X509 *made = X509_new();
	X509 *issuer = authority->certificate ? authority->certificate : made;

	if (made && X509_set_version(made, X509_VERSION_3) && set_identity(made, profile->title) &&
	    X509_set_issuer_name(made, X509_get_subject_name(issuer)) &&
	    X509_time_adj_ex(X509_getm_notBefore(made), -BACKDATED_DAYS, 0, NULL) &&
	    X509_time_adj_ex(X509_getm_notAfter(made), profile->days, 0, NULL) &&
	    X509_set_pubkey(made, key) && add_extensions(made, issuer, profile->extensions) &&
	    X509_sign(made, authority->key, EVP_sha256()))
		return made;
	X509_free(made);
	return NULL;
}

X509 *authority_issue(const struct authority *authority, const char *name)
{
	char names[sizeof("DNS:") + RULE_NAME_BYTES];
	const struct profile profile = {
		"tinyvm broker",
		SERVER_DAYS,
		{{NID_basic_constraints, "critical,CA:FALSE"},
		 {NID_key_usage, "critical,digitalSignature"},
		 {NID_ext_key_usage, "serverAuth"},
		 {NID_subject_key_identifier, "hash"},
		 {NID_authority_key_identifier, "keyid:always"},
		 {NID_subject_alt_name, names}},
	};

	snprintf(names, sizeof(names), "DNS:%s", name);
	return make_certificate(authority, authority->server_key, &profile);
}

/* Appends the certificate, after the key if one is given. */
static void put_pem(struct buf *pem, const EVP_PKEY *key, const X509 *certificate)
{
	BIO *bio = BIO_new(BIO_s_mem());
	char *text;

	if (bio && (!key || PEM_write_bio_PrivateKey(bio, key, NULL, NULL, 0, NULL, NULL)) &&
	    PEM_write_bio_X509(bio, certificate)) {
		int length = (int)BIO_get_mem_data(bio, &text);

		buf_printf(pem, "%.*s", length, text);
	} else {
		pem->failed = true;
	}
	BIO_free(bio);
}

void authority_export(const struct authority *authority, struct buf *pem)
{
	put_pem(pem, NULL, authority->certificate);
}

static int create(struct authority *authority, struct state *state, struct error *err)
{
	static const struct profile profile = {
		"tinyvm sandbox CA",
		AUTHORITY_DAYS,
		{{NID_basic_constraints, "critical,CA:TRUE,pathlen:0"},
		 {NID_key_usage, "critical,keyCertSign,cRLSign"},
		 {NID_subject_key_identifier, "hash"}},
	};
	AUTO_BUF struct buf pem = {0};

	authority->key = EVP_EC_gen(CURVE);
	if (authority->key)
		authority->certificate = make_certificate(authority, authority->key, &profile);
	if (authority->certificate)
		put_pem(&pem, authority->key, authority->certificate);
	if (!authority->certificate || pem.failed)
		return error_set(err, EIO, "cannot make a CA for the sandbox");
	return state_store_authority(state, &pem, err);
}

static int load(struct authority *authority, const struct buf *pem, struct error *err)
{
	BIO *bio = BIO_new_mem_buf(buf_data(pem), (int)buf_size(pem));

	if (bio) {
		authority->key = PEM_read_bio_PrivateKey(bio, NULL, NULL, (void *)"");
		BIO_reset(bio);
		authority->certificate = PEM_read_bio_X509(bio, NULL, NULL, NULL);
	}
	BIO_free(bio);
	if (!authority->key || !authority->certificate)
		return error_set(err, EINVAL, "the sandbox's stored CA is damaged");
	return 0;
}

int authority_open(struct authority *authority, struct state *state, struct error *err)
{
	*authority = (struct authority){.server_key = EVP_EC_gen(CURVE)};
	if (!authority->server_key)
		return error_set(err, EIO, "cannot make a TLS key");
	return buf_size(&state->authority) ? load(authority, &state->authority, err)
					   : create(authority, state, err);
}

void authority_close(struct authority *authority)
{
	EVP_PKEY_free(authority->key);
	X509_free(authority->certificate);
	EVP_PKEY_free(authority->server_key);
	*authority = (struct authority){0};
}
