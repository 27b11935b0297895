/* --vsock PATH: a bare machine's vsock at a path of the user's, as Firecracker offers it. */
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include "sandbox/keeper/keeper.h"

/* With "_" and a port behind it, it has to fit what store_socket takes. */
#define MAX_NAME_BYTES 53

static int dir_fd = -1;
static char name[MAX_NAME_BYTES + 1];

bool vsock_socket_is_wanted(void)
{
	return keeper_is_bare() && keeper.spec.vsock && *keeper.spec.vsock == '/';
}

/* Firecracker leaves its socket behind. */
static void remove_if_stale(int folder_fd)
{
	AUTO_CLOSE int fd = store_socket(folder_fd, name, false, SOCK_NONBLOCK);
	struct stat info;

	if (fd < 0 && errno == ECONNREFUSED &&
	    fstatat(folder_fd, name, &info, AT_SYMLINK_NOFOLLOW) == 0 && S_ISSOCK(info.st_mode))
		unlinkat(folder_fd, name, 0);
}

int vsock_socket_listen(struct error *err)
{
	const char *path = keeper.spec.vsock, *last = strrchr(path, '/') + 1;
	AUTO_FREE char *folder = strndup(path, (size_t)(last - path));
	AUTO_CLOSE int folder_fd = folder ? open(folder, O_PATH | O_DIRECTORY | O_CLOEXEC) : -1;

	if (strlen(last) > MAX_NAME_BYTES)
		return error_set(err, EINVAL, "the name of the vsock socket has more than %d bytes",
				 MAX_NAME_BYTES);
	if (folder_fd < 0)
		return error_sys(err, "cannot make the vsock socket %s", path);
	snprintf(name, sizeof(name), "%s", last);
	remove_if_stale(folder_fd);
	/* It takes all that the control socket does, so it is for its owner alone. */
	mode_t mask = umask(0177);
	int fd = store_socket(folder_fd, name, true, SOCK_NONBLOCK);

	umask(mask);
	if (fd < 0)
		return error_sys(err, "cannot make the vsock socket %s", path);
	dir_fd = take_fd(&folder_fd);
	return fd;
}

int vsock_socket_connect(uint32_t port)
{
	char with_port[sizeof(name) + 16];

	snprintf(with_port, sizeof(with_port), "%s_%u", name, port);
	return store_socket(dir_fd, with_port, false, SOCK_NONBLOCK);
}

void vsock_socket_remove(void)
{
	if (dir_fd >= 0)
		unlinkat(dir_fd, name, 0);
	close_fd(&dir_fd);
}
