/*
 * Writes a guest's tree as an archive. Whoever unpacks that trusts it as little as the guest, so no
 * path comes twice, and none leads through a link.
 */
#include <search.h>
#include <string.h>

#include "common/io.h"
#include "services/tar/tar.h"

struct packer {
	struct tree_copy *copy;
	struct archive *archive;
	struct buf path; /* of the current entry, with a NUL */
	size_t depth, root_bytes;
	void *files, *others; /* the paths so far */
	int write_failure;
};

static la_ssize_t write_archive(struct archive *archive, void *context, const void *data,
				size_t size_bytes)
{
	struct packer *packer = context;

	(void)archive;
	if (!packer->write_failure && io_write_all(TAR_ARCHIVE_FD, data, size_bytes) < 0)
		packer->write_failure = errno;
	return packer->write_failure ? -1 : (la_ssize_t)size_bytes;
}

static int fail_to_write(const struct packer *packer, struct error *err)
{
	const char *detail = archive_error_string(packer->archive);

	if (packer->write_failure)
		return error_set(err, packer->write_failure, "cannot write the archive: %s",
				 strerror(packer->write_failure));
	return error_set(err, EINVAL, "cannot put %.200s in an archive: %s",
			 buf_data(&packer->path), detail ? detail : "no detail");
}

static int compare_paths(const void *left, const void *right)
{
	return strcmp(left, right);
}

static int note_path(struct packer *packer, uint16_t type, struct error *err)
{
	const char *path = (const char *)buf_data(&packer->path);

	if (packer->path.failed || buf_size(&packer->path) > PATH_MAX + packer->root_bytes)
		return tree_garbled(err, "a path that is too long");
	if (tfind(path, &packer->files, compare_paths) ||
	    tfind(path, &packer->others, compare_paths))
		return tree_garbled(err, "one name twice");
	char *copy = strdup(path);

	if (copy &&
	    tsearch(copy, type == TREE_FILE ? &packer->files : &packer->others, compare_paths))
		return 0;
	free(copy);
	return error_set(err, ENOMEM, "out of memory");
}

/* A header has the size, which only the end of the contents tells. */
static int spool_contents(struct packer *packer, uint64_t *size_bytes, struct error *err)
{
	uint64_t before = packer->copy->bytes;

	if (ftruncate(TAR_SCRATCH_FD, 0) < 0 || lseek(TAR_SCRATCH_FD, 0, SEEK_SET) < 0)
		return error_sys(err, "cannot use the state directory");
	if (tree_receive_contents(packer->copy, TAR_SCRATCH_FD, "to the state directory", err) < 0)
		return -1;
	*size_bytes = packer->copy->bytes - before;
	return 0;
}

static int write_contents(struct packer *packer, uint64_t size_bytes, struct error *err)
{
	static char data[FRAME_DATA_BYTES];

	for (uint64_t at = 0; at < size_bytes; at += sizeof(data)) {
		size_t step = MIN(size_bytes - at, sizeof(data));

		if (io_pread_all(TAR_SCRATCH_FD, data, step, at) < 0)
			return error_sys(err, "cannot use the state directory");
		if (archive_write_data(packer->archive, data, step) < 0)
			return fail_to_write(packer, err);
	}
	return 0;
}

/* `target` is "/a/b" from the root, and must be a file that is in the archive already. */
static int set_hard_link(struct packer *packer, struct archive_entry *header, const char *target,
			 struct error *err)
{
	AUTO_BUF struct buf path = {0};

	buf_printf(&path, "%.*s%s", (int)packer->root_bytes, buf_data(&packer->path), target);
	if (path.failed || !tfind(buf_data(&path), &packer->files, compare_paths))
		return tree_garbled(err, "a hard link to no file of the tree");
	archive_entry_copy_hardlink(header, (const char *)buf_data(&path));
	return 0;
}

static void free_header(struct archive_entry **header)
{
	archive_entry_free(*header);
}

static int write_entry(struct packer *packer, const struct tree_entry *entry, struct error *err)
{
	__attribute__((cleanup(free_header))) struct archive_entry *header = archive_entry_new();
	uint64_t size_bytes = 0;

	if (!header)
		return error_set(err, ENOMEM, "out of memory");
	if (note_path(packer, entry->type, err) < 0 ||
	    (entry->type == TREE_FILE && spool_contents(packer, &size_bytes, err) < 0) ||
	    (entry->type == TREE_HARD_LINK &&
	     set_hard_link(packer, header, entry->target, err) < 0))
		return -1;
	if (entry->type == TREE_SYMLINK)
		archive_entry_copy_symlink(header, entry->target);
	archive_entry_copy_pathname(header, (const char *)buf_data(&packer->path));
	archive_entry_set_filetype(header, entry->type == TREE_DIRECTORY ? AE_IFDIR
					   : entry->type == TREE_SYMLINK ? AE_IFLNK
									 : AE_IFREG);
	archive_entry_set_perm(header, entry->mode);
	archive_entry_set_mtime(header, MAX(entry->modified.tv_sec, 0), 0);
	archive_entry_set_size(header, (la_int64_t)size_bytes);
	if (archive_write_header(packer->archive, header) != ARCHIVE_OK)
		return fail_to_write(packer, err);
	return write_contents(packer, size_bytes, err);
}

static void drop_last_name(struct buf *path)
{
	const uint8_t *slash = memrchr(buf_data(path), '/', buf_size(path));

	path->end = slash ? (size_t)(slash - path->memory) : path->start;
}

static int pack_entry(struct packer *packer, struct error *err)
{
	struct tree_entry entry;

	if (tree_next_entry(packer->copy, !packer->depth, &entry, err) < 0)
		return -1;
	if (entry.type != TREE_LEAVE && packer->depth)
		buf_printf(&packer->path, "/%s", entry.name);
	if (entry.type != TREE_LEAVE && write_entry(packer, &entry, err) < 0)
		return -1;
	if (entry.type == TREE_DIRECTORY)
		return ++packer->depth > TREE_MAX_DEPTH
			       ? tree_garbled(err, "a tree that is too deep")
			       : 0;
	packer->depth -= entry.type == TREE_LEAVE;
	drop_last_name(&packer->path);
	return 0;
}

int tar_pack(struct tree_copy *copy, const char *root_name, struct error *err)
{
	/* It lasts until the process exits. After a failure, the archive must not get a proper end.
	 */
	static struct packer packer;

	packer = (struct packer){copy, archive_write_new(), .root_bytes = strlen(root_name)};
	if (!packer.archive)
		return error_set(err, ENOMEM, "out of memory");
	buf_printf(&packer.path, "%s", root_name);
	/* GNU's format takes any bytes as a name, and any size. */
	if (archive_write_set_format_gnutar(packer.archive) != ARCHIVE_OK ||
	    archive_write_open(packer.archive, &packer, NULL, write_archive, NULL) != ARCHIVE_OK)
		return fail_to_write(&packer, err);
	do {
		if (pack_entry(&packer, err) < 0)
			return -1;
	} while (packer.depth);
	if (tree_receive_end(copy, err) < 0)
		return -1;
	return archive_write_close(packer.archive) == ARCHIVE_OK ? 0 : fail_to_write(&packer, err);
}
