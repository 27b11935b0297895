/* The link to the guest's init: sends it orders and the time, and cuts what it says into frames. */
#include <sys/timerfd.h>

#include "sandbox/keeper/keeper.h"

#define ACKNOWLEDGE_BYTES (4 * KIB)
#define MAX_UNSENT_BYTES (256 * KIB)

static struct {
	int fd;
	struct buf in, out;
	uint64_t taken_bytes, acknowledged_bytes; /* in whole frames */
	void (*take)(struct frame *frame);
} link_state = {.fd = -1};
static int clock_change_fd = -1;

static void on_link(void *context, uint32_t events);

static void flush_link(void)
{
	if (buf_send(&link_state.out, link_state.fd) < 0)
		buf_free(&link_state.out);
	loop_watch(&keeper.loop, link_state.fd,
		   EPOLLIN | (buf_size(&link_state.out) ? EPOLLOUT : 0), on_link, NULL);
}

void link_send_time(uint64_t question)
{
	/* A guest that is not reading has no use for it. */
	if (link_state.fd < 0 || buf_size(&link_state.out) || state_is_paused(keeper.state))
		return;
	size_t begun = frame_begin(&link_state.out, LINK_SET_TIME);

	buf_put_u64(&link_state.out, clock_ns(CLOCK_REALTIME));
	buf_put_u64(&link_state.out, question);
	frame_end(&link_state.out, begun);
	flush_link();
}

/* The kernel cancels such a timer when the wall clock is set, and when the host wakes from sleep.
 */
static void on_clock_change(void *context, uint32_t events)
{
	static const struct itimerspec never = {.it_value.tv_sec = INT64_MAX / NS_PER_S};

	(void)context;
	timerfd_settime(clock_change_fd, TFD_TIMER_ABSTIME | TFD_TIMER_CANCEL_ON_SET, &never, NULL);
	if (events)
		link_send_time(0);
}

void link_ask_idle(void)
{
	if (link_state.fd < 0 || buf_size(&link_state.out))
		return;
	frame_put(&link_state.out, LINK_ASK_IDLE, NULL, 0);
	flush_link();
}

void link_send_host_changes(const char *paths, size_t size_bytes)
{
	if (link_state.fd < 0 || !keeper.ready_ns || buf_size(&link_state.out) > MAX_UNSENT_BYTES)
		return;
	frame_put(&link_state.out, LINK_HOST_CHANGES, paths, size_bytes);
	flush_link();
}

void link_shut_down(uint64_t grace_ms)
{
	frame_put_u32(&link_state.out, LINK_SHUT_DOWN, (uint32_t)MIN(grace_ms, UINT32_MAX));
	flush_link();
}

void link_forward(uint32_t ticket, uint16_t port)
{
	size_t begun = frame_begin(&link_state.out, LINK_FORWARD);

	buf_put_u32(&link_state.out, ticket);
	buf_put_u16(&link_state.out, port);
	frame_end(&link_state.out, begun);
	flush_link();
}

void link_hang_up(void)
{
	loop_close(&keeper.loop, &link_state.fd);
}

/* The agent keeps what it has sent, for a restore, until it hears that we have it. */
static void acknowledge(void)
{
	if (link_state.fd < 0 || buf_size(&link_state.out) ||
	    link_state.taken_bytes - link_state.acknowledged_bytes < ACKNOWLEDGE_BYTES)
		return;
	size_t begun = frame_begin(&link_state.out, LINK_TAKEN);

	link_state.acknowledged_bytes = link_state.taken_bytes;
	buf_put_u64(&link_state.out, link_state.taken_bytes);
	frame_end(&link_state.out, begun);
	flush_link();
}

static bool read_link(void)
{
	ssize_t got = buf_read(&link_state.in, link_state.fd, FRAME_MAX_BYTES);
	struct frame frame;
	struct error err;
	int found;

	/* It closes when init dies, and the monitor then says how the guest ended. */
	if (!got || (got < 0 && errno != EAGAIN))
		loop_close(&keeper.loop, &link_state.fd);
	while ((found = frame_next(&link_state.in, FRAME_MAX_BYTES, &frame, &err)) > 0) {
		link_state.taken_bytes += FRAME_HEADER_BYTES + frame.payload.size_bytes;
		link_state.take(&frame);
	}
	if (found < 0) {
		error_prefix(&err, "the guest's agent broke the protocol");
		machine_halt("failed", &err);
		loop_close(&keeper.loop, &link_state.fd);
	}
	acknowledge();
	return got > 0 && found >= 0;
}

static void on_link(void *context, uint32_t events)
{
	(void)context;
	if (events & EPOLLOUT)
		flush_link();
	read_link();
}

void link_catch_up(void)
{
	/* More than the socket holds, and still not for ever. */
	for (int reads = 0; reads < 16 && link_state.fd >= 0 && read_link();)
		reads++;
}

uint64_t link_taken_bytes(void)
{
	return link_state.taken_bytes;
}

void link_attach(int fd, const struct buf *setup, void (*take)(struct frame *frame))
{
	link_state.fd = fd;
	link_state.take = take;
	buf_put(&link_state.out, buf_data(setup), buf_size(setup));
	flush_link();
	clock_change_fd = timerfd_create(CLOCK_REALTIME, TFD_CLOEXEC | TFD_NONBLOCK);
	if (loop_watch(&keeper.loop, clock_change_fd, EPOLLIN, on_clock_change, NULL) == 0)
		on_clock_change(NULL, 0);
}
