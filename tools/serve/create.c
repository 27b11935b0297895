/* Makes sandboxes, from a template or from another sandbox. */
#include <inttypes.h>

#include "tools/serve/serve.h"

#define DEFAULT_TIMEOUT_S 300
#define MAX_FORKS 100
#define ID_RANDOM_BYTES 10
#define TOKEN_RANDOM_BYTES 24

/* Until its sandbox runs, a lease has this long, so that a slow boot is not taken for an end. */
#define BOOT_ALLOWANCE_MS 600000

/* A copy with a name and tokens of its own, for which room is now kept. */
static json_t *new_lease(const json_t *model, struct error *err)
{
	AUTO_JSON json_t *lease = json_deep_copy(model);
	json_int_t now_ms = wall_ms();
	/* clang-format off */
	json_t *own = json_pack("{so so so sI sI sb}",
		"id", random_text("sb", ID_RANDOM_BYTES),
		"token", random_text("", TOKEN_RANDOM_BYTES),
		"traffic_token", random_text("", TOKEN_RANDOM_BYTES),
		"started_ms", now_ms,
		"end_ms", now_ms + BOOT_ALLOWANCE_MS,
		"is_paused", false);
	/* clang-format on */

	if (json_object_update_new(lease, own) < 0) {
		error_set(err, ENOMEM, "out of memory");
		return NULL;
	}
	return lease_admit(lease, err) < 0 ? NULL : json_incref(lease);
}

static void abandon(tinyvm *vm)
{
	tinyvm_kill(vm, &(struct error){0});
	tinyvm_discard(vm, &(struct error){0});
}

/* Takes the handle, which is NULL if the sandbox did not start. */
static int settle(json_t *lease, tinyvm *vm, int64_t timeout_ms, struct error *err)
{
	json_object_set_new(lease, "end_ms", json_integer(wall_ms() + timeout_ms));
	int result = vm ? lease_store(lease, err) : -1;

	if (result < 0 && vm)
		abandon(vm);
	if (result < 0)
		lease_drop(member_text(lease, "id"));
	tinyvm_close(vm);
	return result;
}

static int set_rules(tinyvm_config *config, const json_t *rules, struct error *err)
{
	if (!json_is_array(rules))
		return 0;
	if (tinyvm_config_get(server.policy, "allow", 0) ||
	    tinyvm_config_number(server.policy, "allow-list"))
		return error_set(err, EPERM, "this server sets the allow-list itself");
	if (!json_array_size(rules) && !strcmp(setting_text(server.policy, "net"), "none"))
		return 0;
	for (size_t i = 0; i < json_array_size(rules); i++) {
		if (tinyvm_config_set(config, "allow", json_string_value(json_array_get(rules, i)),
				      err) < 0)
			return -1;
	}
	return tinyvm_config_set(config, "allow-list", "true", err);
}

/* The size that the client asks for, else the template's, else the server's. */
static int set_size(tinyvm_config *config, json_t *model, const json_t *body, struct error *err)
{
	int64_t cpus = member_number(body, "cpuCount"),
		memory_mib = member_number(body, "memoryMB");
	char text[32];

	snprintf(text, sizeof(text), "%" PRId64, cpus);
	if (cpus && tinyvm_config_set(config, "cpus", text, err) < 0)
		return -1;
	snprintf(text, sizeof(text), "%" PRId64 "M", memory_mib);
	if (memory_mib && tinyvm_config_set(config, "mem", text, err) < 0)
		return -1;
	if (cpus)
		json_object_set_new(model, "cpus", json_integer(cpus));
	if (memory_mib)
		json_object_set_new(model, "memory_mib", json_integer(memory_mib));
	return 0;
}

/* Adds to the template's part of a lease what the client has ordered. */
static int take_order(json_t *model, tinyvm_config *config, const json_t *body, struct error *err)
{
	bool has_internet = !member_is_false(body, "allow_internet_access");
	json_t *network = json_object_get(body, "network");
	AUTO_JSON json_t *rules = order_rules(network, has_internet, err);
	AUTO_SETTINGS tinyvm_config *trial =
		rules ? tinyvm_config_new_in(server.tenant_context, err) : NULL;

	if (!trial || order_set_variables(trial, json_object_get(body, "envVars"), err) < 0 ||
	    set_rules(config, rules, err) < 0 || set_size(config, model, body, err) < 0)
		return -1;
	json_object_update(json_object_get(model, "env"), json_object_get(body, "envVars"));
	json_object_set(model, "metadata", json_object_get(body, "metadata"));
	json_object_set(model, "network", network);
	json_object_set(model, "first_rules", rules);
	json_object_update_new(
		model, json_pack("{sOsbsbsbsbsb}", "template", json_object_get(body, "templateID"),
				 "has_internet", has_internet, "has_rules", json_is_array(rules),
				 "pauses", member_is_true(body, "autoPause"), "pauses_memory",
				 !member_is_false(body, "autoPauseMemory"), "wakes",
				 member_is_true(json_object_get(body, "autoResume"), "enabled")));
	return 0;
}

/* A snapshot has the settings that it was saved with. */
static tinyvm *boot(const json_t *lease, const tinyvm_config *ordered, struct error *err)
{
	AUTO_SETTINGS tinyvm_config *config = tinyvm_config_new(err);
	bool is_snapshot = member_is_true(lease, "is_snapshot");

	if (!config || (!is_snapshot && tinyvm_config_merge(config, server.policy, err) < 0) ||
	    tinyvm_config_merge(config, ordered, err) < 0 ||
	    tinyvm_config_set(config, is_snapshot ? "from" : "image", member_text(lease, "source"),
			      err) < 0 ||
	    tinyvm_config_set(config, "name", member_text(lease, "id"), err) < 0 ||
	    tinyvm_config_set(config, "detach", "true", err) < 0)
		return NULL;
	const json_t *rules = json_object_get(lease, "first_rules");
	tinyvm *vm = tinyvm_create(config, 0, err);

	/* The library adds to a snapshot's allow-list, and the client means its own alone. */
	if (!vm || !is_snapshot || !tinyvm_config_number(ordered, "allow-list") ||
	    sandbox_replace_rules(lease, rules, err) == 0)
		return vm;
	abandon(vm);
	tinyvm_close(vm);
	return NULL;
}

int serve_create(struct request *request, struct error *err)
{
	const json_t *body = request->body;
	int64_t timeout_ms = order_timeout_ms(body, DEFAULT_TIMEOUT_S, err);

	if (timeout_ms < 0 || order_check_sandbox(body, err) < 0)
		return -1;
	AUTO_JSON json_t *model = template_find(member_text(body, "templateID"), err);
	AUTO_SETTINGS tinyvm_config *ordered =
		model ? tinyvm_config_new_in(server.tenant_context, err) : NULL;

	if (!ordered || take_order(model, ordered, body, err) < 0)
		return -1;
	AUTO_JSON json_t *lease = new_lease(model, err);

	if (!lease || settle(lease, boot(lease, ordered, err), timeout_ms, err) < 0)
		return -1;
	snprintf(request->name, NAME_BYTES, "%s", member_text(lease, "id"));
	return reply_json(request, MHD_HTTP_CREATED, describe_sandbox(lease, true), err);
}

/* All of them start, or none. */
static int start_forks(tinyvm *vm, const json_t *leases, int64_t timeout_ms, struct error *err)
{
	AUTO_SETTINGS tinyvm_config *config = tinyvm_config_new(err);
	const char *names[MAX_FORKS];
	tinyvm *clones[MAX_FORKS];
	size_t count = json_array_size(leases);
	int result = 0;

	for (size_t i = 0; i < count; i++)
		names[i] = member_text(json_array_get(leases, i), "id");
	bool have_started = config && tinyvm_config_set(config, "detach", "true", err) == 0 &&
			    tinyvm_fork(vm, names, count, config, clones, err) == 0;

	for (size_t i = 0; i < count; i++)
		result |= settle(json_array_get(leases, i), have_started ? clones[i] : NULL,
				 timeout_ms, err);
	return result;
}

int serve_fork(struct request *request, struct error *err)
{
	int64_t timeout_ms = order_timeout_ms(request->body, DEFAULT_TIMEOUT_S, err);
	int64_t count =
		json_object_get(request->body, "count") ? member_number(request->body, "count") : 1;

	if (timeout_ms < 0)
		return -1;
	if (count < 1 || count > MAX_FORKS)
		return error_set(err, EINVAL, "count must be from 1 to %d", MAX_FORKS);
	AUTO_HELD json_t *parent = lease_hold(request->name, true, err);
	AUTO_VM tinyvm *vm = parent ? tinyvm_open(request->name, err) : NULL;
	AUTO_JSON json_t *leases = json_array(), *results = json_array();

	if (!vm)
		return -1;
	if (!sandbox_is_running(vm))
		return error_set(err, EBUSY, "the sandbox is paused; connect to it first");
	while (json_array_size(leases) < (size_t)count) {
		if (json_array_append_new(leases, new_lease(parent, err)) == 0)
			continue;
		for (size_t i = 0; i < json_array_size(leases); i++)
			lease_drop(member_text(json_array_get(leases, i), "id"));
		return -1;
	}
	if (start_forks(vm, leases, timeout_ms, err) < 0)
		return -1;
	for (size_t i = 0; i < json_array_size(leases); i++)
		json_array_append_new(results,
				      json_pack("{so}", "sandbox",
						describe_sandbox(json_array_get(leases, i), true)));
	return reply_json(request, MHD_HTTP_CREATED, json_incref(results), err);
}
