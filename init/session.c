/* A session's life, and the pipes between it and its command. */
#include "init/session.h"

#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include "common/io.h"
#include "init/init.h"

#define MAX_ARGV_BYTES (4 * KIB)
/* Ended sessions that nobody saw end, kept for a later attach. */
#define MAX_KEPT 16
/* More than a terminal buffers; it cannot say how much it holds. */
#define TERMINAL_DRAIN_BYTES (256 * KIB)
#define REDRAW_DELAY_NS (100 * NS_PER_MS)
#define LOG_RETRY_NS NS_PER_S
#define END_OF_FILE_KEY 4
/* The rest of the replay buffer keeps what is on its way to the owner, in case it is cut off. */
#define AHEAD_BYTES (96 * KIB)
/* A restore cuts a client off a moment before it cuts the link. */
#define ORPHAN_PATIENCE_NS (100 * NS_PER_MS)
#define RETURN_PATIENCE_NS (60 * NS_PER_S)

static TAILQ_HEAD(, session) sessions = TAILQ_HEAD_INITIALIZER(sessions);
static size_t session_count;
static struct loop_timer log_retry;

static void on_streams(void *context, uint32_t events)
{
	(void)events;
	session_pump(context);
}

static void watch_if(struct session *session, int fd, uint32_t events, bool wanted)
{
	if (fd >= 0 && wanted)
		loop_watch(&init_loop, fd, events, on_streams, session);
	else
		loop_unwatch(&init_loop, fd);
}

/* A background child may hold the pipe for ever. It keeps running, and its output goes nowhere. */
static void discard_output(void *context, uint32_t events)
{
	static char ignored[FRAME_DATA_BYTES];
	int fd = (int)(intptr_t)context;
	ssize_t got = read(fd, ignored, sizeof(ignored));

	(void)events;
	if (!got || (got < 0 && errno != EAGAIN))
		loop_close(&init_loop, &fd);
}

static void release_output(struct session *session, unsigned stream)
{
	int fd = take_fd(&session->process.output_fds[stream]);

	/* NOLINTNEXTLINE(performance-no-int-to-ptr): the context is the descriptor itself */
	if (loop_watch(&init_loop, fd, EPOLLIN, discard_output, (void *)(intptr_t)fd) < 0)
		loop_close(&init_loop, &fd);
}

static struct iovec output_room(struct session *session)
{
	if (!session->owner && !session->orphaned.deadline_ns)
		return replay_room(&session->replay, UINT64_MAX);
	uint64_t end = session->replay.end;
	uint64_t offset = MIN(session->owner ? session->owner->offset : session->owed_offset, end);
	struct iovec room = replay_room(&session->replay, offset);

	room.iov_len = MIN(room.iov_len, AHEAD_BYTES - MIN(end - offset, AHEAD_BYTES));
	return room;
}

static bool read_output(struct session *session, unsigned stream)
{
	int *fd = &session->process.output_fds[stream];
	bool draining = session->state == SESSION_DRAINING;
	struct iovec room = output_room(session);

	if (*fd < 0 || !room.iov_len)
		return false;
	size_t limit = draining ? session->drain_bytes[stream] : OUTPUT_FRAME_BYTES;
	ssize_t got = limit ? read(*fd, room.iov_base, MIN(room.iov_len, limit)) : 0;

	if (got > 0) {
		if (session->flags & AGENT_TTY)
			term_modes_scan(&session->modes, room.iov_base, (size_t)got);
		replay_commit(&session->replay, stream, (size_t)got);
		session->drain_bytes[stream] -= draining ? (size_t)got : 0;
	} else if (draining) {
		release_output(session, stream);
	} else if (!got || errno != EAGAIN) {
		loop_close(&init_loop, fd);
	}
	return got > 0;
}

static bool write_input(struct session *session)
{
	struct buf *input = &session->input;
	int *fd = &session->process.stdin_fd;

	/* A terminal has no end of file, only a key; the first press just ends an unfinished line.
	 */
	if (session->input_ended && session->flags & AGENT_TTY) {
		if (session->last_input && session->last_input != '\n')
			buf_put_u8(input, END_OF_FILE_KEY);
		buf_put_u8(input, END_OF_FILE_KEY);
		session->input_ended = false;
	}
	ssize_t done = buf_size(input) ? write(*fd, buf_data(input), buf_size(input)) : 0;

	if (done < 0 && errno != EAGAIN) {
		loop_close(&init_loop, fd);
		done = (ssize_t)buf_size(input);
	}
	buf_consume(input, (size_t)MAX(done, 0));
	if (!buf_size(input) && session->input_ended)
		loop_close(&init_loop, fd);
	return done > 0;
}

static void check_started(struct session *session)
{
	struct process_failure failure;
	ssize_t got = read(session->process.failure_fd, &failure, sizeof(failure));

	if (got < 0 && errno == EAGAIN)
		return;
	if (got == sizeof(failure) && (session->failure = malloc(sizeof(failure.err))))
		*session->failure = failure.err;
	loop_close(&init_loop, &session->process.failure_fd);
	session->state = SESSION_RUNNING;
}

static void destroy(struct session *session)
{
	TAILQ_REMOVE(&sessions, session, in_all);
	session_count--;
	loop_timer_stop(&init_loop, &session->redraw);
	loop_timer_stop(&init_loop, &session->orphaned);
	free(session->failure);
	buf_free(&session->argv);
	munmap(session, sizeof(*session));
}

static void forget_ended(void)
{
	struct session *oldest = NULL;
	size_t kept = 0;

	for (struct session *each = TAILQ_FIRST(&sessions); each; each = TAILQ_NEXT(each, in_all)) {
		if (each->state == SESSION_ENDED && LIST_EMPTY(&each->readers) &&
		    !each->orphaned.deadline_ns && !kept++)
			oldest = each;
	}
	if (kept > MAX_KEPT)
		destroy(oldest);
}

static void end(struct session *session)
{
	session->state = SESSION_ENDED;
	loop_timer_stop(&init_loop, &session->killer);
	loop_close(&init_loop, &session->process.stdin_fd);
	buf_free(&session->input);
	log_ended(session);
}

static void on_log_retry(void *context)
{
	(void)context;
	session_log_all();
}

static void log_or_retry(struct session *session)
{
	if (session->state == SESSION_ENDED || log_output(session) || log_retry.deadline_ns)
		return;
	log_retry.expired = on_log_retry;
	loop_timer_start(&init_loop, &log_retry, LOG_RETRY_NS);
}

void session_log_all(void)
{
	for (struct session *each = TAILQ_FIRST(&sessions); each; each = TAILQ_NEXT(each, in_all))
		log_or_retry(each);
}

void session_pump(struct session *session)
{
	struct process *process = &session->process;
	bool moved = true;

	if (session->state == SESSION_STARTING)
		check_started(session);
	/* A running command gets one read a turn, so that a flood of output starves no one. */
	for (bool first = true; moved; first = false) {
		moved = write_input(session);
		for (unsigned stream = 0; stream < 2; stream++) {
			if (first || session->state == SESSION_DRAINING)
				moved |= read_output(session, stream);
		}
		if (session->state == SESSION_DRAINING && process->output_fds[0] < 0 &&
		    process->output_fds[1] < 0)
			end(session);
		for (struct session_reader *reader = LIST_FIRST(&session->readers), *next; reader;
		     reader = next) {
			next = LIST_NEXT(reader, in_session);
			moved |= reader->pump(reader);
		}
		log_or_retry(session);
	}
	watch_if(session, process->stdin_fd, EPOLLOUT, buf_size(&session->input));
	watch_if(session, process->output_fds[0], EPOLLIN, output_room(session).iov_len);
	watch_if(session, process->output_fds[1], EPOLLIN, output_room(session).iov_len);
	if (session->state != SESSION_ENDED || !LIST_EMPTY(&session->readers) ||
	    session->orphaned.deadline_ns)
		return;
	if (session->flags & AGENT_DETACHED)
		forget_ended();
	else
		destroy(session);
}

void session_signal(struct session *session, int signal)
{
	/* The group exists only once the child has made it. */
	if (session->state <= SESSION_RUNNING && kill(-session->process.pid, signal) < 0)
		kill(session->process.pid, signal);
}

static void start_killing(struct session *session, int signal)
{
	if (session->was_signalled || session->state > SESSION_RUNNING)
		return;
	session->was_signalled = true;
	session_signal(session, signal);
	session_signal(session, SIGCONT);
	loop_timer_start(&init_loop, &session->killer, AGENT_KILL_DELAY_MS * NS_PER_MS);
}

static void on_killer(void *context)
{
	struct session *session = context;

	if (session->was_signalled) {
		session_signal(session, SIGKILL);
	} else if (session->state <= SESSION_RUNNING) {
		session->exit_flags |= AGENT_TIMED_OUT;
		start_killing(session, SIGTERM);
		descendants_signal(session->process.group, SIGTERM, session->process.pid);
	}
}

static void on_orphaned(void *context)
{
	struct session *session = context;

	if (link_is_lost()) {
		session_orphan(session, session->owed_offset);
		return;
	}
	if (!(session->flags & AGENT_DETACHED))
		start_killing(session, SIGHUP);
	session_pump(session);
}

void session_orphan(struct session *session, uint64_t owed_offset)
{
	if (session->flags & AGENT_KEEPS_RUNNING) {
		session->flags |= AGENT_DETACHED;
		return;
	}
	session->owed_offset = owed_offset;
	loop_timer_start(&init_loop, &session->orphaned, ORPHAN_PATIENCE_NS);
}

void session_drop_clients(bool they_return)
{
	for (struct session *each = TAILQ_FIRST(&sessions); each; each = TAILQ_NEXT(each, in_all)) {
		for (struct session_reader *reader = LIST_FIRST(&each->readers), *next; reader;
		     reader = next) {
			next = LIST_NEXT(reader, in_session);
			reader->drop(reader);
		}
		if (!each->orphaned.deadline_ns)
			continue;
		each->flags |= AGENT_DETACHED;
		loop_timer_start(&init_loop, &each->orphaned, they_return ? RETURN_PATIENCE_NS : 0);
	}
}

static uint32_t count_readers(const struct session *session)
{
	uint32_t count = 0;

	for (const struct session_reader *each = LIST_FIRST(&session->readers); each;
	     each = LIST_NEXT(each, in_session))
		count++;
	return count;
}

void session_describe_all(struct buf *out)
{
	for (struct session *each = TAILQ_FIRST(&sessions); each; each = TAILQ_NEXT(each, in_all)) {
		size_t begun = frame_begin(out, AGENT_SESSION);

		buf_put_u32(out, each->id);
		buf_put_u32(out, (uint32_t)each->process.pid);
		buf_put_u32(out, each->flags | (each->state > SESSION_RUNNING ? AGENT_ENDED : 0U));
		buf_put_u32(out, count_readers(each));
		buf_put_u32(out, each->status);
		buf_put_u64(out, each->started_ns);
		buf_put_u32(out, each->argv.failed ? 0 : each->argc);
		buf_put(out, buf_data(&each->argv), buf_size(&each->argv));
		frame_end(out, begun);
	}
}

bool session_all_waiting(uint32_t *client_count)
{
	*client_count = 0;
	for (struct session *each = TAILQ_FIRST(&sessions); each; each = TAILQ_NEXT(each, in_all)) {
		if (each->killer.deadline_ns || each->orphaned.deadline_ns ||
		    (each->owner && !(each->flags & AGENT_TTY)))
			return false;
		*client_count += count_readers(each);
	}
	return true;
}

static void on_redraw(void *context)
{
	struct session *session = context;

	ioctl(session->process.stdin_fd, TIOCSWINSZ, &session->window);
}

void session_resize(struct session *session, struct winsize window, bool force_redraw)
{
	if (!(session->flags & AGENT_TTY))
		return;
	if (window.ws_row && window.ws_col &&
	    (window.ws_row != session->window.ws_row || window.ws_col != session->window.ws_col)) {
		session->window = window;
		log_window(session);
	}
	window = session->window;
	/* Programs repaint only if the size has changed, so it changes for a moment. */
	if (force_redraw && window.ws_col > 1) {
		window.ws_col--;
		loop_timer_start(&init_loop, &session->redraw, REDRAW_DELAY_NS);
	}
	ioctl(session->process.stdin_fd, TIOCSWINSZ, &window);
}

void session_reaped(pid_t pid, int wait_status)
{
	struct session *session = TAILQ_FIRST(&sessions);

	while (session && (session->process.pid != pid || session->state > SESSION_RUNNING))
		session = TAILQ_NEXT(session, in_all);
	if (!session)
		return;
	if (session->state == SESSION_STARTING)
		check_started(session);
	session->signal = WIFSIGNALED(wait_status) ? (uint32_t)WTERMSIG(wait_status) : 0;
	session->status = session->signal ? STATUS_SIGNAL_BASE + session->signal
					  : (uint32_t)WEXITSTATUS(wait_status);
	if (session->status == STATUS_SIGNAL_BASE + SIGKILL &&
	    oom_is_to_blame(pid, session->signal))
		session->exit_flags |= AGENT_OUT_OF_MEMORY;
	if (session->exit_flags & AGENT_TIMED_OUT) {
		session->status = STATUS_TIMED_OUT;
		kill(-pid, SIGKILL);
		descendants_kill(session->process.group);
	}
	/* All that the command wrote is in the pipes now. What comes later is from its children. */
	for (unsigned stream = 0; stream < 2; stream++) {
		int waiting = 0;

		ioctl(session->process.output_fds[stream], FIONREAD, &waiting);
		session->drain_bytes[stream] =
			session->flags & AGENT_TTY ? TERMINAL_DRAIN_BYTES : (size_t)waiting;
	}
	session->state = SESSION_DRAINING;
	session_pump(session);
}

static void keep_arguments(struct session *session, char *const *argv)
{
	for (size_t room = MAX_ARGV_BYTES; *argv && room; argv++, session->argc++) {
		size_t length = strnlen(*argv, room - 1);

		buf_put(&session->argv, *argv, length);
		buf_put_u8(&session->argv, '\0');
		room -= length + 1;
	}
}

struct session *session_start(const struct command *command, struct error *err)
{
	static uint32_t last_id;

	if (session_count >= AGENT_MAX_SESSIONS) {
		error_set(err, EAGAIN, "the guest already has %d commands", AGENT_MAX_SESSIONS);
		return NULL;
	}
	/* Its own mapping: pages cost nothing until output reaches them, and all return at the end.
	 */
	struct session *session = mmap(NULL, sizeof(*session), PROT_READ | PROT_WRITE,
				       MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	if (session == MAP_FAILED) {
		error_sys(err, "the guest cannot start a command");
		return NULL;
	}
	if (process_start(command, &session->process, err) < 0) {
		munmap(session, sizeof(*session));
		return NULL;
	}
	madvise(session, sizeof(*session), MADV_DONTFORK);
	session->id = ++last_id;
	session->flags = command->flags & (AGENT_TTY | AGENT_DETACHED | AGENT_MAIN | AGENT_PID1 |
					   AGENT_KEEPS_RUNNING);
	session->window = command->window;
	session->started_ns = clock_ns(CLOCK_REALTIME);
	keep_arguments(session, command->argv);
	session->killer = (struct loop_timer){.expired = on_killer, .context = session};
	session->orphaned = (struct loop_timer){.expired = on_orphaned, .context = session};
	session->redraw = (struct loop_timer){.expired = on_redraw, .context = session};
	if (command->timeout_ms)
		loop_timer_start(&init_loop, &session->killer, command->timeout_ms * NS_PER_MS);
	TAILQ_INSERT_TAIL(&sessions, session, in_all);
	session_count++;
	watch_if(session, session->process.failure_fd, EPOLLIN, true);
	log_started(session);
	return session;
}

struct session *session_find(uint32_t id)
{
	struct session *last = NULL;

	for (struct session *each = TAILQ_FIRST(&sessions); each; each = TAILQ_NEXT(each, in_all)) {
		if (id ? each->id == id : each->state != SESSION_ENDED)
			return each;
		last = each;
	}
	return id ? NULL : last;
}

void session_hang_up_terminals(void)
{
	for (struct session *each = TAILQ_FIRST(&sessions); each; each = TAILQ_NEXT(each, in_all)) {
		if (each->flags & AGENT_TTY)
			session_signal(each, SIGHUP);
	}
}

bool session_signal_main(int signal)
{
	bool runs = false;

	for (struct session *each = TAILQ_FIRST(&sessions); each; each = TAILQ_NEXT(each, in_all)) {
		if (each->flags & AGENT_MAIN && each->state <= SESSION_RUNNING)
			runs |= kill(each->process.pid, signal) == 0;
	}
	return runs;
}

bool session_has_clients(void)
{
	for (struct session *each = TAILQ_FIRST(&sessions); each; each = TAILQ_NEXT(each, in_all)) {
		if (!LIST_EMPTY(&each->readers))
			return true;
	}
	return false;
}
