/* Reads the CAs that real servers are verified against. */
#include "services/broker/trust.h"

#include <fcntl.h>
#include <openssl/pem.h>

#include "common/io.h"

#define MAX_FILE_BYTES (8 * MIB)

size_t trust_parse(const struct buf *pem, X509_STORE *store)
{
	BIO *bio = buf_size(pem) ? BIO_new_mem_buf(buf_data(pem), (int)buf_size(pem)) : NULL;
	size_t count = 0;

	/* A certificate that does not parse is skipped, so that those after it still count. */
	for (size_t left = SIZE_MAX; bio && BIO_ctrl_pending(bio) < left;) {
		left = BIO_ctrl_pending(bio);
		X509 *certificate = PEM_read_bio_X509_AUX(bio, NULL, NULL, (void *)"");

		count += certificate && (!store || X509_STORE_add_cert(store, certificate));
		X509_free(certificate);
	}
	BIO_free(bio);
	return count;
}

int trust_read_file(struct buf *pem, const char *path, struct error *err)
{
	AUTO_BUF struct buf file = {0};

	if (io_read_file(AT_FDCWD, path, MAX_FILE_BYTES, &file) < 0)
		return error_sys(err, "cannot read the CA file %s", path);
	if (!trust_parse(&file, NULL))
		return error_set(err, EINVAL, "the CA file %s has no certificate in PEM form",
				 path);
	buf_put(pem, buf_data(&file), buf_size(&file));
	buf_put_u8(pem, '\n');
	return 0;
}

int trust_read_host(struct buf *pem, struct error *err)
{
	const char *chosen = getenv("SSL_CERT_FILE");
	const char *usual[] = {X509_get_default_cert_file(), "/etc/ssl/certs/ca-certificates.crt",
			       "/etc/pki/tls/certs/ca-bundle.crt",
			       "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem",
			       "/etc/ssl/ca-bundle.pem"};

	if (chosen && *chosen) {
		if (io_read_file(AT_FDCWD, chosen, MAX_FILE_BYTES, pem) < 0)
			return error_sys(err, "cannot read SSL_CERT_FILE, %s", chosen);
	} else {
		for (size_t i = 0; i < ARRAY_SIZE(usual); i++) {
			if (io_read_file(AT_FDCWD, usual[i], MAX_FILE_BYTES, pem) == 0)
				break;
		}
	}
	buf_put_u8(pem, '\n');
	return 0;
}
