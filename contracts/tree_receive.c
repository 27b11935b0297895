/* Makes a tree from frames. Every name is one component, made relative to an open directory. */
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/sendfile.h>
#include <sys/vfs.h>

#include "contracts/tree.h"

#define DIRECTORY_FLAGS (O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC)

struct attributes {
	mode_t mode;
	struct timespec modified;
	bool keeps_owner;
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
	bool is_named; /* the caller gave that name, rather than a directory to copy into */
	bool must_be_directory;
};

static struct attributes attributes_of(const struct tree_entry *entry)
{
	return (struct attributes){entry->mode, entry->modified, false};
}

static int set_attributes(const struct tree_copy *copy, int fd, struct attributes attributes)
{
	if (copy->owner != (uid_t)-1 && !attributes.keeps_owner &&
	    fchown(fd, copy->owner, copy->group) < 0)
		return -1;
	if (fchmod(fd, attributes.mode) < 0)
		return -1;
	return futimens(fd, (struct timespec[]){{0, UTIME_NOW}, attributes.modified});
}

/* `path` is "/a/b" from the root of the copy, and is walked without following a link. */
static int make_hard_link(const struct receiver *receiver, const char *path, const char *new_name)
{
	AUTO_CLOSE int dir_fd = fcntl(receiver->levels[1].fd, F_DUPFD_CLOEXEC, 0);
	char name[NAME_MAX + 1];

	for (;;) {
		size_t length = *path == '/' ? strcspn(++path, "/") : 0;

		errno = EPROTO;
		if (!tree_take_name(name, path, length))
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

static int make_symlink(const struct tree_copy *copy, int dir_fd, const struct tree_entry *entry,
			const char *name)
{
	if (symlinkat(entry->target, dir_fd, name) < 0 ||
	    (copy->owner != (uid_t)-1 &&
	     fchownat(dir_fd, name, copy->owner, copy->group, AT_SYMLINK_NOFOLLOW) < 0))
		return -1;
	return utimensat(dir_fd, name, (struct timespec[]){{0, UTIME_NOW}, entry->modified},
			 AT_SYMLINK_NOFOLLOW);
}

/* Where it can be, the file is nameless until it is whole, so an interrupt leaves nothing behind.
 */
static int make_file(struct tree_copy *copy, int dir_fd, const struct tree_entry *entry,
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
	if (fd >= 0 && tree_receive_contents(copy, fd, entry->name, err) < 0)
		return -1;
	if (fd >= 0 && set_attributes(copy, fd, attributes_of(entry)) < 0)
		return error_sys(err, "cannot set the mode and time of %s", entry->name);
	if (fd < 0 || (nameless && linkat(AT_FDCWD, self, dir_fd, name, AT_SYMLINK_FOLLOW) < 0))
		return error_sys(err, "cannot create %s", entry->name);
	return 0;
}

static bool is_special(mode_t mode)
{
	return !S_ISREG(mode) && !S_ISDIR(mode) && !S_ISLNK(mode);
}

/* A file that another is mounted on, such as /etc/hosts, cannot be replaced. Sets errno. */
static int copy_over(int dir_fd, const char *from, const char *to)
{
	AUTO_CLOSE int from_fd = openat(dir_fd, from, O_RDONLY | O_NOFOLLOW | O_CLOEXEC);
	AUTO_CLOSE int to_fd =
		from_fd < 0 ? -1 : openat(dir_fd, to, O_WRONLY | O_TRUNC | O_NOFOLLOW | O_CLOEXEC);
	ssize_t done = to_fd < 0 ? -1 : 1;

	while (done > 0)
		done = sendfile(to_fd, from_fd, NULL, GIB);
	return (int)done;
}

/* Made under a passing name, so that what it replaces stays whole until it is complete. */
static int receive_leaf(struct receiver *receiver, const struct tree_entry *entry,
			struct error *err)
{
	int dir_fd = receiver->levels[receiver->depth].fd, result;
	bool has_moved = false;
	char passing[32];
	struct stat old;

	if (fstatat(dir_fd, entry->name, &old, AT_SYMLINK_NOFOLLOW) == 0 && is_special(old.st_mode))
		return error_set(
			err, EEXIST,
			"%s is a device, a pipe or a socket, and is not replaced; to write to it, name it as the destination",
			entry->name);
	snprintf(passing, sizeof(passing), ".tinyvm-%" PRIx64, now_ns() ^ (uint64_t)gettid() << 40);
	if (entry->type == TREE_FILE)
		result = make_file(receiver->copy, dir_fd, entry, passing, err);
	else if (entry->type == TREE_SYMLINK)
		result = make_symlink(receiver->copy, dir_fd, entry, passing);
	else
		result = make_hard_link(receiver, entry->target, passing);
	if (result < 0 && entry->type != TREE_FILE)
		error_sys(err, "cannot create %s", entry->name);
	if (result >= 0 && !(has_moved = renameat(dir_fd, passing, dir_fd, entry->name) == 0) &&
	    (errno != EBUSY || copy_over(dir_fd, passing, entry->name) < 0))
		result = error_sys(err, "cannot replace %s", entry->name);
	/* Renaming one name of a file onto another leaves both. */
	if (!has_moved || entry->type == TREE_HARD_LINK)
		unlinkat(dir_fd, passing, 0);
	return result < 0 ? -1 : 0;
}

/* Whether the caller has named a file that cp(1) would write to, and that replacing would harm. */
static bool must_write_through(const struct receiver *receiver)
{
	int dir_fd = receiver->levels[0].fd;
	struct stat old, dir;

	if (!receiver->is_named || fstat(dir_fd, &dir) < 0 ||
	    fstatat(dir_fd, receiver->root_name, &old, AT_SYMLINK_NOFOLLOW) < 0)
		return false;
	if (!S_ISREG(old.st_mode))
		return true;
	/* A kernel's file systems have no blocks, and files in them cannot be made. */
	struct statfs fs;
	bool is_kernels = fstatfs(dir_fd, &fs) == 0 && !fs.f_blocks;

	return old.st_dev != dir.st_dev || is_kernels || faccessat(dir_fd, ".", W_OK, 0) < 0;
}

/* The file keeps its own mode and owner, as under cp(1). */
static int write_through(struct receiver *receiver, const char *name, struct error *err)
{
	AUTO_CLOSE int fd =
		openat(receiver->levels[0].fd, name, O_WRONLY | O_TRUNC | O_NOCTTY | O_CLOEXEC);

	if (fd < 0 && errno == ENOENT)
		return error_set(err, ENOENT, "it is a link that leads nowhere; remove it first");
	if (fd < 0)
		return error_sys(err, "cannot write %s", name);
	if (tree_receive_contents(receiver->copy, fd, name, err) < 0)
		return -1;
	return close(take_fd(&fd)) < 0 ? error_sys(err, "cannot write %s", name) : 0;
}

static int enter(struct receiver *receiver, const struct tree_entry *entry, struct error *err)
{
	int dir_fd = receiver->levels[receiver->depth].fd;
	struct attributes attributes = attributes_of(entry);
	struct stat info;

	if (receiver->depth == TREE_MAX_DEPTH)
		return tree_garbled(err, "a tree that is too deep");
	bool is_new = mkdirat(dir_fd, entry->name, 0700) == 0;

	if (!is_new && errno != EEXIST)
		return error_sys(err, "cannot create %s", entry->name);
	AUTO_CLOSE int fd = openat(dir_fd, entry->name, DIRECTORY_FLAGS);

	if (fd < 0 || fstat(fd, &info) < 0)
		return error_sys(err, "cannot copy a directory over %s", entry->name);
	/* An earlier copy may have left it read-only. Leaving it sets its mode anew. */
	if (strcmp(entry->name, ".") != 0 && !(info.st_mode & S_IWUSR))
		fchmod(fd, (info.st_mode & 07777) | S_IWUSR);
	if (entry->is_implied && !is_new)
		attributes = (struct attributes){info.st_mode & 07777, info.st_mtim, true};
	receiver->levels[++receiver->depth].fd = take_fd(&fd);
	receiver->levels[receiver->depth].attributes = attributes;
	return 0;
}

static int leave(struct receiver *receiver, struct error *err)
{
	size_t depth = receiver->depth--;
	AUTO_CLOSE int fd = receiver->levels[depth].fd;

	/* The user's own directory, given only for its contents, keeps its attributes. */
	if (depth == 1 && !strcmp(receiver->root_name, "."))
		return 0;
	if (set_attributes(receiver->copy, fd, receiver->levels[depth].attributes) < 0)
		return error_sys(err, "cannot set the mode and time of a directory");
	return 0;
}

static int receive_entry(struct receiver *receiver, struct error *err)
{
	bool is_root = !receiver->depth;
	struct tree_entry entry;

	if (tree_next_entry(receiver->copy, is_root, &entry, err) < 0)
		return -1;
	if (is_root)
		memcpy(entry.name, receiver->root_name, sizeof(entry.name));
	if (entry.type == TREE_LEAVE)
		return leave(receiver, err);
	if (entry.type == TREE_DIRECTORY)
		return enter(receiver, &entry, err);
	if (is_root && receiver->must_be_directory)
		return error_set(err, ENOTDIR, "there is no such directory; create it first");
	return is_root && must_write_through(receiver) ? write_through(receiver, entry.name, err)
						       : receive_leaf(receiver, &entry, err);
}

static int open_destination(struct receiver *receiver, const char *path, const char *source_path)
{
	int fd = open(path, O_PATH | O_DIRECTORY | O_CLOEXEC);
	size_t length;
	const char *name = tree_last_name(fd >= 0 ? source_path : path, &length);

	if (!tree_take_name(receiver->root_name, name, length)) {
		memcpy(receiver->root_name, ".", 2);
		return fd;
	}
	if (fd >= 0)
		return fd;
	AUTO_FREE char *parent = name == path ? strdup(".") : strndup(path, (size_t)(name - path));

	receiver->is_named = true;
	receiver->must_be_directory = name[length] == '/';
	return parent ? open(parent, O_PATH | O_DIRECTORY | O_CLOEXEC) : -1;
}

int tree_receive(struct tree_copy *copy, const char *path, const char *source_path,
		 struct error *err)
{
	struct receiver receiver = {.copy = copy};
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
	return tree_receive_end(copy, err);
}
