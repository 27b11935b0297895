/* Makes a guest fit for the user's project. */
#include <fcntl.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/vfs.h>

#include "init/init.h"

/* The older versions of linux/magic.h lack it. */
#define FUSE_MAGIC 0x65735546

/* A project beneath /root has to be within reach of any user. */
static void open_the_way_to(const char *path)
{
	AUTO_FREE char *copy = strdup(path);
	struct stat info;

	for (char *slash; copy && (slash = strrchr(copy, '/')) && slash > copy;) {
		*slash = '\0';
		if (stat(copy, &info) == 0 && !(info.st_mode & S_IXOTH))
			chmod(copy, (info.st_mode & 07777) | S_IXGRP | S_IXOTH);
	}
}

/* Before the shares are mounted, so that no directory is made in one. */
bool project_prepare(void)
{
	const char *path = setup_get("project", 0), *excludes = setup_get("git-excludes", 0);

	if (excludes)
		write_file(GUEST_GIT_EXCLUDES, excludes, strlen(excludes), O_CREAT, 0644);
	if (!path || make_directories(GUEST_WORKSPACE) < 0 || !strcmp(path, GUEST_WORKSPACE))
		return false;
	/* Only an empty directory goes, and only that is covered. */
	if ((rmdir(path) < 0 && errno != ENOENT) || make_directories(path) < 0)
		return false;
	open_the_way_to(path);
	return true;
}

void project_mount(void)
{
	const char *path = setup_get("project", 0);
	struct statfs place;

	/* A share of the user's may have taken the place. */
	if (statfs(path, &place) == 0 && place.f_type != FUSE_MAGIC)
		mount(GUEST_WORKSPACE, path, NULL, MS_BIND | MS_REC, NULL);
}
