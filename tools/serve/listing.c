/* Describes sandboxes: one, a page of them, and what one is using. */
#include <inttypes.h>

#include "tools/serve/serve.h"

#define MAX_PAGE 100
#define SAMPLE_MS 100

static const char *state_of(const json_t *lease)
{
	return member_is_true(lease, "is_paused") ? "paused" : "running";
}

json_t *describe_sandbox(const json_t *lease, bool with_tokens)
{
	json_t *metadata = json_object_get(lease, "metadata");
	json_t *network = json_object_get(lease, "network");
	/* clang-format off */
	json_t *facts = json_pack("{sO sO ss ss ss so so sO sO sO so sO s{sssb} sn sn}",
		"sandboxID", json_object_get(lease, "id"),
		"templateID", json_object_get(lease, "template"),
		"clientID", "tinyvm",
		"envdVersion", ENVD_VERSION,
		"state", state_of(lease),
		"startedAt", wire_encode_time(member_number(lease, "started_ms")),
		"endAt", wire_encode_time(member_number(lease, "end_ms")),
		"cpuCount", json_object_get(lease, "cpus"),
		"memoryMB", json_object_get(lease, "memory_mib"),
		"diskSizeMB", json_object_get(lease, "disk_mib"),
		"metadata", json_is_object(metadata) ? json_incref(metadata) : json_object(),
		"allowInternetAccess", json_object_get(lease, "has_internet"),
		"lifecycle", "onTimeout", member_is_true(lease, "pauses") ? "pause" : "kill",
			     "autoResume", member_is_true(lease, "wakes"),
		"pausedRetentionSeconds", "expiresAt");
	/* clang-format on */

	if (json_is_object(network))
		json_object_set(facts, "network", network);
	if (with_tokens) {
		json_object_set(facts, "envdAccessToken", json_object_get(lease, "token"));
		json_object_set(facts, "trafficAccessToken",
				json_object_get(lease, "traffic_token"));
	}
	return facts;
}

static const char *key_of(const json_t *pair)
{
	return json_string_value(json_array_get(pair, 0));
}

static int order_of(const char *one, const char *other, bool ascends)
{
	return ascends ? strcmp(one, other) : strcmp(other, one);
}

static int compare_keys(const void *one, const void *other, void *ascends)
{
	return order_of(key_of(*(json_t **)one), key_of(*(json_t **)other), *(bool *)ascends);
}

/* The token is the last key of the page before, so a page is right whatever has come or gone. */
int reply_page(struct request *request, json_t *keyed, struct error *err)
{
	AUTO_JSON json_t *pairs = keyed, *page = json_array();
	const char *after = request_argument(request, "nextToken"), *last = NULL;
	const char *order = request_argument(request, "order");
	const char *limit_text = request_argument(request, "limit");
	unsigned long limit = limit_text ? strtoul(limit_text, NULL, 10) : MAX_PAGE;
	bool ascends = order && !strcmp(order, "asc");
	size_t count = json_array_size(pairs), next = 0;
	AUTO_FREE json_t **sorted = calloc(count + 1, sizeof(json_t *));

	if (!limit || limit > MAX_PAGE)
		return error_set(err, EINVAL, "limit must be from 1 to %d", MAX_PAGE);
	if (!sorted)
		return error_set(err, ENOMEM, "out of memory");
	for (size_t i = 0; i < count; i++)
		sorted[i] = json_array_get(pairs, i);
	qsort_r(sorted, count, sizeof(json_t *), compare_keys, &ascends);
	while (after && *after && next < count &&
	       order_of(key_of(sorted[next]), after, ascends) <= 0)
		next++;
	for (; next < count && json_array_size(page) < limit; next++) {
		json_array_append(page, json_array_get(sorted[next], 1));
		last = key_of(sorted[next]);
	}
	if (reply_json(request, MHD_HTTP_OK, json_incref(page), err) < 0)
		return -1;
	if (next < count)
		MHD_add_response_header(request->response, "X-Next-Token", last);
	return 0;
}

/* A list comes as one value with commas, or as several. */
static enum MHD_Result note_states(void *states, enum MHD_ValueKind kind, const char *key,
				   const char *value)
{
	(void)kind;
	if (value && !strcmp(key, "state"))
		buf_printf(states, "%s,", value);
	return MHD_YES;
}

static bool has_metadata(const json_t *lease, json_t *filter)
{
	const char *key;
	json_t *value;

	json_object_foreach (filter, key, value) {
		if (!json_equal(value, json_object_get(json_object_get(lease, "metadata"), key)))
			return false;
	}
	return true;
}

/* In milliseconds since the epoch; 0 if it was not given. */
static int64_t read_started_after(const struct request *request, struct error *err)
{
	const char *text = request_argument(request, "startedAfter");
	struct tm parts = {0};
	char *rest = text ? strptime(text, "%FT%T", &parts) : NULL;
	double fraction = rest && *rest == '.' ? strtod(rest, &rest) : 0;

	if (!text)
		return 0;
	if (!rest || !strptime(rest, "%z", &parts) || fraction >= 1)
		return error_set(err, EINVAL, "startedAfter is no time of RFC 3339");
	int64_t offset_s = parts.tm_gmtoff, seconds = timegm(&parts) - offset_s;

	return MAX(seconds, 0) * 1000 + (int64_t)(fraction * 1000);
}

/* An array of [KEY, DESCRIPTION]. `states` is NULL for any. */
static json_t *select_sandboxes(const struct request *request, const char *states,
				struct error *err)
{
	const char *metadata = request_argument(request, "metadata");
	const char *template = request_argument(request, "template");
	int64_t after_ms = read_started_after(request, err);
	AUTO_JSON json_t *filter =
		after_ms < 0 ? NULL : wire_read_filter(metadata ? metadata : "", err);
	AUTO_JSON json_t *all = leases_all();
	json_t *keyed = filter ? json_array() : NULL;

	for (size_t i = 0; keyed && i < json_array_size(all); i++) {
		const json_t *lease = json_array_get(all, i);
		int64_t started_ms = member_number(lease, "started_ms");

		if ((states && !strstr(states, state_of(lease))) || !has_metadata(lease, filter) ||
		    (template && strcmp(template, member_text(lease, "template")) != 0) ||
		    started_ms < after_ms)
			continue;
		json_array_append_new(keyed, json_pack("[oo]",
						       json_sprintf("%015" PRId64 "-%s", started_ms,
								    member_text(lease, "id")),
						       describe_sandbox(lease, false)));
	}
	return keyed;
}

int serve_list(struct request *request, struct error *err)
{
	AUTO_BUF struct buf states = {0};

	MHD_get_connection_values(request->connection, MHD_GET_ARGUMENT_KIND, note_states, &states);
	json_t *keyed = select_sandboxes(request, (const char *)buf_data(&states), err);

	return keyed ? reply_page(request, keyed, err) : -1;
}

/* The older route has no pages. */
int serve_list_running(struct request *request, struct error *err)
{
	AUTO_JSON json_t *keyed = select_sandboxes(request, "running", err), *all = json_array();

	for (size_t i = 0; i < json_array_size(keyed); i++)
		json_array_append(all, json_array_get(json_array_get(keyed, i), 1));
	return keyed ? reply_json(request, MHD_HTTP_OK, json_incref(all), err) : -1;
}

int serve_get(struct request *request, struct error *err)
{
	AUTO_JSON json_t *lease = lease_find(request->name, err);

	return lease ? reply_json(request, MHD_HTTP_OK, describe_sandbox(lease, true), err) : -1;
}

static json_t *take_sample(const json_t *lease, tinyvm *vm, struct error *err)
{
	uint64_t began_ns = now_ns();
	AUTO_ANSWER tinyvm_record *before = tinyvm_inspect(vm, err);

	usleep(SAMPLE_MS * 1000);
	AUTO_ANSWER tinyvm_record *after = before ? tinyvm_inspect(vm, err) : NULL;
	double used_ns = (double)answer_number(after, "stats.cpu_ns") -
			 (double)answer_number(before, "stats.cpu_ns");
	double offered_ns = (double)(now_ns() - began_ns) * (double)member_number(lease, "cpus");

	if (!after)
		return NULL;
	/* clang-format off */
	return json_pack("[{so sI sO sf sI sI si sI sI}]",
		"timestamp", wire_encode_time(wall_ms()),
		"timestampUnix", (json_int_t)(wall_ms() / 1000),
		"cpuCount", json_object_get(lease, "cpus"),
		"cpuUsedPct", MIN(MAX(100 * used_ns / offered_ns, 0.0), 100.0),
		"memUsed", (json_int_t)answer_number(after, "stats.memory_bytes"),
		"memTotal", (json_int_t)member_number(lease, "memory_mib") << 20,
		"memCache", 0,
		"diskUsed", (json_int_t)answer_number(after, "stored_bytes"),
		"diskTotal", (json_int_t)member_number(lease, "disk_mib") << 20);
	/* clang-format on */
}

/* There is no history, so the answer is one sample of now, if the range includes now. */
int serve_usage(struct request *request, struct error *err)
{
	const char *start_s = request_argument(request, "start");
	const char *end_s = request_argument(request, "end");
	AUTO_JSON json_t *lease = lease_find(request->name, err);
	AUTO_VM tinyvm *vm = lease ? tinyvm_open(request->name, err) : NULL;
	int64_t now_s = wall_ms() / 1000;

	if (!vm)
		return -1;
	bool is_wanted = (!start_s || strtoll(start_s, NULL, 10) <= now_s + 1) &&
			 (!end_s || strtoll(end_s, NULL, 10) >= now_s - 1);
	json_t *samples = is_wanted && !member_is_true(lease, "is_paused")
				  ? take_sample(lease, vm, err)
				  : json_array();

	return samples ? reply_json(request, MHD_HTTP_OK, samples, err) : -1;
}
