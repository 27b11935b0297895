/* Joins two stream sockets, with a process for each direction so that neither can block the other.
 */
#include "init/relay.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "common/frame.h"
#include "common/io.h"

static void pump(int from_fd, int to_fd)
{
	static char data[FRAME_DATA_BYTES];
	ssize_t got;

	setsockopt(to_fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
	while ((got = read(from_fd, data, sizeof(data))) > 0) {
		if (io_send_all(to_fd, data, (size_t)got) < 0)
			break;
	}
	shutdown(to_fd, got ? SHUT_RDWR : SHUT_WR);
}

void relay(int left_fd, int right_fd)
{
	pid_t pid = fork();

	if (!pid) {
		pump(right_fd, left_fd);
		_exit(0);
	}
	if (pid > 0) {
		pump(left_fd, right_fd);
		waitpid(pid, NULL, 0);
	}
}
