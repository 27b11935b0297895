/* The table of routes, and who may take each. */
#include "tools/serve/web/web.h"

struct route {
	const char *method, *pattern;
	enum dialect dialect;
	handler_fn *finish, *begin;
};

static int serve_sandbox_health(struct request *request, struct error *err)
{
	if (!sandbox_is_running(request->vm))
		return error_set(err, ESRCH, "the sandbox is not running");
	return reply_empty(request, err);
}

/* clang-format off */
static const struct route api_routes[] = {
	{"GET", "/metrics", .finish = serve_figures},
	{"POST", "/sandboxes", .finish = serve_create},
	{"POST", "/v2/sandboxes", .finish = serve_create},
	{"GET", "/sandboxes", .finish = serve_list_running},
	{"GET", "/v2/sandboxes", .finish = serve_list},
	{"GET", "/sandboxes/metrics", .finish = NULL},
	{"GET", "/sandboxes/*", .finish = serve_get},
	{"DELETE", "/sandboxes/*", .finish = serve_kill},
	{"POST", "/sandboxes/*/timeout", .finish = serve_timeout},
	{"POST", "/sandboxes/*/pause", .finish = serve_pause},
	{"POST", "/sandboxes/*/resume", .finish = serve_connect},
	{"POST", "/sandboxes/*/connect", .finish = serve_connect},
	{"POST", "/v2/sandboxes/*/connect", .finish = serve_connect},
	{"POST", "/sandboxes/*/fork", .finish = serve_fork},
	{"GET", "/sandboxes/*/metrics", .finish = serve_usage},
	{"PUT", "/sandboxes/*/network", .finish = serve_network},
	{"POST", "/sandboxes/*/snapshots", .finish = serve_snapshot},
	{"GET", "/snapshots", .finish = serve_snapshot_list},
	{"DELETE", "/templates/*", .finish = serve_snapshot_remove},
	{NULL, .finish = NULL},
};

static const struct route sandbox_routes[] = {
	{"GET", "/health", DIALECT_PLAIN, .finish = serve_sandbox_health},
	{"GET", "/files", DIALECT_PLAIN, .finish = serve_download},
	{"POST", "/files", DIALECT_PLAIN, .begin = begin_upload},
	{"POST", "/process.Process/Start", DIALECT_STREAM, .finish = serve_start},
	{"POST", "/process.Process/Connect", DIALECT_STREAM, .finish = serve_attach},
	{"POST", "/process.Process/List", DIALECT_UNARY, .finish = serve_processes},
	{"POST", "/process.Process/SendInput", DIALECT_UNARY, .finish = serve_input},
	{"POST", "/process.Process/CloseStdin", DIALECT_UNARY, .finish = serve_close_stdin},
	{"POST", "/process.Process/Update", DIALECT_UNARY, .finish = serve_resize},
	{"POST", "/process.Process/SendSignal", DIALECT_UNARY, .finish = serve_signal},
	{"POST", "/filesystem.Filesystem/Stat", DIALECT_UNARY, .finish = serve_stat},
	{"POST", "/filesystem.Filesystem/MakeDir", DIALECT_UNARY, .finish = serve_mkdir},
	{"POST", "/filesystem.Filesystem/Move", DIALECT_UNARY, .finish = serve_move},
	{"POST", "/filesystem.Filesystem/ListDir", DIALECT_UNARY, .finish = serve_list_directory},
	{"POST", "/filesystem.Filesystem/Remove", DIALECT_UNARY, .finish = serve_remove},
	{"POST", "/filesystem.Filesystem/WatchDir", DIALECT_STREAM, .finish = serve_watch},
	{"POST", "/filesystem.Filesystem/CreateWatcher", DIALECT_UNARY, .finish = serve_watcher_create},
	{"POST", "/filesystem.Filesystem/GetWatcherEvents", DIALECT_UNARY, .finish = serve_watcher_read},
	{"POST", "/filesystem.Filesystem/RemoveWatcher", DIALECT_UNARY, .finish = serve_watcher_remove},
	{NULL, .finish = NULL},
};
/* clang-format on */

/* The table's last row if there is none. */
static const struct route *find_route(struct request *request, const struct route *route)
{
	while (route->method && (strcmp(route->method, request->method) != 0 ||
				 !wire_match_path(route->pattern, request->path, request->name)))
		route++;
	return route;
}

static int follow(struct request *request, const struct route *route, struct error *err)
{
	request->finish = route->finish;
	if (route->begin)
		return route->begin(request, err);
	if (!route->finish)
		return error_set(err, ENOSYS, "%.16s %.200s is not implemented", request->method,
				 request->path);
	return 0;
}

static bool has_key(const struct request *request)
{
	static const char scheme[] = "Bearer ";
	const char *bearer = request_header(request, "Authorization");

	return wire_is_secret(request_header(request, "X-API-Key"), server.key) ||
	       (bearer && !strncasecmp(bearer, scheme, strlen(scheme)) &&
		wire_is_secret(bearer + strlen(scheme), server.key));
}

static int route_api(struct request *request, struct error *err)
{
	if (check_origin(request, err) < 0)
		return -1;
	if (!strcmp(request->path, "/healthz")) {
		request->finish = serve_health;
		return 0;
	}
	if (!has_key(request))
		return error_set(err, EKEYREJECTED,
				 "the key is missing or wrong; set E2B_API_KEY to the server's");
	return follow(request, find_route(request, api_routes), err);
}

/* A signed URL stands for the token, for one file in one direction. */
static bool has_signature(const struct request *request, const json_t *lease)
{
	const char *path = request_argument(request, "path");
	const char *user = request_argument(request, "username");
	const char *until_s = request_argument(request, "signature_expiration");
	const char *signature = request_argument(request, "signature");
	AUTO_BUF struct buf text = {0};

	if (!signature || !path || strcmp(request->path, "/files") != 0 ||
	    (user && strchr(user, ':')))
		return false;
	buf_printf(&text, "%s:%s:%s:%s%s%s", path,
		   strcmp(request->method, "GET") ? "write" : "read", user ? user : "",
		   member_text(lease, "token"), until_s ? ":" : "", until_s ? until_s : "");
	return !text.failed && wire_is_signed(signature, (const char *)buf_data(&text));
}

static int check_access(const struct request *request, struct error *err)
{
	const json_t *lease = request->lease;
	const char *until_s = request_argument(request, "signature_expiration");

	if (wire_is_secret(request_header(request, "X-Access-Token"), member_text(lease, "token")))
		return 0;
	if (request->port != ENVD_PORT) {
		if (member_is_true(json_object_get(lease, "network"), "allowPublicTraffic") ||
		    wire_is_secret(request_header(request, "E2b-Traffic-Access-Token"),
				   member_text(lease, "traffic_token")))
			return 0;
		return error_set(err, EPERM, "the sandbox's traffic token is missing or wrong");
	}
	if (!has_signature(request, lease))
		return error_set(err, EKEYREJECTED,
				 "the sandbox's token or signature is missing or wrong");
	if (until_s && strtoll(until_s, NULL, 10) < wall_ms() / 1000)
		return error_set(err, EKEYREJECTED, "signature is already expired");
	return 0;
}

static int route_sandbox(struct request *request, struct error *err)
{
	static const struct route port = {.dialect = DIALECT_PLAIN, .begin = begin_forwarding};
	const struct route *route =
		request->port == ENVD_PORT ? find_route(request, sandbox_routes) : &port;

	request->dialect = MAX(route->dialect, DIALECT_PLAIN);
	if (!(request->lease = lease_find(request->name, err)) || check_access(request, err) < 0)
		return -1;
	if (member_is_true(request->lease, "is_paused") && sandbox_wake(request->name, err) < 0)
		return -1;
	if (!(request->vm = tinyvm_open_in(server.tenant_context, request->name, err)))
		return err->code == ENOENT ? error_set(err, ESRCH, "the sandbox is gone") : -1;
	return follow(request, route, err);
}

/* A signed URL that has no sandbox in its host name is for the one whose token has signed it. */
static bool find_signer(struct request *request)
{
	AUTO_JSON json_t *leases = request_argument(request, "signature") ? leases_all() : NULL;

	for (size_t i = 0; i < json_array_size(leases); i++) {
		const json_t *lease = json_array_get(leases, i);

		if (has_signature(request, lease)) {
			snprintf(request->name, NAME_BYTES, "%s", member_text(lease, "id"));
			return true;
		}
	}
	return false;
}

int route_request(struct request *request, struct error *err)
{
	const char *id = request_header(request, "E2b-Sandbox-Id");
	const char *port = request_header(request, "E2b-Sandbox-Port");
	const char *host = request_header(request, "Host");
	unsigned long number = port ? strtoul(port, NULL, 10) : ENVD_PORT;

	if (host && address_is_preview(host))
		return route_preview(request, err);
	if (!number || number > UINT16_MAX)
		return error_set(err, EINVAL, "E2b-Sandbox-Port is no port");
	if (!id && host && wire_read_host(host, &request->port, request->name))
		return route_sandbox(request, err);
	if (id)
		snprintf(request->name, NAME_BYTES, "%s", id);
	else if (!find_signer(request))
		return page_has_path(request->path) ? route_page(request, err)
						    : route_api(request, err);
	request->port = (uint16_t)number;
	return route_sandbox(request, err);
}
