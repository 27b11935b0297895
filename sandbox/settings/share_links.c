/* Walks a path from link to link. */
#include "sandbox/settings/share_links.h"

#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "sandbox/settings/values.h"

void share_host_directory(const char *share, char path[PATH_MAX])
{
	snprintf(path, PATH_MAX, "%.*s", (int)share_split(share).host_length, share);
}

bool share_is_of_project(const char *share, const char *project)
{
	char path[PATH_MAX];

	share_host_directory(share, path);
	return project && !share_split(share).read_only &&
	       (!strcmp(path, project) || !strcmp(basename(path), ".git"));
}

const char *path_beneath(const char *directory, const char *path)
{
	size_t length = strcmp(directory, "/") ? strlen(directory) : 0;

	return !strncmp(path, directory, length) && strchr("/", path[length]) ? path + length
									      : NULL;
}

bool path_next_link(const char *path, size_t *done, char place[2 * PATH_MAX])
{
	while (path[*done]) {
		size_t slash = *done;
		char part[PATH_MAX];
		struct stat st;

		*done += 1 + strcspn(path + slash + 1, "/");
		snprintf(part, sizeof(part), "%.*s", (int)*done, path);
		if (*done >= sizeof(part) || lstat(part, &st) < 0 || !S_ISLNK(st.st_mode))
			continue;
		part[slash] = *place = '\0';
		if (!slash || realpath(part, place)) {
			snprintf(strchr(place, '\0'), PATH_MAX, "/%s", part + slash + 1);
			return true;
		}
	}
	return false;
}

static bool is_shared(const char *path, struct texts shares)
{
	char given[PATH_MAX], directory[PATH_MAX];

	for (size_t i = 0; i < shares.count; i++) {
		share_host_directory(shares.items[i], given);
		if (realpath(given, directory) && path_beneath(directory, path))
			return true;
	}
	return false;
}

bool path_has_shared_link(const char *path, struct texts shares, char link[2 * PATH_MAX])
{
	for (size_t done = 0; path_next_link(path, &done, link);) {
		if (is_shared(link, shares))
			return true;
	}
	return false;
}

/*
 * A directory that lies in a share cannot be protected without freezing what it holds, so an
 * earlier guest may have put a link to anywhere in its place. A share that is read-only now, as a
 * clone's is, may have been writable then.
 */
int share_check_links(const char *share, struct texts shares, struct error *err)
{
	char given[PATH_MAX], link[2 * PATH_MAX];

	share_host_directory(share, given);
	if (!path_has_shared_link(given, shares, link))
		return 0;
	return error_set(
		err, ELOOP,
		"cannot share %s: %s is a link that a guest may have made; name the directory itself",
		given, link);
}
