/* The JSON files of the server's directory, which `tinyvm web` shares with it. */
#pragma once

#include "tools/serve/wire.h"

/* The "url" and "pid" of the server that holds the directory's lock, once it listens. */
#define STORED_ADDRESS "address"

extern int stored_fd;

/* Makes the directory if need be. */
int stored_open(const char *home, struct error *err);
json_t *stored_read(const char *name, const char *suffix, struct error *err);
int stored_write(const char *name, const char *suffix, const json_t *value, bool syncs,
		 struct error *err);
void stored_remove(const char *name, const char *suffix);
/* An array of the names that have this suffix. */
json_t *stored_list(const char *suffix, struct error *err);
/* A prefix and random hex digits. */
json_t *random_text(const char *prefix, size_t random_bytes);

static inline int64_t wall_ms(void)
{
	return (int64_t)(clock_ns(CLOCK_REALTIME) / NS_PER_MS);
}
