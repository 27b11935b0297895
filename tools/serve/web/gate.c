/* The page's routes, and who may take each. */
#include "tools/serve/web/web.h"

#define API "/web/"
#define SANDBOX API "sandboxes/*"

/* clang-format off */
static const struct page_route {
	const char *method, *pattern;
	enum role least;
	handler_fn *finish;
} routes[] = {
	{"GET", "/", ROLE_NONE, page_file},
	{"GET", "/page/*", ROLE_NONE, page_file},
	{"POST", API "sign-in", ROLE_TICKET, page_sign_in},
	{"POST", API "sign-out", ROLE_OWNER, page_sign_out},
	{"GET", API "sources", ROLE_OWNER, page_sources},
	{"GET", API "sandboxes", ROLE_OWNER, page_list},
	{"POST", API "sandboxes", ROLE_OWNER, page_create},
	{"GET", SANDBOX, ROLE_WATCH, page_sandbox},
	{"GET", SANDBOX "/sessions", ROLE_WATCH, page_sessions},
	{"GET", SANDBOX "/terminal", ROLE_WATCH, page_terminal},
	{"GET", SANDBOX "/record", ROLE_WATCH, page_record},
	{"GET", SANDBOX "/changes", ROLE_WATCH, page_changes},
	{"GET", SANDBOX "/ports", ROLE_WATCH, page_ports},
	{"POST", SANDBOX "/shell", ROLE_TYPE, page_shell},
	{"POST", SANDBOX "/preview", ROLE_TYPE, page_preview},
	{"POST", SANDBOX "/pause", ROLE_OWNER, page_pause},
	{"POST", SANDBOX "/resume", ROLE_OWNER, page_resume},
	{"POST", SANDBOX "/stop", ROLE_OWNER, page_stop},
	{"POST", SANDBOX "/start", ROLE_OWNER, page_start},
	{"POST", SANDBOX "/fork", ROLE_OWNER, page_fork},
	{"POST", SANDBOX "/snapshot", ROLE_OWNER, page_snapshot},
	{"POST", SANDBOX "/allow", ROLE_OWNER, page_allow},
	{"DELETE", SANDBOX, ROLE_OWNER, page_remove},
	{"GET", SANDBOX "/links", ROLE_OWNER, page_links},
	{"POST", SANDBOX "/links", ROLE_OWNER, page_share},
	{"DELETE", API "links/*", ROLE_OWNER, page_revoke},
	{NULL, NULL, ROLE_NONE, NULL},
};
/* clang-format on */

bool page_has_path(const char *path)
{
	return !strcmp(path, "/") || !strncmp(path, "/page/", strlen("/page/")) ||
	       !strncmp(path, API, strlen(API));
}

int check_origin(struct request *request, struct error *err)
{
	const char *host = request_header(request, "Host");

	if (!address_is_own_origin(request_header(request, "Origin"), host ? host : ""))
		return error_set(err, EPERM, "the request comes from another origin");
	return 0;
}

/* Any other name may be a stranger's that resolves to this machine. A tunnel may change the port.
 */
static int check_host(const struct request *request, struct error *err)
{
	const char *host = request_header(request, "Host");
	const char *own[] = {"localhost", "127.0.0.1", "[::1]", address_host_of(server.url),
			     server.web_url ? address_host_of(server.web_url) : "localhost"};

	for (size_t i = 0; host && i < ARRAY_SIZE(own); i++) {
		if (address_has_same_host(host, own[i]))
			return 0;
	}
	return error_set(err, EPERM,
			 "the page is not served under this host name; give the server --web-url");
}

/* A browser can give a WebSocket no header but its list of protocols. */
static const char *find_token(const struct request *request)
{
	const char *bearer = request_header(request, "Authorization");
	const char *protocols = request_header(request, "Sec-WebSocket-Protocol");
	const char *given = protocols ? protocols : bearer;
	const char *space = given ? strrchr(given, ' ') : NULL;

	return space ? space + 1 : NULL;
}

int open_linked_sandbox(struct request *request, struct error *err)
{
	const char *sandbox = member_text(request->link, "sandbox");
	const char *instance = member_text(request->link, "instance");
	bool is_owner = link_role(request->link) == ROLE_OWNER;

	if (!is_owner && (!sandbox || !instance || strcmp(sandbox, request->name) != 0))
		return error_set(err, EPERM, "the link is for another sandbox");
	if (!(request->vm = tinyvm_open(request->name, err)) || is_owner)
		return request->vm ? 0 : -1;
	AUTO_ANSWER tinyvm_record *facts = tinyvm_inspect(request->vm, err);

	if (!facts)
		return -1;
	return strcmp(answer_text(facts, "instance"), instance) ? link_refuse(err) : 0;
}

int route_page(struct request *request, struct error *err)
{
	const struct page_route *route = routes;

	request->dialect = DIALECT_PAGE;
	if (check_host(request, err) < 0 || check_origin(request, err) < 0)
		return -1;
	while (route->method && (strcmp(route->method, request->method) != 0 ||
				 !wire_match_path(route->pattern, request->path, request->name)))
		route++;
	if (!route->method)
		return error_set(err, ENOENT, "the page has no %.16s %.200s", request->method,
				 request->path);
	request->finish = route->finish;
	if (route->least == ROLE_NONE)
		return 0;
	if (!(request->link = link_find(find_token(request), err)))
		return -1;
	if (link_role(request->link) < route->least)
		return error_set(err, EPERM, "the link does not allow this");
	if (strncmp(route->pattern, SANDBOX, strlen(SANDBOX)) != 0)
		return 0;
	return open_linked_sandbox(request, err);
}
