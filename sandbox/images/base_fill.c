/* Makes, fills and waits for unfilled copies. */
#include "sandbox/images/base_fill.h"

#include <fcntl.h>
#include <limits.h>
#include <linux/magic.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/xattr.h>

#include "common/io.h"
#include "common/spawn.h"

/* A smaller image is copied before anyone would notice. */
#define MIN_DEFERRED_BYTES (64 * MIB)
/* At each end. It covers the superblock and the label. */
#define END_BYTES (256 * KIB)
#define STAMP_BYTES 96
#define RETRY_NS (10 * NS_PER_MS)
#define MIN_SAMPLE_NS (50 * NS_PER_MS)
/* What is left must take this many times less than the kernel holds a writer back. */
#define LEASE_MARGIN 3
/* The page cache makes any disk look fast at first. */
#define MAX_LEFT_BYTES (2 * GIB)

/* As the attribute holds it. */
struct source {
	char stamp[STAMP_BYTES];
	char path[PATH_MAX];
};

/* Not by its device or its change time, which a restart or a rename may alter. */
static void stamp_of(int fd, char stamp[STAMP_BYTES])
{
	struct stat info = {0};

	fstat(fd, &info);
	memset(stamp, 0, STAMP_BYTES);
	snprintf(stamp, STAMP_BYTES, "%ju %jd %jd.%09ld", (uintmax_t)info.st_ino,
		 (intmax_t)info.st_size, (intmax_t)info.st_mtim.tv_sec, info.st_mtim.tv_nsec);
}

static bool is_source(int fd, const struct source *source)
{
	char stamp[STAMP_BYTES];

	stamp_of(fd, stamp);
	return !memcmp(stamp, source->stamp, STAMP_BYTES);
}

static struct source source_of(int base_fd)
{
	struct source source = {0};

	fgetxattr(base_fd, BASE_SOURCE_ATTRIBUTE, &source, sizeof(source) - 1);
	return source;
}

static int open_source(const struct source *source)
{
	AUTO_CLOSE int fd = open(source->path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);

	return fd >= 0 && is_source(fd, source) ? take_fd(&fd) : -1;
}

/* It fails for another user's file, and while anyone has the file open for writing. */
static int open_with_lease(const struct source *source)
{
	AUTO_CLOSE int fd = open_source(source);

	signal(SIGIO, SIG_IGN);
	if (fd < 0 || fcntl(fd, F_SETLEASE, F_RDLCK) < 0 || !is_source(fd, source))
		return -1;
	return take_fd(&fd);
}

int base_lease_image(int base_fd)
{
	struct source source = source_of(base_fd);

	return open_with_lease(&source);
}

/* A lease holds back only this machine's writers. */
static bool is_local(int fd, uint64_t needed_bytes)
{
	struct statfs fs;

	if (fstatfs(fd, &fs) < 0 || fs.f_bavail * (uint64_t)fs.f_bsize < needed_bytes)
		return false;
	return fs.f_type == EXT4_SUPER_MAGIC || fs.f_type == XFS_SUPER_MAGIC ||
	       fs.f_type == BTRFS_SUPER_MAGIC || fs.f_type == F2FS_SUPER_MAGIC ||
	       fs.f_type == TMPFS_MAGIC;
}

static const char *path_of(int fd, char path[32])
{
	snprintf(path, 32, "/proc/thread-self/fd/%d", fd);
	return path;
}

static int copy_ends(int image_fd, int base_fd)
{
	off_t size = lseek(image_fd, 0, SEEK_END);

	if (ftruncate(base_fd, size) < 0 || copy_range(image_fd, base_fd, 0, END_BYTES, NULL) < 0)
		return -1;
	return copy_range(image_fd, base_fd, size - (off_t)END_BYTES, size, NULL);
}

bool base_defer(int image_fd, int base_fd)
{
	uint64_t data_bytes = copy_data_bytes(image_fd);
	struct source source = {0};
	char own[32];

	/* Twice the room, so that the guest's own writes do not take the copy's. */
	if (data_bytes < MIN_DEFERRED_BYTES || !is_local(image_fd, 0) ||
	    !is_local(base_fd, 2 * data_bytes) ||
	    readlink(path_of(image_fd, own), source.path, sizeof(source.path) - 1) < 0)
		return false;
	stamp_of(image_fd, source.stamp);
	AUTO_CLOSE int leased_fd = open_with_lease(&source);

	if (leased_fd >= 0 && fchmod(base_fd, 0600) == 0 &&
	    fsetxattr(base_fd, BASE_SOURCE_ATTRIBUTE, &source, STAMP_BYTES + strlen(source.path),
		      0) == 0 &&
	    copy_ends(leased_fd, base_fd) == 0)
		return true;
	fremovexattr(base_fd, BASE_SOURCE_ATTRIBUTE);
	fchmod(base_fd, 0400);
	return false;
}

bool base_is_unfilled(int base_fd)
{
	return fgetxattr(base_fd, BASE_SOURCE_ATTRIBUTE, NULL, 0) > 0;
}

/* A new open file, with the lock; or -1 with errno. */
static int claim(int base_fd)
{
	char own[32];
	AUTO_CLOSE int fd = open(path_of(base_fd, own), O_RDWR | O_CLOEXEC);

	return fd < 0 || flock(fd, LOCK_EX | LOCK_NB) < 0 ? -1 : take_fd(&fd);
}

bool base_has_filler(int base_fd)
{
	AUTO_CLOSE int fd = claim(base_fd);

	return fd < 0 && errno == EWOULDBLOCK;
}

/* The attribute goes only once the data is on disk. */
static int fill_claimed(int claimed_fd, int image_fd, copy_progress_fn *progress, struct error *err)
{
	struct source source = source_of(claimed_fd);

	if (image_fd >= 0 &&
	    copy_range(image_fd, claimed_fd, 0, lseek(claimed_fd, 0, SEEK_END), progress) < 0)
		return error_sys(err, "cannot keep a copy of the image");
	if (image_fd < 0 || !is_source(image_fd, &source))
		return error_set(
			err, ESTALE,
			"the copy of its image was interrupted, and %.300s has since been changed or moved; put that very file back, or start over",
			source.path);
	if (fsync(claimed_fd) < 0 || fremovexattr(claimed_fd, BASE_SOURCE_ATTRIBUTE) < 0 ||
	    fchmod(claimed_fd, 0400) < 0 || fsync(claimed_fd) < 0)
		return error_sys(err, "cannot keep a copy of the image");
	return 0;
}

/* Of the image, or if that has gone, of the copy so far. */
static uint64_t total_bytes_of(int base_fd)
{
	struct source source = source_of(base_fd);
	AUTO_CLOSE int image_fd = open_source(&source);

	return copy_data_bytes(image_fd < 0 ? base_fd : image_fd);
}

int base_fill(int base_fd, copy_progress_fn *progress, struct error *err)
{
	AUTO_CLOSE int claimed_fd = -1;

	while (base_is_unfilled(base_fd) && (claimed_fd = claim(base_fd)) < 0) {
		/* It cannot be opened for writing once it is whole. */
		if ((errno != EWOULDBLOCK && base_is_unfilled(base_fd)) ||
		    !copy_may_go_on(progress, copy_data_bytes(base_fd), total_bytes_of(base_fd)))
			return error_sys(err, "cannot keep a copy of the image");
		nanosleep(&(struct timespec){.tv_nsec = RETRY_NS}, NULL);
	}
	if (!base_is_unfilled(base_fd))
		return 0;
	struct source source = source_of(base_fd);
	AUTO_CLOSE int image_fd = open_source(&source);

	return fill_claimed(claimed_fd, image_fd, progress, err);
}

/* In the process that fills. */
static struct {
	int claimed_fd, image_fd;
} filler;

static bool is_still_wanted(uint64_t done_bytes, uint64_t total_bytes)
{
	struct stat info;

	(void)done_bytes;
	(void)total_bytes;
	return fstat(filler.claimed_fd, &info) == 0 && info.st_nlink;
}

/* A failure is met again, and reported, by whoever next needs the copy. */
static void run_filler(void *context)
{
	struct error ignored;

	(void)context;
	fill_claimed(filler.claimed_fd, filler.image_fd, is_still_wanted, &ignored);
}

void base_start_filler(int base_fd, int image_fd)
{
	AUTO_CLOSE int claimed_fd = claim(base_fd);

	filler.claimed_fd = claimed_fd;
	filler.image_fd = image_fd;
	if (claimed_fd >= 0 && base_is_unfilled(base_fd))
		spawn_detached("tinyvm-copy", (int *const[]){&filler.claimed_fd, &filler.image_fd},
			       2, run_filler, NULL);
}

static double lease_seconds(void)
{
	AUTO_BUF struct buf text = {0};

	if (io_read_file(AT_FDCWD, "/proc/sys/fs/lease-break-time", 32, &text) < 0)
		return 0;
	buf_put_u8(&text, 0);
	return text.failed ? 0 : strtod((const char *)buf_data(&text), NULL);
}

int base_fill_behind(int base_fd, copy_progress_fn *progress, struct error *err)
{
	AUTO_CLOSE int image_fd = base_is_unfilled(base_fd) ? base_lease_image(base_fd) : -1;

	if (image_fd < 0)
		return base_fill(base_fd, progress, err);
	uint64_t began_ns = now_ns(), total_bytes = copy_data_bytes(image_fd);
	uint64_t first_bytes = MIN(copy_data_bytes(base_fd), total_bytes);
	double covered_ns = lease_seconds() * NS_PER_S / LEASE_MARGIN;

	for (base_start_filler(base_fd, image_fd); base_has_filler(base_fd);) {
		uint64_t done_bytes = MIN(copy_data_bytes(base_fd), total_bytes);
		uint64_t spent_ns = now_ns() - began_ns;
		double bytes_per_ns = ((double)done_bytes - (double)first_bytes) / (double)spent_ns;

		if (spent_ns >= MIN_SAMPLE_NS && total_bytes - done_bytes <= MAX_LEFT_BYTES &&
		    (double)(total_bytes - done_bytes) <= bytes_per_ns * covered_ns)
			return 0;
		if (!copy_may_go_on(progress, done_bytes, total_bytes))
			return error_sys(err, "cannot keep a copy of the image");
		nanosleep(&(struct timespec){.tv_nsec = RETRY_NS}, NULL);
	}
	return base_fill(base_fd, progress, err);
}
