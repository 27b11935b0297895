/* Reads and writes an image's label: where it came from, and its defaults for commands. */
#include "contracts/image_label.h"

#include <string.h>

#include "common/io.h"

#define MAGIC "TVMIMAGE"
#define MAGIC_BYTES 8
#define VERSION 1
#define HEADER_BYTES 16

/* An image may come from anywhere, so its label decides no key and no kind. */
static bool take_known(struct record *label, struct reader entries)
{
	static const char *const texts[] = {"source", "id", "user", "workdir", "stop_signal"};
	static const char *const lists[] = {"env", "entrypoint", "cmd", "volumes", "exposed_ports"};
	struct record_entry entry;

	while (record_next(&entries, &entry)) {
		for (size_t i = 0; i < ARRAY_SIZE(texts); i++) {
			if (!strcmp(entry.key, texts[i]) && !record_get(label, texts[i], 0))
				record_add(label, RECORD_TEXT, entry.key, entry.value);
		}
		for (size_t i = 0; i < ARRAY_SIZE(lists); i++) {
			if (!strcmp(entry.key, lists[i]))
				record_add(label, RECORD_ITEM, entry.key, entry.value);
		}
		if (!strcmp(entry.key, "created") && !record_get(label, "created", 0))
			record_add_number(label, "created", strtoull(entry.value, NULL, 10));
	}
	return !entries.failed && !label->entries.failed;
}

int image_label_read(int fd, const char *path, uint64_t *size_bytes, struct record *label,
		     struct error *err)
{
	uint8_t bytes[HEADER_BYTES];
	struct reader header = {.data = bytes + MAGIC_BYTES,
				.size_bytes = HEADER_BYTES - MAGIC_BYTES};

	if (*size_bytes <= IMAGE_LABEL_BYTES)
		return 0;
	uint64_t start = *size_bytes - IMAGE_LABEL_BYTES;

	if (io_pread_all(fd, bytes, sizeof(bytes), start) < 0)
		return error_sys(err, "cannot read image %s", path);
	if (memcmp(bytes, MAGIC, MAGIC_BYTES) != 0)
		return 0;
	uint32_t version = reader_u32(&header), entry_bytes = reader_u32(&header);

	if (version != VERSION)
		return error_set(err, ENOTSUP, "image %s has format version %u; use a newer tinyvm",
				 path, version);
	AUTO_FREE uint8_t *entries =
		entry_bytes <= IMAGE_LABEL_BYTES - HEADER_BYTES ? malloc(entry_bytes + 1) : NULL;

	if (!entries || io_pread_all(fd, entries, entry_bytes, start + HEADER_BYTES) < 0 ||
	    !take_known(label, (struct reader){.data = entries, .size_bytes = entry_bytes}))
		return error_set(err, EINVAL, "image %s has a damaged label; make or copy it again",
				 path);
	*size_bytes = start;
	return 0;
}

int image_label_write(int fd, uint64_t disk_bytes, struct record *label, struct error *err)
{
	record_remove(label, "created");
	record_add_number(label, "created", clock_ns(CLOCK_REALTIME) / NS_PER_S);
	size_t entry_bytes = buf_size(&label->entries);
	AUTO_BUF struct buf bytes = {0};

	if (entry_bytes > IMAGE_LABEL_BYTES - HEADER_BYTES)
		return error_set(err, E2BIG,
				 "its variables and command are longer than the limit of 128 KiB");
	buf_put(&bytes, MAGIC, MAGIC_BYTES);
	buf_put_u32(&bytes, VERSION);
	buf_put_u32(&bytes, (uint32_t)entry_bytes);
	buf_put(&bytes, buf_data(&label->entries), entry_bytes);
	if (bytes.failed || label->entries.failed ||
	    ftruncate(fd, (off_t)(disk_bytes + IMAGE_LABEL_BYTES)) < 0 ||
	    io_pwrite_all(fd, buf_data(&bytes), buf_size(&bytes), disk_bytes) < 0 || fsync(fd) < 0)
		return error_sys(err, "cannot write the image");
	return 0;
}
