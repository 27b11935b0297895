/* Pauses, resumes and ends sandboxes, at a client's word or at their deadlines. */
#include "tools/serve/serve.h"

#define RESUMED_TIMEOUT_S 300
#define STOP_GRACE_MS 1000
#define RETRY_MS 10000

bool sandbox_is_running(tinyvm *vm)
{
	AUTO_ANSWER tinyvm_record *facts = tinyvm_inspect(vm, &(struct error){0});
	const char *state = answer_text(facts, "state");

	return facts && strcmp(state, "stopped") != 0 && strcmp(state, "hibernated") != 0;
}

/* The lease of a sandbox that someone has removed goes too. */
static tinyvm *open_leased(const json_t *lease, const tinyvm_context *context, struct error *err)
{
	tinyvm *vm = lease ? tinyvm_open_in(context, member_text(lease, "id"), err) : NULL;

	if (lease && !vm && err->code == ENOENT) {
		lease_drop(member_text(lease, "id"));
		error_set(err, ESRCH, "the sandbox %s was not found", member_text(lease, "id"));
	}
	return vm;
}

static int end_sandbox(const json_t *lease, struct error *err)
{
	AUTO_VM tinyvm *vm = open_leased(lease, NULL, err);

	if (!vm)
		return -1;
	/* If it goes on running, the next call says so. */
	tinyvm_kill(vm, &(struct error){0});
	if (tinyvm_discard(vm, err) < 0)
		return -1;
	lease_drop(member_text(lease, "id"));
	return 0;
}

static int pause_sandbox(json_t *lease, bool keeps_memory, struct error *err)
{
	AUTO_VM tinyvm *vm = open_leased(lease, NULL, err);

	if (!vm)
		return -1;
	if (sandbox_is_running(vm) &&
	    (keeps_memory ? tinyvm_hibernate(vm, err) : tinyvm_stop(vm, STOP_GRACE_MS, err)) < 0)
		return -1;
	json_object_set_new(lease, "is_paused", json_true());
	json_object_set_new(lease, "end_ms", json_integer(wall_ms()));
	return lease_store(lease, err);
}

static int start_detached(tinyvm *vm, struct error *err)
{
	AUTO_SETTINGS tinyvm_config *config = tinyvm_config_new(err);

	if (!config || tinyvm_config_set(config, "detach", "true", err) < 0)
		return -1;
	return tinyvm_start(vm, config, 0, err);
}

/* 1 if it was not running. It then runs at least as long as the time-out. */
static int resume_sandbox(json_t *lease, int64_t timeout_ms, struct error *err)
{
	AUTO_VM tinyvm *vm = open_leased(lease, NULL, err);

	if (!vm)
		return -1;
	bool must_start = !sandbox_is_running(vm);

	json_object_set_new(lease, "is_paused", json_false());
	if (must_start && lease_admit(lease, err) < 0)
		return -1;
	if (must_start && start_detached(vm, err) < 0) {
		json_object_set_new(lease, "is_paused", json_true());
		lease_store(lease, &(struct error){0});
		return -1;
	}
	json_object_set_new(
		lease, "end_ms",
		json_integer(MAX(member_number(lease, "end_ms"), wall_ms() + timeout_ms)));
	return lease_store(lease, err) < 0 ? -1 : must_start;
}

int sandbox_wake(const char *id, struct error *err)
{
	AUTO_HELD json_t *lease = lease_hold(id, true, err);

	if (!lease || !member_is_true(lease, "is_paused"))
		return lease ? 0 : -1;
	if (!member_is_true(lease, "wakes"))
		return error_set(err, ESRCH, "the sandbox is paused");
	return resume_sandbox(lease, RESUMED_TIMEOUT_S * INT64_C(1000), err) < 0 ? -1 : 0;
}

int sandbox_resume(const char *id, struct error *err)
{
	AUTO_HELD json_t *lease = lease_hold(id, true, err);

	return resume_sandbox(lease, RESUMED_TIMEOUT_S * INT64_C(1000), err) < 0 ? -1 : 0;
}

int serve_kill(struct request *request, struct error *err)
{
	AUTO_HELD json_t *lease = lease_hold(request->name, true, err);

	return end_sandbox(lease, err) < 0 ? -1 : reply_empty(request, err);
}

int serve_timeout(struct request *request, struct error *err)
{
	int64_t timeout_ms = order_timeout_ms(request->body, -1, err);
	AUTO_HELD json_t *lease = timeout_ms < 0 ? NULL : lease_hold(request->name, true, err);

	if (!lease)
		return -1;
	if (member_is_true(lease, "is_paused"))
		return error_set(err, ESRCH, "the sandbox is paused; connect to it first");
	json_object_set_new(lease, "end_ms", json_integer(wall_ms() + timeout_ms));
	return lease_store(lease, err) < 0 ? -1 : reply_empty(request, err);
}

int serve_pause(struct request *request, struct error *err)
{
	AUTO_HELD json_t *lease = lease_hold(request->name, true, err);

	if (member_is_true(lease, "is_paused"))
		return error_set(err, EBUSY, "the sandbox is paused already");
	if (pause_sandbox(lease, !member_is_false(request->body, "memory"), err) < 0)
		return -1;
	return reply_empty(request, err);
}

int serve_connect(struct request *request, struct error *err)
{
	if (member_is_false(request->body, "memory") || member_number(request->body, "memoryMB") ||
	    member_number(request->body, "cpuCount"))
		return error_set(err, ENOSYS,
				 "resuming with another size or without memory is not implemented");
	int64_t timeout_ms = order_timeout_ms(request->body, RESUMED_TIMEOUT_S, err);
	AUTO_HELD json_t *lease = timeout_ms < 0 ? NULL : lease_hold(request->name, true, err);
	int has_started = resume_sandbox(lease, timeout_ms, err);

	if (has_started < 0)
		return -1;
	return reply_json(request, has_started ? MHD_HTTP_CREATED : MHD_HTTP_OK,
			  describe_sandbox(lease, true), err);
}

int sandbox_replace_rules(const json_t *lease, const json_t *rules, struct error *err)
{
	AUTO_VM tinyvm *vm = open_leased(lease, server.tenant_context, err);
	AUTO_FREE const char **list = calloc(json_array_size(rules) + 1, sizeof(*list));

	if (!vm || !list)
		return vm ? error_set(err, ENOMEM, "out of memory") : -1;
	for (size_t i = 0; i < json_array_size(rules); i++)
		list[i] = json_string_value(json_array_get(rules, i));
	return tinyvm_replace_rules(vm, list, err);
}

int serve_network(struct request *request, struct error *err)
{
	bool has_internet = !member_is_false(request->body, "allow_internet_access");
	AUTO_JSON json_t *rules = order_rules(request->body, has_internet, err);
	AUTO_HELD json_t *lease = rules ? lease_hold(request->name, true, err) : NULL;

	if (!lease)
		return -1;
	if (json_is_array(rules) != member_is_true(lease, "has_rules"))
		return error_set(
			err, ENOSYS,
			"turning an allow-list on or off in a running sandbox is not implemented; choose at its creation");
	if (json_is_array(rules) && sandbox_replace_rules(lease, rules, err) < 0)
		return -1;
	json_object_del(request->body, "allowPublicTraffic");
	json_object_set(request->body, "allowPublicTraffic",
			json_object_get(json_object_get(lease, "network"), "allowPublicTraffic"));
	json_object_set(lease, "network", request->body);
	json_object_set_new(lease, "has_internet", json_boolean(has_internet));
	return lease_store(lease, err) < 0 ? -1 : reply_empty(request, err);
}

/* A guest that went down with its host counts as paused, and boots from its disk when connected. */
int sandboxes_reconcile(struct error *err)
{
	AUTO_JSON json_t *all = leases_all();

	for (size_t i = 0; i < json_array_size(all); i++) {
		AUTO_HELD json_t *lease =
			lease_hold(member_text(json_array_get(all, i), "id"), true, err);
		AUTO_VM tinyvm *vm = open_leased(lease, NULL, err);

		if (!vm || sandbox_is_running(vm) != member_is_true(lease, "is_paused"))
			continue;
		json_object_set_new(lease, "is_paused",
				    json_boolean(!member_is_true(lease, "is_paused")));
		if (lease_store(lease, err) < 0)
			return -1;
	}
	return 0;
}

static bool is_due(const json_t *lease)
{
	return lease && !member_is_true(lease, "is_paused") &&
	       member_number(lease, "end_ms") <= wall_ms();
}

static void expire(const char *id)
{
	struct error err;
	AUTO_HELD json_t *lease = lease_hold(id, false, &err);

	if (!is_due(lease))
		return;
	int result = member_is_true(lease, "pauses")
			     ? pause_sandbox(lease, member_is_true(lease, "pauses_memory"), &err)
			     : end_sandbox(lease, &err);

	if (result == 0 || err.code == ESRCH)
		return;
	fprintf(stderr, "tinyvm: %s has outlived its time-out: %s\n", id, err.text);
	json_object_set_new(lease, "end_ms", json_integer(wall_ms() + RETRY_MS));
	lease_store(lease, &err);
}

void sandboxes_expire(void)
{
	AUTO_JSON json_t *all = leases_all();

	for (size_t i = 0; i < json_array_size(all); i++) {
		if (is_due(json_array_get(all, i)))
			expire(member_text(json_array_get(all, i), "id"));
	}
}
