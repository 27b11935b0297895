/* Keeps the settings that the keeper sent. */
#include <string.h>

#include "init/init.h"

static struct buf pairs;

int setup_keep(struct reader payload, struct error *err)
{
	buf_free(&pairs);
	buf_put(&pairs, payload.data, payload.size_bytes);
	return pairs.failed ? error_sys(err, "cannot keep the settings") : 0;
}

struct reader setup_reader(void)
{
	return (struct reader){.data = buf_data(&pairs), .size_bytes = buf_size(&pairs)};
}

const char *setup_next(struct reader *rest, const char *key)
{
	while (rest->size_bytes && !rest->failed) {
		const char *name = reader_string(rest), *value = reader_string(rest);

		if (!strcmp(name, key))
			return value;
	}
	return NULL;
}

const char *setup_get(const char *key, size_t index)
{
	struct reader rest = setup_reader();
	const char *value;

	while ((value = setup_next(&rest, key)) && index--)
		;
	return value;
}

const char *setup_or(const char *given, const char *key, const char *fallback)
{
	if (*given)
		return given;
	return setup_get(key, 0) ? setup_get(key, 0) : fallback;
}
