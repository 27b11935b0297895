/*
 * Reads a tar archive through its decompressor, with a digest on either side of that.
 * gzip goes through zlib, because libarchive does not check its checksum.
 */
#include <string.h>
#include <zlib.h>

#include "services/import/import.h"

#define CHUNK_BYTES (256 * KIB)
#define TAR_BLOCK_BYTES 512
#define GZIP_ONLY (16 + MAX_WBITS)
#define AGAIN "make or copy it again"

static uint8_t stored[CHUNK_BYTES], plain[CHUNK_BYTES];

static struct blob {
	struct piece piece;
	uint64_t read_bytes, plain_bytes;
	size_t held_bytes; /* in `stored`, from the look at its start */
	struct digest *stored_digest, *plain_digest;
	enum {
		UNCOMPRESSED,
		GZIP,
		OTHER
	} compression;
	z_stream gzip;
	bool between_members, has_entries, padded;
	struct archive *filter, *tar;
	struct error failure; /* the first beneath the tar reader; its code is 0 until then */
} blob;

void blob_prepare(void)
{
	char ignored[DIGEST_TEXT_BYTES];

	/* OpenSSL reads its settings at the first use. */
	digest_sha256("", 0, ignored);
}

static int fail_as_damaged(const char *detail)
{
	if (!blob.failure.code)
		error_set(&blob.failure, EINVAL, "the archive is truncated or damaged (%s); " AGAIN,
			  detail ? detail : "no detail");
	return -1;
}

/* Fills `stored`, unless the end comes first. */
static ssize_t read_stored(void)
{
	const struct piece *piece = &blob.piece;
	size_t filled = blob.held_bytes;
	ssize_t got = 1;

	blob.held_bytes = 0;
	while (got && filled < CHUNK_BYTES) {
		size_t wanted = MIN(CHUNK_BYTES - filled, piece->size_bytes - blob.read_bytes);

		got = piece->size_bytes == TO_THE_END
			      ? read(piece->fd, stored + filled, wanted)
			      : pread(piece->fd, stored + filled, wanted,
				      (off_t)(piece->offset + blob.read_bytes));
		if (got < 0)
			return error_sys(&blob.failure, "cannot read it");
		digest_add(blob.stored_digest, stored + filled, (size_t)got);
		filled += (size_t)got;
		blob.read_bytes += (size_t)got;
		job.done_bytes += (size_t)got;
	}
	return (ssize_t)filled;
}

static ssize_t read_gzip(void)
{
	z_stream *gzip = &blob.gzip;

	gzip->next_out = plain;
	gzip->avail_out = CHUNK_BYTES;
	while (gzip->avail_out == CHUNK_BYTES) {
		ssize_t got = gzip->avail_in ? gzip->avail_in : read_stored();

		if (got <= 0)
			return got || blob.between_members ? got : fail_as_damaged("it ends early");
		if (!gzip->avail_in) {
			gzip->next_in = stored;
			gzip->avail_in = (unsigned)got;
		}
		/* bsdtar pads what it writes to a pipe. */
		if (blob.between_members && !*gzip->next_in) {
			gzip->next_in++;
			gzip->avail_in--;
			continue;
		}
		int status = inflate(gzip, Z_NO_FLUSH);

		blob.between_members = status == Z_STREAM_END;
		if ((blob.between_members ? inflateReset(gzip) : status) != Z_OK)
			return fail_as_damaged(gzip->msg);
	}
	return (ssize_t)(CHUNK_BYTES - gzip->avail_out);
}

static ssize_t read_plain(const void **data)
{
	ssize_t got;

	*data = blob.compression == UNCOMPRESSED ? stored : plain;
	if (blob.compression != OTHER)
		got = blob.compression == GZIP ? read_gzip() : read_stored();
	else if ((got = archive_read_data(blob.filter, plain, CHUNK_BYTES)) < 0)
		fail_as_damaged(archive_error_string(blob.filter));
	if (got < 0 || job_charge(&blob.plain_bytes, (size_t)got, &blob.failure) < 0)
		return -1;
	digest_add(blob.plain_digest, *data, (size_t)got);
	return got;
}

static la_ssize_t feed_filter(struct archive *archive, void *context, const void **data)
{
	(void)archive;
	(void)context;
	*data = stored;
	return read_stored();
}

static bool has_digest(void)
{
	return blob.stored_digest || blob.plain_digest;
}

/* Some builders end a layer with its last file's last byte. A digest shows that it is whole. */
static la_ssize_t feed_tar(struct archive *archive, void *context, const void **data)
{
	static const uint8_t zeros[3 * TAR_BLOCK_BYTES];
	ssize_t got = blob.padded ? 0 : read_plain(data);

	(void)archive;
	(void)context;
	if (got || blob.padded || !has_digest())
		return got;
	blob.padded = true;
	*data = zeros;
	return (ssize_t)(sizeof(zeros) - blob.plain_bytes % TAR_BLOCK_BYTES);
}

static bool starts_with(const char *magic)
{
	return blob.held_bytes >= strlen(magic) && !memcmp(stored, magic, strlen(magic));
}

static int open_decompressor(void)
{
	struct archive_entry *ignored;
	ssize_t got = read_stored();

	blob.held_bytes = (size_t)MAX(got, 0);
	if (starts_with("\x1f\x8b")) {
		blob.compression = GZIP;
		return inflateInit2(&blob.gzip, GZIP_ONLY) == Z_OK ? 0 : fail_as_damaged(NULL);
	}
	if (!starts_with("\3757zXZ") && !starts_with("\x28\xb5\x2f\xfd") && !starts_with("BZh"))
		return got < 0 ? -1 : 0;
	blob.compression = OTHER;
	if (!(blob.filter = archive_read_new()))
		return error_sys(&blob.failure, "cannot read it");
	archive_read_support_filter_xz(blob.filter);
	archive_read_support_filter_zstd(blob.filter);
	archive_read_support_filter_bzip2(blob.filter);
	archive_read_support_format_raw(blob.filter);
	if (archive_read_open(blob.filter, NULL, NULL, feed_filter, NULL) != ARCHIVE_OK ||
	    archive_read_next_header(blob.filter, &ignored) != ARCHIVE_OK)
		return fail_as_damaged(archive_error_string(blob.filter));
	return 0;
}

static int pass_on_failure(struct error *err)
{
	if (!blob.failure.code && !blob.has_entries)
		return error_set(
			err, EINVAL,
			"it is no tar archive, plain or in gzip, xz or zstd, or its start is cut off; "
			"an ext4 file needs no import, and runs as it is");
	fail_as_damaged(blob.tar ? archive_error_string(blob.tar) : NULL);
	*err = blob.failure;
	return -1;
}

int blob_open(const struct blob_source *source, struct error *err)
{
	blob = (struct blob){source->piece, .tar = archive_read_new()};
	if (!blob.tar ||
	    (*source->digest && !(blob.stored_digest = digest_begin(source->digest))) ||
	    (*source->diff_id && strcmp(source->diff_id, source->digest) != 0 &&
	     !(blob.plain_digest = digest_begin(source->diff_id))))
		return error_set(err, ENOMEM, "out of memory");
	archive_read_support_format_tar(blob.tar);
	if (open_decompressor() < 0 ||
	    archive_read_open(blob.tar, NULL, NULL, feed_tar, NULL) != ARCHIVE_OK)
		return blob_close(pass_on_failure(err), err);
	return 0;
}

int blob_next(struct archive_entry **entry, struct error *err)
{
	int status = archive_read_next_header(blob.tar, entry);
	const char *remark = archive_error_string(blob.tar);

	/* In the C locale, a name that is not ASCII draws a warning and stays as its bytes are. */
	if (status == ARCHIVE_WARN && remark && strstr(remark, "can't be converted"))
		status = ARCHIVE_OK;
	if (status == ARCHIVE_OK && archive_entry_pathname(*entry)) {
		blob.has_entries = true;
		return 1;
	}
	if (status == ARCHIVE_EOF &&
	    archive_filter_bytes(blob.tar, 0) == archive_read_header_position(blob.tar))
		fail_as_damaged("it has no end marker");
	return status == ARCHIVE_EOF && !blob.failure.code ? 0 : pass_on_failure(err);
}

int blob_read(void *data, size_t size_bytes, struct error *err)
{
	if (unpack_read(blob.tar, data, size_bytes) < 0)
		return pass_on_failure(err);
	if (!blob.padded)
		return 0;
	fail_as_damaged("it ends inside a file");
	return pass_on_failure(err);
}

bool blob_locate(struct archive_entry *entry, struct piece *piece)
{
	*piece = (struct piece){blob.piece.fd, (uint64_t)archive_filter_bytes(blob.tar, 0),
				(uint64_t)archive_entry_size(entry)};
	return blob.compression == UNCOMPRESSED && blob.piece.size_bytes != TO_THE_END &&
	       !archive_entry_sparse_count(entry);
}

int blob_close(int result, struct error *err)
{
	bool suspect = result < 0 && err->code == EINVAL;
	const void *ignored;
	ssize_t got = 0;

	/* Checksums come last. After damage, a digest gives the plainer reason. */
	while (result >= 0 && (got = read_plain(&ignored)) > 0)
		;
	if (got < 0) {
		result = pass_on_failure(err);
		suspect = err->code == EINVAL;
	}
	while (suspect && blob.stored_digest && read_stored() > 0)
		;
	if (digest_end(blob.stored_digest, result >= 0 || suspect ? err : &(struct error){0}) < 0)
		result = -1;
	if (digest_end(blob.plain_digest, result >= 0 ? err : &(struct error){0}) < 0)
		result = -1;
	archive_read_free(blob.tar);
	archive_read_free(blob.filter);
	if (blob.compression == GZIP)
		inflateEnd(&blob.gzip);
	return result;
}
