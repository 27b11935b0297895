/* Parses a config into a spec. */
#include "sandbox/settings/spec.h"

#include <string.h>

#include "sandbox/settings/config.h"

void spec_free(struct spec *spec)
{
	record_clear(&spec->given);
	free(spec->items);
	*spec = (struct spec){0};
}

static void *field_of(struct spec *spec, const struct option_entry *setting)
{
	return (char *)spec + setting->offset;
}

/* Paths and variables were resolved when they were set, so only numbers are parsed again. */
static int take_value(struct spec *spec, const struct option_entry *setting, const char *text,
		      struct error *err)
{
	void *field = field_of(spec, setting);
	uint64_t number = 0;

	if ((setting->type == FIELD_NUMBER || setting->type == FIELD_SWITCH) &&
	    option_parse_number(setting, text, &number, err) < 0)
		return error_prefix(err, "the stored setting %s is damaged", setting->option.name);
	if (setting->type == FIELD_TEXT)
		*(const char **)field = text;
	else if (setting->type == FIELD_NUMBER)
		*(uint64_t *)field = number;
	else if (setting->type == FIELD_SWITCH)
		*(bool *)field = number;
	return 0;
}

/* Returns the room that is left. */
static const char **take_list(struct spec *spec, const struct option_entry *setting,
			      const char **room)
{
	struct texts *list = field_of(spec, setting);
	struct record_entry entry;

	list->items = room;
	for (struct reader all = record_reader(&spec->given); record_next(&all, &entry);) {
		if (!strcmp(entry.key, setting->option.name))
			room[list->count++] = entry.value;
	}
	return room + list->count;
}

static int take_given(struct spec *spec, struct error *err)
{
	struct record_entry entry;
	size_t count = 1;

	for (struct reader all = record_reader(&spec->given); record_next(&all, &entry);)
		count++;
	const char **room = spec->items = calloc(count, sizeof(*room));

	if (!room || spec->given.entries.failed)
		return error_set(err, ENOMEM, "out of memory");
	for (struct reader all = record_reader(&spec->given); record_next(&all, &entry);) {
		const struct option_entry *setting = option_find(entry.key);

		if (!setting)
			return error_set(err, ENOTSUP,
					 "there is no setting '%.80s'; use a newer tinyvm",
					 entry.key);
		if (setting->type == FIELD_LIST &&
		    !((struct texts *)field_of(spec, setting))->items)
			room = take_list(spec, setting, room);
		else if (take_value(spec, setting, entry.value, err) < 0)
			return -1;
	}
	return 0;
}

static int take_fallbacks(struct spec *spec, struct error *err)
{
	const struct option_entry *setting;

	for (size_t i = 0; (setting = option_at(i)); i++) {
		if (setting->option.fallback &&
		    take_value(spec, setting, setting->option.fallback, err) < 0)
			return -1;
	}
	return 0;
}

int spec_parse(struct spec *spec, const tinyvm_config *config, struct error *err)
{
	struct spec parsed = {.net = ""};

	if (config)
		record_add_all(&parsed.given, "", record_reader(&config->values));
	if (take_fallbacks(&parsed, err) < 0 || take_given(&parsed, err) < 0) {
		spec_free(&parsed);
		return -1;
	}
	if (!strncmp(parsed.net, NET_TAP_PREFIX, strlen(NET_TAP_PREFIX))) {
		parsed.net_mode = NET_TAP;
		parsed.tap_name = parsed.net + strlen(NET_TAP_PREFIX);
	} else {
		parsed.net_mode = strcmp(parsed.net, "public") ? NET_NONE : NET_PUBLIC;
	}
	spec_free(spec);
	*spec = parsed;
	return 0;
}

bool spec_has(const struct spec *spec, const struct option_entry *setting)
{
	return record_get(&spec->given, setting->option.name, 0);
}
