/* Listens on host.internal for each --host-port, and carries connections to the host over vsock. */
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
	const char *text;

	for (size_t i = 0; i < ARRAY_SIZE(listeners) && (text = setup_get("host-port", i)); i++) {
		struct host_port *listener = &listeners[i];

		listener->port = (uint16_t)strtoul(text, NULL, 10);
		listener->fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
		struct sockaddr_in address = {.sin_family = AF_INET,
					      .sin_port = htons(listener->port),
					      .sin_addr.s_addr = inet_addr(HOST_INTERNAL_ADDRESS)};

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
