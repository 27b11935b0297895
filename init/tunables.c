/*
 * Linux sizes many limits by its memory, and leaves others to the distribution. A small guest runs
 * a desktop's tools, so it gets a desktop's limits.
 */
#include <fcntl.h>
#include <string.h>
#include <sys/resource.h>

#include "init/init.h"

static const char *const tunables[][2] = {
	/* Runtimes reserve far more than they use, and a small guest would refuse them. */
	{"vm/overcommit_memory", "1"},
	/* Sanitizers, browsers and Elasticsearch map many ranges. */
	{"vm/max_map_count", "1048576"},
	{"fs/file-max", "9223372036854775807"},
	/* A watcher needs one for each directory of a project and its packages. */
	{"fs/inotify/max_user_watches", "524288"},
	{"fs/inotify/max_user_instances", "1024"},
	{"kernel/pid_max", "4194304"},
	/* Logging through /dev/log. */
	{"net/unix/max_dgram_qlen", "512"},
	/* As in a container, any user may ping, and may listen on port 80. */
	{"net/ipv4/ping_group_range", "0 2147483647"},
	{"net/ipv4/ip_unprivileged_port_start", "0"},
};

void tunables_set(void)
{
	/* The min kernel has none of them. */
	AUTO_CLOSE int dir_fd = open("/proc/sys", O_PATH | O_DIRECTORY | O_CLOEXEC);

	for (size_t i = 0; dir_fd >= 0 && i < ARRAY_SIZE(tunables); i++) {
		AUTO_CLOSE int fd = openat(dir_fd, tunables[i][0], O_WRONLY | O_CLOEXEC);

		(void)!write(fd, tunables[i][1], strlen(tunables[i][1]));
	}
	setrlimit(RLIMIT_NOFILE, &(struct rlimit){65536, 1048576});
}
