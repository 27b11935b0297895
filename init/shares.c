/* Mounts the host's shared directories where the user asked for them. */
#include <stdio.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/stat.h>

#include "common/fs_proto.h"
#include "init/init.h"

#define ALL_SHARES RUN_DIR "/shares"
#define MODE_BYTES 3 /* "ro:" or "rw:" */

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
		return error_sys(err, "the guest cannot mount shares; its kernel needs virtio-fs");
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
	umount2(ALL_SHARES, MNT_DETACH);
	rmdir(ALL_SHARES);
	return 0;
}
