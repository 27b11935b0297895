/* Tells whether an open file has been written since an earlier look. */
#pragma once

#include <sys/stat.h>
#include <sys/syscall.h>

#include "common/util.h"

/* All zeros for what has no stamp, such as a block device. */
struct file_stamp {
	uint64_t size_bytes, modified_ns;
};

/* Some C libraries make fstat of a call that takes a path, which a confined process must not have.
 */
static inline int stat_descriptor(int fd, struct stat *info)
{
	return (int)syscall(SYS_fstat, fd, info);
}

static inline struct file_stamp file_stamp_of(int fd)
{
	struct stat info;

	if (stat_descriptor(fd, &info) < 0 || !S_ISREG(info.st_mode))
		return (struct file_stamp){0};
	return (struct file_stamp){(uint64_t)info.st_size,
				   (uint64_t)info.st_mtim.tv_sec * NS_PER_S +
					   (uint64_t)info.st_mtim.tv_nsec};
}

/* A write sets the file's time before it changes a byte, so what was read before this is good. */
static inline bool file_stamp_holds(int fd, struct file_stamp stamp)
{
	struct file_stamp now = stamp.size_bytes ? file_stamp_of(fd) : stamp;

	return now.size_bytes == stamp.size_bytes && now.modified_ns == stamp.modified_ns;
}
