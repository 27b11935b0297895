/* Whole reads and writes, and messages that carry descriptors. */
#include "common/io.h"

#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <string.h>
#include <sys/sendfile.h>
#include <sys/socket.h>

union fd_control {
	struct cmsghdr header;
	char bytes[CMSG_SPACE(IO_MAX_FDS * sizeof(int))];
};

int io_wait(int fd, short events, uint64_t deadline_ns)
{
	for (;;) {
		struct pollfd watch = {.fd = fd, .events = events};
		uint64_t now = deadline_ns ? now_ns() : 0;
		uint64_t left_ms = (MAX(deadline_ns, now) - now + NS_PER_MS - 1) / NS_PER_MS;
		int ready =
			poll(&watch, 1, deadline_ns ? (int)MIN(left_ms, (uint64_t)INT_MAX) : -1);

		if (ready > 0)
			return 0;
		if (ready < 0 && errno != EINTR)
			return -1;
		if (!ready && !left_ms) {
			errno = ETIMEDOUT;
			return -1;
		}
	}
}

static int put_all(int fd, const char *data, size_t size_bytes, bool is_socket)
{
	while (size_bytes) {
		ssize_t done = is_socket ? send(fd, data, size_bytes, MSG_NOSIGNAL)
					 : write(fd, data, size_bytes);

		if (done >= 0) {
			data += done;
			size_bytes -= (size_t)done;
		} else if (errno != EINTR && (errno != EAGAIN || io_wait(fd, POLLOUT, 0) < 0)) {
			return -1;
		}
	}
	return 0;
}

int io_write_all(int fd, const void *data, size_t size_bytes)
{
	return put_all(fd, data, size_bytes, false);
}

int io_send_all(int socket_fd, const void *data, size_t size_bytes)
{
	return put_all(socket_fd, data, size_bytes, true);
}

int io_pwrite_all(int fd, const void *data, size_t size_bytes, uint64_t offset)
{
	for (size_t done = 0; done < size_bytes;) {
		ssize_t step = pwrite(fd, (const char *)data + done, size_bytes - done,
				      (off_t)(offset + done));

		if (step < 0 && errno != EINTR)
			return -1;
		done += (size_t)MAX(step, 0);
	}
	return 0;
}

int io_pread_all(int fd, void *data, size_t size_bytes, uint64_t offset)
{
	for (size_t done = 0; done < size_bytes;) {
		ssize_t step =
			pread(fd, (char *)data + done, size_bytes - done, (off_t)(offset + done));

		if (!step)
			errno = ENODATA;
		if (step <= 0 && errno != EINTR)
			return -1;
		done += (size_t)MAX(step, 0);
	}
	return 0;
}

int64_t io_copy(int to_fd, int from_fd, uint64_t offset, uint64_t size_bytes)
{
	uint64_t done = 0;

	while (done < size_bytes) {
		ssize_t sent = sendfile(to_fd, from_fd, &(off_t){(off_t)(offset + done)},
					MIN(size_bytes - done, GIB));

		if (!sent)
			break;
		if (sent < 0 && errno != EINTR)
			return -1;
		done += (uint64_t)MAX(sent, 0);
	}
	return (int64_t)done;
}

int io_read_file(int dir_fd, const char *path, size_t max_bytes, struct buf *out)
{
	AUTO_CLOSE int fd = openat(dir_fd, path, O_RDONLY | O_CLOEXEC | O_NOCTTY);
	size_t before = buf_size(out);
	ssize_t got;

	if (fd < 0)
		return -1;
	while ((got = buf_read(out, fd, MAX(4 * KIB, buf_size(out)))) > 0) {
		if (buf_size(out) - before > max_bytes) {
			errno = EFBIG;
			return -1;
		}
	}
	if (got < 0)
		return -1;
	out->memory[out->end] = '\0'; /* the read that found the end made room */
	return 0;
}

int io_set_nonblocking(int fd)
{
	int flags = fcntl(fd, F_GETFL);

	return flags < 0 ? -1 : fcntl(fd, F_SETFL, flags | O_NONBLOCK);
}

int io_send_message(int socket_fd, const void *data, size_t size_bytes, const int *fds,
		    size_t fd_count)
{
	union fd_control control = {0};
	struct iovec part = {(void *)data, size_bytes};
	struct msghdr message = {.msg_iov = &part, .msg_iovlen = 1};
	ssize_t sent;

	if (fd_count > IO_MAX_FDS) {
		errno = EMFILE;
		return -1;
	}
	if (fd_count) {
		message.msg_control = &control;
		message.msg_controllen = (socklen_t)CMSG_SPACE(fd_count * sizeof(int));
		control.header.cmsg_level = SOL_SOCKET;
		control.header.cmsg_type = SCM_RIGHTS;
		control.header.cmsg_len = (socklen_t)CMSG_LEN(fd_count * sizeof(int));
		memcpy(control.bytes + CMSG_LEN(0), fds, fd_count * sizeof(int));
	}
	do
		sent = sendmsg(socket_fd, &message, MSG_NOSIGNAL);
	while (sent < 0 && errno == EINTR);
	return sent < 0 ? -1 : 0;
}

ssize_t io_receive_message(int socket_fd, void *data, size_t size_bytes, int *fds, size_t *fd_count,
			   int flags)
{
	union fd_control control = {0};
	struct iovec part = {data, size_bytes};
	size_t room = MIN(*fd_count, (size_t)IO_MAX_FDS);
	/* CMSG_LEN, not CMSG_SPACE: the kernel closes what does not fit, padding included. */
	struct msghdr message = {.msg_iov = &part,
				 .msg_iovlen = 1,
				 .msg_control = &control,
				 .msg_controllen = (socklen_t)CMSG_LEN(room * sizeof(int))};
	ssize_t got;

	do
		got = recvmsg(socket_fd, &message, flags | MSG_CMSG_CLOEXEC);
	while (got < 0 && errno == EINTR);
	*fd_count = 0;
	if (got >= 0 && room && control.header.cmsg_type == SCM_RIGHTS) {
		*fd_count = (control.header.cmsg_len - CMSG_LEN(0)) / sizeof(int);
		memcpy(fds, control.bytes + CMSG_LEN(0), *fd_count * sizeof(int));
	}
	return got;
}
