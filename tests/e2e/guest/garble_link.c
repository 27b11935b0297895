/* Writes stdin onto init's link to the keeper, as a guest that has taken over its agent could. */
#include <stdio.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <linux/vm_sockets.h>

#define LINK_PORT 1

int main(void)
{
	char bytes[4096];
	ssize_t got = read(STDIN_FILENO, bytes, sizeof(bytes));
	long init_fd = syscall(SYS_pidfd_open, 1, 0);

	for (int number = 0; got > 0 && number < 64; number++) {
		int fd = (int)syscall(SYS_pidfd_getfd, init_fd, number, 0);
		struct sockaddr_vm peer = {0};
		socklen_t size = sizeof(peer);

		if (getpeername(fd, (struct sockaddr *)&peer, &size) == 0 &&
		    peer.svm_family == AF_VSOCK && peer.svm_port == LINK_PORT)
			return write(fd, bytes, (size_t)got) != got;
	}
	fputs("garble_link: cannot find the link\n", stderr);
	return 1;
}
