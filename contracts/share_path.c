/* Compares a shared directory with what has its path. */
#include "contracts/share_path.h"

#include <fcntl.h>
#include <linux/openat2.h>
#include <sys/syscall.h>

#include "common/util.h"

enum share_fate share_fate_of(int fd, const char *path, struct stat *found, int *new_fd)
{
	/* A guest may have made a link on the way, if this share lies in another. */
	struct open_how how = {O_PATH | O_DIRECTORY | O_CLOEXEC, .resolve = RESOLVE_NO_SYMLINKS};
	struct stat old;

	if (fstat(fd, &old) < 0 || fstatat(AT_FDCWD, path, found, 0) < 0 ||
	    (found->st_ino == old.st_ino && found->st_dev == old.st_dev))
		return SHARE_STAYS;
	AUTO_CLOSE int opened_fd = (int)syscall(SYS_openat2, AT_FDCWD, path, &how, sizeof(how));

	if (opened_fd < 0 && errno != ELOOP && errno != ENOTDIR)
		return SHARE_STAYS;
	if (opened_fd < 0 || fstat(opened_fd, found) < 0 || found->st_dev != old.st_dev ||
	    found->st_uid != old.st_uid)
		return SHARE_USURPED;
	*new_fd = take_fd(&opened_fd);
	return SHARE_REPLACED;
}
