/* Opens, lists, measures and deletes what lies beneath a directory. */
#include "common/dir.h"

#include <dirent.h>
#include <fcntl.h>
#include <linux/openat2.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>

int dir_open_beneath(int dir_fd, const char *path, int flags, mode_t mode)
{
	struct open_how how = {
		.flags = (unsigned)(flags | O_CLOEXEC),
		.mode = mode,
		.resolve = RESOLVE_BENEATH | RESOLVE_NO_SYMLINKS,
	};

	return (int)syscall(SYS_openat2, dir_fd, *path ? path : ".", &how, sizeof(how));
}

int dir_open_parent(int dir_fd, const char *path, const char **name)
{
	const char *slash = strrchr(path, '/');
	AUTO_FREE char *parent = strndup(path, slash ? (size_t)(slash - path) : 0);

	*name = slash ? slash + 1 : *path ? path : ".";
	if (!strcmp(*name, "..")) {
		errno = EXDEV;
		return -1;
	}
	return parent ? dir_open_beneath(dir_fd, parent, O_PATH | O_DIRECTORY, 0) : -1;
}

int dir_make_beneath(int dir_fd, const char *path, mode_t mode)
{
	AUTO_FREE char *copy = strdup(path);
	AUTO_CLOSE int fd = copy ? dir_open_beneath(dir_fd, "", O_PATH | O_DIRECTORY, 0) : -1;

	for (char *rest = copy, *name; fd >= 0 && (name = strsep(&rest, "/"));) {
		AUTO_CLOSE int parent_fd = take_fd(&fd);

		if (!*name || mkdirat(parent_fd, name, mode) == 0 || errno == EEXIST)
			fd = dir_open_beneath(parent_fd, name, O_PATH | O_DIRECTORY, 0);
	}
	return take_fd(&fd);
}

int dir_each(int parent_fd, const char *name, dir_entry_fn *each, void *context)
{
	AUTO_CLOSE int fd =
		openat(parent_fd, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
	DIR *dir = fd < 0 ? NULL : fdopendir(fd);
	int result = 0;

	if (!dir)
		return -errno;
	take_fd(&fd);
	while (!result) {
		errno = 0;
		const struct dirent *entry = readdir(dir);

		if (!entry) {
			result = -errno;
			break;
		}
		if (strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0)
			result = each(context, dirfd(dir), entry->d_name);
	}
	closedir(dir);
	return result;
}

/* One that fails does not keep the others. Its directory then fails too. */
static int delete_entry(void *context, int dir_fd, const char *name)
{
	(void)context;
	dir_delete(dir_fd, name);
	return 0;
}

int dir_delete(int parent_fd, const char *name)
{
	if (unlinkat(parent_fd, name, 0) == 0)
		return 0;
	if (errno != EISDIR)
		return -1;
	if (fchmodat(parent_fd, name, S_IRWXU, 0) == 0 || errno == EPERM)
		dir_each(parent_fd, name, delete_entry, NULL);
	return unlinkat(parent_fd, name, AT_REMOVEDIR);
}

struct tally {
	bool unshared;
	uint64_t size_bytes;
};

static int count_entry(void *context, int dir_fd, const char *name)
{
	struct tally *tally = context;
	struct stat st;

	if (fstatat(dir_fd, name, &st, AT_SYMLINK_NOFOLLOW) < 0)
		return 0;
	if (S_ISDIR(st.st_mode))
		dir_each(dir_fd, name, count_entry, tally);
	else if (!tally->unshared || st.st_nlink == 1)
		tally->size_bytes += (uint64_t)st.st_blocks * 512;
	return 0;
}

uint64_t dir_stored_bytes(int parent_fd, const char *name, bool unshared)
{
	struct tally tally = {.unshared = unshared};

	count_entry(&tally, parent_fd, name);
	return tally.size_bytes;
}
