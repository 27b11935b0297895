/* POST /files: one file as it is, or a form of several; either may be compressed with gzip. */
#include <zlib.h>

#include "common/io.h"
#include "tools/serve/transfer.h"

#define PIECE_BYTES (64 * KIB)
#define MAX_FILES 20000

struct upload {
	struct account account;
	struct transfer transfer;
	struct MHD_PostProcessor *form;
	char *part_name; /* of the form's part that is being written */
	uint64_t part_bytes, plain_bytes;
	json_t *written;
	z_stream gzip;
	bool is_gzipped, gzip_has_ended;
	struct error form_failure;
};

static void end_upload(void *state)
{
	struct upload *upload = state;

	if (upload->form)
		MHD_destroy_post_processor(upload->form);
	if (upload->is_gzipped)
		inflateEnd(&upload->gzip);
	transfer_end(&upload->transfer, &(struct error){0});
	account_close(&upload->account);
	json_decref(upload->written);
	free(upload->part_name);
}

static int open_file(struct request *request, const char *path, struct error *err)
{
	struct upload *upload = request->state;

	if (transfer_end(&upload->transfer, err) < 0)
		return -1;
	if (!path || !*path)
		return error_set(err, EINVAL, "the file has no path");
	if (json_array_size(upload->written) == MAX_FILES)
		return error_set(err, E2BIG, "a request can write %d files", MAX_FILES);
	if (transfer_begin(&upload->transfer, request, &upload->account, path, true, err) < 0)
		return -1;
	path = upload->transfer.path;
	json_array_append_new(upload->written,
			      json_pack("{sososs}", "path", json_of_text(path), "name",
					json_of_text(strrchr(path, '/') + 1), "type", "file"));
	return 0;
}

static int write_file(struct upload *upload, const char *data, size_t size_bytes, struct error *err)
{
	if (io_send_all(upload->transfer.fd, data, size_bytes) == 0)
		return 0;
	return transfer_end(&upload->transfer, err) < 0
		       ? -1
		       : error_set(err, EIO, "the write broke off");
}

/* A part's first piece may be empty, and so may the whole part. */
static enum MHD_Result take_part(void *context, enum MHD_ValueKind kind, const char *key,
				 const char *name, const char *type, const char *encoding,
				 const char *data, uint64_t offset, size_t size_bytes)
{
	struct request *request = context;
	struct upload *upload = request->state;
	const char *path = request_argument(request, "path");
	struct error err;

	(void)kind, (void)type, (void)encoding;
	if (upload->form_failure.code)
		return MHD_NO;
	if (!key || strcmp(key, "file") != 0)
		return MHD_YES;
	name = name ? name : "";
	bool is_new = !offset && (!upload->part_name || upload->part_bytes ||
				  strcmp(name, upload->part_name) != 0);

	if (is_new) {
		free(upload->part_name);
		upload->part_name = strdup(name);
	}
	upload->part_bytes = offset + size_bytes;
	if ((!is_new || open_file(request, path ? path : name, &err) == 0) &&
	    write_file(upload, data, size_bytes, &err) == 0)
		return MHD_YES;
	upload->form_failure = err;
	return MHD_NO;
}

static int blame_form(const struct upload *upload, struct error *err)
{
	*err = upload->form_failure;
	return err->code ? -1
			 : error_set(err, EINVAL, "the multipart form is garbled or cut short");
}

static int take_plain(struct upload *upload, const char *data, size_t size_bytes, struct error *err)
{
	upload->plain_bytes += size_bytes;
	if (upload->plain_bytes > server.max_upload_bytes)
		return error_set(err, EMSGSIZE, "unpacked, the body is over the server's limit");
	if (!upload->form)
		return write_file(upload, data, size_bytes, err);
	return MHD_post_process(upload->form, data, size_bytes) == MHD_YES
		       ? 0
		       : blame_form(upload, err);
}

static int take_piece(struct request *request, const char *data, size_t size_bytes,
		      struct error *err)
{
	struct upload *upload = request->state;
	z_stream *gzip = &upload->gzip;
	char plain[PIECE_BYTES];

	if (!upload->is_gzipped)
		return take_plain(upload, data, size_bytes, err);
	gzip->next_in = (uint8_t *)data;
	gzip->avail_in = (unsigned)size_bytes;
	do {
		if (upload->gzip_has_ended)
			inflateReset(gzip);
		gzip->next_out = (uint8_t *)plain;
		gzip->avail_out = sizeof(plain);
		int result = inflate(gzip, Z_NO_FLUSH);

		if (result < 0 && result != Z_BUF_ERROR)
			return error_set(err, EINVAL, "the body is not gzip");
		upload->gzip_has_ended = result == Z_STREAM_END;
		if (take_plain(upload, plain, sizeof(plain) - gzip->avail_out, err) < 0)
			return -1;
	} while (gzip->avail_in || (!gzip->avail_out && !upload->gzip_has_ended));
	return 0;
}

static int finish_upload(struct request *request, struct error *err)
{
	struct upload *upload = request->state;
	bool is_whole = !upload->form || MHD_destroy_post_processor(upload->form) == MHD_YES;

	upload->form = NULL;
	if (!is_whole || upload->form_failure.code)
		return blame_form(upload, err);
	if (upload->is_gzipped && !upload->gzip_has_ended)
		return error_set(err, EINVAL, "the gzip data is cut short");
	if (transfer_end(&upload->transfer, err) < 0)
		return -1;
	return reply_json(request, MHD_HTTP_OK, json_incref(upload->written), err);
}

static enum MHD_Result find_metadata(void *is_found, enum MHD_ValueKind kind, const char *name,
				     const char *value)
{
	(void)kind, (void)value;
	*(bool *)is_found |= !strncasecmp(name, "X-Metadata-", strlen("X-Metadata-"));
	return MHD_YES;
}

int begin_upload(struct request *request, struct error *err)
{
	struct upload *upload = request_keep(request, sizeof(*upload), end_upload, err);
	const char *type = request_header(request, "Content-Type");
	const char *encoding = request_header(request, "Content-Encoding");

	request->take = take_piece;
	request->finish = finish_upload;
	request->max_body_bytes = server.max_upload_bytes;
	if (!upload || account_open_for_file(request, &upload->account, err) < 0)
		return -1;
	const char *length = request_header(request, "Content-Length");
	bool has_metadata = false;

	MHD_get_connection_values(request->connection, MHD_HEADER_KIND, find_metadata,
				  &has_metadata);
	if (has_metadata)
		return error_set(err, ENOSYS, "a file's metadata is not implemented");
	/* Before the file is emptied. */
	if (length && strtoull(length, NULL, 10) > server.max_upload_bytes)
		return error_set(err, EMSGSIZE,
				 "the body is over the server's limit for an upload");
	upload->written = json_array();
	upload->is_gzipped = encoding && !strcasecmp(encoding, "gzip") &&
			     inflateInit2(&upload->gzip, 16 + MAX_WBITS) == Z_OK;
	if (encoding && !upload->is_gzipped && strcasecmp(encoding, "identity") != 0)
		return error_set(err, EINVAL, "the only Content-Encoding is gzip");
	if (!type || !strcasestr(type, "multipart/form-data"))
		return open_file(request, request_argument(request, "path"), err);
	upload->form =
		MHD_create_post_processor(request->connection, PIECE_BYTES, take_part, request);
	return upload->form ? 0 : error_set(err, EINVAL, "the multipart form has no boundary");
}
