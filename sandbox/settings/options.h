/* The table of options: for each setting, its key, its form, and its field in the spec. */
#pragma once

#include "sandbox/settings/spec.h"
#include "sandbox/settings/values.h"

enum field_type {
	FIELD_NONE, /* only tinyvm(1) reads it, or it stands for other settings */
	FIELD_TEXT,
	FIELD_NUMBER,
	FIELD_SWITCH,
	FIELD_LIST,
};

struct option_entry {
	tinyvm_option option;
	value_parser *parse;
	size_t max_count; /* of a list; 0 for no limit */
	enum field_type type;
	size_t offset;
};

/* The setting behind a field of the spec. Our own code names settings so, and never by their keys.
 */
#define SETTING(field) option_of_field(offsetof(struct spec, field))

const struct option_entry *option_of_field(size_t offset);
/* NULL after the last. */
const struct option_entry *option_at(size_t index);
/* By its key or its alias, or NULL. */
const struct option_entry *option_find(const char *key);
/* The same, but it fails with the nearest valid key. */
const struct option_entry *option_require(const char *key, struct error *err);
int option_parse_number(const struct option_entry *setting, const char *text, uint64_t *number,
			struct error *err);
