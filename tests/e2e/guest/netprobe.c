/*
 * The network client and server that BusyBox lacks. A failure prints its cause and exits with 1.
 *
 *   netprobe tcp HOST PORT             joins stdin and stdout to a connection, with half-close
 *   netprobe upload HOST PORT          the same, but goes on sending after the server has finished
 *   netprobe udp HOST PORT             sends stdin as one datagram, and prints the answer
 *   netprobe fetch HOST PORT N ROUNDS  opens N connections at once, and sends stdin on each; reads
 *                                      each to its end, and prints it
 *   netprobe hold HOST PORT N          opens up to N connections, and prints how many it got
 *   netprobe serve HOST PORT COMMAND   in the background, runs the shell command for each client
 */
#include <errno.h>
#include <fcntl.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#define LOOKUP_TRIES 20
#define MAX_AT_ONCE 1024

static char data[1 << 16];

static long check(long result)
{
	if (result < 0) {
		fprintf(stderr, "%s\n", strerror(errno));
		exit(1);
	}
	return result;
}

static struct addrinfo *look_up(const char *host, const char *port, int type)
{
	struct addrinfo hints = {.ai_socktype = type}, *found;
	int tries = 0, result;

	/* The resolver's own patience is too short for a busy emulated host. */
	do
		result = getaddrinfo(host, port, &hints, &found);
	while (result == EAI_AGAIN && ++tries < LOOKUP_TRIES);
	if (result) {
		fprintf(stderr, "%s\n", gai_strerror(result));
		exit(1);
	}
	return found;
}

/* Tries each address in turn, as most clients do. */
static int dial(const struct addrinfo *peer, int flags)
{
	for (; peer; peer = peer->ai_next) {
		int fd = (int)check(socket(peer->ai_family, peer->ai_socktype | flags, 0));

		if (connect(fd, peer->ai_addr, peer->ai_addrlen) == 0 || errno == EINPROGRESS)
			return fd;
		close(fd);
	}
	return -1;
}

static void write_all(int fd, const char *bytes, long size)
{
	for (long done = 0; done < size;)
		done += check(write(fd, bytes + done, (size_t)(size - done)));
}

static void copy(int from_fd, int to_fd)
{
	for (long got; (got = check(read(from_fd, data, sizeof(data))));)
		write_all(to_fd, data, got);
}

static void relay(const struct addrinfo *peer, bool sends_all)
{
	int fd = (int)check(dial(peer, 0));

	setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
	pid_t sender = (pid_t)check(fork());

	if (!sender) {
		copy(STDIN_FILENO, fd);
		shutdown(fd, SHUT_WR);
		_exit(0);
	}
	copy(fd, STDOUT_FILENO);
	if (sends_all)
		waitpid(sender, NULL, 0);
	else
		kill(sender, SIGKILL);
}

static void exchange_datagram(const struct addrinfo *peer)
{
	int fd = (int)check(dial(peer, 0));

	check(send(fd, data, fread(data, 1, sizeof(data), stdin), 0));
	write_all(STDOUT_FILENO, data, check(recv(fd, data, sizeof(data), 0)));
}

static void fetch(const struct addrinfo *peer, long at_once, long rounds)
{
	char request[1024];
	long size = (long)fread(request, 1, sizeof(request), stdin);
	int fds[MAX_AT_ONCE];

	while (at_once <= MAX_AT_ONCE && rounds--) {
		for (long i = 0; i < at_once; i++)
			fds[i] = (int)check(dial(peer, SOCK_NONBLOCK));
		for (long i = 0; i < at_once; i++) {
			check(fcntl(fds[i], F_SETFL, 0));
			write_all(fds[i], request, size);
		}
		for (long i = 0; i < at_once; i++) {
			copy(fds[i], STDOUT_FILENO);
			close(fds[i]);
		}
	}
}

static void hold(const struct addrinfo *peer, long wanted)
{
	int count = 0;

	while (count < wanted && dial(peer, 0) >= 0)
		count++;
	printf("%d\n", count);
}

static void serve(const struct addrinfo *own, const char *command)
{
	int listener = (int)check(socket(own->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0));

	check(bind(listener, own->ai_addr, own->ai_addrlen));
	check(listen(listener, SOMAXCONN));
	check(daemon(1, 0));
	/* Otherwise each client leaves a zombie, and a small guest has room for some hundreds. */
	signal(SIGCHLD, SIG_IGN);
	for (;;) {
		int fd = (int)check(accept4(listener, NULL, NULL, SOCK_CLOEXEC));

		if (!check(fork())) {
			signal(SIGCHLD, SIG_DFL);
			dup2(fd, STDIN_FILENO);
			dup2(fd, STDOUT_FILENO);
			check(execlp("sh", "sh", "-c", command, NULL));
		}
		close(fd);
	}
}

int main(int argc, char **argv)
{
	if (argc < 4)
		return 2;
	const char *verb = argv[1];
	struct addrinfo *peer =
		look_up(argv[2], argv[3], strcmp(verb, "udp") ? SOCK_STREAM : SOCK_DGRAM);

	if (!strcmp(verb, "tcp") || !strcmp(verb, "upload"))
		relay(peer, !strcmp(verb, "upload"));
	else if (!strcmp(verb, "udp"))
		exchange_datagram(peer);
	else if (!strcmp(verb, "fetch") && argc == 6)
		fetch(peer, strtol(argv[4], NULL, 10), strtol(argv[5], NULL, 10));
	else if (!strcmp(verb, "hold") && argc == 5)
		hold(peer, strtol(argv[4], NULL, 10));
	else if (!strcmp(verb, "serve") && argc == 5)
		serve(peer, argv[4]);
	else
		exit(2);
	freeaddrinfo(peer);
	return 0;
}
