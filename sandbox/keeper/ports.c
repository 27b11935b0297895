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
#define FREE_PORT_TRIES 8
#define RETRY_NS (20 * NS_PER_MS)

struct port {
	int fd;
	uint16_t guest_port;
	char url[72]; /* empty for the IPv6 twin of a port on 127.0.0.1 */
};

static struct port ports[2 * MAX_PUBLISHED_PORTS];
static size_t port_count, published_count;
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

/* A port of 0 becomes the one that was chosen. Sets errno. */
static int listen_on(const char *address, uint16_t *port)
{
	union {
		struct sockaddr any;
		struct sockaddr_in v4;
		struct sockaddr_in6 v6;
	} place = {.v6 = {strchr(address, ':') ? AF_INET6 : AF_INET, .sin6_port = htons(*port)}};
	bool is_ipv6 = place.any.sa_family == AF_INET6;
	socklen_t size = is_ipv6 ? sizeof(place.v6) : sizeof(place.v4);
	AUTO_CLOSE int fd =
		socket(place.any.sa_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);

	if (fd < 0)
		return -1;
	inet_pton(place.any.sa_family, address,
		  is_ipv6 ? (void *)&place.v6.sin6_addr : &place.v4.sin_addr);
	setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int));
	if (is_ipv6)
		setsockopt(fd, IPPROTO_IPV6, IPV6_V6ONLY, &(int){1}, sizeof(int));
	if (bind(fd, &place.any, size) < 0 || listen(fd, SOMAXCONN) < 0 ||
	    getsockname(fd, &place.any, &size) < 0)
		return -1;
	*port = ntohs(place.v4.sin_port);
	return take_fd(&fd);
}

/* A client may take "localhost" for either. A host without IPv6 gets only the first. Sets errno. */
static int listen_on_loopbacks(uint16_t *port, int *twin_fd)
{
	uint16_t wanted = *port;
	struct error warning;

	for (int tries = 1;; tries++) {
		*port = wanted;
		AUTO_CLOSE int fd = listen_on("127.0.0.1", port);

		if (fd < 0 || (*twin_fd = listen_on("::1", port)) >= 0 || errno != EADDRINUSE)
			return take_fd(&fd);
		if (!wanted && tries < FREE_PORT_TRIES)
			continue;
		error_set(
			&warning, EADDRINUSE,
			"another program has port %u of ::1, and may get the clients of \"localhost\"; use 127.0.0.1",
			*port);
		events_warn(&warning);
		return take_fd(&fd);
	}
}

const char *ports_publish(const char *text, struct error *err)
{
	struct port *port = &ports[port_count];
	struct publication wanted;
	char host[INET6_ADDRSTRLEN + 2];
	int twin_fd = -1;

	if (publication_parse(text, &wanted, err) < 0)
		return NULL;
	if (published_count == MAX_PUBLISHED_PORTS) {
		error_set(err, ENOSPC, "a sandbox can publish at most %d ports",
			  MAX_PUBLISHED_PORTS);
		return NULL;
	}
	snprintf(host, sizeof(host), strchr(wanted.address, ':') ? "[%s]" : "%s",
		 *wanted.address ? wanted.address : "127.0.0.1");
	int fd = *wanted.address ? listen_on(wanted.address, &wanted.host_port)
				 : listen_on_loopbacks(&wanted.host_port, &twin_fd);

	if (fd < 0) {
		error_set(err, errno,
			  "cannot publish on %s:%u: %s; choose another, or 0:%u for any free port",
			  host, wanted.host_port, strerror(errno), wanted.guest_port);
		return NULL;
	}
	published_count++;
	ports[port_count++] = (struct port){fd, .guest_port = wanted.guest_port};
	if (twin_fd >= 0)
		ports[port_count++] = (struct port){twin_fd, .guest_port = wanted.guest_port};
	snprintf(port->url, sizeof(port->url), "http://%s:%u", host, wanted.host_port);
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

bool ports_is_published(uint16_t guest_port)
{
	size_t i = 0;

	while (i < port_count && ports[i].guest_port != guest_port)
		i++;
	return i < port_count;
}

void ports_describe(struct record *record)
{
	char text[96];

	for (size_t i = 0; i < port_count; i++) {
		snprintf(text, sizeof(text), "%s -> %u", ports[i].url, ports[i].guest_port);
		if (*ports[i].url)
			record_add(record, RECORD_ITEM, "ports", text);
	}
}
