/* Builds and searches records. */
#include "common/record.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

void record_clear(tinyvm_record *record)
{
	buf_free(&record->entries);
}

void record_add(tinyvm_record *record, enum record_kind kind, const char *key, const char *value)
{
	buf_put_u8(&record->entries, kind);
	buf_put_string(&record->entries, key);
	buf_put_string(&record->entries, value);
}

void record_add_number(tinyvm_record *record, const char *key, uint64_t value)
{
	char text[24];

	snprintf(text, sizeof(text), "%" PRIu64, value);
	record_add(record, RECORD_LITERAL, key, text);
}

void record_add_text(tinyvm_record *record, const char *key, const char *format, ...)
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

struct reader record_reader(const tinyvm_record *record)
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

bool record_add_all(tinyvm_record *record, const char *prefix, struct reader entries)
{
	struct record_entry entry;

	while (record_next(&entries, &entry)) {
		buf_put_u8(&record->entries, entry.kind);
		buf_put(&record->entries, prefix, strlen(prefix));
		buf_put_string(&record->entries, entry.key);
		buf_put_string(&record->entries, entry.value);
	}
	return !entries.failed;
}

void record_remove(tinyvm_record *record, const char *key)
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

const char *tinyvm_record_get(const tinyvm_record *record, const char *key, size_t index)
{
	struct reader entries = record_reader(record);
	struct record_entry entry;

	while (record_next(&entries, &entry)) {
		if (!strcmp(entry.key, key) && !index--)
			return entry.value;
	}
	return NULL;
}

const char *tinyvm_record_entry(const tinyvm_record *record, size_t index, const char **value)
{
	struct reader entries = record_reader(record);
	struct record_entry entry;

	while (record_next(&entries, &entry)) {
		if (!index--) {
			*value = entry.value;
			return entry.key;
		}
	}
	return NULL;
}

const char *record_text(const tinyvm_record *record, const char *key)
{
	const char *value = tinyvm_record_get(record, key, 0);

	return value ? value : "";
}

uint64_t record_number(const tinyvm_record *record, const char *key)
{
	return strtoull(record_text(record, key), NULL, 10);
}

tinyvm_record *record_export(tinyvm_record *record, struct error *err)
{
	tinyvm_record *moved = record->entries.failed ? NULL : malloc(sizeof(*moved));

	if (!moved) {
		error_set(err, ENOMEM, "out of memory");
		return NULL;
	}
	*moved = *record;
	*record = (tinyvm_record){0};
	return moved;
}

void tinyvm_record_free(tinyvm_record *record)
{
	if (record)
		record_clear(record);
	free(record);
}
