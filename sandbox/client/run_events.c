/* Follows the keeper's events for a handle, and lets any number of threads wait for them. */
#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/socket.h>

#include "common/io.h"
#include "sandbox/client/handle.h"

/* A connection breaks a moment before the keeper says why. */
#define EXPLANATION_PATIENCE_MS 10000
#define LAUNCHED_BIT (1U << 31)
/* A run that ended before the handle could follow it. */
#define UNKNOWN_RUN UINT_MAX

static bool reached(const tinyvm *vm, tinyvm_milestone milestone)
{
	return vm->milestones & 1U << milestone;
}

static void end_without_keeper(tinyvm *vm)
{
	record_add(&vm->facts, RECORD_TEXT, "reason", "failed");
	record_add(&vm->facts, RECORD_TEXT, "message",
		   "tinyvm-keeper was killed, or the host went down, and the VM with it");
	record_add_switch(&vm->facts, KEEPER_UNSYNCED_KEY, true);
	record_add_number(&vm->facts, "code", EIO);
	vm->milestones |= 1U << TINYVM_ENDED;
}

/* An older keeper tells of an error only by its text, which lies under `text_key`. */
static void take_error(const struct record *told, const char *text_key, int code, struct error *err)
{
	const char *line = record_get(told, KEEPER_ERROR_KEY, 0);

	if (line)
		error_decode(err, line, code);
	else
		error_set(err, code, "%s", record_text(told, text_key));
}

static void take_warning(tinyvm *vm, struct reader payload)
{
	AUTO_RECORD struct record told = {0};
	char line[ERROR_LINE_BYTES];
	struct error warning;

	record_add_all(&told, "", payload);
	take_error(&told, "text", EIO, &warning);
	record_add(&vm->warnings, RECORD_ITEM, KEEPER_ERROR_KEY, error_encode(&warning, line));
}

/* A keeper that finds its owner gone gives up the copy. */
static void take_progress(tinyvm *vm, struct reader payload)
{
	AUTO_RECORD struct record told = {0};

	record_add_all(&told, "", payload);
	if (vm->progress.report &&
	    vm->progress.report(vm->progress.context, "copying", record_number(&told, "done"),
				record_number(&told, "total")))
		shutdown(vm->watch_fd, SHUT_WR);
}

static void take_event(tinyvm *vm, const struct frame *frame)
{
	unsigned milestone = frame->type - (unsigned)KEEPER_MILESTONE;

	if (frame->type == KEEPER_WARNING)
		take_warning(vm, frame->payload);
	else if (frame->type == KEEPER_PROGRESS)
		take_progress(vm, frame->payload);
	else
		record_add_all(&vm->facts, "", frame->payload);
	if (milestone < TINYVM_GONE)
		vm->milestones |= 1U << milestone;
	if (frame->type != KEEPER_LAUNCHED)
		return;
	vm->milestones |= LAUNCHED_BIT;
	if (!vm->keeper_pid)
		vm->keeper_pid = (pid_t)record_number(&vm->facts, KEEPER_PID_KEY);
	record_remove(&vm->facts, KEEPER_PID_KEY);
	if (!vm->store.name[0])
		snprintf(vm->store.name, sizeof(vm->store.name), "%s",
			 record_text(&vm->facts, "name"));
}

/* With the lock, and without blocking. */
static void take_events(tinyvm *vm)
{
	struct error ignored;
	struct frame frame;

	while (vm->watch_fd >= 0 && !reached(vm, TINYVM_GONE)) {
		ssize_t got = buf_read(&vm->in, vm->watch_fd, 4 * KIB);

		if (got < 0 && errno == EAGAIN)
			return;
		while (frame_next(&vm->in, KEEPER_MAX_FRAME_BYTES, &frame, &ignored) > 0)
			take_event(vm, &frame);
		if (got > 0)
			continue;
		if (!reached(vm, TINYVM_ENDED))
			end_without_keeper(vm);
		vm->milestones |= 1U << TINYVM_GONE;
		record_add_number(&vm->facts, "time.last_process_gone", now_ns());
	}
}

/* With the lock. Waits for any of the bits, or for the end of all events. */
static void wait_for(tinyvm *vm, unsigned bits, int timeout_ms)
{
	uint64_t deadline_ns = deadline_after(timeout_ms);
	struct timespec deadline = {(time_t)(deadline_ns / NS_PER_S),
				    (long)(deadline_ns % NS_PER_S)};

	for (;;) {
		if (!vm->has_reader)
			take_events(vm);
		if (vm->milestones & (bits | 1U << TINYVM_GONE) ||
		    (deadline_ns && now_ns() >= deadline_ns))
			break;
		if (vm->has_reader && deadline_ns) {
			pthread_cond_timedwait(&vm->news, &vm->lock, &deadline);
		} else if (vm->has_reader) {
			pthread_cond_wait(&vm->news, &vm->lock);
		} else {
			vm->has_reader = true;
			pthread_mutex_unlock(&vm->lock);
			io_wait(vm->watch_fd, POLLIN, deadline_ns);
			pthread_mutex_lock(&vm->lock);
			vm->has_reader = false;
			pthread_cond_broadcast(&vm->news);
		}
	}
}

static int fail_with_outcome(const tinyvm *vm, struct error *err)
{
	int code = (int)record_number(&vm->facts, "code");

	take_error(&vm->facts, "message", code ? code : ECONNRESET, err);
	return -1;
}

static void take_stored_outcome(tinyvm *vm)
{
	struct error ignored;

	/* An earlier one may be out of date: someone else can have run the sandbox since. */
	record_clear(&vm->facts);
	vm->milestones = 0;
	if (store_read_record(&vm->store, STORE_OUTCOME, &vm->facts, &ignored) < 0)
		end_without_keeper(vm);
	if (record_get(&vm->facts, "main_status", 0))
		vm->milestones |= 1U << TINYVM_MAIN_ENDED;
	vm->milestones |= 1U << TINYVM_ENDED | 1U << TINYVM_GONE;
}

static void forget_run(tinyvm *vm)
{
	buf_free(&vm->in);
	record_clear(&vm->facts);
	record_clear(&vm->warnings);
	vm->run++;
	vm->launched = false;
	vm->keeper_pid = 0;
	vm->milestones = 0;
	vm->warnings_taken = vm->agent_connects = vm->commands_running = 0;
}

static int add_to_poll_set(const tinyvm *vm, int fd)
{
	struct epoll_event readable = {.events = EPOLLIN};

	return vm->poll_fd < 0 ? 0 : epoll_ctl(vm->poll_fd, EPOLL_CTL_ADD, fd, &readable);
}

/* Closing it would not be enough, since a child of the caller's may have a copy. */
static void remove_from_poll_set(const tinyvm *vm)
{
	if (vm->poll_fd >= 0 && vm->watch_fd >= 0)
		epoll_ctl(vm->poll_fd, EPOLL_CTL_DEL, vm->watch_fd, NULL);
}

int run_take_socket(tinyvm *vm, int fd, struct error *err)
{
	AUTO_CLOSE int given_fd = fd;

	remove_from_poll_set(vm);
	/* Under the same number, which another thread may be about to wait on. */
	if (vm->watch_fd < 0)
		vm->watch_fd = take_fd(&given_fd);
	if ((given_fd >= 0 && dup3(given_fd, vm->watch_fd, O_CLOEXEC) < 0) ||
	    add_to_poll_set(vm, vm->watch_fd) < 0)
		return error_sys(err, "cannot follow sandbox '%s'", vm->store.name);
	return 0;
}

/* The process that listens at the other end, or 0 if this one cannot see it. */
static pid_t listener_of(int fd)
{
	struct ucred peer = {0};

	getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof(peer)});
	return peer.pid;
}

/* With the lock. If no keeper answers, it goes on with the run that it has. */
static int listen_anew(tinyvm *vm, struct error *err)
{
	char answer[LINE_MAX_BYTES];
	AUTO_CLOSE int fd = request(vm, "WATCH\n", answer, err);

	if (fd < 0)
		return -1;
	if (io_set_nonblocking(fd) < 0)
		return error_sys(err, "cannot follow sandbox '%s'", vm->store.name);
	forget_run(vm);
	vm->keeper_pid = listener_of(fd);
	return run_take_socket(vm, take_fd(&fd), err);
}

/* Listens, unless it already does. For a stopped sandbox, takes in its stored outcome. */
static int run_begin(tinyvm *vm, struct error *err)
{
	pthread_mutex_lock(&vm->lock);
	int result = vm->watch_fd < 0 ? listen_anew(vm, err) : 0;

	if (result < 0 && err->code == ESRCH) {
		take_stored_outcome(vm);
		result = 0;
	}
	pthread_mutex_unlock(&vm->lock);
	return result;
}

int run_join(tinyvm *vm, unsigned *run, struct error *err)
{
	int result = 0;

	pthread_mutex_lock(&vm->lock);
	/* No event is read here: the caller's own loop may be waiting to be woken by it. */
	if (vm->watch_fd < 0 || reached(vm, TINYVM_ENDED) ||
	    poll(&(struct pollfd){vm->watch_fd, POLLRDHUP, 0}, 1, 0) > 0)
		result = listen_anew(vm, err);
	*run = vm->run;
	pthread_mutex_unlock(&vm->lock);
	/* That the run has ended, or is just ending, is for the caller's own request to explain. */
	if (result < 0 && (err->code == ESRCH || err->code == ENOENT || err->code == ECONNRESET))
		return 0;
	return result;
}

void run_follow_peer(tinyvm *vm, int fd, unsigned *run)
{
	pid_t pid = listener_of(fd);
	struct error ignored;

	pthread_mutex_lock(&vm->lock);
	/* The earlier keeper is still freeing its guest's memory, or the sandbox started just now.
	 */
	if (vm->watch_fd < 0 || (pid && vm->keeper_pid && pid != vm->keeper_pid))
		*run = listen_anew(vm, &ignored) < 0 ? UNKNOWN_RUN : vm->run;
	pthread_mutex_unlock(&vm->lock);
}

int run_wait_launched(tinyvm *vm, struct error *err)
{
	if (io_set_nonblocking(vm->watch_fd) < 0)
		return error_sys(err, "cannot start a sandbox");
	pthread_mutex_lock(&vm->lock);
	wait_for(vm, LAUNCHED_BIT | 1U << TINYVM_ENDED, -1);
	vm->launched = vm->milestones & LAUNCHED_BIT;
	int result = vm->launched ? 0 : fail_with_outcome(vm, err);

	pthread_mutex_unlock(&vm->lock);
	return result;
}

void run_forget(tinyvm *vm)
{
	remove_from_poll_set(vm);
	close_fd(&vm->watch_fd);
	forget_run(vm);
}

void run_note_time(tinyvm *vm, const char *key)
{
	pthread_mutex_lock(&vm->lock);
	record_add_number(&vm->facts, key, now_ns());
	pthread_mutex_unlock(&vm->lock);
}

int run_check_synced(tinyvm *vm, struct error *err)
{
	pthread_mutex_lock(&vm->lock);
	bool is_unsynced = *record_text(&vm->facts, KEEPER_UNSYNCED_KEY);
	bool has_cause = record_number(&vm->facts, "code");

	if (is_unsynced)
		fail_with_outcome(vm, err);
	pthread_mutex_unlock(&vm->lock);
	if (is_unsynced && !has_cause)
		error_set(err, ECONNRESET, "it was killed, so what it had not synced is lost");
	return is_unsynced ? error_prefix(err, "sandbox '%s'", vm->store.name) : 0;
}

int run_explain_loss(tinyvm *vm, unsigned run, struct error *err)
{
	pthread_mutex_lock(&vm->lock);
	if (vm->run == run && vm->watch_fd >= 0)
		wait_for(vm, 1U << TINYVM_ENDED, EXPLANATION_PATIENCE_MS);
	if (vm->run != run || vm->watch_fd < 0)
		error_set(err, ECONNRESET, "sandbox '%s' has ended", vm->store.name);
	else if (reached(vm, TINYVM_ENDED))
		fail_with_outcome(vm, err);
	else
		error_set(err, EPROTO, "the guest's agent closed the connection");
	pthread_mutex_unlock(&vm->lock);
	return -1;
}

int tinyvm_wait(tinyvm *vm, tinyvm_milestone milestone, int timeout_ms, struct error *err)
{
	if ((unsigned)milestone > TINYVM_GONE)
		return error_set(err, EINVAL, "there is no milestone %u", (unsigned)milestone);
	if (run_begin(vm, err) < 0)
		return -1;
	pthread_mutex_lock(&vm->lock);
	wait_for(vm, 1U << milestone | (milestone < TINYVM_ENDED ? 1U << TINYVM_ENDED : 0),
		 timeout_ms);
	int result = reached(vm, milestone);

	if (!result && milestone < TINYVM_ENDED && reached(vm, TINYVM_ENDED))
		result = fail_with_outcome(vm, err);
	pthread_mutex_unlock(&vm->lock);
	return result;
}

/* With the lock. Each run has a socket of its own, and the set is the same for them all. */
static int open_poll_set(tinyvm *vm, struct error *err)
{
	if (vm->watch_fd < 0)
		return error_set(err, ESRCH, "sandbox '%s' is not running", vm->store.name);
	if (vm->poll_fd >= 0)
		return vm->poll_fd;
	vm->poll_fd = epoll_create1(EPOLL_CLOEXEC);
	if (vm->poll_fd >= 0 && add_to_poll_set(vm, vm->watch_fd) == 0)
		return vm->poll_fd;
	error_sys(err, "cannot follow sandbox '%s'", vm->store.name);
	close_fd(&vm->poll_fd);
	return -1;
}

int tinyvm_fd(tinyvm *vm, struct error *err)
{
	if (run_begin(vm, err) < 0)
		return -1;
	pthread_mutex_lock(&vm->lock);
	int fd = open_poll_set(vm, err);

	pthread_mutex_unlock(&vm->lock);
	return fd;
}

int tinyvm_next_warning(tinyvm *vm, struct error *warning)
{
	pthread_mutex_lock(&vm->lock);
	wait_for(vm, 0, 0);
	const char *line = record_get(&vm->warnings, KEEPER_ERROR_KEY, vm->warnings_taken);

	if (line) {
		vm->warnings_taken++;
		error_decode(warning, line, EIO);
	}
	pthread_mutex_unlock(&vm->lock);
	return line != NULL;
}

tinyvm_record *tinyvm_outcome(tinyvm *vm, struct error *err)
{
	AUTO_RECORD struct record copy = {0};

	if (run_begin(vm, err) < 0)
		return NULL;
	pthread_mutex_lock(&vm->lock);
	wait_for(vm, 0, 0);
	record_add_all(&copy, "", record_reader(&vm->facts));
	pthread_mutex_unlock(&vm->lock);
	record_remove(&copy, KEEPER_ERROR_KEY);
	record_remove(&copy, KEEPER_LOST_WRITES_KEY);
	return answer_take(&copy, err);
}
