/* logs --asciicast: writes a session in asciinema's format, version 2. */
#include <string.h>

#include "tools/tinyvm/cli.h"

#define MAX_UTF8_BYTES 4

struct cast {
	uint32_t wanted;      /* or 0 */
	uint64_t entry_count; /* so far, in this reading */
	/* The first reading finds these. Each boot numbers its sessions anew, so the last counts.
	 */
	uint32_t session;
	uint64_t first_entry, began_ns;
	uint16_t size[2];
	bool has_size;
	struct buf unfinished; /* a character that the next entry completes */
};

static int find_session(void *context, uint64_t time_ns, const tinyvm_event *entry)
{
	struct cast *cast = context;
	/* A size stands in for a start that has been rotated away. */
	bool begins = entry->flags & TINYVM_ON_TERMINAL ||
		      (entry->type == TINYVM_RESIZED && !cast->session);

	if (begins && (!cast->wanted || entry->session == cast->wanted))
		*cast = (struct cast){cast->wanted,	 cast->entry_count, entry->session,
				      cast->entry_count, time_ns,	    .size = {24, 80}};
	if (entry->type == TINYVM_RESIZED && entry->session == cast->session && !cast->has_size) {
		memcpy(cast->size, entry->data, sizeof(cast->size));
		cast->has_size = true;
	}
	cast->entry_count++;
	return 0;
}

static void print_event(const struct cast *cast, uint64_t time_ns, const char *code, json_t *data)
{
	uint64_t elapsed_ms = (MAX(time_ns, cast->began_ns) - cast->began_ns) / NS_PER_MS;

	printf("[%" PRIu64 ".%03u, \"%s\", ", elapsed_ms / 1000, (unsigned)(elapsed_ms % 1000),
	       code);
	json_dumpf(data, stdout, JSON_ENSURE_ASCII | JSON_ENCODE_ANY);
	puts("]");
	json_decref(data);
}

static void print_output(struct cast *cast, uint64_t time_ns, const tinyvm_event *entry)
{
	struct buf *bytes = &cast->unfinished;

	/* A terminal ignores NUL. */
	for (size_t i = 0; i < entry->size; i++) {
		if (entry->data[i])
			buf_put_u8(bytes, (uint8_t)entry->data[i]);
	}
	const char *text = (const char *)buf_data(bytes);
	size_t size = buf_size(bytes), whole = size;

	for (size_t back = 1; back < MAX_UTF8_BYTES && back <= size && whole == size; back++) {
		if ((uint8_t)text[size - back] >= 0xc0 &&
		    !text_utf8_length(text + size - back, back))
			whole = size - back;
	}
	AUTO_FREE char *copy = whole ? strndup(text, whole) : NULL;

	if (copy)
		print_event(cast, time_ns, "o", json_of_text(copy));
	buf_consume(bytes, whole);
}

static int print_entry(void *context, uint64_t time_ns, const tinyvm_event *entry)
{
	struct cast *cast = context;

	if (cast->entry_count++ <= cast->first_entry || entry->session != cast->session)
		return 0;
	if (entry->type == TINYVM_STDOUT)
		print_output(cast, time_ns, entry);
	if (entry->type == TINYVM_RESIZED &&
	    memcmp(cast->size, entry->data, sizeof(cast->size)) != 0) {
		memcpy(cast->size, entry->data, sizeof(cast->size));
		print_event(cast, time_ns, "r",
			    json_sprintf("%ux%u", cast->size[1], cast->size[0]));
	}
	return entry->type == TINYVM_EXITED || entry->type == TINYVM_STARTED || ferror(stdout);
}

int asciicast_print(tinyvm *vm, uint32_t session, struct error *err)
{
	struct cast cast = {.wanted = session};

	if (tinyvm_logs_with(vm, 0, find_session, &cast, err) < 0)
		return -1;
	if (!cast.session)
		return error_set(
			err, ENOENT,
			"the log has no %ssession on a terminal; `tinyvm logs` shows what it has",
			session ? "such " : "");
	print_json_line(json_pack("{si si si sI}", "version", 2, "width", cast.size[1], "height",
				  cast.size[0], "timestamp",
				  (json_int_t)(cast.began_ns / NS_PER_S)));
	cast.entry_count = 0;
	int result = tinyvm_logs_with(vm, 0, print_entry, &cast, err);

	buf_free(&cast.unfinished);
	return result;
}
