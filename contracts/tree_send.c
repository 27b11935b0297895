/* Walks a tree and sends it. */
#include <dirent.h>
#include <fcntl.h>
#include <limits.h>
#include <search.h>
#include <string.h>

#include "common/io.h"
#include "contracts/tree.h"

/* A file with more than one name, and the first that we sent. */
struct linked_file {
	dev_t device;
	ino_t inode;
	char path[];
};

struct sender {
	struct tree_copy *copy;
	struct buf out;
	void *linked_files;
	char path[PATH_MAX]; /* of the current entry, from the root */
	size_t depth;
	struct {
		DIR *dir;
		size_t path_bytes;
	} levels[TREE_MAX_DEPTH];
};

static int flush(struct sender *sender, size_t keep_bytes, struct error *err)
{
	return tree_flush(sender->copy, &sender->out, keep_bytes, err);
}

static void put_entry(struct sender *sender, uint16_t type, const char *name,
		      const struct stat *info, const char *target)
{
	struct tree_entry entry = {type, .mode = info->st_mode, info->st_mtim, .target = target};

	if (sender->depth)
		tree_take_name(entry.name, name, strlen(name));
	tree_put_entry(&sender->out, &entry);
	sender->copy->entries++;
}

static int compare_files(const void *left, const void *right)
{
	const struct linked_file *a = left, *b = right;

	if (a->device != b->device)
		return a->device < b->device ? -1 : 1;
	return a->inode < b->inode ? -1 : a->inode > b->inode;
}

/* The name under which this file went before, or NULL. */
static const char *earlier_name(struct sender *sender, const struct stat *info)
{
	size_t path_bytes = strlen(sender->path) + 1;
	struct linked_file *file = info->st_nlink > 1 ? malloc(sizeof(*file) + path_bytes) : NULL;

	if (!file)
		return NULL;
	file->device = info->st_dev;
	file->inode = info->st_ino;
	memcpy(file->path, sender->path, path_bytes);
	struct linked_file **found = tsearch(file, &sender->linked_files, compare_files);

	if (found && *found == file)
		return NULL;
	free(file);
	return found ? (*found)->path : NULL;
}

static int send_contents(struct sender *sender, int fd, struct error *err)
{
	for (;;) {
		size_t begun = frame_begin(&sender->out, TREE_DATA);
		ssize_t got = buf_read(&sender->out, fd, FRAME_DATA_BYTES);

		if (got < 0) {
			sender->out.end = sender->out.start + begun;
			return error_sys(err, "cannot read it");
		}
		frame_end(&sender->out, begun);
		sender->copy->bytes += (uint64_t)got;
		if (flush(sender, FRAME_DATA_BYTES, err) < 0)
			return -1;
		if (!got)
			return 0;
	}
}

/* As cp(1) does, it reads to the end, and makes a plain file of that. */
static int send_stream(struct sender *sender, const char *path, struct error *err)
{
	AUTO_CLOSE int fd = open(path, O_RDONLY | O_NOCTTY | O_CLOEXEC);
	struct stat info = {.st_mode = 0644};

	if (fd < 0)
		return error_sys(err, "cannot open it");
	clock_gettime(CLOCK_REALTIME, &info.st_mtim);
	put_entry(sender, TREE_FILE, path, &info, "");
	return send_contents(sender, fd, err);
}

static int send_entry(struct sender *sender, int dir_fd, const char *name, struct error *err)
{
	char target[PATH_MAX] = "";
	struct stat info;

	if (fstatat(dir_fd, name, &info, sender->depth ? AT_SYMLINK_NOFOLLOW : 0) < 0)
		return error_sys(err, "cannot read it");
	if (S_ISLNK(info.st_mode)) {
		if (readlinkat(dir_fd, name, target, sizeof(target) - 1) < 0)
			return error_sys(err, "cannot read it");
		put_entry(sender, TREE_SYMLINK, name, &info, target);
		return 0;
	}
	if (!S_ISREG(info.st_mode) && !S_ISDIR(info.st_mode)) {
		if (!sender->depth && sender->copy->reads_streams)
			return send_stream(sender, name, err);
		sender->copy->skipped++;
		return sender->depth ? 0
				     : error_set(err, EINVAL, "it is not a file or a directory");
	}
	const char *earlier = S_ISREG(info.st_mode) ? earlier_name(sender, &info) : NULL;

	if (earlier) {
		put_entry(sender, TREE_HARD_LINK, name, &info, earlier);
		return 0;
	}
	AUTO_CLOSE int fd = openat(
		dir_fd, name, O_RDONLY | O_CLOEXEC | O_NONBLOCK | (sender->depth ? O_NOFOLLOW : 0));

	if (fd < 0)
		return error_sys(err, "cannot open it");
	put_entry(sender, S_ISDIR(info.st_mode) ? TREE_DIRECTORY : TREE_FILE, name, &info, "");
	if (!S_ISDIR(info.st_mode))
		return send_contents(sender, fd, err);
	if (sender->depth == TREE_MAX_DEPTH)
		return error_set(err, ELOOP, "it is more than %d directories deep", TREE_MAX_DEPTH);
	sender->levels[sender->depth].dir = fdopendir(fd);
	if (!sender->levels[sender->depth].dir)
		return error_sys(err, "cannot list it");
	take_fd(&fd);
	sender->levels[sender->depth++].path_bytes = strlen(sender->path);
	return 0;
}

/* Sends the next entry of the innermost directory, or leaves that directory. */
static int step(struct sender *sender, struct error *err)
{
	DIR *dir = sender->levels[sender->depth - 1].dir;
	size_t path_bytes = sender->levels[sender->depth - 1].path_bytes;

	sender->path[path_bytes] = '\0';
	errno = 0;
	const struct dirent *entry = readdir(dir);

	if (!entry && errno)
		return error_sys(err, "cannot list it");
	if (!entry) {
		closedir(dir);
		sender->depth--;
		frame_put(&sender->out, TREE_LEAVE, NULL, 0);
		return 0;
	}
	if (!strcmp(entry->d_name, ".") || !strcmp(entry->d_name, ".."))
		return 0;
	if (path_bytes + strlen(entry->d_name) + 2 > sizeof(sender->path))
		return error_set(err, ENAMETOOLONG, "a path beneath it is too long");
	sender->path[path_bytes] = '/';
	memcpy(sender->path + path_bytes + 1, entry->d_name, strlen(entry->d_name) + 1);
	if (sender->copy->leaves_out && sender->copy->leaves_out(sender->copy, sender->path))
		return 0;
	if (send_entry(sender, dirfd(dir), entry->d_name, err) < 0)
		return -1;
	return flush(sender, FRAME_DATA_BYTES, err);
}

int tree_send(struct tree_copy *copy, const char *path, struct error *err)
{
	struct sender sender = {.copy = copy};
	struct error ignored;
	int result = send_entry(&sender, AT_FDCWD, path, err);

	while (!result && sender.depth)
		result = step(&sender, err);
	if (!result) {
		frame_put_u32(&sender.out, TREE_END, (uint32_t)MIN(copy->skipped, UINT32_MAX));
		result = flush(&sender, 0, err);
	} else if (!copy->peer_failed && err->code != ETIMEDOUT && err->code != ECONNRESET) {
		error_prefix(err, "%s%s", path, sender.path);
		/* Whole frames only, so that whatever is sent next is understood. */
		flush(&sender, 0, &ignored);
	}
	while (sender.depth)
		closedir(sender.levels[--sender.depth].dir);
	tdestroy(sender.linked_files, free);
	buf_free(&sender.out);
	return result;
}
