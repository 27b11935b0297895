/* Numbers, opens and drops a sandbox's checkpoints. */
#include "sandbox/state/checkpoints.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>

#include "common/dir.h"

#define PATH_BYTES 32

static const char *path_of(unsigned number, char path[PATH_BYTES])
{
	snprintf(path, PATH_BYTES, STORE_CHECKPOINTS "/%u", number);
	return path;
}

/* By insertion, so that a list which is too long loses its oldest. */
static int note_number(void *context, int dir_fd, const char *name)
{
	struct checkpoint_numbers *numbers = context;
	unsigned number = (unsigned)strtoul(name, NULL, 10);

	(void)dir_fd;
	for (size_t i = 0; i < numbers->count; i++) {
		unsigned other = numbers->newest_first[i];

		numbers->newest_first[i] = MAX(number, other);
		number = MIN(number, other);
	}
	if (number && numbers->count < ARRAY_SIZE(numbers->newest_first))
		numbers->newest_first[numbers->count++] = number;
	return 0;
}

void checkpoints_list(int dir_fd, struct checkpoint_numbers *numbers)
{
	numbers->count = 0;
	dir_each(dir_fd, STORE_CHECKPOINTS, note_number, numbers);
}

int checkpoints_open(int dir_fd, unsigned number, int flags)
{
	char path[PATH_BYTES];

	return openat(dir_fd, path_of(number, path), flags | O_CLOEXEC, 0600);
}

static uint64_t size_of(int dir_fd, unsigned number)
{
	char path[PATH_BYTES];
	struct stat st;

	return fstatat(dir_fd, path_of(number, path), &st, 0) < 0 ? 0 : (uint64_t)st.st_size;
}

static void drop_old(int dir_fd, const struct checkpoint_numbers *numbers, uint64_t limit_bytes)
{
	uint64_t total_bytes = 0;
	char path[PATH_BYTES];

	for (size_t i = 1; i < numbers->count; i++) {
		total_bytes += size_of(dir_fd, numbers->newest_first[i - 1]);
		if (i >= CHECKPOINTS_KEPT || total_bytes > limit_bytes)
			unlinkat(dir_fd, path_of(numbers->newest_first[i], path), 0);
	}
}

int checkpoints_begin(int dir_fd, uint64_t limit_bytes, bool go_on, struct error *err)
{
	struct checkpoint_numbers numbers;

	checkpoints_list(dir_fd, &numbers);
	unsigned number = numbers.count ? numbers.newest_first[0] : 1;

	if (!numbers.count) {
		mkdirat(dir_fd, STORE_CHECKPOINTS, 0700);
	} else if (!go_on && size_of(dir_fd, number)) {
		drop_old(dir_fd, &numbers, limit_bytes);
		number++;
	}
	int fd = checkpoints_open(dir_fd, number, O_RDWR | O_CREAT);

	return fd < 0 ? error_sys(err, "cannot begin a checkpoint") : fd;
}
