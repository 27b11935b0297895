/* Keeps a command that has a time-out, and all that it starts, in a control group of their own. */
#include <dirent.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <sys/stat.h>

#include "common/io.h"
#include "init/init.h"
#include "init/process.h"

#define TOP "/sys/fs/cgroup/tinyvm"
#define PATH_BYTES 64

static const char *path_of(uint32_t group, const char *file, char path[PATH_BYTES])
{
	snprintf(path, PATH_BYTES, TOP "/%u/%s", group, file);
	return path;
}

/* The kernel refuses to remove a group that still has a process. */
static void remove_empty_groups(void)
{
	DIR *dir = opendir(TOP);

	for (const struct dirent *entry; dir && (entry = readdir(dir));) {
		if (entry->d_type == DT_DIR)
			unlinkat(dirfd(dir), entry->d_name, AT_REMOVEDIR);
	}
	if (dir)
		closedir(dir);
}

uint32_t descendants_create(int *dir_fd)
{
	static uint32_t last_group;
	char path[PATH_BYTES];

	if (access("/sys/fs/cgroup/cgroup.procs", F_OK) < 0)
		return 0;
	mkdir(TOP, 0755);
	remove_empty_groups();
	mkdir(path_of(++last_group, "", path), 0755);
	*dir_fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	return *dir_fd < 0 ? 0 : last_group;
}

void descendants_signal(uint32_t group, int signal, pid_t except)
{
	AUTO_BUF struct buf pids = {0};
	char path[PATH_BYTES];

	if (!group ||
	    io_read_file(AT_FDCWD, path_of(group, "cgroup.procs", path), SIZE_MAX, &pids) < 0)
		return;
	char *next = (char *)buf_data(&pids);

	for (pid_t pid; next && (pid = (pid_t)strtol(next, &next, 10)) > 0;) {
		if (getpgid(pid) != except)
			kill(pid, signal);
	}
}

void descendants_kill(uint32_t group)
{
	char path[PATH_BYTES];

	if (group)
		write_file(path_of(group, "cgroup.kill", path), "1", 1, 0, 0);
}
