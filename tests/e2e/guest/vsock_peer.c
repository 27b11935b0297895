/*
 * The guest's end of one vsock connection: vsock_peer listen|connect PORT echo|ask|answer
 *
 * `ask` sends stdin, shuts down writing, and prints the reply. `answer` prints all that comes, and
 * only then sends stdin.
 */
#include <err.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/time.h>
#include <unistd.h>

#include <linux/vm_sockets.h>

static void copy(int from_fd, int to_fd)
{
	static char data[1024 * 1024];

	for (ssize_t got; (got = read(from_fd, data, sizeof(data)));) {
		if (got < 0)
			err(1, "read");
		for (ssize_t at = 0, done; at < got; at += done) {
			done = write(to_fd, data + at, (size_t)(got - at));
			if (done < 0)
				err(1, "write");
		}
	}
}

static int connect_to_host(unsigned port)
{
	struct sockaddr_vm address = {AF_VSOCK, .svm_port = port, .svm_cid = VMADDR_CID_HOST};
	/* Linux gives up after two seconds, which a busy emulated host can take. */
	struct timeval patience = {.tv_sec = 600};
	int fd = socket(AF_VSOCK, SOCK_STREAM, 0);

	if (setsockopt(fd, AF_VSOCK, SO_VM_SOCKETS_CONNECT_TIMEOUT, &patience, sizeof(patience)) <
		    0 ||
	    connect(fd, (struct sockaddr *)&address, sizeof(address)) < 0)
		err(1, "connect");
	return fd;
}

static int accept_from_host(unsigned port)
{
	struct sockaddr_vm address = {AF_VSOCK, .svm_port = port, .svm_cid = VMADDR_CID_ANY};
	int fd = socket(AF_VSOCK, SOCK_STREAM, 0);

	if (bind(fd, (struct sockaddr *)&address, sizeof(address)) < 0 || listen(fd, 1) < 0)
		err(1, "listen");
	fputs("listening\n", stderr);
	return accept(fd, NULL, NULL);
}

int main(int argc, char **argv)
{
	if (argc != 4)
		errx(2, "usage: vsock_peer listen|connect PORT echo|ask|answer");
	unsigned port = (unsigned)strtoul(argv[2], NULL, 10);
	int fd = strcmp(argv[1], "listen") ? connect_to_host(port) : accept_from_host(port);

	if (!strcmp(argv[3], "echo")) {
		copy(fd, fd);
	} else if (!strcmp(argv[3], "ask")) {
		copy(STDIN_FILENO, fd);
		shutdown(fd, SHUT_WR);
		copy(fd, STDOUT_FILENO);
	} else {
		copy(fd, STDOUT_FILENO);
		copy(STDIN_FILENO, fd);
	}
	return 0;
}
