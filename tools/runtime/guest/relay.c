/* Stands between the running process and the host. */
#include <poll.h>
#include <signal.h>
#include <sys/ioctl.h>
#include <sys/signalfd.h>
#include <sys/wait.h>

#include "common/io.h"
#include "tools/runtime/guest/pod.h"

/* False once the host has no more to say. */
static bool take_input(int terminal_fd, struct buf *keys)
{
	static struct buf in;
	struct frame frame;
	struct error ignored;

	if (buf_read(&in, STDIN_FILENO, FRAME_MAX_BYTES) <= 0)
		return false;
	while (frame_next(&in, FRAME_MAX_BYTES, &frame, &ignored) > 0) {
		struct winsize size = {0};

		if (frame.type == POD_KEYS) {
			buf_put(keys, frame.payload.data, frame.payload.size_bytes);
			continue;
		}
		size.ws_row = reader_u16(&frame.payload);
		size.ws_col = reader_u16(&frame.payload);
		ioctl(terminal_fd, TIOCSWINSZ, &size);
	}
	return true;
}

static ssize_t pass_output(int terminal_fd)
{
	char piece[4096];
	ssize_t got = read(terminal_fd, piece, sizeof(piece));

	if (got > 0)
		io_write_all(STDOUT_FILENO, piece, (size_t)got);
	return got;
}

/* The process's status once it has ended, and until then -1. */
static int take_signal(int signal_fd, pid_t pid)
{
	struct signalfd_siginfo signal;
	int status;

	if (read(signal_fd, &signal, sizeof(signal)) != sizeof(signal))
		return -1;
	/* The kernel's own, and a broken pipe's, are about this program. */
	if (signal.ssi_code <= 0 && (pid_t)signal.ssi_pid != getpid())
		kill(pid, (int)signal.ssi_signo);
	if (waitpid(pid, &status, WNOHANG) != pid)
		return -1;
	return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}

int relay(pid_t pid, int terminal_fd)
{
	AUTO_BUF struct buf keys = {0};
	bool has_input = terminal_fd >= 0, has_terminal = terminal_fd >= 0;
	int status = -1;
	sigset_t all;

	sigfillset(&all);
	int signal_fd = signalfd(-1, &all, 0);

	if (has_terminal)
		io_set_nonblocking(terminal_fd);
	else
		close(STDIN_FILENO);
	while (status < 0) {
		struct pollfd fds[] = {
			{signal_fd, POLLIN, 0},
			{has_input && !buf_size(&keys) ? STDIN_FILENO : -1, POLLIN, 0},
			{has_terminal ? terminal_fd : -1,
			 (short)(POLLIN | (buf_size(&keys) ? POLLOUT : 0)), 0}};

		poll(fds, ARRAY_SIZE(fds), -1);
		if (fds[0].revents)
			status = take_signal(signal_fd, pid);
		if (fds[1].revents)
			has_input = take_input(terminal_fd, &keys);
		if (fds[2].revents & POLLOUT) {
			ssize_t taken = write(terminal_fd, buf_data(&keys), buf_size(&keys));

			buf_consume(&keys, (size_t)MAX(taken, 0));
		}
		if (fds[2].revents & ~POLLOUT)
			has_terminal = pass_output(terminal_fd) > 0 || errno == EAGAIN;
	}
	/* A child that is left could write without end. A terminal holds less than this. */
	for (int i = 0; has_terminal && i < 64 && pass_output(terminal_fd) > 0; i++)
		;
	return status;
}
