/* Lets the library's caller read the two things that calls give back: records and errors. */
#include "sandbox/settings/answer.h"

#include "common/json.h"

tinyvm_record *answer_take(struct record *record, struct error *err)
{
	tinyvm_record *answer = record->entries.failed ? NULL : malloc(sizeof(*answer));

	if (!answer) {
		error_set(err, ENOMEM, "out of memory");
		return NULL;
	}
	answer->record = *record;
	*record = (struct record){0};
	return answer;
}

void tinyvm_record_free(tinyvm_record *answer)
{
	if (answer)
		record_clear(&answer->record);
	free(answer);
}

const char *tinyvm_record_get(const tinyvm_record *answer, const char *key, size_t index)
{
	return record_get(&answer->record, key, index);
}

const char *tinyvm_record_entry(const tinyvm_record *answer, size_t index, const char **value)
{
	struct record_entry entry;

	for (struct reader all = record_reader(&answer->record); record_next(&all, &entry);) {
		if (!index--) {
			*value = entry.value;
			return entry.key;
		}
	}
	return NULL;
}

char *tinyvm_record_json(const tinyvm_record *answer, struct error *err)
{
	return record_to_json(&answer->record, err);
}

size_t tinyvm_error_message_length(const struct error *err)
{
	return error_message_bytes(err);
}

const char *tinyvm_error_hint(const struct error *err)
{
	return error_hint(err);
}

const char *tinyvm_error_command_hint(const struct error *err)
{
	return *err->command_hint ? err->command_hint : error_hint(err);
}
