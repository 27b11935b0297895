/* Builds and searches records. */
#include "common/record.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

void record_clear(struct record *record)
{
	buf_free(&record->entries);
}

void record_add(struct record *record, enum record_kind kind, const char *key, const char *value)
{
	buf_put_u8(&record->entries, (uint8_t)kind);
	buf_put_string(&record->entries, key);
	buf_put_string(&record->entries, value);
}

void record_add_number(struct record *record, const char *key, uint64_t value)
{
	char text[24];

	snprintf(text, sizeof(text), "%" PRIu64, value);
	record_add(record, RECORD_LITERAL, key, text);
}

void record_add_switch(struct record *record, const char *key, bool is_on)
{
	record_add(record, RECORD_LITERAL, key, is_on ? "true" : "false");
}

void record_add_text(struct record *record, const char *key, const char *format, ...)
{
	char *text;
	va_list args;

	va_start(args, format);
	int length = vasprintf(&text, format, args);

	va_end(args);
	if (length < 0) {
		record->entries.failed = true;
		return;
	}
	record_add(record, RECORD_TEXT, key, text);
	free(text);
}

struct reader record_reader(const struct record *record)
{
	return (struct reader){.data = buf_data(&record->entries),
			       .size_bytes = buf_size(&record->entries)};
}

bool record_next(struct reader *entries, struct record_entry *entry)
{
	if (!entries->size_bytes)
		return false;
	entry->kind = reader_u8(entries);
	entry->key = reader_string(entries);
	entry->value = reader_string(entries);
	return !entries->failed;
}

bool record_add_all(struct record *record, const char *prefix, struct reader entries)
{
	struct record_entry entry;

	while (record_next(&entries, &entry)) {
		buf_put_u8(&record->entries, (uint8_t)entry.kind);
		buf_put(&record->entries, prefix, strlen(prefix));
		buf_put_string(&record->entries, entry.key);
		buf_put_string(&record->entries, entry.value);
	}
	return !entries.failed;
}

void record_add_group(struct record *record, const struct record *from, const char *prefix)
{
	struct record_entry entry;

	for (struct reader all = record_reader(from); record_next(&all, &entry);) {
		if (!strncmp(entry.key, prefix, strlen(prefix)))
			record_add(record, entry.kind, entry.key + strlen(prefix), entry.value);
	}
}

void record_remove(struct record *record, const char *key)
{
	struct reader entries = record_reader(record);
	struct record_entry entry;
	size_t kept = record->entries.start;

	for (const uint8_t *from = entries.data; record_next(&entries, &entry);
	     from = entries.data) {
		if (strcmp(entry.key, key) != 0) {
			memmove(record->entries.memory + kept, from, (size_t)(entries.data - from));
			kept += (size_t)(entries.data - from);
		}
	}
	record->entries.end = kept;
}

const char *record_get(const struct record *record, const char *key, size_t index)
{
	struct reader entries = record_reader(record);
	struct record_entry entry;

	while (record_next(&entries, &entry)) {
		if (!strcmp(entry.key, key) && !index--)
			return entry.value;
	}
	return NULL;
}

const char *record_text(const struct record *record, const char *key)
{
	const char *value = record_get(record, key, 0);

	return value ? value : "";
}

uint64_t record_number(const struct record *record, const char *key)
{
	return strtoull(record_text(record, key), NULL, 10);
}
