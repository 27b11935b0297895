/* Lets a browser reach a guest's port, under a host name that nothing else has. */
#include <inttypes.h>

#include "tools/serve/web/web.h"

#define ENTRANCE "/.tinyvm/enter"

json_t *preview_label(const json_t *link)
{
	char digest[DIGEST_BYTES], text[256];

	snprintf(text, sizeof(text), "%s/%s/%" PRId64, member_text(link, "sandbox"),
		 member_text(link, "instance"), member_number(link, "port"));
	link_digest(text, digest);
	return json_sprintf(PREVIEW_PREFIX "%s", digest);
}

/* Browsers resolve every name below localhost themselves. The port is the one that they use. */
json_t *preview_origin(const struct request *request, const char *label)
{
	const char *url = server.preview_url, *host = request_header(request, "Host");
	const char *colon = host ? strrchr(host, ':') : NULL;

	if (url)
		return json_sprintf("%.*s%s.%s", (int)(address_host_of(url) - url), url, label,
				    address_host_of(url));
	return json_sprintf("http://%s.localhost:%u", label,
			    colon && !strchr(colon, ']') ? (uint16_t)strtoul(colon + 1, NULL, 10)
							 : 80);
}

/* Moves the token from the URL to a cookie, which counts only below the site that it came through.
 */
static int enter(struct request *request, struct error *err)
{
	char cookie[256];

	snprintf(cookie, sizeof(cookie),
		 PREVIEW_COOKIE "=%s; Path=/; Secure; HttpOnly; SameSite=None; Partitioned",
		 request_argument(request, "token"));
	if (reply_bytes(request, MHD_HTTP_SEE_OTHER, NULL, "", 0, err) < 0)
		return -1;
	MHD_add_response_header(request->response, "Set-Cookie", cookie);
	MHD_add_response_header(request->response, "Location", "/");
	MHD_add_response_header(request->response, "Cache-Control", "no-store");
	return 0;
}

static int check_host(const struct request *request, struct error *err)
{
	AUTO_JSON json_t *label = preview_label(request->link);
	AUTO_JSON json_t *origin = label ? preview_origin(request, json_string_value(label)) : NULL;

	if (!origin || !address_has_same_host(request_header(request, "Host"),
					      address_host_of(json_string_value(origin))))
		return error_set(err, EPERM, "the link is for another preview");
	return 0;
}

int route_preview(struct request *request, struct error *err)
{
	bool is_entering = !strcmp(request->path, ENTRANCE);
	const char *token = is_entering
				    ? request_argument(request, "token")
				    : MHD_lookup_connection_value(request->connection,
								  MHD_COOKIE_KIND, PREVIEW_COOKIE);

	request->dialect = DIALECT_PAGE;
	request->is_preview = true;
	if (check_origin(request, err) < 0 || !(request->link = link_find(token, err)))
		return -1;
	if (link_role(request->link) != ROLE_PREVIEW)
		return link_refuse(err);
	request->port = (uint16_t)member_number(request->link, "port");
	snprintf(request->name, NAME_BYTES, "%s", member_text(request->link, "sandbox"));
	if (check_host(request, err) < 0 || open_linked_sandbox(request, err) < 0)
		return -1;
	request->finish = enter;
	return is_entering ? 0 : begin_forwarding(request, err);
}
