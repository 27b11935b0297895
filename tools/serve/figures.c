/* What an operator sees: a line for each request, /healthz and /metrics. */
#include <inttypes.h>
#include <stdatomic.h>

#include "tools/serve/serve.h"

#define STATUS_LIMIT 1000

static _Atomic uint64_t connections, answered[STATUS_LIMIT], busy_ns;

void figures_count_connection(int change)
{
	connections += (uint64_t)change;
}

uint64_t figures_connections(void)
{
	return connections;
}

/* The query stays out of the log, since it may have a signature. */
void figures_note_request(const struct request *request)
{
	uint64_t spent_ns = now_ns() - request->began_ns;
	char path[256];

	answered[request->status % STATUS_LIMIT]++;
	busy_ns += spent_ns;
	/* An open page asks every two seconds. */
	if (request->dialect == DIALECT_PAGE && !strcmp(request->method, "GET") &&
	    request->status == MHD_HTTP_OK)
		return;
	snprintf(path, sizeof(path), "%.*s", (int)strcspn(request->target, "?"), request->target);
	AUTO_JSON json_t *line =
		json_pack("{sososososisf}", "time", wire_encode_time(wall_ms()), "method",
			  json_of_text(request->method), "path", json_of_text(path), "sandbox",
			  json_of_text(request->name), "status", (int)request->status, "ms",
			  (double)spent_ns / NS_PER_MS);

	if (request->failure.code)
		json_object_set_new(line, "error", json_of_text(request->failure.text));
	AUTO_FREE char *text = json_dumps(line, JSON_ENSURE_ASCII | JSON_REAL_PRECISION(6));

	if (text)
		fprintf(stderr, "%s\n", text);
}

int serve_health(struct request *request, struct error *err)
{
	return reply_json(request, MHD_HTTP_OK, json_pack("{ss}", "version", tinyvm_version()),
			  err);
}

static void put_figure(struct buf *out, const char *name, const char *type, const char *help)
{
	buf_printf(out, "# HELP tinyvm_%s %s\n# TYPE tinyvm_%s %s\n", name, help, name, type);
}

static int fill_figures(struct request *request, struct error *err)
{
	AUTO_JSON json_t *leases = leases_all();
	struct buf *out = &request->out;
	int64_t paused = 0, memory_mib = 0, count = (int64_t)json_array_size(leases);

	(void)err;
	for (size_t i = 0; i < json_array_size(leases); i++) {
		const json_t *lease = json_array_get(leases, i);

		if (member_is_true(lease, "is_paused"))
			paused++;
		else
			memory_mib += member_number(lease, "memory_mib");
	}
	put_figure(out, "sandboxes", "gauge", "Sandboxes of this server.");
	buf_printf(out, "tinyvm_sandboxes{state=\"running\"} %" PRId64 "\n", count - paused);
	buf_printf(out, "tinyvm_sandboxes{state=\"paused\"} %" PRId64 "\n", paused);
	put_figure(out, "guest_memory_bytes", "gauge", "Memory that running guests may use.");
	buf_printf(out, "tinyvm_guest_memory_bytes %" PRIu64 "\n", (uint64_t)memory_mib * MIB);
	put_figure(out, "connections", "gauge", "Open connections.");
	buf_printf(out, "tinyvm_connections %" PRIu64 "\n", figures_connections());
	put_figure(out, "request_seconds_total", "counter", "Time spent on finished requests.");
	buf_printf(out, "tinyvm_request_seconds_total %.6f\n", (double)busy_ns / NS_PER_S);
	put_figure(out, "requests_total", "counter", "Finished requests. Status 0 got no answer.");
	for (unsigned status = 0; status < STATUS_LIMIT; status++) {
		uint64_t total = answered[status];

		if (total)
			buf_printf(out, "tinyvm_requests_total{status=\"%u\"} %" PRIu64 "\n",
				   status, total);
	}
	return 1;
}

int serve_figures(struct request *request, struct error *err)
{
	return reply_stream(request, MHD_HTTP_OK, "text/plain; version=0.0.4", MHD_SIZE_UNKNOWN,
			    fill_figures, err);
}
