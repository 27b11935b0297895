/*
 * Published ports. A connection waits here under a ticket while the agent reaches the guest's own
 * port; the agent then dials the ticket, and the monitor is given the connection itself.
 */
#include <arpa/inet.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>

#include "sandbox/keeper/keeper.h"

/* With this many waiting, further connections stay in their listeners' backlogs. */
#define MAX_WAITING 128
#define RETRY_NS (20 * NS_PER_MS)

struct port {
	int fd;
	uint16_t guest_port;
	char url[48];
};

static struct port ports[MAX_PUBLISHED_PORTS];
static size_t port_count;
static struct {
	int fd;
	bool used;
} waiting[MAX_WAITING];
static struct loop_timer retry;

static void on_connection(void *context, uint32_t events);

static void watch_all(void *context)
{
	(void)context;
	for (size_t i = 0; i < port_count; i++)
		loop_watch(&keeper.loop, ports[i].fd, EPOLLIN, on_connection, &ports[i]);
}

static void on_connection(void *context, uint32_t events)
{
	const struct port *port = context;
	uint32_t ticket = 0;

	(void)events;
	while (ticket < MAX_WAITING && waiting[ticket].used)
		ticket++;
	int fd = ticket < MAX_WAITING ? accept4(port->fd, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK)
				      : -1;

	if (fd < 0) {
		loop_unwatch(&keeper.loop, port->fd);
		retry.expired = watch_all;
		loop_timer_start(&keeper.loop, &retry, RETRY_NS);
		return;
	}
	setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
	waiting[ticket].fd = fd;
	waiting[ticket].used = true;
	idle_interrupt();
	link_forward(ticket, port->guest_port);
}

int ports_redeem(uint32_t ticket)
{
	if (ticket >= MAX_WAITING || !waiting[ticket].used)
		return -1;
	waiting[ticket].used = false;
	return waiting[ticket].fd;
}

const char *ports_publish(const char *text, struct error *err)
{
	struct publication wanted;
	socklen_t size = sizeof(wanted.host);
	char address[INET_ADDRSTRLEN];

	if (publication_parse(text, &wanted, err) < 0)
		return NULL;
	if (port_count == MAX_PUBLISHED_PORTS) {
		error_set(err, ENOSPC, "a sandbox can publish at most %d ports",
			  MAX_PUBLISHED_PORTS);
		return NULL;
	}
	AUTO_CLOSE int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
	struct port *port = &ports[port_count];

	inet_ntop(AF_INET, &wanted.host.sin_addr, address, sizeof(address));
	setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int));
	if (bind(fd, (struct sockaddr *)&wanted.host, size) < 0 || listen(fd, SOMAXCONN) < 0 ||
	    getsockname(fd, (struct sockaddr *)&wanted.host, &size) < 0) {
		error_set(err, errno,
			  "cannot publish on %s:%u: %s; choose another, or 0:%u for any free port",
			  address, ntohs(wanted.host.sin_port), strerror(errno), wanted.guest_port);
		return NULL;
	}
	*port = (struct port){take_fd(&fd), .guest_port = wanted.guest_port};
	snprintf(port->url, sizeof(port->url), "http://%s:%u", address,
		 ntohs(wanted.host.sin_port));
	port_count++;
	if (keeper.ready_ns)
		watch_all(NULL);
	return port->url;
}

int ports_attach(struct error *err)
{
	for (size_t i = 0; !keeper_is_bare() && i < keeper.spec.publish.count; i++) {
		if (!ports_publish(keeper.spec.publish.items[i], err))
			return -1;
	}
	return 0;
}

void ports_open(void)
{
	watch_all(NULL);
}

void ports_close(void)
{
	while (port_count)
		loop_close(&keeper.loop, &ports[--port_count].fd);
}

void ports_describe(struct record *record)
{
	char text[80];

	for (size_t i = 0; i < port_count; i++) {
		snprintf(text, sizeof(text), "%s -> %u", ports[i].url, ports[i].guest_port);
		record_add(record, RECORD_ITEM, "ports", text);
	}
}
