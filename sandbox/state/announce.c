/* Writes to each listener's FIFO, and removes those that nobody reads any more. */
#include "sandbox/state/announce.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>

#include "common/dir.h"
#include "common/io.h"
#include "common/write_signals.h"

static int tell(void *line, int dir_fd, const char *name)
{
	/* One that is still being set up has no reader yet. */
	if (*name == '.')
		return 0;
	AUTO_CLOSE int fd = openat(dir_fd, name, O_WRONLY | O_NONBLOCK | O_NOFOLLOW | O_CLOEXEC);

	if (fd < 0 && errno == ENXIO)
		unlinkat(dir_fd, name, 0);
	if (fd < 0)
		return 0;
	AUTO_WRITE_SIGNALS sigset_t held = write_signals_hold();

	return write(fd, line, strlen(line)) < 0 && errno == EINTR ? -1 : 0;
}

void announce_state(const struct store *sandbox, const char *state)
{
	char path[PATH_MAX + 16], line[ANNOUNCE_LINE_BYTES];

	snprintf(path, sizeof(path), "%s/" STORE_LISTENERS, sandbox->home);
	snprintf(line, sizeof(line), "%s %s %" PRIu64 "\n", sandbox->name, state,
		 clock_ns(CLOCK_REALTIME));
	dir_each(AT_FDCWD, path, tell, line);
}
