/* Writes and reads a checkpoint's file. */
#include "contracts/checkpoint.h"

#include <fcntl.h>
#include <limits.h>
#include <search.h>
#include <string.h>

#include "common/io.h"

#define MAGIC "TVMCHECK"
#define MAGIC_BYTES 8
#define VERSION 1
#define HEADER_BYTES 24
#define ENTRY_BYTES 44
#define MAX_NAMES_BYTES (8 * PATH_MAX)
#define MAX_ALL_NAMES_BYTES (256 * MIB)

static int compare_names(const void *left, const void *right)
{
	const struct checkpoint_entry *a = left, *b = right;

	return strcmp(a->path, b->path) ?: strcmp(a->root, b->root);
}

struct checkpoint_entry *checkpoint_find(const struct checkpoint *checkpoint, const char *root,
					 const char *path)
{
	struct checkpoint_entry key = {.root = root, .path = path};
	struct checkpoint_entry **found = tfind(&key, &checkpoint->by_name, compare_names);

	return found ? *found : NULL;
}

/* Takes in an entry that lies at the end of the file. */
static struct checkpoint_entry *remember(struct checkpoint *checkpoint,
					 const struct checkpoint_entry *fields)
{
	size_t root_bytes = strlen(fields->root) + 1, path_bytes = strlen(fields->path) + 1;
	struct checkpoint_entry *entry = malloc(sizeof(*entry) + root_bytes + path_bytes);

	if (!entry)
		return NULL;
	*entry = *fields;
	entry->root = memcpy(entry->names, fields->root, root_bytes);
	entry->path = memcpy(entry->names + root_bytes, fields->path, path_bytes);
	struct checkpoint_entry **found = tsearch(entry, &checkpoint->by_name, compare_names);

	if (!found || *found != entry) {
		free(entry);
		errno = found ? EINVAL : ENOMEM;
		return NULL;
	}
	*(checkpoint->last ? &checkpoint->last->next : &checkpoint->first) = entry;
	checkpoint->last = entry;
	checkpoint->count++;
	checkpoint->size_bytes = entry->data_offset + entry->data_bytes;
	checkpoint->data_bytes += entry->data_bytes;
	checkpoint->names_bytes += root_bytes + path_bytes;
	return entry;
}

void checkpoint_free(struct checkpoint *checkpoint)
{
	tdestroy(checkpoint->by_name, free);
	*checkpoint = (struct checkpoint){.fd = -1};
}

/* 0 at the end, or at an entry that is unfinished: its change has not been made yet. */
static int load_entry(struct checkpoint *checkpoint, uint64_t file_bytes)
{
	struct checkpoint_entry entry = {.offset = checkpoint->size_bytes};
	uint8_t bytes[MAX_NAMES_BYTES];
	struct reader fields = {.data = bytes, .size_bytes = ENTRY_BYTES};

	if (io_pread_all(checkpoint->fd, bytes, ENTRY_BYTES, entry.offset) < 0)
		return errno == ENODATA ? 0 : -1;
	entry.flags = reader_u32(&fields);
	entry.stamp_after = reader_u64(&fields);
	entry.stamp_before = reader_u64(&fields);
	entry.mode = reader_u32(&fields);
	entry.modified_ns = reader_u64(&fields);
	entry.data_bytes = reader_u64(&fields);
	uint32_t names_bytes = reader_u32(&fields);

	entry.data_offset = entry.offset + ENTRY_BYTES + names_bytes;
	if (!names_bytes || entry.data_offset > file_bytes ||
	    entry.data_bytes > file_bytes - entry.data_offset)
		return 0;
	errno = EINVAL;
	if (names_bytes > sizeof(bytes) ||
	    io_pread_all(checkpoint->fd, bytes, names_bytes, entry.offset + ENTRY_BYTES) < 0)
		return -1;
	fields = (struct reader){.data = bytes, .size_bytes = names_bytes};
	entry.root = reader_string(&fields);
	entry.path = reader_string(&fields);
	return !fields.failed && remember(checkpoint, &entry) ? 1 : -1;
}

int checkpoint_load(struct checkpoint *checkpoint, int fd, uint64_t limit_bytes)
{
	uint8_t header[HEADER_BYTES];
	struct reader fields = {.data = header + MAGIC_BYTES,
				.size_bytes = HEADER_BYTES - MAGIC_BYTES};
	struct stat st;
	int found;

	*checkpoint = (struct checkpoint){.fd = fd, .limit_bytes = limit_bytes};
	if (fstat(fd, &st) < 0 || io_pread_all(fd, header, sizeof(header), 0) < 0)
		return errno == ENODATA ? 0 : -1;
	errno = memcmp(header, MAGIC, MAGIC_BYTES) ? EINVAL : ENOTSUP;
	if (errno == EINVAL || reader_u32(&fields) != VERSION)
		return -1;
	checkpoint->is_full = reader_u32(&fields);
	checkpoint->began_ns = reader_u64(&fields);
	checkpoint->size_bytes = HEADER_BYTES;
	while ((found = load_entry(checkpoint, (uint64_t)st.st_size)) > 0)
		;
	return found;
}

static int write_out(int fd, const struct buf *bytes, uint64_t offset)
{
	errno = ENOMEM;
	return bytes->failed ? -1 : io_pwrite_all(fd, buf_data(bytes), buf_size(bytes), offset);
}

static int write_header(struct checkpoint *checkpoint)
{
	AUTO_BUF struct buf header = {0};

	/* The clock that dates files. */
	if (!checkpoint->began_ns)
		checkpoint->began_ns = clock_ns(CLOCK_REALTIME_COARSE);
	buf_put(&header, MAGIC, MAGIC_BYTES);
	buf_put_u32(&header, VERSION);
	buf_put_u32(&header, checkpoint->is_full);
	buf_put_u64(&header, checkpoint->began_ns);
	if (write_out(checkpoint->fd, &header, 0) < 0)
		return -1;
	checkpoint->size_bytes = MAX(checkpoint->size_bytes, HEADER_BYTES);
	return 0;
}

int checkpoint_update(const struct checkpoint *checkpoint, const struct checkpoint_entry *entry)
{
	AUTO_BUF struct buf fields = {0};

	buf_put_u32(&fields, entry->flags);
	buf_put_u64(&fields, entry->stamp_after);
	return write_out(checkpoint->fd, &fields, entry->offset);
}

/* It leaves out the time of last change, which a new hard link moves too. */
static uint64_t stamp_of(const struct stat *st)
{
	const uint64_t parts[] = {st->st_mode, st->st_ino, (uint64_t)st->st_size,
				  timespec_ns(st->st_mtim)};
	uint64_t hash = 0;

	/* Only its mode is a directory's own. The rest follows from what it holds. */
	for (size_t i = 0; i < (S_ISDIR(st->st_mode) ? 1 : ARRAY_SIZE(parts)); i++) {
		hash = (hash ^ parts[i]) * UINT64_C(0x9e3779b97f4a7c15);
		hash ^= hash >> 29;
	}
	return hash | 1;
}

uint64_t checkpoint_stamp(int dir_fd, const char *name)
{
	struct stat st;

	return dir_fd < 0 || fstatat(dir_fd, name, &st, AT_SYMLINK_NOFOLLOW) < 0 ? 0
										 : stamp_of(&st);
}

static bool has_room(const struct checkpoint *checkpoint, uint64_t size_bytes)
{
	uint64_t limit = checkpoint->limit_bytes;

	if (size_bytes > CHECKPOINT_SMALL_BYTES)
		limit -= limit / 4;
	return size_bytes <= limit - MIN(checkpoint->data_bytes, limit);
}

static int save_contents(const struct checkpoint *checkpoint, struct checkpoint_entry *entry,
			 int dir_fd, const char *name, uint64_t size_bytes)
{
	AUTO_CLOSE int fd =
		has_room(checkpoint, size_bytes)
			? openat(dir_fd, name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC)
			: -1;

	if (fd < 0) {
		entry->flags |= CHECKPOINT_LEFT_OUT;
		return has_room(checkpoint, size_bytes) && errno != EACCES ? -1 : 0;
	}
	int64_t copied = lseek(checkpoint->fd, (off_t)entry->data_offset, SEEK_SET) < 0
				 ? -1
				 : io_copy(checkpoint->fd, fd, 0, size_bytes);

	entry->data_bytes = (uint64_t)MAX(copied, 0);
	return copied < 0 ? -1 : 0;
}

static int save_link(const struct checkpoint *checkpoint, struct checkpoint_entry *entry,
		     int dir_fd, const char *name)
{
	char target[PATH_MAX];
	ssize_t length = readlinkat(dir_fd, name, target, sizeof(target));

	if (length < 0)
		return -1;
	entry->data_bytes = (uint64_t)length;
	return io_pwrite_all(checkpoint->fd, target, (size_t)length, entry->data_offset);
}

/* The fields go last, so that a reader never finds an entry without its data. */
static int write_entry(const struct checkpoint *checkpoint, struct checkpoint_entry *entry,
		       int dir_fd, const char *name)
{
	size_t names_bytes = strlen(entry->root) + strlen(entry->path) + 2;
	AUTO_BUF struct buf fields = {0};
	struct stat st = {0};

	if (dir_fd >= 0 && fstatat(dir_fd, name, &st, AT_SYMLINK_NOFOLLOW) < 0 && errno != ENOENT)
		return -1;
	entry->offset = checkpoint->size_bytes;
	entry->data_offset = entry->offset + ENTRY_BYTES + names_bytes;
	entry->mode = st.st_mode;
	entry->modified_ns = timespec_ns(st.st_mtim);
	entry->stamp_before = entry->stamp_after = st.st_mode ? stamp_of(&st) : 0;
	if ((S_ISREG(st.st_mode) &&
	     save_contents(checkpoint, entry, dir_fd, name, (uint64_t)st.st_size) < 0) ||
	    (S_ISLNK(st.st_mode) && save_link(checkpoint, entry, dir_fd, name) < 0))
		return -1;
	buf_put_u32(&fields, entry->flags);
	buf_put_u64(&fields, entry->stamp_after);
	buf_put_u64(&fields, entry->stamp_before);
	buf_put_u32(&fields, entry->mode);
	buf_put_u64(&fields, entry->modified_ns);
	buf_put_u64(&fields, entry->data_bytes);
	buf_put_u32(&fields, (uint32_t)names_bytes);
	buf_put_string(&fields, entry->root);
	buf_put_string(&fields, entry->path);
	return write_out(checkpoint->fd, &fields, entry->offset);
}

struct checkpoint_entry *checkpoint_save(struct checkpoint *checkpoint, const char *root,
					 const char *path, int dir_fd, const char *name)
{
	struct checkpoint_entry entry = {.root = root, .path = path}, *saved = NULL;
	bool was_full = checkpoint->is_full;

	checkpoint->is_full = checkpoint->count >= CHECKPOINT_MAX_PATHS ||
			      checkpoint->names_bytes >= MAX_ALL_NAMES_BYTES;
	if ((!checkpoint->size_bytes || checkpoint->is_full != was_full) &&
	    write_header(checkpoint) < 0)
		return NULL;
	errno = E2BIG;
	if (checkpoint->is_full)
		return NULL;
	if (write_entry(checkpoint, &entry, dir_fd, name) == 0)
		saved = remember(checkpoint, &entry);
	int cause = errno;

	/* What is left of a failed entry would be taken for a part of the next one. */
	if (!saved && ftruncate(checkpoint->fd, (off_t)checkpoint->size_bytes) == 0)
		errno = cause;
	return saved;
}
