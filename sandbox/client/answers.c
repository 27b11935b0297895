/* Writes a record as JSON. */
#include <string.h>

#include "common/record.h"

void json_put_string(struct buf *out, const char *text, size_t size_bytes)
{
	buf_put_u8(out, '"');
	for (size_t i = 0; i < size_bytes;) {
		size_t length = text_utf8_length(text + i, size_bytes - i);
		uint8_t byte = (uint8_t)text[i];

		if (!length)
			buf_printf(out, "\\ufffd");
		else if (byte == '"' || byte == '\\')
			buf_printf(out, "\\%c", byte);
		else if (byte < ' ' || byte == 0x7f)
			buf_printf(out, "\\u%04x", byte);
		else if (byte == 0xc2 && (uint8_t)text[i + 1] < 0xa0)
			buf_printf(out, "\\u%04x", (uint8_t)text[i + 1]);
		else
			buf_put(out, text + i, length);
		i += MAX(length, 1);
	}
	buf_put_u8(out, '"');
}

/* The length of "a." in "a.b", or 0. */
static size_t group_length(const char *key)
{
	const char *dot = strchr(key, '.');

	return dot ? (size_t)(dot - key) + 1 : 0;
}

/* Whether no entry before this one has a key that starts with its first `length` bytes. */
static bool is_first(const tinyvm_record *record, const struct record_entry *entry, size_t length)
{
	struct reader entries = record_reader(record);
	struct record_entry other = {0};

	while (record_next(&entries, &other) && strncmp(other.key, entry->key, length) != 0)
		;
	return other.key == entry->key;
}

static bool is_literal(const char *value)
{
	size_t digits = strspn(value, "0123456789");

	return !strcmp(value, "true") || !strcmp(value, "false") ||
	       (digits && !value[digits] && (digits == 1 || *value != '0'));
}

static void put_name(struct buf *out, const char *name, size_t length, int indent)
{
	bool first = !out->failed && out->memory[out->end - 1] == '{';

	buf_printf(out, "%s\n%*s", first ? "" : ",", indent, "");
	json_put_string(out, name, length);
	buf_printf(out, ": ");
}

static void put_member(struct buf *out, const tinyvm_record *record,
		       const struct record_entry *entry)
{
	size_t group = group_length(entry->key);
	const char *item;

	if (!is_first(record, entry, strlen(entry->key) + 1))
		return;
	put_name(out, entry->key + group, strlen(entry->key + group), group ? 4 : 2);
	if (entry->kind == RECORD_ITEM) {
		for (size_t i = 0; (item = tinyvm_record_get(record, entry->key, i)); i++) {
			buf_printf(out, i ? ", " : "[");
			json_put_string(out, item, strlen(item));
		}
		buf_printf(out, "]");
	} else if (entry->kind == RECORD_LITERAL && is_literal(entry->value)) {
		buf_printf(out, "%s", entry->value);
	} else {
		json_put_string(out, entry->value, strlen(entry->value));
	}
}

char *tinyvm_record_json(const tinyvm_record *record, struct error *err)
{
	struct reader entries = record_reader(record);
	struct record_entry entry, member;
	struct buf out = {0};

	buf_printf(&out, "{");
	while (record_next(&entries, &entry)) {
		size_t group = group_length(entry.key);

		if (!group)
			put_member(&out, record, &entry);
		if (!group || !is_first(record, &entry, group))
			continue;
		put_name(&out, entry.key, group - 1, 2);
		buf_printf(&out, "{");
		for (struct reader all = record_reader(record); record_next(&all, &member);) {
			if (!strncmp(member.key, entry.key, group))
				put_member(&out, record, &member);
		}
		buf_printf(&out, "\n  }");
	}
	buf_printf(&out, "\n}");
	if (!out.failed)
		return (char *)out.memory;
	buf_free(&out);
	error_set(err, ENOMEM, "out of memory");
	return NULL;
}
