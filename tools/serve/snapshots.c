/* Templates, which are the home's snapshots and images. A client deletes only those that it made.
 */
#include "tools/serve/serve.h"

/* Beside each snapshot that was made here is a note of its sandbox and variables. */
#define NOTE_SUFFIX ".snapshot"
#define NAME_RANDOM_BYTES 10

static bool is_listed(tinyvm_record *list, const char *name)
{
	AUTO_ANSWER tinyvm_record *names = list;
	const char *each;

	for (size_t i = 0; names && (each = tinyvm_record_get(names, "name", i)); i++) {
		if (!strcmp(each, name))
			return true;
	}
	return false;
}

static bool is_snapshot(const char *name)
{
	return is_listed(tinyvm_snapshot_list(&(struct error){0}), name);
}

/* `shape` has the machine's settings. */
static json_t *describe_template(const char *source, const char *image, const tinyvm_config *shape,
				 struct error *err)
{
	AUTO_ANSWER tinyvm_record *facts = tinyvm_image_inspect(image, err);
	const char *user = server.user ? server.user : answer_text(facts, "user");
	uint64_t disk_bytes = MAX(answer_number(facts, "disk_bytes"),
				  tinyvm_config_get(shape, "disk-size", 0)
					  ? tinyvm_config_number(shape, "disk-size")
					  : 0);

	if (!facts)
		return NULL;
	/* clang-format off */
	return json_pack("{ss sb so s{} sI sI sI}",
		"source", source,
		"is_snapshot", source != image,
		"user", json_of_text(*user ? user : "root"),
		"env",
		"cpus", (json_int_t)tinyvm_config_number(shape, "cpus"),
		"memory_mib", (json_int_t)(tinyvm_config_number(shape, "mem") / MIB),
		"disk_mib", (json_int_t)(disk_bytes / MIB));
	/* clang-format on */
}

static json_t *describe_snapshot_template(const char *name, struct error *err)
{
	AUTO_ANSWER tinyvm_record *facts = tinyvm_snapshot_inspect(name, err);
	AUTO_SETTINGS tinyvm_config *shape = facts ? tinyvm_config_new(err) : NULL;

	if (!shape ||
	    tinyvm_config_set(shape, "cpus", answer_text(facts, "settings.cpus"), err) < 0 ||
	    tinyvm_config_set(shape, "mem", answer_text(facts, "settings.mem"), err) < 0 ||
	    tinyvm_config_set(shape, "disk-size", answer_text(facts, "settings.disk-size"), err) <
		    0)
		return NULL;
	json_t *template = describe_template(name, answer_text(facts, "image_path"), shape, err);
	AUTO_JSON json_t *note = stored_read(name, NOTE_SUFFIX, &(struct error){0});

	json_object_update(json_object_get(template, "env"), json_object_get(note, "env"));
	return template;
}

/* Only `base` may be a file, which the operator has named. */
json_t *template_find(const char *name, struct error *err)
{
	bool is_base = server.base_template && !strcmp(name, "base");
	const char *source = is_base ? server.base_template : name;

	if (is_snapshot(source))
		return describe_snapshot_template(source, err);
	if (is_base || is_listed(tinyvm_image_list(err), source))
		return describe_template(source, source, server.policy, err);
	error_set(err, ENOENT, "the template '%.80s' was not found; %s", name,
		  strcmp(name, "base") ? "name a snapshot or an imported image"
				       : "start the server with --template");
	return NULL;
}

static json_t *describe_snapshot(const char *name)
{
	return json_pack("{sss[s]}", "snapshotID", name, "names", name);
}

/* NULL if no client has made a snapshot of that name. */
static json_t *find_note(const char *name, struct error *err)
{
	json_t *note = is_snapshot(name) ? stored_read(name, NOTE_SUFFIX, err) : NULL;

	if (!note)
		error_set(err, ENOENT, "the snapshot '%.80s' was not found", name);
	return note;
}

static int check_name(const char *name, struct error *err)
{
	AUTO_JSON json_t *note = find_note(name, err);

	if (!*name || strlen(name) >= NAME_BYTES || strchr(name, '/'))
		return error_set(err, EINVAL, "a snapshot's name has 1 to %d bytes, and no slash",
				 NAME_BYTES - 1);
	if (!strcmp(name, "base") ||
	    (server.base_template && !strcmp(name, server.base_template)) ||
	    (!note && is_snapshot(name)) || is_listed(tinyvm_image_list(err), name))
		return error_set(err, EEXIST, "'%s' is one of the server's own templates", name);
	return 0;
}

int serve_snapshot(struct request *request, struct error *err)
{
	AUTO_JSON json_t *made_up = random_text("snap", NAME_RANDOM_BYTES);
	const char *given = member_text(request->body, "name");
	const char *name = given ? given : json_string_value(made_up);

	if (member_is_false(request->body, "memory"))
		return error_set(err, ENOSYS, "a snapshot without memory is not implemented");
	if (!name || check_name(name, err) < 0)
		return name ? -1 : error_set(err, ENOMEM, "out of memory");
	AUTO_HELD json_t *lease = lease_hold(request->name, true, err);
	AUTO_VM tinyvm *vm = lease ? tinyvm_open(request->name, err) : NULL;
	AUTO_JSON json_t *note =
		json_pack("{sssO}", "sandbox", request->name, "env", json_object_get(lease, "env"));

	if (!vm || tinyvm_snapshot(vm, name, err) < 0)
		return -1;
	if (stored_write(name, NOTE_SUFFIX, note, true, err) < 0) {
		tinyvm_snapshot_remove(name, &(struct error){0});
		return -1;
	}
	return reply_json(request, MHD_HTTP_CREATED, describe_snapshot(name), err);
}

int serve_snapshot_list(struct request *request, struct error *err)
{
	const char *sandbox = request_argument(request, "sandboxID");
	const char *wanted = request_argument(request, "name"), *name;
	AUTO_ANSWER tinyvm_record *names = tinyvm_snapshot_list(err);

	if (!names)
		return -1;
	json_t *keyed = json_array();

	for (size_t i = 0; (name = tinyvm_record_get(names, "name", i)); i++) {
		AUTO_JSON json_t *note = stored_read(name, NOTE_SUFFIX, err);
		const char *maker = member_text(note, "sandbox");

		if (maker && (!sandbox || !strcmp(sandbox, maker)) &&
		    (!wanted || !strcmp(wanted, name)))
			json_array_append_new(keyed,
					      json_pack("[so]", name, describe_snapshot(name)));
	}
	return reply_page(request, keyed, err);
}

int serve_snapshot_remove(struct request *request, struct error *err)
{
	AUTO_JSON json_t *note = find_note(request->name, err);

	if (!note || tinyvm_snapshot_remove(request->name, err) < 0)
		return -1;
	stored_remove(request->name, NOTE_SUFFIX);
	return reply_empty(request, err);
}
