/* Joins a stand-in's stdio and signals to its process in the guest. */
#include <fcntl.h>
#include <poll.h>
#include <pty.h>
#include <signal.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <utmp.h>

#include "common/io.h"
#include "tools/runtime/runtime.h"

#define ANSWER_PATIENCE_MS 120000
/* As for a process that was killed. */
#define STATUS_VM_LOST (128 + SIGKILL)

enum {
	NOTHING_IS_WAITING = -1,
	MORE_IS_WAITING = -2
};

/* Output that came with the guest's last answer. */
static struct buf early[2];

int socket_at(const char *path, bool listens)
{
	const char *slash = strrchr(path, '/');
	AUTO_FREE char *directory = slash ? strndup(path, (size_t)(slash - path) + 1) : strdup(".");
	AUTO_CLOSE int dir_fd = directory ? open(directory, O_PATH | O_CLOEXEC) : -1;
	AUTO_CLOSE int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
	struct sockaddr_un address = {.sun_family = AF_UNIX};

	/* The path itself may be too long for an address. */
	snprintf(address.sun_path, sizeof(address.sun_path), "/proc/self/fd/%d/%s", dir_fd,
		 slash ? slash + 1 : path);
	if (dir_fd < 0 || fd < 0 ||
	    (listens ? bind : connect)(fd, (struct sockaddr *)&address, sizeof(address)) < 0 ||
	    (listens && listen(fd, 1) < 0))
		return -1;
	return take_fd(&fd);
}

static void make_raw(int fd)
{
	struct termios modes;

	if (tcgetattr(fd, &modes) == 0) {
		cfmakeraw(&modes);
		tcsetattr(fd, TCSANOW, &modes);
	}
}

int stdio_take_console(const json_t *process, struct error *err)
{
	struct winsize size = {
		.ws_row = (uint16_t)json_integer_value(spec_at(process, "consoleSize.height")),
		.ws_col = (uint16_t)json_integer_value(spec_at(process, "consoleSize.width"))};
	AUTO_CLOSE int socket_fd = socket_at(arguments.console_socket, false), master_fd = -1;
	char name[64];
	int fd;

	if (socket_fd < 0 || openpty(&master_fd, &fd, name, NULL, &size) < 0)
		return error_sys(err, "cannot send a terminal to %s", arguments.console_socket);
	/* The guest's terminal does the echoing and the editing. */
	make_raw(fd);
	if (login_tty(fd) < 0 || io_send_message(socket_fd, name, strlen(name), &master_fd, 1) < 0)
		return error_sys(err, "cannot send a terminal to %s", arguments.console_socket);
	return 0;
}

int stdio_take_signals(void)
{
	sigset_t all;

	sigfillset(&all);
	sigprocmask(SIG_SETMASK, &all, NULL);
	return signalfd(-1, &all, SFD_CLOEXEC | SFD_NONBLOCK);
}

static int send_some(tinyvm_command *command, struct buf *out, struct error *err)
{
	ssize_t taken = buf_size(out)
				? tinyvm_command_write(command, buf_data(out), buf_size(out), err)
				: 0;

	buf_consume(out, (size_t)MAX(taken, 0));
	return taken < 0 ? -1 : 0;
}

int guest_ask(tinyvm_command *command, uint16_t type, const struct buf *steps, struct error *err)
{
	AUTO_BUF struct buf out = {0};
	const tinyvm_event *event;
	struct frame answer;
	int found;

	frame_put(&out, type, buf_data(steps), buf_size(steps));
	if (steps->failed || out.failed || buf_size(steps) > POD_MAX_PLAN_BYTES)
		return error_set(err, E2BIG, "the container's settings are too large");
	while (!(found = frame_next(&early[0], FRAME_MAX_BYTES, &answer, err))) {
		found = send_some(command, &out, err)
				?: tinyvm_command_read(command, &event, ANSWER_PATIENCE_MS, err);
		if (found < 0)
			return -1;
		if (!found || event->type == TINYVM_EXITED || buf_size(&early[1]) > MIB)
			return error_set(err, EIO, "the guest has not set up the process");
		if (event->type == TINYVM_STDOUT || event->type == TINYVM_STDERR)
			buf_put(&early[event->type == TINYVM_STDERR], event->data, event->size);
	}
	if (found < 0 || answer.type == POD_DONE)
		return MIN(found, 0);
	return error_set(err, EINVAL, "%s", reader_string(&answer.payload));
}

tinyvm_command *guest_begin(tinyvm *vm, const struct buf *plan, struct error *err)
{
	tinyvm_command *command = tinyvm_exec(vm, (const char *[]){POD_PROGRAM, NULL}, NULL, err);

	if (!command || guest_ask(command, POD_PLAN, plan, err) == 0)
		return command;
	tinyvm_command_close(command);
	return NULL;
}

struct relay {
	tinyvm_command *command;
	bool has_terminal, has_input;
	struct buf input;
};

static void put_window(struct relay *relay)
{
	struct winsize size;

	if (ioctl(STDIN_FILENO, TIOCGWINSZ, &size) == 0)
		frame_put(&relay->input, POD_WINDOW, (uint16_t[]){size.ws_row, size.ws_col},
			  2 * sizeof(uint16_t));
}

static void take_input(struct relay *relay)
{
	static char piece[FRAME_DATA_BYTES];
	ssize_t got = read(STDIN_FILENO, piece, sizeof(piece));

	if (got > 0 && relay->has_terminal)
		frame_put(&relay->input, POD_KEYS, piece, (size_t)got);
	else if (got > 0)
		buf_put(&relay->input, piece, (size_t)got);
	else if (!got || errno != EAGAIN)
		relay->has_input = false;
	if (!relay->has_input && !relay->has_terminal)
		tinyvm_command_close_stdin(relay->command, &(struct error){0});
}

static void take_signal(struct relay *relay, int signal_fd)
{
	struct signalfd_siginfo signal;

	if (read(signal_fd, &signal, sizeof(signal)) != sizeof(signal) ||
	    (signal.ssi_signo == SIGCHLD && signal.ssi_code > 0))
		return;
	if (signal.ssi_signo == SIGWINCH && relay->has_terminal && buf_size(&relay->input) < MIB)
		put_window(relay);
	else
		tinyvm_command_signal(relay->command, (int)signal.ssi_signo, &(struct error){0});
}

/* The status, once the process has ended. */
static int take_events(struct relay *relay)
{
	const tinyvm_event *event;
	struct error err;
	int found;

	/* Signals and input get their turn under any flood of output. */
	for (int i = 0; i < 16; i++) {
		found = send_some(relay->command, &relay->input, &err)
				?: tinyvm_command_read(relay->command, &event, 0, &err);
		if (!found)
			return NOTHING_IS_WAITING;
		if (found < 0) {
			log_line("warning", &err);
			return STATUS_VM_LOST;
		}
		if (event->type == TINYVM_EXITED)
			return event->status;
		if (event->type == TINYVM_STDOUT || event->type == TINYVM_STDERR)
			io_write_all(event->type == TINYVM_STDOUT ? STDOUT_FILENO : STDERR_FILENO,
				     event->data, event->size);
	}
	return MORE_IS_WAITING;
}

int stdio_relay(tinyvm_command *command, bool has_terminal, int signal_fd)
{
	struct relay relay = {command, has_terminal, .has_input = true};
	struct termios modes;
	bool restores = has_terminal && tcgetattr(STDIN_FILENO, &modes) == 0;
	int status;

	if (has_terminal) {
		make_raw(STDIN_FILENO);
		put_window(&relay);
	}
	for (int i = 0; i < 2; i++)
		io_write_all(STDOUT_FILENO + i, buf_data(&early[i]), buf_size(&early[i]));
	while ((status = take_events(&relay)) < 0) {
		struct pollfd fds[] = {
			{tinyvm_command_fd(command), POLLIN, 0},
			{signal_fd, POLLIN, 0},
			{relay.has_input && !buf_size(&relay.input) ? STDIN_FILENO : -1, POLLIN,
			 0}};

		poll(fds, ARRAY_SIZE(fds), status == MORE_IS_WAITING ? 0 : -1);
		if (fds[1].revents)
			take_signal(&relay, signal_fd);
		if (fds[2].revents)
			take_input(&relay);
	}
	if (restores)
		tcsetattr(STDIN_FILENO, TCSADRAIN, &modes);
	buf_free(&relay.input);
	return status;
}
