/* Joins a command in the guest to our standard streams, terminal and signals. */
#include <signal.h>
#include <string.h>

#include "tools/tinyvm/cli.h"
#include "tools/tinyvm/terminal.h"

/* The guest may ignore a signal, so one that keeps coming ends us instead. */
#define SIGNALS_TO_GIVE_UP 3
/* By then the library has given up on a command that timed out, so a blocked write does too. */
#define WRITE_GRACE_NS (5 * NS_PER_S)
/* After a signal, a reader that takes nothing for this long makes us ask whether the command lives.
 */
#define STALL_NS NS_PER_S

struct stream {
	tinyvm *vm;
	tinyvm_command *command;
	struct ending *ending;
	bool done, started, on_terminal, is_raw;
	bool watching; /* attached: signals and the end of our input are not the command's */
	bool read_only, detached;
	bool stdin_open;
	bool outlives_terminal, has_hung_up;
	unsigned stop_signals;
	int last_stop_signal;
	uint64_t write_deadline_ns;
	struct buf input;
	struct key_watch keys;
};

static void end_with(struct stream *stream, int status, const char *reason)
{
	stream->ending->status = status;
	stream->ending->reason = reason;
	stream->done = true;
}

static void check(struct stream *stream, ssize_t result)
{
	if (result < 0)
		end_with(stream, -1, NULL);
}

/* Our terminal has been closed. True if the command is to go on without it. */
static bool leave_on_hangup(struct stream *stream)
{
	if (!stream->outlives_terminal || !stream->is_raw)
		return false;
	if (!stream->has_hung_up)
		check(stream, tinyvm_command_detach(stream->command, &stream->ending->text));
	stream->has_hung_up = true;
	stream->stdin_open = false;
	return true;
}

static void forward_signals(struct stream *stream)
{
	struct error *err = &stream->ending->text;
	struct winsize window;

	for (int signal; !stream->done && (signal = terminal_next_signal());) {
		bool stops = signal != SIGUSR1 && signal != SIGUSR2;

		if (signal == SIGHUP && leave_on_hangup(stream))
			continue;
		if (signal == SIGWINCH) {
			if (terminal_window(&window))
				check(stream, tinyvm_command_resize(stream->command, window.ws_row,
								    window.ws_col, err));
		} else if (!stream->started || stream->watching ||
			   (stops && ++stream->stop_signals == SIGNALS_TO_GIVE_UP)) {
			stream->ending->signal = signal;
			end_with(stream, STATUS_SIGNAL_BASE + signal, "interrupted");
		} else {
			stream->last_stop_signal = stops ? signal : stream->last_stop_signal;
			check(stream, tinyvm_command_signal(stream->command, signal, err));
		}
	}
}

/*
 * The command's end would reach us only behind the output that our reader does not take. A local
 * program would have died of the signal by now, with that output unwritten.
 */
static void leave_if_command_is_over(struct stream *stream)
{
	struct error err;

	if (tinyvm_signal(stream->vm, stream->ending->session, 0, &err) == 0 ||
	    (err.code != ENOENT && err.code != ESRCH && err.code != ECONNRESET))
		return;
	stream->ending->signal = stream->last_stop_signal;
	end_with(stream, STATUS_SIGNAL_BASE + stream->last_stop_signal, "interrupted");
}

static void write_output(struct stream *stream, int fd, const char *data, size_t size_bytes)
{
	if (stream->on_terminal)
		terminal_note_output(data, size_bytes);
	while (size_bytes && !stream->done) {
		uint64_t stall_ns = stream->last_stop_signal ? now_ns() + STALL_NS : 0;
		ssize_t done = terminal_write(fd, data, size_bytes,
					      stall_ns ? stall_ns : stream->write_deadline_ns);

		/* The terminal has hung up, and the command is being told, or left alone. */
		if (done < 0 && errno == EIO && (leave_on_hangup(stream) || stream->stop_signals))
			return;
		if (done < 0 && (errno == EPIPE || errno == EIO)) {
			stream->ending->signal = errno == EPIPE ? SIGPIPE : SIGHUP;
			end_with(stream, STATUS_SIGNAL_BASE + stream->ending->signal,
				 "interrupted");
		} else if (done < 0) {
			check(stream, error_sys(&stream->ending->text,
						"cannot write the command's output"));
		} else {
			data += done;
			size_bytes -= (size_t)done;
			forward_signals(stream);
		}
		if (!done && !stream->done && stall_ns && now_ns() >= stall_ns)
			leave_if_command_is_over(stream);
		if (size_bytes && stream->write_deadline_ns && now_ns() > stream->write_deadline_ns)
			end_with(stream, STATUS_TIMED_OUT, "timeout");
	}
}

static void on_started(struct stream *stream, const tinyvm_event *event)
{
	stream->started = true;
	stream->ending->session = event->session;
	/* Whether our terminal goes raw is for us to say, unless we have only come to watch. */
	if (stream->watching)
		stream->on_terminal = event->flags & TINYVM_ON_TERMINAL;
	if (stream->detached || !stream->on_terminal)
		return;
	stream->is_raw = terminal_enter_raw();
	write_output(stream, STDOUT_FILENO, event->data, event->size);
}

static void on_exited(struct stream *stream, const tinyvm_event *event)
{
	struct ending *ending = stream->ending;

	ending->signal = event->signal;
	ending->out_of_memory = event->flags & TINYVM_OUT_OF_MEMORY;
	const struct error *failure = tinyvm_command_error(stream->command);

	ending->text = failure ? *failure : (struct error){0};
	end_with(stream, event->status,
		 event->flags & TINYVM_TIMED_OUT ? "timeout"
		 : event->size			 ? "not-started"
		 : event->signal		 ? "signal"
						 : "exit");
}

static void on_event(struct stream *stream, const tinyvm_event *event)
{
	if (event->type == TINYVM_STARTED && !stream->started)
		on_started(stream, event);
	else if (event->type == TINYVM_STDOUT || event->type == TINYVM_STDERR)
		write_output(stream, event->type == TINYVM_STDOUT ? STDOUT_FILENO : STDERR_FILENO,
			     event->data, event->size);
	else if (event->type == TINYVM_SKIPPED && !stream->on_terminal)
		say("%zu bytes of output went by too fast to show", event->size);
	else if (event->type == TINYVM_EXITED)
		on_exited(stream, event);
	else if (event->type == TINYVM_DETACHED)
		end_with(stream, 0, "detached");
}

static void read_input(struct stream *stream)
{
	struct error *err = &stream->ending->text;
	AUTO_BUF struct buf typed = {0};
	ssize_t got =
		buf_read(stream->is_raw ? &typed : &stream->input, STDIN_FILENO, FRAME_DATA_BYTES);

	if (got > 0 && stream->is_raw &&
	    key_watch_scan(&stream->keys, buf_data(&typed), buf_size(&typed), &stream->input)) {
		tinyvm_command_write(stream->command, buf_data(&stream->input),
				     buf_size(&stream->input), err);
		buf_free(&stream->input);
		stream->stdin_open = false;
		check(stream, tinyvm_command_detach(stream->command, err));
	} else if (!got || (got < 0 && errno != EAGAIN)) {
		stream->stdin_open = false;
		if (!leave_on_hangup(stream) && !stream->watching)
			check(stream, tinyvm_command_close_stdin(stream->command, err));
	} else if (stream->read_only && buf_size(&typed) &&
		   memchr(buf_data(&typed), CTRL('c'), buf_size(&typed))) {
		end_with(stream, 0, "detached");
	}
}

static void send_input(struct stream *stream)
{
	struct buf *input = &stream->input;

	if (stream->keys.release_ns && now_ns() >= stream->keys.release_ns)
		key_watch_release(&stream->keys, input);
	ssize_t taken = stream->read_only || !buf_size(input)
				? (ssize_t)buf_size(input)
				: tinyvm_command_write(stream->command, buf_data(input),
						       buf_size(input), &stream->ending->text);

	check(stream, taken);
	buf_consume(input, (size_t)MAX(taken, 0));
}

void stream_command(const struct invocation *call, tinyvm *vm, tinyvm_command *command,
		    struct ending *ending)
{
	const tinyvm_config *config = call->config;
	uint64_t timeout_ms = tinyvm_config_number(config, "timeout");
	struct stream stream = {
		vm,
		command,
		ending,
		.on_terminal = tinyvm_config_number(config, "tty"),
		.watching = call->is_attaching,
		.outlives_terminal = tinyvm_config_number(config, "detach-on-hangup"),
		.read_only = call->subcommand->run == run_attach &&
			     tinyvm_config_number(config, "read-only"),
		.detached = tinyvm_config_number(config, "detach"),
		.stdin_open = !tinyvm_config_number(config, "detach"),
		.write_deadline_ns =
			timeout_ms ? now_ns() + timeout_ms * NS_PER_MS + WRITE_GRACE_NS : 0,
		.keys.keys = tinyvm_config_number(config, "detach-keys"),
	};
	struct error ignored;
	int vm_fd = call->subcommand->run == run_run ? tinyvm_fd(vm, &ignored) : -1;

	/* A call that has succeeded may have left a failure there that it got over. */
	ending->text = (struct error){0};
	while (!stream.done) {
		const tinyvm_event *event;
		int got = tinyvm_command_read(command, &event, 0, &ending->text);

		check(&stream, got);
		if (got > 0)
			on_event(&stream, event);
		if (stream.done)
			break;
		send_input(&stream);
		bool wants_input = stream.started && stream.stdin_open && !buf_size(&stream.input);
		struct pollfd fds[] = {{wants_input ? STDIN_FILENO : -1, POLLIN, 0},
				       {vm_fd, POLLIN, 0},
				       {tinyvm_command_fd(command), POLLIN, 0}};

		terminal_poll(fds, ARRAY_SIZE(fds), got ? 1 : stream.keys.release_ns);
		forward_signals(&stream);
		if (fds[0].revents && !stream.done)
			read_input(&stream);
		if (fds[1].revents)
			report_warnings(vm);
		if (fds[1].revents && tinyvm_wait(vm, TINYVM_GONE, 0, &ignored))
			vm_fd = -1;
	}
	terminal_restore();
	buf_free(&stream.input);
	buf_free(&stream.keys.held);
}
