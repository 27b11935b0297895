/* Sends an archive's entries as a tree. They come in any order, so it walks from each to the next.
 */
#include <poll.h>
#include <string.h>

#include "common/io.h"
#include "services/tar/tar.h"

struct unpacker {
	struct tree_copy *copy;
	struct archive *archive;
	struct buf out;
	char place[PATH_MAX]; /* the directory that the receiver is in: "", or as in "/a/b" */
	size_t depth;
};

static la_ssize_t read_archive(struct archive *archive, void *context, const void **data)
{
	static char block[FRAME_DATA_BYTES];
	ssize_t got;

	(void)context;
	*data = block;
	while ((got = read(TAR_ARCHIVE_FD, block, sizeof(block))) < 0 && errno == EAGAIN)
		io_wait(TAR_ARCHIVE_FD, POLLIN, 0);
	if (got < 0)
		archive_set_error(archive, errno, "%s", strerror(errno));
	return got;
}

static int fail_to_read(const struct unpacker *unpacker, struct error *err)
{
	const char *detail = archive_error_string(unpacker->archive);

	return error_set(
		err, EINVAL,
		"the input is not a whole tar archive (%.200s); to copy plain bytes, give /dev/stdin as the source",
		detail ? detail : "no detail");
}

/* Gives "", or a path such as "/a/b". */
static int clean_path(const char *name, char path[PATH_MAX], struct error *err)
{
	size_t length = 0;

	*path = '\0';
	for (const char *part = name; *(part += strspn(part, "/"));) {
		size_t step = strcspn(part, "/");

		if (step == 2 && !strncmp(part, "..", 2))
			return error_set(err, EPERM,
					 "'%.200s' in the archive would leave the destination",
					 name);
		if (step > NAME_MAX || length + step + 2 > PATH_MAX)
			return error_set(err, ENAMETOOLONG,
					 "'%.200s' in the archive is too long a name", name);
		if (step > 1 || *part != '.') {
			path[length++] = '/';
			memcpy(path + length, part, step);
			path[length += step] = '\0';
		}
		part += step;
	}
	return 0;
}

static void leave(struct unpacker *unpacker)
{
	frame_put(&unpacker->out, TREE_LEAVE, NULL, 0);
	*strrchr(unpacker->place, '/') = '\0';
	unpacker->depth--;
}

static int enter(struct unpacker *unpacker, const struct tree_entry *entry, struct error *err)
{
	char *end = strchr(unpacker->place, '\0');

	if (++unpacker->depth == TREE_MAX_DEPTH)
		return error_set(err, ELOOP, "the archive is more than %d directories deep",
				 TREE_MAX_DEPTH);
	*end = '/';
	memcpy(end + 1, entry->name, strlen(entry->name) + 1);
	tree_put_entry(&unpacker->out, entry);
	return 0;
}

static struct tree_entry implied_directory(void)
{
	struct tree_entry entry = {TREE_DIRECTORY, .mode = 0755, .is_implied = true};

	clock_gettime(CLOCK_REALTIME, &entry.modified);
	return entry;
}

/* Goes to the directory that holds `path`, and gives the entry the last name of that. */
static int walk_to(struct unpacker *unpacker, const char *path, struct tree_entry *entry,
		   struct error *err)
{
	const char *place = unpacker->place;

	while (strncmp(path, place, strlen(place)) != 0 || path[strlen(place)] != '/')
		leave(unpacker);
	for (;;) {
		const char *name = path + strlen(place) + 1;
		size_t length = strcspn(name, "/");
		struct tree_entry on_the_way = implied_directory();

		tree_take_name(name[length] ? on_the_way.name : entry->name, name, length);
		if (!name[length])
			return 0;
		if (enter(unpacker, &on_the_way, err) < 0)
			return -1;
	}
}

static int send_contents(struct unpacker *unpacker, struct error *err)
{
	static char data[FRAME_DATA_BYTES];
	la_ssize_t got;

	do {
		if ((got = archive_read_data(unpacker->archive, data, sizeof(data))) < 0)
			return fail_to_read(unpacker, err);
		frame_put(&unpacker->out, TREE_DATA, data, (size_t)got);
		if (tree_flush(unpacker->copy, &unpacker->out, FRAME_DATA_BYTES, err) < 0)
			return -1;
	} while (got);
	return 0;
}

/* 0 for what a tree cannot hold. */
static uint16_t type_of(struct archive_entry *header)
{
	if (archive_entry_hardlink(header))
		return TREE_HARD_LINK;
	switch (archive_entry_filetype(header)) {
	case AE_IFREG:
		return TREE_FILE;
	case AE_IFDIR:
		return TREE_DIRECTORY;
	case AE_IFLNK:
		return TREE_SYMLINK;
	default:
		return 0;
	}
}

static int send_entry(struct unpacker *unpacker, struct archive_entry *header, struct error *err)
{
	char path[PATH_MAX], first_path[PATH_MAX];
	struct tree_entry entry = {type_of(header),
				   .mode = archive_entry_perm(header),
				   {archive_entry_mtime(header), archive_entry_mtime_nsec(header)},
				   .target = archive_entry_symlink(header)};

	if (clean_path(archive_entry_pathname(header), path, err) < 0 ||
	    (entry.type == TREE_HARD_LINK &&
	     clean_path(archive_entry_hardlink(header), first_path, err) < 0))
		return -1;
	if (entry.type == TREE_HARD_LINK)
		entry.target = first_path;
	unpacker->copy->skipped += !entry.type;
	/* The destination itself keeps its attributes. */
	if (!entry.type || !*path)
		return 0;
	if (walk_to(unpacker, path, &entry, err) < 0 ||
	    tree_flush(unpacker->copy, &unpacker->out, FRAME_DATA_BYTES, err) < 0)
		return -1;
	if (entry.type == TREE_DIRECTORY)
		return enter(unpacker, &entry, err);
	tree_put_entry(&unpacker->out, &entry);
	return entry.type == TREE_FILE ? send_contents(unpacker, err) : 0;
}

static int send_entries(struct unpacker *unpacker, struct error *err)
{
	struct tree_entry root = implied_directory();
	struct archive_entry *header;
	int status;

	tree_put_entry(&unpacker->out, &root);
	/* It warns of a name that is not ASCII, and gives its bytes, which is what is wanted. */
	while ((status = archive_read_next_header(unpacker->archive, &header)) != ARCHIVE_EOF) {
		if ((status != ARCHIVE_OK && status != ARCHIVE_WARN) ||
		    !archive_entry_pathname(header))
			return fail_to_read(unpacker, err);
		if (send_entry(unpacker, header, err) < 0)
			return -1;
	}
	while (unpacker->depth)
		leave(unpacker);
	frame_put(&unpacker->out, TREE_LEAVE, NULL, 0);
	frame_put_u32(&unpacker->out, TREE_END, 0);
	if (tree_flush(unpacker->copy, &unpacker->out, 0, err) < 0)
		return -1;
	return tree_receive_end(unpacker->copy, err);
}

int tar_unpack(struct tree_copy *copy, struct error *err)
{
	struct unpacker unpacker = {copy, .archive = archive_read_new()};
	const void *ignored;

	if (!unpacker.archive)
		return error_set(err, ENOMEM, "out of memory");
	archive_read_support_filter_gzip(unpacker.archive);
	archive_read_support_filter_bzip2(unpacker.archive);
	archive_read_support_filter_xz(unpacker.archive);
	archive_read_support_filter_zstd(unpacker.archive);
	archive_read_support_format_tar(unpacker.archive);
	int result =
		archive_read_open(unpacker.archive, NULL, NULL, read_archive, NULL) == ARCHIVE_OK
			? send_entries(&unpacker, err)
			: fail_to_read(&unpacker, err);

	/* Whoever writes the padding at its end must not find the pipe closed. */
	while (!result && read_archive(unpacker.archive, NULL, &ignored) > 0)
		;
	archive_read_free(unpacker.archive);
	buf_free(&unpacker.out);
	return result;
}
