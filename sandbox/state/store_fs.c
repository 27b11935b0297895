/* Copes with homes on file systems that can do less than ext4, such as NFS and eCryptfs. */
#include <fcntl.h>
#include <linux/magic.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/vfs.h>

#include "sandbox/state/store.h"

#define PROBE_FILE ".probe"
#define PROBE_BYTES (256 * KIB)
#define CREATE_FLAGS (O_CREAT | O_TRUNC | O_RDWR | O_CLOEXEC)

/* Spares the usual hosts the probe, at every start. */
static bool is_known_to_have_holes(int dir_fd)
{
	struct statfs info;

	return fstatfs(dir_fd, &info) == 0 &&
	       (info.f_type == EXT4_SUPER_MAGIC || info.f_type == XFS_SUPER_MAGIC ||
		info.f_type == BTRFS_SUPER_MAGIC || info.f_type == TMPFS_MAGIC);
}

int store_check_holes(const struct store *store, int dir_fd, struct error *err)
{
	struct stat info;

	if (is_known_to_have_holes(dir_fd))
		return 0;
	int fd = openat(dir_fd, PROBE_FILE, CREATE_FLAGS, 0600);
	/* Any other trouble is left for the real files to report. */
	bool is_filled = fd >= 0 && ftruncate(fd, PROBE_BYTES) == 0 && fstat(fd, &info) == 0 &&
			 (uint64_t)info.st_blocks * 512 >= PROBE_BYTES;

	close_fd(&fd);
	unlinkat(dir_fd, PROBE_FILE, 0);
	if (is_filled)
		return error_set(
			err, ENOTSUP,
			"the file system of %s has no sparse files, so every disk would be written out whole; set TINYVM_HOME to a directory on one that has, such as ext4",
			store->home);
	return 0;
}

int store_open_scratch(const struct store *store, int dir_fd, struct error *err)
{
	int fd = openat(dir_fd, ".", O_TMPFILE | O_RDWR | O_CLOEXEC, 0600);
	char path[NAME_MAX_BYTES + 16];

	/* Outside the sandbox's directory, which NFS could not delete while the file is open. */
	snprintf(path, sizeof(path), "../.scratch-%s", store->name);
	if (fd < 0 && (fd = openat(dir_fd, path, CREATE_FLAGS, 0600)) >= 0)
		unlinkat(dir_fd, path, 0);
	return fd < 0 ? error_sys(err, "cannot create a file in %s", store->home) : fd;
}

bool store_holes_take_room(int dir_fd)
{
	struct statfs fs;

	return fstatfs(dir_fd, &fs) == 0 && fs.f_type == TMPFS_MAGIC;
}
