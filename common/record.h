/*
 * An ordered list of keys and values. Settings, answers and stored state are all records, and the
 * bytes are the same in memory, on a socket and in a file: a kind, a key and a value for each
 * entry.
 */
#pragma once

#include <inttypes.h>

#include "common/buf.h"
#include "sandbox/api.h"

/* How an entry appears in JSON. */
enum record_kind {
	RECORD_TEXT = 't',
	RECORD_LITERAL = 'n', /* a whole number, true or false */
	RECORD_ITEM = 'l',    /* text, in an array with the key's other values */
};

/* Zero-initialise it. Running out of memory sets `entries.failed`. */
struct tinyvm_record {
	struct buf entries;
};

struct record_entry {
	enum record_kind kind;
	const char *key, *value;
};

void record_clear(tinyvm_record *record);
#define AUTO_RECORD __attribute__((cleanup(record_clear)))

/* Neither string may point into the record. */
void record_add(tinyvm_record *record, enum record_kind kind, const char *key, const char *value);
void record_add_number(tinyvm_record *record, const char *key, uint64_t value);
void record_add_text(tinyvm_record *record, const char *key, const char *format, ...)
	PRINTF_LIKE(3);
/* Appends entries in their byte form, each key behind a prefix. False if they are garbled. */
bool record_add_all(tinyvm_record *record, const char *prefix, struct reader entries);
void record_remove(tinyvm_record *record, const char *key);

struct reader record_reader(const tinyvm_record *record);
bool record_next(struct reader *entries, struct record_entry *entry);
/* The first value, or "". */
const char *record_text(const tinyvm_record *record, const char *key);
/* The first value, or 0. */
uint64_t record_number(const tinyvm_record *record, const char *key);

/* Moves the entries to a record that the library's caller frees. */
tinyvm_record *record_export(tinyvm_record *record, struct error *err);

/* Appends a JSON string. Bytes that are not UTF-8 become U+FFFD. */
void json_put_string(struct buf *out, const char *text, size_t size_bytes);
