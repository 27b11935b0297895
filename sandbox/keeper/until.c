/* The boot marker, and what can stand for it: a text on the console, or a TCP port that accepts. */
#include <arpa/inet.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>

#include "contracts/guest_net.h"
#include "sandbox/keeper/keeper.h"

#define KNOCK_INTERVAL_NS (2 * NS_PER_MS)

static struct sockaddr_in target;
static struct loop_timer next_knock;
static int awaited_fd = -1;

static void reach(uint64_t time_ns)
{
	static bool was_reached;
	AUTO_RECORD struct record marked = {0};
	const struct spec *spec = &keeper.spec;

	if (was_reached)
		return;
	was_reached = true;
	record_add_number(&marked, "time.boot_marker", time_ns);
	events_send(KEEPER_MILESTONE + TINYVM_BOOT_MARKER, &marked);
	if (spec->until_marker || (keeper_is_bare() && (spec->until_console || spec->until_port)))
		machine_halt("stopped", NULL);
}

void until_marked(uint64_t time_ns)
{
	if (!target.sin_port)
		reach(time_ns);
}

static void on_helper_report(void *context, uint32_t events)
{
	uint64_t time_ns;

	(void)context;
	(void)events;
	if (read(awaited_fd, &time_ns, sizeof(time_ns)) == sizeof(time_ns))
		reach(time_ns);
	loop_close(&keeper.loop, &awaited_fd);
}

static void on_knock_answered(void *context, uint32_t events)
{
	(void)context;
	loop_close(&keeper.loop, &awaited_fd);
	if (events != EPOLLOUT)
		return;
	loop_timer_stop(&keeper.loop, &next_knock);
	reach(now_ns());
}

/* With a new socket each time, since TCP itself waits a second before it tries again. */
static void knock(void *context)
{
	(void)context;
	loop_close(&keeper.loop, &awaited_fd);
	awaited_fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
	if (connect(awaited_fd, (struct sockaddr *)&target, sizeof(target)) == 0 ||
	    errno == EINPROGRESS)
		loop_watch(&keeper.loop, awaited_fd, EPOLLOUT, on_knock_answered, NULL);
	loop_timer_start(&keeper.loop, &next_knock, KNOCK_INTERVAL_NS);
}

static int await_port(struct error *err)
{
	bool has_net = spec_has(&keeper.spec, SETTING(net)) && keeper.spec.net_mode != NET_NONE;
	int ends[2];

	target = guest_port_parse(keeper.spec.until_port);
	if (!has_net)
		return error_set(
			err, EINVAL,
			"--until-port needs a network; add --net public or --net tap:NAME");
	if (keeper.spec.net_mode == NET_TAP) {
		if (!target.sin_addr.s_addr)
			return error_set(
				err, EINVAL,
				"on a TAP device the guest's address is not known; write --until-port ADDRESS:PORT");
		next_knock.expired = knock;
		loop_timer_start(&keeper.loop, &next_knock, 0);
		return 0;
	}
	if (target.sin_addr.s_addr && target.sin_addr.s_addr != inet_addr(GUEST_NET_ADDRESS))
		return error_set(err, EINVAL,
				 "with --net public the guest is " GUEST_NET_ADDRESS
				 "; give --until-port only the port");
	if (pipe2(ends, O_CLOEXEC) < 0 ||
	    loop_watch(&keeper.loop, ends[0], EPOLLIN, on_helper_report, NULL) < 0)
		return error_sys(err, "cannot wait for the guest's port");
	awaited_fd = ends[0];
	return network_probe(ntohs(target.sin_port), ends[1], err);
}

int until_attach(struct launch *launch, struct error *err)
{
	const struct spec *spec = &keeper.spec;

	if (!keeper_is_bare())
		return 0;
	if (spec->until_console && spec->until_port)
		return error_set(err, EINVAL,
				 "a boot has one end; give --until-console or --until-port");
	if (spec->until_console)
		snprintf(launch->config.marker_text, sizeof(launch->config.marker_text), "%s",
			 spec->until_console);
	return spec->until_port ? await_port(err) : 0;
}
