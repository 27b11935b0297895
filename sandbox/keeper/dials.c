/* Answers the connections that the guest makes to the host, by their port. */
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <sys/socket.h>

#include "sandbox/keeper/keeper.h"

static int pause_fd = -1;

/* Returns the monitor's end of a new pair, and stores ours. */
static int open_pair(int *own_fd)
{
	int ends[2];

	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0, ends) < 0)
		return -1;
	*own_fd = ends[0];
	return ends[1];
}

/* Once only. */
static int open_link(void)
{
	static bool was_opened;
	AUTO_BUF struct buf setup = {0};
	struct error err;
	int own_fd = -1;

	if (was_opened)
		return -1;
	was_opened = true;
	if (guest_setup_put(&setup, &err) < 0) {
		machine_halt("failed", &err);
		return -1;
	}
	int fd = open_pair(&own_fd);

	resume_link_opened();
	warm_link_opened();
	link_attach(own_fd, &setup, guest_take_report);
	return fd;
}

static int open_pause(void)
{
	if (!keeper.spec.guest_pause || state_is_starting(keeper.state) || machine_is_stopping() ||
	    pause_fd >= 0)
		return -1;
	events_remark("the guest asked for a pause");
	machine_raise(EVENT_PAUSE);
	return open_pair(&pause_fd);
}

void dial_end_pause(void)
{
	if (pause_fd >= 0)
		send(pause_fd, "OK\n", 3, MSG_DONTWAIT | MSG_NOSIGNAL);
	close_fd(&pause_fd);
}

static int open_if_ready(void)
{
	AUTO_CLOSE int own_fd = -1;

	return state_is_starting(keeper.state) ? -1 : open_pair(&own_fd);
}

static bool is_offered(uint32_t port)
{
	for (size_t i = 0; i < keeper.spec.host_ports.count; i++) {
		if (strtoul(keeper.spec.host_ports.items[i], NULL, 10) == port)
			return true;
	}
	return false;
}

/* The connection need not be complete: the monitor waits for it as it would for room to write. */
static int open_host_port(uint32_t port)
{
	struct sockaddr_in address = {AF_INET, htons((uint16_t)port),
				      .sin_addr = {htonl(INADDR_LOOPBACK)}};

	if (!is_offered(port))
		return -1;
	AUTO_CLOSE int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);

	setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
	if (connect(fd, (struct sockaddr *)&address, sizeof(address)) < 0 && errno != EINPROGRESS)
		return -1;
	return take_fd(&fd);
}

/* The agent takes a refusal to mean that the monitor has no room yet, so none comes from here. */
static int open_ticket(uint32_t ticket)
{
	AUTO_CLOSE int own_fd = -1;
	int fd = ports_redeem(ticket);

	return fd >= 0 ? fd : open_pair(&own_fd);
}

static int open_port(uint32_t port, uint32_t guest_port)
{
	char name[32];

	if (!keeper_is_bare() && port == AGENT_LINK_PORT)
		return guest_port <= AGENT_LAST_ROOT_PORT ? open_link() : -1;
	if (!keeper_is_bare() && port == AGENT_PAUSE_PORT)
		return open_pause();
	if (!keeper_is_bare() && port == AGENT_READY_PORT)
		return open_if_ready();
	if (!keeper_is_bare() && port >= AGENT_HOST_PORT_BASE &&
	    port - AGENT_HOST_PORT_BASE <= UINT16_MAX)
		return open_host_port(port - AGENT_HOST_PORT_BASE);
	if (!keeper_is_bare() && port >= AGENT_TICKET_PORT_BASE &&
	    port - AGENT_TICKET_PORT_BASE <= UINT16_MAX)
		return open_ticket(port - AGENT_TICKET_PORT_BASE);
	if (vsock_socket_is_wanted())
		return vsock_socket_connect(port);
	snprintf(name, sizeof(name), STORE_SOCKET "_%u", port);
	return store_socket(keeper.claim.dir_fd, name, false, SOCK_NONBLOCK);
}

void dial_answer(uint32_t host_port, uint32_t guest_port)
{
	AUTO_CLOSE int fd = open_port(host_port, guest_port);

	monitor_send((struct monitor_message){MONITOR_DIAL_ANSWER, host_port, guest_port, 0}, fd);
}
