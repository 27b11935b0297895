/*
 * An ordered list of keys and values. Settings, answers and stored state are all records, and the
 * bytes are the same in memory, on a socket and in a file: a kind, a key and a value for each
 * entry.
 */
#pragma once

#include <inttypes.h>

#include "common/buf.h"
#include "common/error.h"

/* How an entry appears in JSON. */
enum record_kind {
	RECORD_TEXT = 't',
	RECORD_LITERAL = 'n', /* a whole number, true or false */
	RECORD_ITEM = 'l',    /* text, in an array with the key's other values */
};

/* Zero-initialise it. Running out of memory sets `entries.failed`. */
struct record {
	struct buf entries;
};

struct record_entry {
	enum record_kind kind;
	const char *key, *value;
};

void record_clear(struct record *record);
#define AUTO_RECORD __attribute__((cleanup(record_clear)))

/* Neither string may point into the record. */
void record_add(struct record *record, enum record_kind kind, const char *key, const char *value);
void record_add_number(struct record *record, const char *key, uint64_t value);
void record_add_switch(struct record *record, const char *key, bool is_on);
void record_add_text(struct record *record, const char *key, const char *format, ...)
	PRINTF_LIKE(3);
/* Appends entries in their byte form, each key behind a prefix. False if they are garbled. */
bool record_add_all(struct record *record, const char *prefix, struct reader entries);
/* Appends the entries whose keys start with the prefix, without it. */
void record_add_group(struct record *record, const struct record *from, const char *prefix);
void record_remove(struct record *record, const char *key);

struct reader record_reader(const struct record *record);
bool record_next(struct reader *entries, struct record_entry *entry);
/* The index-th value of a key, or NULL. */
const char *record_get(const struct record *record, const char *key, size_t index);
/* The first value, or "". */
const char *record_text(const struct record *record, const char *key);
/* The first value, or 0. */
uint64_t record_number(const struct record *record, const char *key);
