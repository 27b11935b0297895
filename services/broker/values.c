/* Reads the "NAME=VALUE" strings that come from the library's caller. */
#include "services/broker/values.h"

#include <poll.h>
#include <string.h>

#include "common/io.h"
#include "contracts/broker_proto.h"

int values_read(struct buf *values, int fd, struct error *err)
{
	ssize_t got;

	do {
		got = io_wait(fd, POLLIN, 0) < 0 ? -1 : buf_read(values, fd, 4 * KIB);
		if (got < 0)
			return error_sys(err, "cannot read the values of the secrets");
		if (buf_size(values) > BROKER_VALUES_MAX_BYTES)
			return error_set(err, E2BIG, "the values of the secrets exceed 64 KiB");
	} while (got);
	return 0;
}

const char *values_find(const struct buf *values, const char *name)
{
	struct reader reader = {.data = buf_data(values), .size_bytes = buf_size(values)};
	size_t length = strlen(name);

	while (reader.size_bytes && !reader.failed) {
		const char *entry = reader_string(&reader);

		if (strncmp(entry, name, length) == 0 && entry[length] == '=')
			return entry[length + 1] ? entry + length + 1 : NULL;
	}
	return NULL;
}
