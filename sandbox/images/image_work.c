/* The directories in which images are made, so that only a whole one ever gets a name. */
#include <dirent.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>

#include "common/dir.h"
#include "sandbox/images/image_store.h"

#define WORK_PREFIX ".work-"
#define DIRECTORY_FLAGS (O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC)
/* A program that has just been killed may still finish creating a file. */
#define DELETE_TRIES 3

/* The caller has locked the images' directory, so none is between being made and being locked. */
static void collect(int images_fd, struct record *removed)
{
	DIR *dir = fdopendir(openat(images_fd, ".", DIRECTORY_FLAGS));
	const struct dirent *entry;
	char text[NAME_MAX + 16];

	while (dir && (entry = readdir(dir))) {
		if (strncmp(entry->d_name, WORK_PREFIX, strlen(WORK_PREFIX)) != 0)
			continue;
		AUTO_CLOSE int fd = openat(images_fd, entry->d_name, DIRECTORY_FLAGS);

		snprintf(text, sizeof(text), STORE_IMAGES "/%s", entry->d_name);
		if (flock(fd, LOCK_EX | LOCK_NB) == 0 &&
		    dir_delete(images_fd, entry->d_name) == 0 && removed)
			record_add(removed, RECORD_ITEM, "removed", text);
	}
	if (dir)
		closedir(dir);
}

void image_work_collect(const struct store *store, struct record *removed)
{
	char path[PATH_MAX + 16];

	snprintf(path, sizeof(path), "%s/" STORE_IMAGES "/", store->home);
	AUTO_CLOSE int images_fd = open(path, DIRECTORY_FLAGS);

	if (flock(images_fd, LOCK_EX) == 0)
		collect(images_fd, removed);
}

int image_work_begin(const struct store *store, struct image_work *work, struct error *err)
{
	char path[PATH_MAX + 32];

	*work = (struct image_work){store_open_area(store, STORE_IMAGES, err), -1, ""};
	if (work->images_fd < 0)
		return -1;
	if (flock(work->images_fd, LOCK_EX) == 0)
		collect(work->images_fd, NULL);
	snprintf(path, sizeof(path), "%s/" STORE_IMAGES "/" WORK_PREFIX "XXXXXX", store->home);
	if (mkdtemp(path)) {
		snprintf(work->name, sizeof(work->name), "%s", basename(path));
		work->dir_fd = open(path, DIRECTORY_FLAGS);
	}
	int result = work->dir_fd < 0 || flock(work->dir_fd, LOCK_EX) < 0
			     ? error_sys(err, "cannot make an image in %s", store->home)
			     : 0;

	flock(work->images_fd, LOCK_UN);
	return result < 0 ? -1 : store_check_holes(store, work->dir_fd, err);
}

void image_work_end(struct image_work *work)
{
	for (int tries = 0; *work->name && tries < DELETE_TRIES; tries++) {
		if (dir_delete(work->images_fd, work->name) == 0)
			break;
	}
	close_fd(&work->dir_fd);
	close_fd(&work->images_fd);
}
