/* Mounts the host's shared directories where the user asked for them. */
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/stat.h>

#include "common/dir.h"
#include "common/fs_proto.h"
#include "init/init.h"

#define ALL_SHARES RUN_DIR "/shares"
#define MODE_BYTES 3 /* "ro:" or "rw:" */

/* The first mount, through which every share is writable and none is covered. */
static int all_shares_fd = -1;

static int set_mode(const char *setting)
{
	return mount(NULL, setting + MODE_BYTES, NULL,
		     MS_REMOUNT | MS_BIND | FS_MOUNT_FLAGS |
			     (strncmp(setting, "ro:", MODE_BYTES) ? 0 : MS_RDONLY),
		     NULL);
}

void shares_remount(void)
{
	const char *setting;

	/* It fails while a file is open for writing. The host refuses the writes all the same. */
	for (size_t i = 0; (setting = setup_get("share", i)); i++)
		set_mode(setting);
}

static int mount_share(size_t index, const char *setting, struct error *err)
{
	const char *target = setting + MODE_BYTES;
	char source[sizeof(ALL_SHARES) + 24];

	snprintf(source, sizeof(source), ALL_SHARES "/%zu", index);
	make_directories(target);
	if (mount(source, target, NULL, MS_BIND, NULL) < 0 ||
	    (!strncmp(setting, "ro:", MODE_BYTES) && set_mode(setting) < 0))
		return error_sys(err, "the guest cannot mount a share on %s", target);
	return 0;
}

static size_t depth_of(const char *path)
{
	size_t depth = 0;

	for (; *path; path++)
		depth += *path == '/' && path[1] && path[1] != '/';
	return depth;
}

int shares_mount(struct error *err)
{
	const char *setting;
	size_t left = 0;

	while (setup_get("share", left))
		left++;
	if (!left)
		return 0;
	mkdir(ALL_SHARES, 0700);
	if (mount(FS_TAG, ALL_SHARES, FS_TYPE, FS_MOUNT_FLAGS, NULL) < 0)
		return error_sys(
			err,
			"the guest cannot mount shares; its kernel needs virtio-fs, CONFIG_VIRTIO_FS");
	/* Outer ones first, so that none covers another. */
	for (size_t depth = 0; left; depth++) {
		for (size_t i = 0; (setting = setup_get("share", i)); i++) {
			if (depth_of(setting) != depth)
				continue;
			if (mount_share(i, setting, err) < 0)
				return -1;
			left--;
		}
	}
	all_shares_fd = open(ALL_SHARES, O_PATH | O_CLOEXEC);
	umount2(ALL_SHARES, MNT_DETACH);
	rmdir(ALL_SHARES);
	return 0;
}

void shares_nudge(struct reader paths)
{
	const struct timespec times[] = {{.tv_nsec = UTIME_OMIT}, {.tv_sec = FS_NUDGE_SECONDS}};
	struct stat info;

	if (all_shares_fd < 0 || fork_worker(all_shares_fd))
		return;
	for (const char *path; *(path = reader_string(&paths));) {
		/* The host may have put a link on the way, to a file that would really be changed.
		 */
		AUTO_CLOSE int fd = dir_open_beneath(CHILD_FD, path, O_PATH | O_NOFOLLOW, 0);

		if (fd < 0 || utimensat(fd, "", times, AT_EMPTY_PATH) < 0 || fstat(fd, &info) < 0 ||
		    !S_ISREG(info.st_mode))
			continue;
		/* Some watchers wait for the close. */
		close(dir_open_beneath(CHILD_FD, path, FS_NUDGE_FLAGS, 0));
	}
	_exit(0);
}
