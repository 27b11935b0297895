/* Starts the monitor, and sends it orders. */
#include <sys/socket.h>

#include "common/io.h"
#include "sandbox/keeper/keeper.h"

/* A monitor that stops reading must not hang the keeper. */
#define SEND_PATIENCE_S 30

static void on_death(struct error *cause)
{
	if (keeper.start == START_CLONE && keeper.state == STATE_BOOTING &&
	    store_has(&keeper.origin, STORE_MANIFEST))
		saved_blame(&keeper.origin, cause);
	machine_raise(EVENT_HALTED);
	machine_halt("failed", cause);
}

struct monitor monitor = {.child.died = on_death, .fd = -1};
static loop_fd_fn *on_readable;

int launch_add_fd(struct launch *launch, int fd)
{
	if (fd < 0)
		return -1;
	launch->fds[launch->fd_count] = fd;
	return (int)launch->fd_count++;
}

void launch_close(struct launch *launch)
{
	while (launch->fd_count)
		close_fd(&launch->fds[--launch->fd_count]);
}

int monitor_launch(const struct launch *launch, struct error *err)
{
	if (io_send_message(monitor.fd, &launch->config, sizeof(launch->config), launch->fds,
			    launch->fd_count) < 0)
		return error_sys(err, "cannot start tinyvm-monitor");
	return 0;
}

void monitor_send(struct monitor_message message, int fd)
{
	if (io_send_message(monitor.fd, &message, sizeof(message), &fd, fd >= 0) < 0 &&
	    errno == EAGAIN)
		child_kill(&monitor.child);
}

void monitor_order(enum monitor_type type)
{
	monitor_send((struct monitor_message){.type = type}, -1);
}

int monitor_spawn(loop_fd_fn *readable, struct error *err)
{
	static const struct timeval patience = {.tv_sec = SEND_PATIENCE_S};
	int ends[2];

	if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) < 0)
		return error_sys(err, "cannot start tinyvm-monitor");
	AUTO_CLOSE int theirs = ends[1];

	monitor.fd = ends[0];
	on_readable = readable;
	if (setsockopt(ends[0], SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof(patience)) < 0 ||
	    loop_watch(&keeper.loop, ends[0], EPOLLIN, readable, NULL) < 0)
		return error_sys(err, "cannot start tinyvm-monitor");
	return child_start(&monitor.child, "tinyvm-monitor", NULL, &theirs, 1, err);
}

int monitor_respawn(struct error *err)
{
	loop_close(&keeper.loop, &monitor.fd);
	return monitor_spawn(on_readable, err);
}
