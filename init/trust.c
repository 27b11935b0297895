/* Makes the guest's programs trust the sandbox's CA, and those given with --ca. */
#include <fcntl.h>
#include <string.h>

#include "common/io.h"
#include "init/init.h"

#define DEBIAN_BUNDLE_DIR "/etc/ssl/certs"
#define DEBIAN_BUNDLE "/etc/ssl/certs/ca-certificates.crt"
/* Where update-ca-certificates finds ours when it makes the bundle anew. */
#define LOCAL_DIR "/usr/local/share/ca-certificates"
#define MARKER "\n# Added by tinyvm at each boot:\n"
#define MAX_BUNDLE_BYTES (16 * MIB)

static const char *find_bundle(void)
{
	static const char *const places[] = {
		"/etc/pki/tls/certs/ca-bundle.crt",		     /* Fedora up to 43 */
		"/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem", /* and from 44 */
		DEBIAN_BUNDLE,
		"/etc/ssl/ca-bundle.pem", /* SUSE */
		"/etc/ssl/cert.pem",
	};

	for (size_t i = 0; i < ARRAY_SIZE(places); i++) {
		if (access(places[i], F_OK) == 0)
			return places[i];
	}
	return DEBIAN_BUNDLE;
}

int trust_install(struct error *err)
{
	const char *path = find_bundle(), *pem;
	AUTO_BUF struct buf ours = {0}, known = {0}, bundle = {0};

	for (size_t i = 0; (pem = setup_get("ca", i)); i++)
		buf_printf(&ours, "%s", pem);
	/* A restored machine mostly has them already. */
	if (io_read_file(AT_FDCWD, TRUST_OWN_FILE, MAX_BUNDLE_BYTES, &known) == 0 &&
	    buf_size(&known) &&
	    !strcmp((const char *)buf_data(&known), (const char *)buf_data(&ours)))
		return 0;
	if (write_file(TRUST_OWN_FILE, buf_data(&ours), buf_size(&ours), O_CREAT | O_TRUNC, 0644) <
		    0 ||
	    (symlink(path, TRUST_BUNDLE_FILE) < 0 && errno != EEXIST))
		return error_sys(err, "the guest cannot write its CAs");
	io_read_file(AT_FDCWD, path, MAX_BUNDLE_BYTES, &bundle);
	const char *text = buf_size(&bundle) ? (const char *)buf_data(&bundle) : "",
		   *old = strstr(text, MARKER);

	if (old && !strcmp(old + strlen(MARKER), (const char *)buf_data(&ours)))
		return 0;
	make_directories(DEBIAN_BUNDLE_DIR);
	make_directories(LOCAL_DIR);
	write_file(LOCAL_DIR "/tinyvm.crt", buf_data(&ours), buf_size(&ours), O_CREAT | O_TRUNC,
		   0644);
	/* In place and at the end, so that a crash cannot cost the image its own CAs. */
	AUTO_CLOSE int fd = open(path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0644);

	/* SSL_CERT_FILE replaces a program's own CAs, so the bundle must have the public ones too.
	 */
	const char *public = *text ? "" : setup_or("", "host-cas", "");

	if (fd < 0 || (old && ftruncate(fd, old - text) < 0) ||
	    io_write_all(fd, public, strlen(public)) < 0 ||
	    io_write_all(fd, MARKER, strlen(MARKER)) < 0 ||
	    io_write_all(fd, buf_data(&ours), buf_size(&ours)) < 0)
		return error_sys(err, "the guest cannot add to %s", path);
	return 0;
}
