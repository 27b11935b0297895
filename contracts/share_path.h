/* What lies at a shared directory's path now. The server and the keeper judge that alike. */
#pragma once

#include <sys/stat.h>

enum share_fate {
	SHARE_STAYS,	/* the path leads to the directory, or to nothing */
	SHARE_REPLACED, /* by a directory that may be served in its place */
	SHARE_USURPED,	/* by a link, a file, a mount, or someone else's directory */
};

/* `*found` describes what has the path. A replacement is opened with O_PATH as `*new_fd`. */
enum share_fate share_fate_of(int fd, const char *path, struct stat *found, int *new_fd);
