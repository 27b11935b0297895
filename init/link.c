/* The connection to the keeper: settings and orders come in, readiness and the log go out. */
#include <poll.h>
#include <sys/socket.h>

#include <linux/vm_sockets.h>

#include "common/io.h"
#include "init/init.h"

/* More than can be on its way to the keeper when the machine is saved. */
#define RESEND_BYTES (512 * KIB)

static const struct link_handlers *handlers;
static int link_fd = -1;
static struct buf in, out;
static struct buf recent; /* what was sent, and may not have been taken */
static uint64_t sent_bytes;

static int connect_from(uint32_t own_port, uint32_t port)
{
	struct sockaddr_vm own = {AF_VSOCK, .svm_port = own_port, .svm_cid = VMADDR_CID_ANY};
	struct sockaddr_vm host = {AF_VSOCK, .svm_port = port, .svm_cid = VMADDR_CID_HOST};
	/* The default of 2 s would fail a connection that the host is only slow to answer. */
	struct timeval patience = {.tv_sec = 3600};
	AUTO_CLOSE int fd = socket(AF_VSOCK, SOCK_STREAM | SOCK_CLOEXEC, 0);

	if (fd < 0)
		return -1;
	setsockopt(fd, AF_VSOCK, SO_VM_SOCKETS_CONNECT_TIMEOUT, &patience, sizeof(patience));
	if (bind(fd, (struct sockaddr *)&own, sizeof(own)) < 0 ||
	    connect(fd, (struct sockaddr *)&host, sizeof(host)) < 0)
		return -1;
	return take_fd(&fd);
}

int host_connect(uint32_t port)
{
	return connect_from(VMADDR_PORT_ANY, port);
}

static void keep_only_last(uint64_t size_bytes)
{
	buf_consume(&recent, buf_size(&recent) - MIN(buf_size(&recent), size_bytes));
	if (!buf_size(&recent))
		buf_free(&recent);
}

static void obey(struct frame *frame)
{
	if (frame->type == LINK_TAKEN)
		keep_only_last(sent_bytes - reader_u64(&frame->payload));
	else
		handlers->order(frame);
}

static void obey_all(void)
{
	struct frame frame;
	struct error ignored;

	while (frame_next(&in, AGENT_MAX_REQUEST_BYTES, &frame, &ignored) > 0)
		obey(&frame);
}

/* Puts what the old keeper had not taken in front of what was never sent. */
static void take_back_unheard(void)
{
	const char *heard = setup_get("link-bytes", 0);
	uint64_t unheard_bytes = sent_bytes - strtoull(heard ? heard : "", NULL, 10);
	struct buf again = {0};

	if (unheard_bytes <= buf_size(&recent) && !recent.failed) {
		keep_only_last(unheard_bytes);
		buf_put(&again, buf_data(&recent), buf_size(&recent));
		buf_put(&again, buf_data(&out), buf_size(&out));
	}
	buf_free(&out);
	buf_free(&recent);
	out = again;
	sent_bytes = 0;
}

/* Only a keeper that has restored this machine takes a second link. */
static void reopen(void)
{
	struct error ignored;

	loop_close(&init_loop, &link_fd);
	buf_free(&in);
	if (link_open(handlers, &ignored) < 0) {
		close_fd(&link_fd);
		return;
	}
	take_back_unheard();
	handlers->restored();
}

bool link_is_lost(void)
{
	return poll(&(struct pollfd){link_fd, POLLRDHUP, 0}, 1, 0) > 0;
}

static void read_link(void)
{
	ssize_t got = buf_read(&in, link_fd, 4 * KIB);

	if (!got || (got < 0 && errno != EAGAIN && errno != ENOMEM))
		reopen();
	obey_all();
}

static void on_link(void *context, uint32_t events)
{
	(void)context;
	if (events & ~(uint32_t)EPOLLOUT)
		read_link();
	link_flush();
	if (events & EPOLLOUT)
		handlers->has_room();
}

struct buf *link_out(void)
{
	return &out;
}

void link_flush(void)
{
	ssize_t done =
		buf_size(&out) ? send(link_fd, buf_data(&out), buf_size(&out), MSG_NOSIGNAL) : 0;

	if (done > 0) {
		buf_put(&recent, buf_data(&out), (size_t)done);
		keep_only_last(RESEND_BYTES);
		buf_consume(&out, (size_t)done);
		sent_bytes += (uint64_t)done;
	} else if (link_fd < 0) {
		buf_free(&out);
	}
	loop_watch(&init_loop, link_fd, EPOLLIN | (buf_size(&out) ? EPOLLOUT : 0), on_link, NULL);
}

/* The guest's clock is not the host's, so the times go as ages. */
void link_report_ready(uint64_t started_ns, uint64_t mounted_ns, const struct error *err)
{
	if (err) {
		agent_put_error(&out, STATUS_FAILED, err);
	} else {
		size_t begun = frame_begin(&out, LINK_READY);
		uint64_t now = now_ns();

		buf_put_u64(&out, now - started_ns);
		buf_put_u64(&out, now - mounted_ns);
		frame_end(&out, begun);
	}
	link_flush();
}

void link_drain(void)
{
	io_send_all(link_fd, buf_data(&out), buf_size(&out));
	buf_free(&out);
}

int link_open(const struct link_handlers *given_handlers, struct error *err)
{
	static uint32_t opened;
	struct frame frame;

	handlers = given_handlers;
	/* Not from the last link's port, which may still be closing. */
	link_fd = connect_from(AGENT_LAST_ROOT_PORT - opened++ % 256, AGENT_LINK_PORT);
	if (link_fd < 0 && (errno == EAFNOSUPPORT || errno == ENODEV))
		return kernel_explain_no_vsock(err);
	if (link_fd < 0 || io_set_nonblocking(link_fd) < 0)
		return error_sys(err, "cannot reach the host");
	if (frame_receive(link_fd, &in, AGENT_MAX_REQUEST_BYTES, 0, &frame, err) < 0)
		return error_prefix(err, "no settings from the host");
	return setup_keep(frame.payload, err);
}

int link_await_next(struct error *err)
{
	while (poll(&(struct pollfd){link_fd, POLLRDHUP, 0}, 1, -1) <= 0)
		;
	loop_close(&init_loop, &link_fd);
	buf_free(&recent);
	sent_bytes = 0;
	return link_open(handlers, err);
}
