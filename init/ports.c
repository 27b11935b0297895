/* Carries TCP connections over vsock: out for --host-port, and in for --publish. */
#include <arpa/inet.h>
#include <sys/socket.h>

#include "init/init.h"
#include "init/relay.h"

struct host_port {
	int fd;
	uint16_t port;
};

static void on_connection(void *context, uint32_t events)
{
	const struct host_port *listener = context;
	AUTO_CLOSE int fd = accept4(listener->fd, NULL, NULL, SOCK_CLOEXEC);

	(void)events;
	if (fd < 0 || fork_worker(fd))
		return;
	int host_fd = host_connect(AGENT_HOST_PORT_BASE + listener->port);

	if (host_fd >= 0)
		relay(CHILD_FD, host_fd);
	_exit(0);
}

int host_ports_listen(struct error *err)
{
	static struct host_port listeners[AGENT_MAX_HOST_PORTS];
	static size_t count;
	const char *text;

	while (count)
		loop_close(&init_loop, &listeners[--count].fd);
	while (count < ARRAY_SIZE(listeners) && (text = setup_get("host-port", count))) {
		struct host_port *listener = &listeners[count++];

		listener->port = (uint16_t)strtoul(text, NULL, 10);
		listener->fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
		struct sockaddr_in address = {.sin_family = AF_INET,
					      .sin_port = htons(listener->port),
					      .sin_addr.s_addr = inet_addr(HOST_INTERNAL_ADDRESS)};

		setsockopt(listener->fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int));
		if (bind(listener->fd, (struct sockaddr *)&address, sizeof(address)) < 0) {
			if (errno == EADDRINUSE)
				continue; /* it was given twice */
			return error_sys(err, "the guest cannot offer host port %s", text);
		}
		if (listen(listener->fd, SOMAXCONN) < 0 ||
		    loop_watch(&init_loop, listener->fd, EPOLLIN, on_connection, listener) < 0)
			return error_sys(err, "the guest cannot offer host port %s", text);
	}
	return 0;
}

/* A server that binds "localhost" may have taken either address. */
int ports_connect(uint16_t port)
{
	struct sockaddr_in v4 = {AF_INET, htons(port), .sin_addr = {htonl(INADDR_LOOPBACK)}};
	struct sockaddr_in6 v6 = {AF_INET6, htons(port), .sin6_addr = IN6ADDR_LOOPBACK_INIT};
	AUTO_CLOSE int fd = socket(AF_INET, SOCK_STREAM, 0);

	if (connect(fd, (struct sockaddr *)&v4, sizeof(v4)) == 0)
		return take_fd(&fd);
	close_fd(&fd);
	fd = socket(AF_INET6, SOCK_STREAM, 0);
	return connect(fd, (struct sockaddr *)&v6, sizeof(v6)) == 0 ? take_fd(&fd) : -1;
}

void ports_forward(uint32_t ticket, uint16_t port)
{
	pid_t pid = fork_worker(STDIN_FILENO);

	if (pid > 0)
		return;
	/* Even a connection that cannot be served is fetched, so that the host lets go of it. */
	AUTO_CLOSE int host_fd = host_connect(AGENT_TICKET_PORT_BASE + ticket);

	if (pid < 0)
		return;
	/* The monitor's table is full. The client waits, and so does the backlog behind it. */
	while (host_fd < 0 && errno == ECONNRESET) {
		sleep(1);
		host_fd = host_connect(AGENT_TICKET_PORT_BASE + ticket);
	}
	int fd = host_fd < 0 ? -1 : ports_connect(port);

	if (fd >= 0)
		relay(fd, host_fd);
	_exit(0);
}
