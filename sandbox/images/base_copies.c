/* Keeps one private copy of each image that named sandboxes start from. */
#include "sandbox/images/base_copies.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>

#include "sandbox/images/base_fill.h"
#include "sandbox/images/image_store.h"

#define IDENTITY_BYTES 128
#define RETRY_NS (10 * NS_PER_MS)

/* Any write to the file, or a new file in its place, changes this. */
static int identify(int fd, char identity[IDENTITY_BYTES])
{
	struct stat info;

	if (fstat(fd, &info) < 0)
		return -1;
	/* A block device's times say nothing of its contents, so its copies are not shared. */
	snprintf(identity, IDENTITY_BYTES, "%jx-%jx-%jx-%jx.%lx", (uintmax_t)info.st_dev,
		 (uintmax_t)info.st_ino,
		 S_ISREG(info.st_mode) ? (uintmax_t)info.st_size : (uintmax_t)getpid(),
		 (uintmax_t)info.st_ctim.tv_sec, info.st_ctim.tv_nsec);
	return 0;
}

/* Sandboxes that start together wait for the first one's copy rather than each making one. */
static int take_turn(int bases_fd, int image_fd, copy_progress_fn *progress)
{
	while (flock(bases_fd, LOCK_EX | LOCK_NB) < 0) {
		if (errno != EWOULDBLOCK || !copy_may_go_on(progress, 0, copy_data_bytes(image_fd)))
			return -1;
		nanosleep(&(struct timespec){.tv_nsec = RETRY_NS}, NULL);
	}
	return 0;
}

static int copy_base(int image_fd, const char *identity, int dir_fd, copy_progress_fn *progress,
		     struct error *err)
{
	AUTO_CLOSE int fd =
		openat(dir_fd, STORE_BASE, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0400);
	char after[IDENTITY_BYTES];
	bool is_made = fd >= 0 && (copy_by_reflink(image_fd, fd) || base_defer(image_fd, fd) ||
				   copy_sparse(image_fd, fd, progress) == 0);

	if (!is_made || fsync(fd) < 0 || identify(image_fd, after) < 0)
		return error_sys(err, "cannot keep a copy of the image");
	if (strcmp(identity, after) != 0)
		return error_set(err, EAGAIN,
				 "the image changed while it was being copied; try again");
	return 0;
}

static int link_copy(const struct store *store, int image_fd, int dir_fd,
		     copy_progress_fn *progress, struct error *err)
{
	AUTO_CLOSE int bases_fd = store_open_area(store, STORE_BASES, err);
	char identity[IDENTITY_BYTES];

	if (bases_fd < 0)
		return -1;
	if (identify(image_fd, identity) < 0)
		return error_sys(err, "cannot keep a copy of the image");
	/* A copy that is there already is not held up by that of another image. */
	if (linkat(bases_fd, identity, dir_fd, STORE_BASE, 0) == 0)
		return 0;
	if (take_turn(bases_fd, image_fd, progress) < 0)
		return error_sys(err, "cannot keep a copy of the image");
	if (linkat(bases_fd, identity, dir_fd, STORE_BASE, 0) == 0)
		return 0;
	if (copy_base(image_fd, identity, dir_fd, progress, err) < 0)
		return -1;
	/* On a file system without hard links, each sandbox has its own copy. */
	if (linkat(dir_fd, STORE_BASE, bases_fd, identity, 0) < 0 && errno == ENOSPC)
		return error_sys(err, "cannot keep a copy of the image");
	return 0;
}

int base_link(const struct store *store, int image_fd, int dir_fd, copy_progress_fn *progress,
	      struct error *err)
{
	if (image_store_link(store, image_fd, dir_fd))
		return 0;
	if (link_copy(store, image_fd, dir_fd, progress, err) < 0)
		return -1;
	AUTO_CLOSE int base_fd = openat(dir_fd, STORE_BASE, O_RDONLY | O_CLOEXEC);

	if (base_fd < 0)
		return error_sys(err, "cannot keep a copy of the image");
	return base_fill_behind(base_fd, progress, err);
}

int base_adopt(int fd, int dir_fd, const char *file, struct error *err)
{
	char path[48];

	snprintf(path, sizeof(path), "/proc/thread-self/fd/%d", fd);
	if (linkat(AT_FDCWD, path, dir_fd, file, AT_SYMLINK_FOLLOW) == 0)
		return 0;
	if (base_fill(fd, NULL, err) < 0)
		return -1;
	AUTO_CLOSE int copy_fd =
		openat(dir_fd, file, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0400);

	if (copy_fd < 0 || copy_sparse(fd, copy_fd, NULL) < 0 || fsync(copy_fd) < 0)
		return error_sys(err, "cannot keep a copy of %s", file);
	return 0;
}

void base_collect(const struct store *store, struct record *removed)
{
	struct error ignored;
	DIR *dir = fdopendir(store_open_area(store, STORE_BASES, &ignored));
	const struct dirent *entry;
	char text[NAME_MAX + 32];
	struct stat info;

	/* No lock: a sandbox that links a copy just before it goes still has its own link. */
	while (dir && (entry = readdir(dir))) {
		if (fstatat(dirfd(dir), entry->d_name, &info, AT_SYMLINK_NOFOLLOW) < 0 ||
		    !S_ISREG(info.st_mode) || info.st_nlink > 1 ||
		    unlinkat(dirfd(dir), entry->d_name, 0) < 0)
			continue;
		snprintf(text, sizeof(text), STORE_BASES "/%s", entry->d_name);
		if (removed)
			record_add(removed, RECORD_ITEM, "removed", text);
	}
	if (dir)
		closedir(dir);
}
