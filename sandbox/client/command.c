/* The host's end of a session. It never blocks on the guest, and believes nothing that it says. */
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/timerfd.h>

#include "common/io.h"
#include "common/write_signals.h"
#include "sandbox/client/handle.h"
#include "sandbox/state/bookmark.h"
#include "sandbox/state/journal.h"

#define QUOTE(number) #number
#define CONNECT_LINE(port) "CONNECT " QUOTE(port) "\n"
/* The agent enforces a time-out. This much later, we stop waiting for it to. */
#define BACKSTOP_MS (AGENT_KILL_DELAY_MS + 1000)
/* More than the agent, vsock and the socket together can hold of a command's output. */
#define MAX_LATE_BYTES (8 * MIB)
#define MAX_QUEUED_BYTES (AGENT_MAX_REQUEST_BYTES + 16 * AGENT_STDIN_WINDOW_BYTES)

struct tinyvm_command {
	tinyvm *vm;
	int fd, epoll_fd, timer_fd;
	unsigned run;
	uint64_t deadline_ns;
	bool awaits_pid1;     /* it asked for that, and the agent has not confirmed it */
	bool is_main, is_own; /* is_own: started here, not attached to */

	bool is_read_only, is_continuing; /* is_continuing: it asked for an offset */
	uint32_t bookmark;		  /* the session whose bookmark gave that, or 0 */

	/* The reader's. */
	uint64_t offset, missed_bytes;
	uint64_t late_bytes; /* read since the backstop first fell due; 0 until then */
	struct buf in;
	bool answered, has_started, finished;
	tinyvm_event event;
	struct error failure; /* why it could not be run; its code is 0 otherwise */

	pthread_mutex_t lock; /* guards the rest */
	struct buf out;
	bool wants_room, watching_room, detaching;
	size_t unacknowledged_bytes;
};

static void flush_locked(tinyvm_command *command)
{
	/* A broken connection is for the reader to report, after the output that is left. */
	if (buf_send(&command->out, command->fd) < 0)
		buf_free(&command->out);
	bool blocked = buf_size(&command->out);
	struct epoll_event wanted = {.events = EPOLLIN | (blocked ? EPOLLOUT : 0)};

	if (blocked != command->watching_room)
		epoll_ctl(command->epoll_fd, EPOLL_CTL_MOD, command->fd, &wanted);
	command->watching_room = blocked;
}

static int send_frame(tinyvm_command *command, uint16_t type, const void *payload,
		      size_t size_bytes, struct error *err)
{
	pthread_mutex_lock(&command->lock);
	bool fits = buf_size(&command->out) < MAX_QUEUED_BYTES &&
		    buf_reserve(&command->out, FRAME_HEADER_BYTES + size_bytes);

	command->out.failed = false;
	if (fits) {
		frame_put(&command->out, type, payload, size_bytes);
		command->detaching |= type == AGENT_DETACH;
		flush_locked(command);
	}
	pthread_mutex_unlock(&command->lock);
	return fits ? 0 : error_set(err, ENOBUFS, "the guest is not taking input");
}

void tinyvm_command_close(tinyvm_command *command)
{
	if (!command)
		return;
	close_fd(&command->fd);
	close_fd(&command->epoll_fd);
	close_fd(&command->timer_fd);
	buf_free(&command->in);
	buf_free(&command->out);
	pthread_mutex_destroy(&command->lock);
	free(command);
}

static int set_backstop(tinyvm_command *command, uint64_t delay_ms)
{
	uint64_t deadline_ns = now_ns() + delay_ms * NS_PER_MS;
	struct itimerspec deadline = {
		.it_value = {(time_t)(deadline_ns / NS_PER_S), (long)(deadline_ns % NS_PER_S)}};

	command->deadline_ns = deadline_ns;
	return timerfd_settime(command->timer_fd, TFD_TIMER_ABSTIME, &deadline, NULL);
}

static int watch_descriptors(tinyvm_command *command, uint64_t timeout_ms)
{
	struct epoll_event readable = {.events = EPOLLIN};

	command->epoll_fd = epoll_create1(EPOLL_CLOEXEC);
	if (io_set_nonblocking(command->fd) < 0 ||
	    epoll_ctl(command->epoll_fd, EPOLL_CTL_ADD, command->fd, &readable) < 0)
		return -1;
	if (!timeout_ms)
		return 0;
	command->timer_fd = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC);
	if (set_backstop(command, timeout_ms + BACKSTOP_MS) < 0)
		return -1;
	return epoll_ctl(command->epoll_fd, EPOLL_CTL_ADD, command->timer_fd, &readable);
}

/* Takes the first frame. It goes out behind the CONNECT line, without waiting for the answer. */
static tinyvm_command *open_session(tinyvm *vm, struct buf *frame, uint64_t timeout_ms,
				    struct error *err)
{
	tinyvm_command *command = frame->failed ? NULL : calloc(1, sizeof(*command));

	if (!command) {
		error_set(err, ENOMEM, "out of memory");
		return NULL;
	}
	*command = (tinyvm_command){.vm = vm,
				    .epoll_fd = -1,
				    .timer_fd = -1,
				    .lock = PTHREAD_MUTEX_INITIALIZER,
				    .out = *frame};
	command->fd = run_join(vm, &command->run, err) < 0
			      ? -1
			      : request_open(vm, CONNECT_LINE(AGENT_PORT), err);
	if (command->fd >= 0)
		run_follow_peer(vm, command->fd, &command->run);
	*frame = (struct buf){0};
	if (command->fd >= 0 && watch_descriptors(command, timeout_ms) == 0) {
		flush_locked(command);
		return command;
	}
	if (command->fd >= 0)
		error_sys(err, "cannot wait for a command");
	else if (vm->launched && (err->code == ESRCH || err->code == ENOENT) &&
		 !store_has(&vm->store, STORE_SETTINGS))
		run_explain_loss(vm, command->run, err);
	tinyvm_command_close(command);
	return NULL;
}

static void put_window(struct buf *out, uint64_t window)
{
	buf_put_u16(out, (uint16_t)(window >> 16));
	buf_put_u16(out, (uint16_t)window);
}

static void put_command(struct buf *out, const char *const *argv, const struct spec *spec,
			bool is_main)
{
	size_t begun = frame_begin(out, AGENT_EXEC);
	uint32_t argc = 0;

	while (argv && argv[argc])
		argc++;
	buf_put_u32(out, (spec->tty ? AGENT_TTY : 0U) | (spec->detach ? AGENT_DETACHED : 0U) |
				 (is_main ? AGENT_MAIN : 0U) | (spec->pid1 ? AGENT_PID1 : 0U) |
				 (spec->keep_running ? AGENT_KEEPS_RUNNING : 0U));
	put_window(out, spec->window);
	buf_put_u64(out, spec->timeout_ms);
	buf_put_string(out, spec->user ? spec->user : "");
	buf_put_string(out, spec->workdir ? spec->workdir : "");
	buf_put_u32(out, argc);
	buf_put_u32(out, (uint32_t)(spec->env.count + spec->fallback_env.count));
	for (uint32_t i = 0; i < argc; i++)
		buf_put_string(out, argv[i]);
	for (size_t i = 0; i < spec->env.count; i++)
		buf_put_string(out, spec->env.items[i]);
	for (size_t i = 0; i < spec->fallback_env.count; i++) {
		buf_put_u8(out, AGENT_FALLBACK_MARK);
		buf_put_string(out, spec->fallback_env.items[i]);
	}
	frame_end(out, begun);
}

tinyvm_command *tinyvm_exec(tinyvm *vm, const char *const *argv, const tinyvm_config *config,
			    struct error *err)
{
	AUTO_SPEC struct spec spec = {0};
	AUTO_BUF struct buf frame = {0};

	if (spec_parse(&spec, config, err) < 0)
		return NULL;
	pthread_mutex_lock(&vm->lock);
	bool is_main = vm->next_is_main;

	vm->next_is_main = false;
	pthread_mutex_unlock(&vm->lock);
	put_command(&frame, argv, &spec, is_main);
	if (buf_size(&frame) > AGENT_MAX_REQUEST_BYTES) {
		error_set(err, E2BIG, "the command's arguments and environment are over 4 MiB");
		return NULL;
	}
	tinyvm_command *command = open_session(vm, &frame, spec.detach ? 0 : spec.timeout_ms, err);

	if (!command)
		return NULL;
	command->is_main = is_main;
	command->is_own = true;
	command->awaits_pid1 = spec.pid1;
	command->detaching = spec.detach;
	pthread_mutex_lock(&vm->lock);
	vm->agent_connects++;
	vm->commands_running++;
	pthread_mutex_unlock(&vm->lock);
	return command;
}

tinyvm_command *tinyvm_attach(tinyvm *vm, uint32_t session, const tinyvm_config *config,
			      struct error *err)
{
	AUTO_SPEC struct spec spec = {0};
	AUTO_BUF struct buf frame = {0};

	if (spec_parse(&spec, config, err) < 0)
		return NULL;
	size_t begun = frame_begin(&frame, AGENT_ATTACH);
	bool read_only = spec.read_only, given = spec_has(&spec, SETTING(offset));
	uint64_t offset = spec.offset;
	bool marked = !given && !read_only && bookmark_find(&vm->store, &session, &offset);

	buf_put_u32(&frame, session);
	buf_put_u32(&frame, read_only ? AGENT_READ_ONLY : 0);
	put_window(&frame, spec_has(&spec, SETTING(window)) ? spec.window : 0);
	buf_put_u64(&frame, offset);
	frame_end(&frame, begun);
	tinyvm_command *command = open_session(vm, &frame, 0, err);

	if (command) {
		command->is_read_only = read_only;
		command->is_continuing = given || marked;
		command->bookmark = marked ? session : 0;
		command->offset = offset;
	}
	return command;
}

uint64_t tinyvm_command_offset(const tinyvm_command *command)
{
	return command->offset;
}

static void take_offset(tinyvm_command *command, uint64_t offset)
{
	if (command->is_continuing && offset > command->offset)
		command->missed_bytes = offset - command->offset;
	else
		command->offset = offset;
}

static int finish(tinyvm_command *command, tinyvm_event_type type)
{
	command->event.type = type;
	command->finished = true;
	if (type != TINYVM_EXITED || !command->is_own)
		return 1;
	if (command->is_main)
		run_note_time(command->vm, "time.status_returned");
	pthread_mutex_lock(&command->vm->lock);
	command->vm->commands_running -= command->vm->commands_running > 0;
	pthread_mutex_unlock(&command->vm->lock);
	return 1;
}

static bool take_acknowledgement(tinyvm_command *command, uint32_t size_bytes)
{
	pthread_mutex_lock(&command->lock);
	bool wanted = command->wants_room;

	command->unacknowledged_bytes -= MIN(size_bytes, command->unacknowledged_bytes);
	command->wants_room = false;
	pthread_mutex_unlock(&command->lock);
	return wanted;
}

static void take_flags(tinyvm_command *command, uint32_t flags)
{
	command->event.flags = flags & AGENT_TTY ? TINYVM_ON_TERMINAL : 0;
	command->awaits_pid1 &= !(flags & AGENT_PID1);
}

/* 1 if the frame made an event. A frame of a type from some later agent makes none. */
static int take_frame(tinyvm_command *command, struct frame *frame)
{
	struct reader *payload = &frame->payload;
	tinyvm_event *event = &command->event;

	switch (frame->type) {
	case AGENT_STARTED:
		event->type = TINYVM_STARTED;
		event->session = reader_u32(payload);
		take_flags(command, reader_u32(payload));
		take_offset(command, reader_u64(payload));
		event->data = reader_string(payload);
		event->size = strlen(event->data);
		event->pid = payload->size_bytes ? reader_u32(payload) : 0;
		if (command->is_main && !command->has_started)
			run_note_time(command->vm, "time.command_started");
		command->has_started = true;
		return 1;
	case AGENT_STDOUT:
	case AGENT_STDERR:
		event->type = frame->type == AGENT_STDOUT ? TINYVM_STDOUT : TINYVM_STDERR;
		event->data = (const char *)payload->data;
		event->size = payload->size_bytes;
		command->offset += event->size;
		return 1;
	case AGENT_SKIPPED:
		event->type = TINYVM_SKIPPED;
		event->size = reader_u64(payload);
		command->offset += event->size;
		return 1;
	case AGENT_STDIN_TAKEN:
		event->type = TINYVM_WRITABLE;
		return take_acknowledgement(command, reader_u32(payload));
	case AGENT_EXIT:
		journal_read_exit(payload, event);
		return finish(command, TINYVM_EXITED);
	case AGENT_ERROR:
		event->status = (int)agent_take_error(payload, EREMOTEIO, &command->failure);
		if (event->status != STATUS_NOT_FOUND && event->status != STATUS_NOT_EXECUTABLE)
			event->status = STATUS_FAILED;
		event->data = command->failure.text;
		event->size = strlen(event->data);
		return finish(command, TINYVM_EXITED);
	default:
		return 0;
	}
}

/* 1 once the keeper's or the monitor's line has been read and was good. */
static int take_answer(tinyvm_command *command, struct error *err)
{
	char *line = (char *)buf_data(&command->in);
	char *newline = line ? memchr(line, '\n', buf_size(&command->in)) : NULL;

	if (!newline)
		return buf_size(&command->in) < LINE_MAX_BYTES
			       ? 0
			       : request_check_answer(command->vm, "", err);
	*newline = '\0';
	if (request_check_answer(command->vm, line, err) < 0)
		return err->code == ESRCH && command->vm->launched
			       ? run_explain_loss(command->vm, command->run, err)
			       : -1;
	buf_consume(&command->in, (size_t)(newline - line) + 1);
	command->answered = true;
	if (command->bookmark)
		bookmark_drop(&command->vm->store, command->bookmark);
	return 1;
}

/* 1 if what has already been read makes an event. */
static int take_buffered(tinyvm_command *command, struct error *err)
{
	int found = command->answered ? 1 : take_answer(command, err);
	struct frame frame;

	while (found > 0 && (found = frame_next(&command->in, FRAME_MAX_BYTES, &frame, err)) > 0) {
		int made = take_frame(command, &frame);

		if (command->has_started && command->awaits_pid1)
			return error_set(
				err, ENOTSUP,
				"the guest was booted by an older tinyvm, whose agent lacks --pid1; stop it and start it again");
		if (frame.payload.failed)
			found = error_set(err, EPROTO, "a frame that is cut short");
		else if (made)
			return 1;
	}
	return found < 0 && command->answered
		       ? error_prefix(err, "the guest's agent broke the protocol")
		       : found;
}

static int explain_loss(const tinyvm_command *command, struct error *err)
{
	const struct store *store = &command->vm->store;

	run_explain_loss(command->vm, command->run, err);
	if (command->has_started && !command->is_read_only && store_has(store, STORE_MANIFEST))
		bookmark_keep(store, command->event.session, command->offset);
	return -1;
}

/*
 * Whether to stop waiting for the agent to enforce the time-out. If output is waiting, it is the
 * reader that is late, and the command may have ended in time. That wins more time, but only for as
 * much as a command that has ended can have left.
 */
static bool has_timed_out(tinyvm_command *command)
{
	if (command->late_bytes > MAX_LATE_BYTES)
		return true;
	if (!command->deadline_ns || now_ns() < command->deadline_ns)
		return false;
	command->late_bytes += FRAME_MAX_BYTES;
	return poll(&(struct pollfd){command->fd, POLLIN, 0}, 1, 0) <= 0 ||
	       set_backstop(command, BACKSTOP_MS) < 0;
}

static int read_event(tinyvm_command *command, uint64_t deadline_ns, struct error *err)
{
	if (command->missed_bytes) {
		command->event.type = TINYVM_SKIPPED;
		command->event.size = command->missed_bytes;
		command->offset += command->missed_bytes;
		command->missed_bytes = 0;
		return 1;
	}
	for (;;) {
		int found = take_buffered(command, err);

		if (found)
			return found;
		if (has_timed_out(command)) {
			command->event.status = STATUS_TIMED_OUT;
			command->event.flags = TINYVM_TIMED_OUT;
			return finish(command, TINYVM_EXITED);
		}
		pthread_mutex_lock(&command->lock);
		flush_locked(command);
		bool detaching = command->detaching;

		pthread_mutex_unlock(&command->lock);
		ssize_t got = buf_read(&command->in, command->fd, FRAME_MAX_BYTES);

		if (!got || (got < 0 && errno != EAGAIN))
			return detaching && command->has_started ? finish(command, TINYVM_DETACHED)
								 : explain_loss(command, err);
		if (got > 0 && command->late_bytes)
			command->late_bytes += (uint64_t)got;
		if (got < 0 && io_wait(command->epoll_fd, POLLIN, deadline_ns) < 0)
			return errno == ETIMEDOUT ? 0 : error_sys(err, "cannot wait for a command");
	}
}

int tinyvm_command_read(tinyvm_command *command, const tinyvm_event **event, int timeout_ms,
			struct error *err)
{
	if (command->finished)
		return error_set(err, EINVAL, "the command has no more events");
	command->event = (tinyvm_event){.session = command->event.session, .data = ""};
	*event = &command->event;
	int result = read_event(command, deadline_after(timeout_ms), err);

	command->finished |= result < 0;
	return result;
}

const struct error *tinyvm_command_error(const tinyvm_command *command)
{
	return command->failure.code ? &command->failure : NULL;
}

int tinyvm_command_fd(const tinyvm_command *command)
{
	return command->epoll_fd;
}

int tinyvm_command_finish(tinyvm_command *command, int stdout_fd, int stderr_fd, struct error *err)
{
	AUTO_WRITE_SIGNALS sigset_t held = write_signals_hold();
	const tinyvm_event *event;

	if (tinyvm_command_close_stdin(command, err) < 0)
		return -1;
	while (tinyvm_command_read(command, &event, -1, err) > 0) {
		int fd = event->type == TINYVM_STDOUT	? stdout_fd
			 : event->type == TINYVM_STDERR ? stderr_fd
							: -1;

		if (fd >= 0 && io_write_all(fd, event->data, event->size) < 0)
			return error_sys(err, "cannot write the command's output");
		if (command->finished) {
			error_set(err, 0, "%s", event->data);
			return event->status;
		}
	}
	return -1;
}

ssize_t tinyvm_command_write(tinyvm_command *command, const void *data, size_t size,
			     struct error *err)
{
	pthread_mutex_lock(&command->lock);
	size_t taken = MIN(size, AGENT_STDIN_WINDOW_BYTES - command->unacknowledged_bytes);

	command->unacknowledged_bytes += taken;
	command->wants_room |= taken < size;
	pthread_mutex_unlock(&command->lock);
	for (size_t done = 0; done < taken; done += FRAME_DATA_BYTES) {
		if (send_frame(command, AGENT_STDIN, (const char *)data + done,
			       MIN(taken - done, FRAME_DATA_BYTES), err) < 0)
			return -1;
	}
	return (ssize_t)taken;
}

int tinyvm_command_close_stdin(tinyvm_command *command, struct error *err)
{
	return send_frame(command, AGENT_STDIN_EOF, NULL, 0, err);
}

int tinyvm_command_signal(tinyvm_command *command, int signal, struct error *err)
{
	uint32_t number = htole32((uint32_t)signal);

	return send_frame(command, AGENT_SIGNAL, &number, sizeof(number), err);
}

int tinyvm_command_resize(tinyvm_command *command, unsigned rows, unsigned columns,
			  struct error *err)
{
	const uint16_t window[] = {htole16((uint16_t)rows), htole16((uint16_t)columns)};

	return send_frame(command, AGENT_RESIZE, window, sizeof(window), err);
}

int tinyvm_command_detach(tinyvm_command *command, struct error *err)
{
	return send_frame(command, AGENT_DETACH, NULL, 0, err);
}
