/* Keeps one private copy of each image that named sandboxes start from. */
#include "sandbox/images/base_copies.h"

#include <dirent.h>
#include <fcntl.h>
#include <linux/fs.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/ioctl.h>
#include <sys/stat.h>

#include "common/io.h"
#include "sandbox/images/image_store.h"

#define CHUNK_BYTES (256 * KIB)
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

/* A block device counts as full. */
static uint64_t data_bytes(int fd)
{
	struct stat info;

	if (fstat(fd, &info) == 0 && S_ISREG(info.st_mode))
		return (uint64_t)info.st_blocks * S_BLKSIZE;
	return (uint64_t)MAX(lseek(fd, 0, SEEK_END), 0);
}

/* Sets errno. */
static bool may_go_on(base_progress_fn *progress, uint64_t done_bytes, uint64_t total_bytes)
{
	bool goes_on = !progress || progress(MIN(done_bytes, total_bytes), total_bytes);

	errno = ECANCELED;
	return goes_on;
}

static int copy_sparse(int from_fd, int to_fd, base_progress_fn *progress)
{
	uint64_t done_bytes = 0, total_bytes = data_bytes(from_fd);
	off_t size = lseek(from_fd, 0, SEEK_END);
	AUTO_FREE char *chunk = malloc(CHUNK_BYTES);

	if (ioctl(to_fd, FICLONE, from_fd) == 0)
		return 0;
	if (!chunk || size < 0 || ftruncate(to_fd, size) < 0)
		return -1;
	for (off_t at = 0; at < size;) {
		off_t data = lseek(from_fd, at, SEEK_DATA);

		if (data < 0 && errno == ENXIO)
			break;
		at = MAX(at, data);
		size_t step = MIN((size_t)(size - at), CHUNK_BYTES);

		if (!may_go_on(progress, done_bytes, total_bytes) ||
		    io_pread_all(from_fd, chunk, step, (uint64_t)at) < 0 ||
		    ((chunk[0] || memcmp(chunk, chunk + 1, step - 1) != 0) &&
		     io_pwrite_all(to_fd, chunk, step, (uint64_t)at) < 0))
			return -1;
		at += (off_t)step;
		done_bytes += step;
	}
	return 0;
}

int base_copy_sparse(int from_fd, int to_fd)
{
	return copy_sparse(from_fd, to_fd, NULL);
}

/* Sandboxes that start together wait for the first one's copy rather than each making one. */
static int take_turn(int bases_fd, int image_fd, base_progress_fn *progress)
{
	while (flock(bases_fd, LOCK_EX | LOCK_NB) < 0) {
		if (errno != EWOULDBLOCK || !may_go_on(progress, 0, data_bytes(image_fd)))
			return -1;
		nanosleep(&(struct timespec){.tv_nsec = RETRY_NS}, NULL);
	}
	return 0;
}

static int copy_base(int image_fd, const char *identity, int dir_fd, base_progress_fn *progress,
		     struct error *err)
{
	AUTO_CLOSE int fd =
		openat(dir_fd, STORE_BASE, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0400);
	char after[IDENTITY_BYTES];

	if (fd < 0 || copy_sparse(image_fd, fd, progress) < 0 || fsync(fd) < 0 ||
	    identify(image_fd, after) < 0)
		return error_sys(err, "cannot keep a copy of the image");
	if (strcmp(identity, after) != 0)
		return error_set(err, EAGAIN,
				 "the image changed while it was being copied; try again");
	return 0;
}

int base_link(const struct store *store, int image_fd, int dir_fd, base_progress_fn *progress,
	      struct error *err)
{
	if (image_store_link(store, image_fd, dir_fd))
		return 0;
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

int base_adopt(int fd, int dir_fd, const char *file, struct error *err)
{
	char path[48];

	snprintf(path, sizeof(path), "/proc/thread-self/fd/%d", fd);
	if (linkat(AT_FDCWD, path, dir_fd, file, AT_SYMLINK_FOLLOW) == 0)
		return 0;
	AUTO_CLOSE int copy_fd =
		openat(dir_fd, file, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0400);

	if (copy_fd < 0 || base_copy_sparse(fd, copy_fd) < 0 || fsync(copy_fd) < 0)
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
