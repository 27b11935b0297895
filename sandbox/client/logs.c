/* Reads a sandbox's log, across its rotation, and follows it. */
#include <fcntl.h>
#include <sys/stat.h>

#include "sandbox/client/handle.h"
#include "sandbox/state/journal.h"

#define FOLLOW_INTERVAL_MS 200

static int open_log(const tinyvm *vm, const char *file)
{
	char path[PATH_MAX];

	return open(store_path(&vm->store, file, path), O_RDONLY | O_CLOEXEC);
}

static bool same_file(int a_fd, int b_fd)
{
	struct stat a, b;

	return fstat(a_fd, &a) == 0 && fstat(b_fd, &b) == 0 && a.st_ino == b.st_ino;
}

int tinyvm_logs(tinyvm *vm, int follow, tinyvm_log_fn *each, void *context, struct error *err)
{
	AUTO_CLOSE int fd = open_log(vm, STORE_OLD_LOG);
	uint64_t offset = 0;

	for (bool ended = !follow;;) {
		/* Opened first: if it is a new file, the one that we hold is then complete. */
		AUTO_CLOSE int current_fd = open_log(vm, STORE_LOG);

		if (current_fd < 0 && errno != ENOENT)
			return error_sys(err, "cannot read the log of sandbox '%s'",
					 vm->store.name);
		int result = fd < 0 ? 0 : journal_read(fd, &offset, each, context, err);

		if (result)
			return MIN(result, 0);
		if (current_fd >= 0 && !same_file(fd, current_fd)) {
			close_fd(&fd);
			fd = take_fd(&current_fd);
			offset = 0;
		} else if (ended) {
			return 0;
		} else {
			ended = tinyvm_wait(vm, TINYVM_ENDED, FOLLOW_INTERVAL_MS, err) != 0;
		}
	}
}
