/*
 * Makes libslirp use a socket that is already connected, by standing in for socket() and connect().
 *
 * Its own way, slirp_add_unix(), serves only the virtual subnet, accepts before it connects, and
 * needs the right to connect to any Unix socket of the user's. Should libslirp ever bypass these
 * two functions, seccomp still refuses it a socket under an allow-list.
 */
#include "services/net/socket_loan.h"

#include <sys/socket.h>
#include <sys/syscall.h>

#include "common/util.h"

#define EXPORTED __attribute__((visibility("default")))

static int *offer;
static int lent_fd = -1;

void socket_loan_begin(int *fd)
{
	offer = fd;
}

void socket_loan_end(void)
{
	offer = NULL;
	lent_fd = -1;
}

EXPORTED int socket(int domain, int type, int protocol)
{
	if (!offer)
		return (int)syscall(SYS_socket, (long)domain, (long)type, (long)protocol);
	lent_fd = take_fd(offer);
	errno = EMFILE;
	return lent_fd;
}

/* glibc declares the address as a union of pointers, which is passed as the pointer is. */
EXPORTED int connect(int fd, __CONST_SOCKADDR_ARG addr, socklen_t len)
{
	if (offer && fd == lent_fd)
		return 0;
	return (int)syscall(SYS_connect, (long)fd, addr.__sockaddr__, (long)len);
}
