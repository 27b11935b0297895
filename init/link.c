/* The connection to the keeper: settings and orders come in, readiness and the log go out. */
#include <sys/socket.h>

#include <linux/vm_sockets.h>

#include "common/io.h"
#include "init/init.h"
#include "init/session.h"

static int link_fd = -1;
static struct buf in, out;

int host_connect(uint32_t port)
{
	struct sockaddr_vm host = {AF_VSOCK, .svm_port = port, .svm_cid = VMADDR_CID_HOST};
	/* The default of 2 s would fail a connection that the host is only slow to answer. */
	struct timeval patience = {.tv_sec = 3600};
	AUTO_CLOSE int fd = socket(AF_VSOCK, SOCK_STREAM | SOCK_CLOEXEC, 0);

	setsockopt(fd, AF_VSOCK, SO_VM_SOCKETS_CONNECT_TIMEOUT_OLD, &patience, sizeof(patience));
	return connect(fd, (struct sockaddr *)&host, sizeof(host)) < 0 ? -1 : take_fd(&fd);
}

static void obey(struct frame *frame)
{
	if (frame->type == LINK_SHUT_DOWN) {
		shutdown_begin(reader_u32(&frame->payload));
	} else if (frame->type == LINK_FORWARD) {
		uint32_t ticket = reader_u32(&frame->payload);

		ports_forward(ticket, reader_u16(&frame->payload));
	} else if (frame->type == LINK_SET_TIME) {
		uint64_t host_ns = reader_u64(&frame->payload), own_ns = clock_ns(CLOCK_REALTIME);
		struct timespec time = {(time_t)(host_ns / NS_PER_S), (long)(host_ns % NS_PER_S)};

		/* A small difference is the message's own delay. */
		if (MAX(host_ns, own_ns) - MIN(host_ns, own_ns) > 250 * NS_PER_MS)
			clock_settime(CLOCK_REALTIME, &time);
	}
}

static void obey_all(void)
{
	struct frame frame;
	struct error ignored;

	while (frame_next(&in, AGENT_MAX_REQUEST_BYTES, &frame, &ignored) > 0)
		obey(&frame);
}

static void on_link(void *context, uint32_t events)
{
	(void)context;
	if (events & EPOLLIN && buf_read(&in, link_fd, 4 * KIB) == 0)
		loop_close(&init_loop, &link_fd);
	obey_all();
	link_flush();
	if (events & EPOLLOUT)
		session_log_all();
}

struct buf *link_out(void)
{
	return &out;
}

void link_flush(void)
{
	if (buf_send(&out, link_fd) < 0)
		buf_free(&out);
	loop_watch(&init_loop, link_fd, EPOLLIN | (buf_size(&out) ? EPOLLOUT : 0), on_link, NULL);
}

void link_drain(void)
{
	io_send_all(link_fd, buf_data(&out), buf_size(&out));
	buf_free(&out);
}

int link_open(struct error *err)
{
	struct frame frame;

	link_fd = host_connect(AGENT_LINK_PORT);
	if (link_fd < 0 || io_set_nonblocking(link_fd) < 0)
		return error_sys(err,
				 "cannot reach the host; the kernel needs virtio-vsock built in");
	if (frame_receive(link_fd, &in, AGENT_MAX_REQUEST_BYTES, 0, &frame, err) < 0)
		return error_prefix(err, "no settings from the host");
	return setup_keep(frame.payload, err);
}
