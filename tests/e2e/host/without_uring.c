/*
 * Runs a command on a host that refuses io_uring: without_uring ERRNO SOCKET_FD|- COMMAND...
 *
 * Given a socket, it sends a seccomp listener there, whose holder decides the fate of each pwritev
 * and fdatasync.
 */
#include <err.h>
#include <seccomp.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

static void send_descriptor(int socket_fd, int fd)
{
	union {
		struct cmsghdr header;
		char room[CMSG_SPACE(sizeof(int))];
	} control = {.header = {CMSG_LEN(sizeof(int)), SOL_SOCKET, SCM_RIGHTS}};
	struct msghdr message = {.msg_iov = &(struct iovec){"", 1},
				 .msg_iovlen = 1,
				 .msg_control = &control,
				 .msg_controllen = sizeof(control)};

	memcpy(CMSG_DATA(&control.header), &fd, sizeof(fd));
	if (sendmsg(socket_fd, &message, 0) < 0)
		err(2, "cannot send the listener");
	close(socket_fd);
}

int main(int argc, char **argv)
{
	if (argc < 4)
		errx(2, "usage: without_uring ERRNO SOCKET_FD|- COMMAND...");
	scmp_filter_ctx filter = seccomp_init(SCMP_ACT_ALLOW);
	int supervised = strcmp(argv[2], "-") != 0;
	int failed = seccomp_rule_add(filter, SCMP_ACT_ERRNO(strtoul(argv[1], NULL, 10)),
				      SCMP_SYS(io_uring_setup), 0);

	if (supervised)
		failed |= seccomp_rule_add(filter, SCMP_ACT_NOTIFY, SCMP_SYS(pwritev), 0) |
			  seccomp_rule_add(filter, SCMP_ACT_NOTIFY, SCMP_SYS(fdatasync), 0);
	if (failed || seccomp_load(filter))
		errx(2, "cannot install the filter");
	if (supervised)
		send_descriptor((int)strtol(argv[2], NULL, 10), seccomp_notify_fd(filter));
	execvp(argv[3], argv + 3);
	err(2, "%s", argv[3]);
}
