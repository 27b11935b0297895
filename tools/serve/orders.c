/* Checks what a client orders, and turns it into settings. */
#include "tools/serve/wire.h"

#define MAX_TIMEOUT_S (INT64_C(365) * 24 * 3600)

/* Whether the field asks for nothing. */
static bool is_blank(const json_t *value)
{
	return json_is_null(value) || json_is_false(value) ||
	       (json_is_array(value) && !json_array_size(value)) ||
	       (json_is_object(value) && !json_object_size(value));
}

struct field {
	const char *name;
	json_type type; /* JSON_TRUE for a boolean */
};

/* `fields` end at one without a name. */
static int check_fields(const json_t *object, const struct field *fields, struct error *err)
{
	const char *key;
	json_t *value;

	json_object_foreach ((json_t *)object, key, value) {
		const struct field *field = fields;

		while (field->name && strcmp(field->name, key) != 0)
			field++;
		if (!field->name && !is_blank(value))
			return error_set(err, ENOSYS, "the field %.60s is not implemented", key);
		if (field->name && !json_is_null(value) &&
		    (json_is_false(value) ? JSON_TRUE : json_typeof(value)) != field->type)
			return error_set(err, EINVAL, "the field %s has the wrong type", key);
	}
	return 0;
}

static int check_texts(const json_t *object, const char *what, struct error *err)
{
	const char *key;
	json_t *value;

	json_object_foreach ((json_t *)object, key, value) {
		if (!json_is_string(value))
			return error_set(err, EINVAL, "%s %.60s is not a string", what, key);
	}
	return 0;
}

int order_check_sandbox(const json_t *body, struct error *err)
{
	static const struct field fields[] = {{"templateID", JSON_STRING},
					      {"timeout", JSON_INTEGER},
					      {"cpuCount", JSON_INTEGER},
					      {"memoryMB", JSON_INTEGER},
					      {"autoPause", JSON_TRUE},
					      {"autoPauseMemory", JSON_TRUE},
					      {"autoResume", JSON_OBJECT},
					      {"secure", JSON_TRUE},
					      {"network", JSON_OBJECT},
					      {"allow_internet_access", JSON_TRUE},
					      {"metadata", JSON_OBJECT},
					      {"envVars", JSON_OBJECT},
					      {NULL, JSON_NULL}};

	if (check_fields(body, fields, err) < 0 ||
	    check_texts(json_object_get(body, "metadata"), "the metadata", err) < 0)
		return -1;
	if (!member_text(body, "templateID"))
		return error_set(err, EINVAL, "templateID is missing");
	return check_texts(json_object_get(body, "envVars"), "the variable", err);
}

int64_t order_timeout_ms(const json_t *body, int64_t fallback_s, struct error *err)
{
	const json_t *given = json_object_get(body, "timeout");
	int64_t seconds = given && !json_is_null(given) ? json_integer_value(given) : fallback_s;

	if ((given && !json_is_null(given) && !json_is_integer(given)) || seconds < 0 ||
	    seconds > MAX_TIMEOUT_S)
		return error_set(err, EINVAL, "timeout must be whole seconds, up to a year");
	return seconds * 1000;
}

static int check_network(const json_t *network, struct error *err)
{
	static const struct field fields[] = {{"allowOut", JSON_ARRAY},
					      {"denyOut", JSON_ARRAY},
					      {"allowPublicTraffic", JSON_TRUE},
					      {"allow_internet_access", JSON_TRUE},
					      {NULL, JSON_NULL}};
	const json_t *allowed = json_object_get(network, "allowOut");
	const json_t *denied = json_object_get(network, "denyOut");

	if (check_fields(network, fields, err) < 0)
		return -1;
	for (size_t i = 0; i < json_array_size(allowed); i++) {
		const char *rule = json_string_value(json_array_get(allowed, i));

		if (!rule || !*rule)
			return error_set(err, EINVAL, "allowOut must be a list of host names");
	}
	for (size_t i = 0; i < json_array_size(denied); i++) {
		const char *range = json_string_value(json_array_get(denied, i));

		if (!range || strcmp(range, "0.0.0.0/0") != 0)
			return error_set(
				err, ENOSYS,
				"denyOut of single ranges is not implemented; deny 0.0.0.0/0, and name hosts in allowOut");
	}
	return 0;
}

json_t *order_rules(const json_t *network, bool has_internet, struct error *err)
{
	json_t *allowed = json_object_get(network, "allowOut");

	if (check_network(network, err) < 0)
		return NULL;
	if (has_internet && !json_array_size(json_object_get(network, "denyOut")))
		return json_null();
	return json_is_array(allowed) ? json_incref(allowed) : json_array();
}

int order_set_variables(tinyvm_config *config, const json_t *variables, struct error *err)
{
	const char *name;
	json_t *value;

	json_object_foreach ((json_t *)variables, name, value) {
		AUTO_BUF struct buf pair = {0};

		if (!*name || strchr(name, '=') || !json_is_string(value))
			return error_set(err, EINVAL, "'%.60s' is no variable with a string", name);
		buf_printf(&pair, "%s=%s", name, json_string_value(value));
		if (pair.failed)
			return error_set(err, ENOMEM, "out of memory");
		if (tinyvm_config_set(config, "env", (const char *)buf_data(&pair), err) < 0)
			return -1;
	}
	return 0;
}
