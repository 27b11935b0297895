/* The tools that read, write and list the guest's files. */
#include <string.h>
#include <sys/stat.h>

#include "tools/mcp/mcp.h"

#define MAX_FILE_BYTES (16 * MIB)
#define PIECE_BYTES (64 * KIB)
#define MAX_LISTED 1000

/* Whole characters, from `start` on. Fails if they are not text. */
static int find_piece_end(const char *data, size_t size_bytes, size_t start, size_t *end,
			  struct error *err)
{
	for (*end = start; *end < size_bytes && *end - start < PIECE_BYTES;) {
		size_t length = data[*end] ? text_utf8_length(data + *end, size_bytes - *end) : 0;

		if (!length)
			return error_set(
				err, EILSEQ,
				"byte %zu of the file is not UTF-8 text; read it with run, and iconv or base64",
				*end);
		*end += length;
	}
	return 0;
}

int mcp_read_file(struct mcp_call *call, struct error *err)
{
	AUTO_SETTINGS tinyvm_config *config = mcp_new_config(err);
	AUTO_SANDBOX struct mcp_sandbox *sandbox =
		config ? mcp_sandbox_take(mcp_text(call, "sandbox"), err) : NULL;
	size_t start = mcp_count(call, "offset"), size_bytes = 0, end;

	if (!sandbox)
		return -1;
	AUTO_FREE char *data = tinyvm_file_read(sandbox->vm, mcp_text(call, "path"), MAX_FILE_BYTES,
						&size_bytes, config, err);

	if (!data && err->code == EFBIG)
		return error_set(err, EFBIG,
				 "the file has more than 16 MiB; read parts of it with run");
	if (!data)
		return -1;
	if (start > size_bytes)
		return error_set(err, EINVAL, "the file has only %zu bytes", size_bytes);
	if (find_piece_end(data, size_bytes, start, &end, err) < 0)
		return -1;
	buf_put(&call->text, data + start, end - start);
	if (end < size_bytes)
		buf_printf(&call->text, "\n[%zu more bytes; go on with offset %zu]",
			   size_bytes - end, end);
	return 0;
}

int mcp_write_file(struct mcp_call *call, struct error *err)
{
	AUTO_SETTINGS tinyvm_config *config = mcp_new_config(err);
	AUTO_SANDBOX struct mcp_sandbox *sandbox =
		config ? mcp_sandbox_take(mcp_text(call, "sandbox"), err) : NULL;
	size_t size_bytes = json_string_length(json_object_get(call->arguments, "content"));

	if (!sandbox)
		return -1;
	buf_printf(&call->text, "Wrote %zu bytes.", size_bytes);
	return tinyvm_file_write(sandbox->vm, mcp_text(call, "path"), mcp_text(call, "content"),
				 size_bytes, TINYVM_FILE_PARENTS, 0, config, err);
}

struct listing {
	char *lines[MAX_LISTED];
	size_t count;
	bool is_cut;
};

static int add_line(void *context, const tinyvm_file_info *file)
{
	struct listing *listing = context;
	char **line = &listing->lines[listing->count];
	int length = -1;

	if (listing->count < MAX_LISTED && S_ISLNK(file->mode))
		length = asprintf(line, "%s -> %.255s", file->name, file->target);
	else if (listing->count < MAX_LISTED && S_ISDIR(file->mode))
		length = asprintf(line, "%s/", file->name);
	else if (listing->count < MAX_LISTED)
		length = asprintf(line, "%s (%" PRIu64 ")", file->name, file->size);
	listing->is_cut = length < 0;
	if (listing->is_cut)
		return 1;
	/* A name must not pass for two. */
	text_make_printable(*line, (size_t)length);
	listing->count++;
	return 0;
}

static int by_text(const void *left, const void *right)
{
	return strcmp(*(char *const *)left, *(char *const *)right);
}

int mcp_list_files(struct mcp_call *call, struct error *err)
{
	AUTO_SETTINGS tinyvm_config *config = mcp_new_config(err);
	AUTO_SANDBOX struct mcp_sandbox *sandbox =
		config ? mcp_sandbox_take(mcp_text(call, "sandbox"), err) : NULL;
	const char *path = mcp_text(call, "path");
	struct listing listing = {0};

	if (!sandbox)
		return -1;
	int result = tinyvm_file_list(sandbox->vm, path && *path ? path : ".", add_line, &listing,
				      config, err);

	qsort(listing.lines, listing.count, sizeof(*listing.lines), by_text);
	for (size_t i = 0; i < listing.count; i++) {
		listing.is_cut |= buf_size(&call->text) >= PIECE_BYTES;
		if (buf_size(&call->text) < PIECE_BYTES)
			buf_printf(&call->text, "%s\n", listing.lines[i]);
		free(listing.lines[i]);
	}
	if (listing.is_cut || !listing.count)
		buf_printf(&call->text,
			   listing.is_cut ? "[there are more; search them with run]" : "[empty]");
	return MIN(result, 0);
}
