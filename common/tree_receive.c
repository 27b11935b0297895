/* Makes a tree from frames. Every name is one component, made relative to an open directory. */
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>

#include "common/io.h"
#include "common/tree.h"

#define DIRECTORY_FLAGS (O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC)

struct attributes {
	mode_t mode;
	struct timespec times[2];
};

struct entry {
	uint16_t type;
	char name[NAME_MAX + 1];
	struct attributes attributes;
	const char *target;
};

struct receiver {
	struct tree_copy *copy;
	size_t depth;
	/* Level 0 holds the root entry, and level 1 is the root itself. */
	struct {
		int fd;
		struct attributes attributes;
	} levels[TREE_MAX_DEPTH + 1];
	char root_name[NAME_MAX + 1];
	bool must_be_directory;
};

int tree_next_frame(struct tree_copy *copy, struct frame *frame, struct error *err)
{
	uint64_t deadline_ns = copy->idle_ns ? now_ns() + copy->idle_ns : 0;

	if (frame_receive(copy->fd, copy->in, FRAME_MAX_BYTES, deadline_ns, frame, err) < 0)
		return -1;
	if (frame->type != AGENT_ERROR)
		return 0;
	agent_take_error(&frame->payload, EREMOTEIO, err);
	copy->peer_failed = true;
	return -1;
}

static int garbled(struct error *err, const char *what)
{
	return error_set(err, EPROTO, "the other side sent %s", what);
}

/* Copies the first `length` bytes of text, if they are a name that stays in its directory. */
static bool take_name(char name[NAME_MAX + 1], const char *text, size_t length)
{
	if (!length || length > NAME_MAX || memchr(text, '/', length))
		return false;
	memcpy(name, text, length);
	name[length] = '\0';
	return strcmp(name, ".") != 0 && strcmp(name, "..") != 0;
}

static int parse_entry(const struct receiver *receiver, struct frame *frame, struct entry *entry,
		       struct error *err)
{
	const char *name = reader_string(&frame->payload);
	mode_t mode = reader_u32(&frame->payload) & (receiver->copy->keep_setuid ? 07777 : 01777);
	time_t seconds = (time_t)reader_u64(&frame->payload);
	long nanoseconds = (long)(reader_u32(&frame->payload) % NS_PER_S);

	*entry = (struct entry){frame->type, .target = reader_string(&frame->payload),
				.attributes = {mode, {{0, UTIME_NOW}, {seconds, nanoseconds}}}};
	if (frame->payload.failed)
		return garbled(err, "an entry that is cut short");
	if (receiver->depth)
		return take_name(entry->name, name, strlen(name))
			       ? 0
			       : garbled(err, "a name that would leave the destination");
	/* A link here would redirect the next copy to the same destination. */
	if (frame->type != TREE_FILE && frame->type != TREE_DIRECTORY)
		return garbled(err, "a link in place of the file that was asked for");
	if (frame->type == TREE_FILE && receiver->must_be_directory)
		return error_set(err, ENOTDIR, "there is no such directory; create it first");
	memcpy(entry->name, receiver->root_name, sizeof(entry->name));
	return 0;
}

static int set_attributes(const struct tree_copy *copy, int fd, const struct attributes *attributes)
{
	if (copy->owner != (uid_t)-1 && fchown(fd, copy->owner, copy->group) < 0)
		return -1;
	return fchmod(fd, attributes->mode) < 0 ? -1 : futimens(fd, attributes->times);
}

static int receive_contents(struct tree_copy *copy, int fd, const struct entry *entry,
			    struct error *err)
{
	struct frame frame;

	do {
		if (tree_next_frame(copy, &frame, err) < 0)
			return -1;
		if (frame.type != TREE_DATA)
			return garbled(err, "a file without its end");
		if (io_write_all(fd, frame.payload.data, frame.payload.size_bytes) < 0)
			return error_sys(err, "cannot write %s", entry->name);
		copy->bytes += frame.payload.size_bytes;
		if (copy->progress)
			copy->progress(copy);
	} while (frame.payload.size_bytes);
	if (set_attributes(copy, fd, &entry->attributes) < 0)
		return error_sys(err, "cannot set the mode and time of %s", entry->name);
	return 0;
}

/* `path` is "/a/b" from the root of the copy, and is walked without following a link. */
static int make_hard_link(const struct receiver *receiver, const char *path, const char *new_name)
{
	AUTO_CLOSE int dir_fd = fcntl(receiver->levels[1].fd, F_DUPFD_CLOEXEC, 0);
	char name[NAME_MAX + 1];

	for (;;) {
		size_t length = *path == '/' ? strcspn(++path, "/") : 0;

		errno = EPROTO;
		if (!take_name(name, path, length))
			return -1;
		path += length;
		if (!*path)
			return linkat(dir_fd, name, receiver->levels[receiver->depth].fd, new_name,
				      0);
		int next_fd = openat(dir_fd, name, DIRECTORY_FLAGS);

		close_fd(&dir_fd);
		if ((dir_fd = next_fd) < 0)
			return -1;
	}
}

static int make_symlink(const struct tree_copy *copy, int dir_fd, const struct entry *entry,
			const char *name)
{
	if (symlinkat(entry->target, dir_fd, name) < 0 ||
	    (copy->owner != (uid_t)-1 &&
	     fchownat(dir_fd, name, copy->owner, copy->group, AT_SYMLINK_NOFOLLOW) < 0))
		return -1;
	return utimensat(dir_fd, name, entry->attributes.times, AT_SYMLINK_NOFOLLOW);
}

/* Where it can be, the file is nameless until it is whole, so an interrupt leaves nothing behind.
 */
static int make_file(struct tree_copy *copy, int dir_fd, const struct entry *entry,
		     const char *name, struct error *err)
{
	AUTO_CLOSE int fd = openat(dir_fd, ".", O_TMPFILE | O_WRONLY | O_CLOEXEC, 0600);
	char self[48];

	snprintf(self, sizeof(self), "/proc/thread-self/fd/%d", fd);
	bool nameless = fd >= 0 && access(self, F_OK) == 0;

	if (!nameless) {
		close_fd(&fd);
		fd = openat(dir_fd, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
	}
	if (fd >= 0 && receive_contents(copy, fd, entry, err) < 0)
		return -1;
	if (fd < 0 || (nameless && linkat(AT_FDCWD, self, dir_fd, name, AT_SYMLINK_FOLLOW) < 0))
		return error_sys(err, "cannot create %s", entry->name);
	return 0;
}

/* Made under a passing name, so that what it replaces stays whole until it is complete. */
static int receive_leaf(struct receiver *receiver, const struct entry *entry, struct error *err)
{
	int dir_fd = receiver->levels[receiver->depth].fd, result;
	char passing[32];

	snprintf(passing, sizeof(passing), ".tinyvm-%" PRIx64, now_ns() ^ (uint64_t)gettid() << 40);
	if (entry->type == TREE_FILE)
		result = make_file(receiver->copy, dir_fd, entry, passing, err);
	else if (entry->type == TREE_SYMLINK)
		result = make_symlink(receiver->copy, dir_fd, entry, passing);
	else
		result = make_hard_link(receiver, entry->target, passing);
	if (result < 0 && entry->type != TREE_FILE)
		error_sys(err, "cannot create %s", entry->name);
	if (result >= 0 && renameat(dir_fd, passing, dir_fd, entry->name) < 0)
		result = error_sys(err, "cannot replace %s", entry->name);
	/* Renaming one name of a file onto another leaves both. */
	if (result < 0 || entry->type == TREE_HARD_LINK)
		unlinkat(dir_fd, passing, 0);
	return result < 0 ? -1 : 0;
}

static int enter(struct receiver *receiver, const struct entry *entry, struct error *err)
{
	int dir_fd = receiver->levels[receiver->depth].fd;
	struct stat info;

	if (receiver->depth == TREE_MAX_DEPTH)
		return garbled(err, "a tree that is too deep");
	if (mkdirat(dir_fd, entry->name, 0700) < 0 && errno != EEXIST)
		return error_sys(err, "cannot create %s", entry->name);
	int fd = openat(dir_fd, entry->name, DIRECTORY_FLAGS);

	if (fd < 0)
		return error_sys(err, "cannot copy a directory over %s", entry->name);
	/* An earlier copy may have left it read-only. Leaving it sets its mode anew. */
	if (strcmp(entry->name, ".") != 0 && fstat(fd, &info) == 0 && !(info.st_mode & S_IWUSR))
		fchmod(fd, (info.st_mode & 07777) | S_IWUSR);
	receiver->levels[++receiver->depth].fd = fd;
	receiver->levels[receiver->depth].attributes = entry->attributes;
	return 0;
}

static int leave(struct receiver *receiver, struct error *err)
{
	size_t depth = receiver->depth--;
	AUTO_CLOSE int fd = receiver->levels[depth].fd;

	/* The user's own directory, given only for its contents, keeps its attributes. */
	if (depth == 1 && !strcmp(receiver->root_name, "."))
		return 0;
	if (set_attributes(receiver->copy, fd, &receiver->levels[depth].attributes) < 0)
		return error_sys(err, "cannot set the mode and time of a directory");
	return 0;
}

static int receive_entry(struct receiver *receiver, struct error *err)
{
	struct frame frame;
	struct entry entry;

	if (tree_next_frame(receiver->copy, &frame, err) < 0)
		return -1;
	if (frame.type == TREE_LEAVE && receiver->depth)
		return leave(receiver, err);
	if (frame.type != TREE_FILE && frame.type != TREE_DIRECTORY && frame.type != TREE_SYMLINK &&
	    frame.type != TREE_HARD_LINK)
		return garbled(err, "a frame that is not part of a tree");
	if (parse_entry(receiver, &frame, &entry, err) < 0)
		return -1;
	receiver->copy->entries++;
	return frame.type == TREE_DIRECTORY ? enter(receiver, &entry, err)
					    : receive_leaf(receiver, &entry, err);
}

/* Where the last name of a path starts, and its length without trailing slashes. */
static const char *last_name(const char *path, size_t *length)
{
	size_t end = strlen(path), start;

	while (end && path[end - 1] == '/')
		end--;
	for (start = end; start && path[start - 1] != '/';)
		start--;
	*length = end - start;
	return path + start;
}

static int open_destination(struct receiver *receiver, const char *path, const char *source_path)
{
	int fd = open(path, O_PATH | O_DIRECTORY | O_CLOEXEC);
	size_t length;
	const char *name = last_name(fd >= 0 ? source_path : path, &length);

	if (!take_name(receiver->root_name, name, length)) {
		memcpy(receiver->root_name, ".", 2);
		return fd;
	}
	if (fd >= 0)
		return fd;
	AUTO_FREE char *parent = name == path ? strdup(".") : strndup(path, (size_t)(name - path));

	receiver->must_be_directory = name[length] == '/';
	return parent ? open(parent, O_PATH | O_DIRECTORY | O_CLOEXEC) : -1;
}

int tree_receive(struct tree_copy *copy, const char *path, const char *source_path,
		 struct error *err)
{
	struct receiver receiver = {.copy = copy};
	struct frame frame;
	int result;

	receiver.levels[0].fd = open_destination(&receiver, path, source_path);
	if (receiver.levels[0].fd < 0)
		return error_sys(err, "cannot copy to %s", path);
	do
		result = receive_entry(&receiver, err);
	while (!result && receiver.depth);
	for (size_t i = 0; i <= receiver.depth; i++)
		close(receiver.levels[i].fd);
	if (result < 0)
		return copy->peer_failed ? -1 : error_prefix(err, "%s", path);
	if (tree_next_frame(copy, &frame, err) < 0)
		return -1;
	copy->skipped = reader_u32(&frame.payload);
	return frame.type == TREE_END ? 0 : garbled(err, "more than was asked for");
}
