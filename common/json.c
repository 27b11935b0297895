/* Puts records and outside text into JSON, with jansson. */
#include "common/json.h"

#include <string.h>

#define REPLACEMENT_CHARACTER "\xef\xbf\xbd"

json_t *json_of_text(const char *text)
{
	AUTO_BUF struct buf valid = {0};

	while (*text) {
		size_t length = text_utf8_length(text, strnlen(text, 4));

		buf_put(&valid, length ? text : REPLACEMENT_CHARACTER,
			length ? length : strlen(REPLACEMENT_CHARACTER));
		text += MAX(length, 1);
	}
	buf_put_u8(&valid, '\0');
	return valid.failed ? NULL : json_string((const char *)buf_data(&valid));
}

/* A literal that is neither a switch nor a number that JSON's readers can hold stays text. */
static json_t *value_of(const struct record_entry *entry)
{
	json_t *literal = entry->kind == RECORD_LITERAL
				  ? json_loads(entry->value, JSON_DECODE_ANY, NULL)
				  : NULL;

	if (json_is_integer(literal) || json_is_boolean(literal))
		return literal;
	json_decref(literal);
	return json_of_text(entry->value);
}

/* Takes `value`, and adds it unless the object has that member already. Returns the member. */
static json_t *add_member(json_t *object, const char *name, json_t *value)
{
	json_t *key = json_of_text(name);
	json_t *member = json_object_get(object, json_string_value(key));

	if (member)
		json_decref(value);
	else if (json_object_set_new(object, json_string_value(key), value) == 0)
		member = value;
	json_decref(key);
	return member;
}

static bool add_entry(json_t *object, const struct record_entry *entry)
{
	const char *dot = strchr(entry->key, '.'), *name = dot ? dot + 1 : entry->key;

	if (dot) {
		AUTO_FREE char *group = strndup(entry->key, (size_t)(dot - entry->key));

		object = group ? add_member(object, group, json_object()) : NULL;
	}
	if (entry->kind != RECORD_ITEM)
		return add_member(object, name, value_of(entry));
	return json_array_append_new(add_member(object, name, json_array()), value_of(entry)) == 0;
}

json_t *json_of_record(const struct record *record, struct error *err)
{
	json_auto_t *object = json_object();
	struct record_entry entry;

	for (struct reader all = record_reader(record); record_next(&all, &entry);) {
		if (!add_entry(object, &entry)) {
			error_set(err, EINVAL, "cannot write '%.80s' as JSON", entry.key);
			return NULL;
		}
	}
	if (!object)
		error_set(err, ENOMEM, "out of memory");
	return json_incref(object);
}

char *record_to_json(const struct record *record, struct error *err)
{
	json_auto_t *object = json_of_record(record, err);
	char *text = object ? json_dumps(object, JSON_STYLE) : NULL;

	if (object && !text)
		error_set(err, ENOMEM, "out of memory");
	return text;
}
