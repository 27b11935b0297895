/*
 * /run is a tmpfs, so that no pid file outlives a boot. A container image expects to find there the
 * directories that it made for its services, with their owners.
 */
#include <dirent.h>
#include <fcntl.h>
#include <limits.h>
#include <string.h>
#include <sys/sendfile.h>
#include <sys/stat.h>

#include "init/init.h"

#define DIRECTORY_FLAGS (O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC)
#define MAX_DEPTH 16
/* The copy is made at every boot, and takes the guest's memory. */
#define MAX_ENTRIES 4096
#define MAX_BYTES (16 * MIB)

static size_t entries_left = MAX_ENTRIES;
static uint64_t bytes_left = MAX_BYTES;

static int copy_file(int from_dir_fd, int to_dir_fd, const char *name, uint64_t size_bytes)
{
	if (size_bytes > bytes_left)
		return -1;
	AUTO_CLOSE int from_fd = openat(from_dir_fd, name, O_RDONLY | O_CLOEXEC);
	AUTO_CLOSE int to_fd = openat(to_dir_fd, name, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);

	bytes_left -= size_bytes;
	return sendfile(to_fd, from_fd, NULL, size_bytes) < 0 ? -1 : 0;
}

static int copy_link(int from_dir_fd, int to_dir_fd, const char *name)
{
	char target[PATH_MAX] = "";

	if (readlinkat(from_dir_fd, name, target, sizeof(target) - 1) < 0)
		return -1;
	return symlinkat(target, to_dir_fd, name);
}

static void copy_directory(int from_fd, int to_fd, unsigned depth);

/* NOLINTBEGIN(misc-no-recursion): up to MAX_DEPTH */
static void copy_entry(int from_fd, int to_fd, const char *name, unsigned depth)
{
	struct stat info;

	if (fstatat(from_fd, name, &info, AT_SYMLINK_NOFOLLOW) < 0)
		return;
	int made = S_ISDIR(info.st_mode)   ? mkdirat(to_fd, name, 0700)
		   : S_ISREG(info.st_mode) ? copy_file(from_fd, to_fd, name, (uint64_t)info.st_size)
		   : S_ISLNK(info.st_mode) ? copy_link(from_fd, to_fd, name)
					   : mknodat(to_fd, name, info.st_mode, info.st_rdev);

	if (made < 0)
		return;
	fchownat(to_fd, name, info.st_uid, info.st_gid, AT_SYMLINK_NOFOLLOW);
	if (!S_ISLNK(info.st_mode))
		fchmodat(to_fd, name, info.st_mode & 07777, 0);
	if (!S_ISDIR(info.st_mode) || depth == MAX_DEPTH)
		return;
	AUTO_CLOSE int below_fd = openat(to_fd, name, DIRECTORY_FLAGS);

	copy_directory(openat(from_fd, name, DIRECTORY_FLAGS), below_fd, depth + 1);
}

/* Closes from_fd. */
static void copy_directory(int from_fd, int to_fd, unsigned depth)
{
	DIR *dir = fdopendir(from_fd);
	const struct dirent *entry;

	while (dir && entries_left && (entry = readdir(dir))) {
		if (!strcmp(entry->d_name, ".") || !strcmp(entry->d_name, ".."))
			continue;
		entries_left--;
		copy_entry(from_fd, to_fd, entry->d_name, depth);
	}
	if (dir)
		closedir(dir);
}
/* NOLINTEND(misc-no-recursion) */

void run_dir_fill(int image_fd)
{
	AUTO_CLOSE int run_fd = open("/run", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	struct stat info;

	/* Some images give /run itself to their user, or to everyone. */
	if (fstat(image_fd, &info) < 0 || fchown(run_fd, info.st_uid, info.st_gid) < 0 ||
	    fchmod(run_fd, info.st_mode & 07777) < 0)
		return;
	copy_directory(fcntl(image_fd, F_DUPFD_CLOEXEC, 0), run_fd, 1);
}
