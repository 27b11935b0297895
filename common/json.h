/* Puts records and outside text into JSON, with jansson. */
#pragma once

#include <jansson.h>

#include "common/record.h"

/* Only ASCII, so that the text cannot drive a terminal. */
#define JSON_STYLE (JSON_INDENT(2) | JSON_ENSURE_ASCII)

/* A JSON string in which bytes that are not UTF-8 have become U+FFFD. NULL if memory runs out. */
json_t *json_of_text(const char *text);

/* An object in which the key "a.b" is member b of object a. */
json_t *json_of_record(const struct record *record, struct error *err);
/* The text of that object. free(3) it. */
char *record_to_json(const struct record *record, struct error *err);
