/* Connects to a destination, directly or through a proxy. */
#include "services/broker/dial.h"

#include <netdb.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <string.h>

#include "common/io.h"
#include "services/broker/message.h"

#define MAX_ADDRESSES 16
/* How long an address gets while others are still to be tried. */
#define ATTEMPT_NS (4 * NS_PER_S)
/* Probes keep a silent stream alive in the NATs and firewalls on its way. */
#define KEEPALIVE_IDLE_S 45

struct addresses {
	struct in6_addr list[MAX_ADDRESSES];
	size_t count;
};

static void take_family(struct addresses *addresses, const struct addrinfo *found, int family)
{
	for (; found && addresses->count < MAX_ADDRESSES; found = found->ai_next) {
		const void *address = found->ai_addr;

		if (found->ai_family == family)
			addresses->list[addresses->count++] =
				family == AF_INET
					? rule_map_ipv4(((struct sockaddr_in *)address)->sin_addr)
					: ((struct sockaddr_in6 *)address)->sin6_addr;
	}
}

static int resolve(const char *name, struct addresses *addresses, struct error *err)
{
	struct addrinfo *found;
	int fault = getaddrinfo(name, NULL, &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &found);

	if (fault)
		return error_set(err, ENOENT, "cannot resolve %s: %s", name, gai_strerror(fault));
	/* Addresses are tried in turn, and a broken IPv6 route is the commoner fault. */
	take_family(addresses, found, AF_INET);
	take_family(addresses, found, AF_INET6);
	freeaddrinfo(found);
	return 0;
}

static void set_option(int fd, int level, int option, int value)
{
	setsockopt(fd, level, option, &value, sizeof(value));
}

static int connect_to(const struct in6_addr *address, uint16_t port, uint64_t deadline_ns)
{
	struct sockaddr_in6 ipv6 = {AF_INET6, htons(port), .sin6_addr = *address};
	struct sockaddr_in ipv4 = {AF_INET, htons(port), .sin_addr = {address->s6_addr32[3]}};
	bool is_ipv4 = IN6_IS_ADDR_V4MAPPED(address);
	AUTO_CLOSE int fd =
		socket(is_ipv4 ? AF_INET : AF_INET6, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
	socklen_t size_bytes = sizeof(int);
	int fault;

	if (fd < 0)
		return -1;
	set_option(fd, IPPROTO_TCP, TCP_NODELAY, 1);
	set_option(fd, IPPROTO_TCP, TCP_KEEPIDLE, KEEPALIVE_IDLE_S);
	set_option(fd, SOL_SOCKET, SO_KEEPALIVE, 1);
	int result = is_ipv4 ? connect(fd, (struct sockaddr *)&ipv4, sizeof(ipv4))
			     : connect(fd, (struct sockaddr *)&ipv6, sizeof(ipv6));

	if ((result < 0 && errno != EINPROGRESS) || io_wait(fd, POLLOUT, deadline_ns) < 0 ||
	    getsockopt(fd, SOL_SOCKET, SO_ERROR, &fault, &size_bytes) < 0)
		return -1;
	errno = fault;
	return fault ? -1 : take_fd(&fd);
}

static int connect_to_any(const struct addresses *addresses, uint16_t port, struct stream *server,
			  uint64_t deadline_ns, struct error *err)
{
	int first_fault = EHOSTUNREACH;

	for (size_t i = 0; i < addresses->count; i++) {
		bool last = i + 1 == addresses->count;

		server->fd =
			connect_to(&addresses->list[i], port,
				   last ? deadline_ns : MIN(deadline_ns, now_ns() + ATTEMPT_NS));
		if (server->fd >= 0)
			return 0;
		if (!i)
			first_fault = errno;
	}
	return error_set(err, ECONNREFUSED, "cannot connect: %s", strerrordesc_np(first_fault));
}

int dial_direct(struct broker *broker, const struct destination *destination, struct stream *server,
		uint64_t deadline_ns, struct error *err)
{
	struct addresses found = {.list = {destination->address}, .count = !destination->named};
	struct addresses allowed = {0};
	char address[RULE_NAME_BYTES];

	if (destination->named && resolve(destination->host, &found, err) < 0)
		return -1;
	for (size_t i = 0; i < found.count; i++) {
		if (allow_list_permits_resolved(&broker->allow_list, &found.list[i],
						destination->port))
			allowed.list[allowed.count++] = found.list[i];
	}
	if (allowed.count || !found.count)
		return connect_to_any(&allowed, destination->port, server, deadline_ns, err);
	rule_format_address(address, &found.list[0]);
	/* Under a wildcard the guest may have picked a name for the sake of its address. */
	if (allow_list_match_name(&broker->allow_list, destination->host, destination->port) ==
	    MATCH_EXACT)
		report_hint(&broker->report, address, destination->port);
	return error_set(err, EACCES,
			 "%s is at %s, which is not a public address; it needs the rule %s:%u",
			 destination->host, address, address, destination->port);
}

int dial_proxy(const struct proxy *proxy, struct stream *server, uint64_t deadline_ns,
	       struct error *err)
{
	struct addresses found = {0};

	if (resolve(proxy->host, &found, err) < 0 ||
	    connect_to_any(&found, proxy->port, server, deadline_ns, err) < 0)
		return error_prefix(err, "the host's proxy");
	return 0;
}

int dial_tunnel(const struct proxy *proxy, const struct destination *destination,
		struct stream *server, uint64_t deadline_ns, struct error *err)
{
	enum message_event event;
	struct message response;
	unsigned status;

	buf_printf(&server->out, "CONNECT %s:%u HTTP/1.1\r\nHost: %s:%u\r\n%s\r\n",
		   destination->host, destination->port, destination->host, destination->port,
		   proxy->authorization);
	message_init(&response, HTTP_RESPONSE);
	response.bodiless = true;
	do
		event = message_next(&response, &server->in, NULL);
	while (event == MESSAGE_HEAD ||
	       (event == MESSAGE_MORE && stream_await_input(server, deadline_ns)));
	status = response.parser.status_code;
	message_destroy(&response);
	if (event != MESSAGE_END)
		return error_set(err, EPROTO, "the host's proxy gave no answer in HTTP");
	if (status / 100 != 2)
		return error_set(err, ECONNREFUSED, "the host's proxy refused with status %u",
				 status);
	return 0;
}
