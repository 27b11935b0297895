/* What the page shows of each sandbox at a glance, and what it can start one from. */
#include "tools/serve/web/web.h"

/* `answer` may be NULL. */
static json_t *values_of(const tinyvm_record *answer, const char *key)
{
	json_t *values = json_array();
	const char *value;

	for (size_t i = 0; answer && (value = tinyvm_record_get(answer, key, i)); i++)
		json_array_append_new(values, json_of_text(value));
	return values;
}

/* Only these facts: the settings may have variables, which are not for a watcher's eyes. */
static json_t *describe(const tinyvm_record *facts)
{
	/* clang-format off */
	return json_pack("{so ss so so so sb sI sI sI}",
		"name", json_of_text(answer_text(facts, "name")),
		"state", answer_text(facts, "state"),
		"project", json_of_text(answer_text(facts, "project")),
		"commands", values_of(facts, "commands"),
		"denied", values_of(facts, "denied"),
		"keeps_disk", !strcmp(answer_text(facts, "persistent"), "true"),
		"cpu_ms", (json_int_t)(answer_number(facts, "stats.cpu_ns") / NS_PER_MS),
		"memory_bytes", (json_int_t)answer_number(facts, "stats.memory_bytes"),
		"time_ms", (json_int_t)wall_ms());
	/* clang-format on */
}

int page_sandbox(struct request *request, struct error *err)
{
	AUTO_ANSWER tinyvm_record *facts = tinyvm_inspect(request->vm, err);

	return facts ? reply_json(request, MHD_HTTP_OK, describe(facts), err) : -1;
}

int page_list(struct request *request, struct error *err)
{
	AUTO_ANSWER tinyvm_record *names = tinyvm_list(err);
	const char *name;

	if (!names)
		return -1;
	json_t *rows = json_array();

	for (size_t i = 0; (name = tinyvm_record_get(names, "name", i)); i++) {
		AUTO_VM tinyvm *vm = tinyvm_open(name, err);
		AUTO_ANSWER tinyvm_record *facts = vm ? tinyvm_inspect(vm, err) : NULL;

		if (!facts && err->code == ENOENT)
			continue;
		json_t *row = describe(facts);

		if (!facts)
			json_object_update_new(
				row, json_pack("{sososs}", "name", json_of_text(name), "trouble",
					       json_of_text(err->text), "state", "unknown"));
		json_array_append_new(rows, row);
	}
	return reply_json(request, MHD_HTTP_OK, rows, err);
}

int page_sources(struct request *request, struct error *err)
{
	AUTO_ANSWER tinyvm_record *images = tinyvm_image_list(err);
	AUTO_ANSWER tinyvm_record *snapshots = images ? tinyvm_snapshot_list(err) : NULL;

	if (!snapshots)
		return -1;
	return reply_json(request, MHD_HTTP_OK,
			  json_pack("{soso}", "images", values_of(images, "name"), "snapshots",
				    values_of(snapshots, "name")),
			  err);
}
