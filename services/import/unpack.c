/* Applies the entries of an archive or a layer, as the OCI image specification says. */
#include <string.h>
#include <sys/stat.h>

#include "services/import/import.h"

#define WHITEOUT ".wh."
#define OPAQUE ".wh..wh..opq"
#define REBUILD "the archive is unsafe, so get it from elsewhere"

int unpack_clean_name(const char *name, char clean[PATH_MAX], struct error *err)
{
	size_t length = 0;

	for (const char *part = name; *part; part += strspn(part, "/")) {
		size_t step = strcspn(part, "/");

		if (step == 2 && !strncmp(part, "..", 2)) {
			if (!length)
				return error_set(err, EPERM,
						 "'%.200s' climbs out of the root; " REBUILD, name);
			while (length && clean[--length] != '/')
				;
		} else if (step > NAME_MAX || length + step + 2 > PATH_MAX) {
			return error_set(err, ENAMETOOLONG, "'%.200s' is too long a name", name);
		} else if (step > 1 || (step && *part != '.')) {
			if (length)
				clean[length++] = '/';
			memcpy(clean + length, part, step);
			length += step;
		}
		part += step;
	}
	clean[length] = '\0';
	return 0;
}

/* Cuts a clean name in two, and returns its directory. */
static struct node *find_parent(char *clean, const char **last, bool create, struct error *err)
{
	char *slash = strrchr(clean, '/');

	*last = slash ? slash + 1 : clean;
	if (slash)
		*slash = '\0';
	return rootfs_directory(slash ? clean : "", create, err);
}

static int apply_whiteout(char *clean, struct error *err)
{
	const char *last;
	struct node *parent = find_parent(clean, &last, false, err);
	const char *hidden = last + strlen(WHITEOUT);

	if (!*hidden || !strcmp(hidden, ".") || !strcmp(hidden, ".."))
		return error_set(err, EPERM, "this whiteout climbs out of its directory; " REBUILD);
	if (!parent)
		return err->code == ENOENT || err->code == ENOTDIR ? 0 : -1;
	if (!strcmp(last, OPAQUE))
		return rootfs_hide(parent, false, err);
	struct node *node = rootfs_child(parent, hidden);

	return node ? rootfs_hide(node, true, err) : 0;
}

static int apply_hard_link(struct node *parent, const char *name, const char *target,
			   struct error *err)
{
	char clean[PATH_MAX];
	const char *last;

	if (unpack_clean_name(target, clean, err) < 0)
		return -1;
	struct node *directory = find_parent(clean, &last, false, err);
	const struct node *original = directory ? rootfs_child(directory, last) : NULL;

	if (!original || S_ISDIR(original->type))
		return error_set(err, EINVAL,
				 "it is a hard link to '%.200s', which is no file here", target);
	return rootfs_link(parent, name, original, err);
}

int unpack_read(struct archive *archive, void *data, size_t size_bytes)
{
	la_ssize_t got = 1;
	size_t filled = 0;

	while (filled < size_bytes &&
	       (got = archive_read_data(archive, (char *)data + filled, size_bytes - filled)) > 0)
		filled += (size_t)got;
	memset((char *)data + filled, 0, size_bytes - filled);
	return got < 0 ? -1 : 0;
}

static int copy_content(uint32_t ino, uint64_t size_bytes, content_fn *content, struct error *err)
{
	static uint8_t chunk[MIB];

	for (uint64_t at = 0; at < size_bytes; at += sizeof(chunk)) {
		size_t step = MIN(sizeof(chunk), size_bytes - at);
		size_t whole = ALIGN_UP(step, EXT4_BLOCK_BYTES);

		memset(chunk + step, 0, whole - step);
		if (content(chunk, step, err) < 0 || ext4_write(ino, at, chunk, whole, err) < 0)
			return -1;
	}
	return 0;
}

static int apply(char *clean, struct archive_entry *entry, content_fn *content, struct error *err)
{
	static uint64_t content_bytes;
	const char *name, *target = archive_entry_hardlink(entry);
	bool is_file = archive_entry_filetype(entry) == AE_IFREG;
	uint64_t size_bytes = is_file ? (uint64_t)archive_entry_size(entry) : 0;
	struct node *parent = find_parent(clean, &name, true, err);

	if (!parent)
		return -1;
	if (!*name && (target || archive_entry_filetype(entry) != AE_IFDIR))
		return error_set(err, EINVAL, "the root must be a directory");
	if (target)
		return apply_hard_link(parent, name, target, err);
	/* By the header, so that a bomb is refused before it is read. */
	if (job_charge(&content_bytes, size_bytes, err) < 0)
		return -1;
	const struct node *node = rootfs_put(parent, name, entry, err);

	return node ? copy_content(node->ino, size_bytes, content, err) : -1;
}

int unpack_entry(struct archive_entry *entry, content_fn *content, bool in_layer, struct error *err)
{
	const char *name = archive_entry_pathname(entry);
	char clean[PATH_MAX] = "";

	if (unpack_clean_name(name, clean, err) < 0)
		return -1;
	bool hides = in_layer && !strncmp(basename(clean), WHITEOUT, strlen(WHITEOUT));

	if ((hides ? apply_whiteout(clean, err) : apply(clean, entry, content, err)) < 0)
		return error_prefix(err, "%.200s", name);
	return 0;
}

static int unpack_layer(const struct blob_source *layer, struct error *err)
{
	struct archive_entry *entry;
	int result;

	rootfs_next_layer();
	if (blob_open(layer, err) < 0)
		return -1;
	while ((result = blob_next(&entry, err)) > 0 &&
	       (result = unpack_entry(entry, blob_read, true, err)) == 0)
		;
	return blob_close(result, err);
}

/* Container runtimes make these too. If the directory cannot be, `--workdir` is the way out. */
static int make_expected_directories(struct error *err)
{
	struct record_entry entry;

	for (struct reader all = record_reader(&job.label); record_next(&all, &entry);) {
		bool is_expected = !strcmp(entry.key, "workdir") || !strcmp(entry.key, "volumes");

		if (is_expected && !rootfs_directory(entry.value, true, err) &&
		    err->code != ENOTDIR && err->code != ELOOP)
			return -1;
	}
	return 0;
}

int unpack_layers(const struct manifest *manifest, struct error *err)
{
	job.done_bytes = job.total_bytes = 0;
	for (size_t i = 0; i < manifest->layer_count; i++)
		job.total_bytes += manifest->layers[i].piece.size_bytes;
	for (size_t i = 0; i < manifest->layer_count; i++) {
		if (unpack_layer(&manifest->layers[i], err) < 0)
			return error_prefix(err, "layer %zu", i + 1);
	}
	return make_expected_directories(err);
}
