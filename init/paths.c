/* Writes files and makes directories. */
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>

#include "common/io.h"
#include "init/init.h"

int write_file(const char *path, const void *data, size_t size_bytes, int flags, mode_t mode)
{
	AUTO_CLOSE int fd = open(path, O_WRONLY | O_CLOEXEC | flags, mode);

	return fd < 0 ? -1 : io_write_all(fd, data, size_bytes);
}

int make_directories(const char *path)
{
	AUTO_FREE char *copy = strdup(path);
	struct stat info;

	if (!copy)
		return -1;
	for (char *slash = copy; *slash && (slash = strchr(slash + 1, '/'));) {
		*slash = '\0';
		if (mkdir(copy, 0755) < 0 && errno != EEXIST)
			return -1;
		*slash = '/';
	}
	if (mkdir(path, 0755) == 0)
		return 0;
	return errno == EEXIST && stat(path, &info) == 0 && S_ISDIR(info.st_mode) ? 0 : -1;
}
