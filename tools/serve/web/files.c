/* Serves the page's three files, and tells the browser what the page may do. */
#include <fcntl.h>
#include <limits.h>

#include "common/io.h"
#include "tools/serve/web/web.h"

#define MAX_FILE_BYTES (8 * MIB)

/* xterm.js writes styles into the document. Nothing in the policy lets a style fetch anything. */
#define POLICY \
	"default-src 'none'; script-src 'self'; style-src 'self' 'unsafe-inline'; " \
	"connect-src 'self'; img-src data:; base-uri 'none'; form-action 'none'; " \
	"frame-ancestors 'none'; require-trusted-types-for 'script'; frame-src %s"

int page_file(struct request *request, struct error *err)
{
	static const char *const files[][2] = {{"index.html", "text/html; charset=utf-8"},
					       {"main.js", "text/javascript; charset=utf-8"},
					       {"main.css", "text/css; charset=utf-8"}};
	AUTO_FREE char *prefix = tinyvm_prefix(err);
	AUTO_BUF struct buf contents = {0};
	char path[PATH_MAX + 64];

	for (size_t i = 0; prefix && i < ARRAY_SIZE(files); i++) {
		if (*request->name && strcmp(request->name, files[i][0]) != 0)
			continue;
		snprintf(path, sizeof(path), "%s/share/tinyvm/page/%s", prefix, files[i][0]);
		if (io_read_file(AT_FDCWD, path, MAX_FILE_BYTES, &contents) < 0)
			return error_set(err, ENOSYS, "this build has no web page; run `make web`");
		return reply_bytes(request, MHD_HTTP_OK, files[i][1], buf_data(&contents),
				   buf_size(&contents), err);
	}
	return prefix ? error_set(err, ENOENT, "the page has no such file") : -1;
}

void page_add_policy(struct request *request)
{
	AUTO_JSON json_t *previews = preview_origin(request, "*");
	char policy[1024];

	snprintf(policy, sizeof(policy), POLICY, previews ? json_string_value(previews) : "'none'");
	MHD_add_response_header(request->response, "Content-Security-Policy", policy);
	MHD_add_response_header(request->response, "Cache-Control", "no-store");
	MHD_add_response_header(request->response, "Referrer-Policy", "same-origin");
	MHD_add_response_header(request->response, "Cross-Origin-Opener-Policy", "same-origin");
	MHD_add_response_header(request->response, "Cross-Origin-Resource-Policy", "same-origin");
}
