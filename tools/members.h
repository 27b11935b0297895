/* Reads the members of JSON objects. Any object may be NULL. */
#pragma once

#include "common/json.h"

#define AUTO_JSON __attribute__((cleanup(json_decrefp)))

/* NULL if the member is missing or no string. */
static inline const char *member_text(const json_t *object, const char *key)
{
	return json_string_value(json_object_get(object, key));
}

/* 0 if the member is missing or no whole number. */
static inline int64_t member_number(const json_t *object, const char *key)
{
	return json_integer_value(json_object_get(object, key));
}

static inline bool member_is_true(const json_t *object, const char *key)
{
	return json_is_true(json_object_get(object, key));
}

static inline bool member_is_false(const json_t *object, const char *key)
{
	return json_is_false(json_object_get(object, key));
}
