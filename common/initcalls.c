/* Finds lines such as "[ 0.01] initcall NAME+0x0/0x20 returned 0 after 12 usecs". */
#include "common/initcalls.h"

#include <stdio.h>
#include <string.h>

/* Debian's kernel has about 700. A guest that reports more is making them up. */
#define MAX_CALLS 4096

static bool take_line(const char *line, struct record *calls)
{
	const char *call = strstr(line, "initcall ");
	const char *after = call && strstr(call, " returned ") ? strstr(call, " after ") : NULL;
	char key[96] = INITCALLS_PREFIX;

	if (!after || sscanf(call, "initcall %64[A-Za-z0-9_]", key + strlen(key)) != 1)
		return false;
	uint64_t sum_us = record_number(calls, key) + strtoul(after + strlen(" after "), NULL, 10);

	record_remove(calls, key);
	record_add_number(calls, key, MIN(sum_us, (uint64_t)UINT32_MAX));
	return true;
}

void initcalls_parse(const struct buf *log, struct record *calls)
{
	const char *at = (const char *)buf_data(log);
	size_t count = 0;

	for (size_t left = buf_size(log); left && count < MAX_CALLS;) {
		const char *end = memchr(at, '\n', left);
		size_t length = end ? (size_t)(end - at) + 1 : left;
		char line[256];

		snprintf(line, sizeof(line), "%.*s", (int)MIN(length, sizeof(line)), at);
		count += take_line(line, calls);
		at += length;
		left -= length;
	}
}
