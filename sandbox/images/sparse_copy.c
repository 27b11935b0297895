/* Copies the parts of a file that hold data. */
#include "sandbox/images/sparse_copy.h"

#include <linux/fs.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/stat.h>

#include "common/io.h"

#define CHUNK_BYTES (256 * KIB)

/* A block device counts as full. */
uint64_t copy_data_bytes(int fd)
{
	struct stat info;

	if (fstat(fd, &info) == 0 && S_ISREG(info.st_mode))
		return (uint64_t)info.st_blocks * S_BLKSIZE;
	return (uint64_t)MAX(lseek(fd, 0, SEEK_END), 0);
}

bool copy_may_go_on(copy_progress_fn *progress, uint64_t done_bytes, uint64_t total_bytes)
{
	bool goes_on = !progress || progress(MIN(done_bytes, total_bytes), total_bytes);

	errno = ECANCELED;
	return goes_on;
}

bool copy_by_reflink(int from_fd, int to_fd)
{
	return ioctl(to_fd, FICLONE, from_fd) == 0;
}

int copy_range(int from_fd, int to_fd, off_t start, off_t end, copy_progress_fn *progress)
{
	uint64_t done_bytes = 0, total_bytes = copy_data_bytes(from_fd);
	AUTO_FREE char *chunk = malloc(CHUNK_BYTES);

	for (off_t at = start; chunk && at < end;) {
		off_t data = lseek(from_fd, at, SEEK_DATA);

		if ((data < 0 && errno == ENXIO) || data >= end)
			break;
		at = MAX(at, data);
		size_t step = MIN((size_t)(end - at), CHUNK_BYTES);

		if (!copy_may_go_on(progress, done_bytes, total_bytes) ||
		    io_pread_all(from_fd, chunk, step, (uint64_t)at) < 0 ||
		    ((chunk[0] || memcmp(chunk, chunk + 1, step - 1) != 0) &&
		     io_pwrite_all(to_fd, chunk, step, (uint64_t)at) < 0))
			return -1;
		at += (off_t)step;
		done_bytes += step;
	}
	return chunk ? 0 : -1;
}

int copy_sparse(int from_fd, int to_fd, copy_progress_fn *progress)
{
	off_t size = lseek(from_fd, 0, SEEK_END);

	if (copy_by_reflink(from_fd, to_fd))
		return 0;
	if (size < 0 || ftruncate(to_fd, size) < 0)
		return -1;
	return copy_range(from_fd, to_fd, 0, size, progress);
}
