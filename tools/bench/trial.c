/* Times one run from a process of its own, whose only descendants are those being timed. */
#include "tools/bench/trial.h"

#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/wait.h>

#include "common/io.h"
#include "tools/bench/kvm_watch.h"

#define TAIL_BYTES 4096
#define OWN_POLLS 2

/* In memory that the timing process shares with its parent. */
struct outcome {
	struct trial_times times;
	struct error err;
	int result;
	struct copy_times copies[];
};

struct copy {
	pid_t pid;     /* 0 unless it runs */
	int stdout_fd; /* while the text is awaited; else -1 */
	struct buf tail;
};

struct stopwatch {
	const struct trial *trial;
	struct trial_times *times;
	struct copy_times *copy_times;
	struct copy *copies;
	struct pollfd *polls;
	size_t started, running, first_running;
	uint64_t last_start_ns;
	int signal_fd, stderr_fd, watch_fd;
};

void trial_signals(sigset_t *signals)
{
	static const int stopping[] = {SIGINT, SIGTERM, SIGHUP};
	struct sigaction action;

	sigemptyset(signals);
	sigaddset(signals, SIGCHLD);
	/* Once blocked, a signal would be queued even though nohup had it ignored. */
	for (size_t i = 0; i < ARRAY_SIZE(stopping); i++) {
		if (sigaction(stopping[i], NULL, &action) == 0 && action.sa_handler != SIG_IGN)
			sigaddset(signals, stopping[i]);
	}
}

static int redirect_streams(int stderr_fd)
{
	AUTO_CLOSE int null_fd = open("/dev/null", O_RDWR | O_CLOEXEC);

	return null_fd < 0 || dup2(null_fd, STDIN_FILENO) < 0 || dup2(null_fd, STDOUT_FILENO) < 0
		       ? -1
		       : dup2(stderr_fd, STDERR_FILENO);
}

static int spawn(char **argv, struct copy *copy, bool reads_output, struct error *err)
{
	posix_spawn_file_actions_t actions;
	posix_spawnattr_t attributes;
	int ends[2] = {-1, -1};
	sigset_t none;

	if (reads_output && pipe2(ends, O_CLOEXEC) < 0)
		return error_sys(err, "cannot read what %s prints", argv[0]);
	AUTO_CLOSE int their_end = ends[1];

	copy->stdout_fd = ends[0];
	sigemptyset(&none);
	posix_spawnattr_init(&attributes);
	posix_spawnattr_setsigmask(&attributes, &none);
	posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK |
						      (reads_output ? POSIX_SPAWN_SETPGROUP : 0));
	posix_spawn_file_actions_init(&actions);
	if (reads_output)
		posix_spawn_file_actions_adddup2(&actions, their_end, STDOUT_FILENO);
	int failure = posix_spawnp(&copy->pid, argv[0], &actions, &attributes, argv, environ);

	posix_spawn_file_actions_destroy(&actions);
	posix_spawnattr_destroy(&attributes);
	errno = failure;
	return failure ? error_sys(err, "cannot run %s", argv[0]) : 0;
}

/* When the next copy is to start; UINT64_MAX if it has to wait for an exit, or there is none. */
static uint64_t next_start_ns(const struct stopwatch *watch)
{
	const struct trial *trial = watch->trial;

	if (watch->started == trial->count ||
	    (trial->concurrency && watch->running == trial->concurrency))
		return UINT64_MAX;
	return watch->times->spawned_ns + watch->started * trial->interval_ns;
}

static int start_next(struct stopwatch *watch, struct error *err)
{
	const struct trial *trial = watch->trial;
	uint64_t *spawned_ns = &watch->copy_times[watch->started].spawned_ns;
	struct copy *copy = &watch->copies[watch->started];
	char **argv = trial->argvs[watch->started];

	copy->stdout_fd = -1;
	watch->last_start_ns = now_ns();
	*spawned_ns =
		watch->started && trial->interval_ns ? next_start_ns(watch) : watch->last_start_ns;
	int result = trial->watch_kvm
			     ? kvm_watch_spawn(argv, &copy->pid, &watch->watch_fd, spawned_ns, err)
			     : spawn(argv, copy, trial->until, err);

	watch->times->spawned_ns = watch->copy_times[0].spawned_ns;
	watch->started++;
	watch->running++;
	return result;
}

/* False at the end of its output. */
static bool read_output(struct stopwatch *watch, size_t index)
{
	const char *text = watch->trial->until;
	struct copy *copy = &watch->copies[index];
	struct buf *tail = &copy->tail;
	bool has_more = buf_read(tail, copy->stdout_fd, 64 * KIB) > 0;

	if (has_more && memmem(buf_data(tail), buf_size(tail), text, strlen(text))) {
		watch->copy_times[index].printed_ns = now_ns();
		kill(-copy->pid, SIGKILL);
		has_more = false;
	}
	buf_consume(tail, buf_size(tail) - MIN(buf_size(tail), strlen(text)));
	if (!has_more) {
		close_fd(&copy->stdout_fd);
		buf_free(tail);
	}
	return has_more;
}

/* tinyvm names the cause in its first line, and most other programs in their last. */
static int explain(const struct stopwatch *watch, int wait_status, struct error *err)
{
	char said[TAIL_BYTES + 1] = "";
	off_t size = lseek(watch->stderr_fd, 0, SEEK_END);
	ssize_t got = pread(watch->stderr_fd, said, TAIL_BYTES, MAX(size - TAIL_BYTES, 0));

	while (got > 0 && strchr("\r\n", said[got - 1]))
		said[--got] = '\0';
	const char *ours = strstr(said, "tinyvm: "), *last = strrchr(said, '\n');
	const char *line = ours ? ours + strlen("tinyvm: ") : last ? last + 1 : said;

	if (WIFSIGNALED(wait_status))
		return error_set(err, EIO, "it was killed by signal %d", WTERMSIG(wait_status));
	return error_set(err, EIO, "it exited with status %d%s%.*s", WEXITSTATUS(wait_status),
			 *line ? ": " : "", (int)strcspn(line, "\n"), line);
}

static int take_exit(struct stopwatch *watch, size_t index, int wait_status, struct error *err)
{
	struct copy_times *times = &watch->copy_times[index];
	struct copy *copy = &watch->copies[index];

	times->exited_ns = watch->times->exited_ns = watch->times->gone_ns;
	while (copy->stdout_fd >= 0 &&
	       poll(&(struct pollfd){copy->stdout_fd, POLLIN, 0}, 1, 0) > 0 &&
	       read_output(watch, index))
		;
	copy->pid = 0;
	watch->running--;
	while (watch->first_running < watch->started && !watch->copies[watch->first_running].pid)
		watch->first_running++;
	if (times->printed_ns)
		return 0;
	if (wait_status)
		return explain(watch, wait_status, err);
	if (watch->trial->until)
		return error_set(err, EPROTO, "it ended without printing '%.200s' on stdout",
				 watch->trial->until);
	return 0;
}

/* Returns 1 once all have been started and no descendant is left. */
static int reap(struct stopwatch *watch, struct error *err)
{
	int wait_status;
	pid_t pid;

	while ((pid = waitpid(-1, &wait_status, WNOHANG)) > 0) {
		watch->times->gone_ns = now_ns();
		for (size_t i = watch->first_running; i < watch->started; i++) {
			if (pid == watch->copies[i].pid &&
			    take_exit(watch, i, wait_status, err) < 0)
				return -1;
		}
	}
	return pid < 0 && watch->started == watch->trial->count;
}

/* Waits for news until then, and reads the copies' output. */
static void poll_until(struct stopwatch *watch, uint64_t wake_ns)
{
	struct pollfd *polls = watch->polls;
	size_t count = OWN_POLLS, end = watch->trial->until ? watch->started : 0;
	uint64_t wait_ns = wake_ns - MIN(wake_ns, now_ns());
	struct timespec wait = {(time_t)(wait_ns / NS_PER_S), (long)(wait_ns % NS_PER_S)};

	polls[0] = (struct pollfd){watch->signal_fd, POLLIN, 0};
	polls[1] = (struct pollfd){watch->watch_fd, POLLIN, 0};
	for (size_t i = watch->first_running; i < end; i++) {
		if (watch->copies[i].stdout_fd >= 0)
			polls[count++] = (struct pollfd){watch->copies[i].stdout_fd, POLLIN, 0};
	}
	ppoll(polls, count, wake_ns == UINT64_MAX ? NULL : &wait, NULL);
	count = OWN_POLLS;
	for (size_t i = watch->first_running; i < end; i++) {
		if (watch->copies[i].stdout_fd >= 0 && polls[count++].revents)
			read_output(watch, i);
	}
	if (polls[1].revents & POLLIN)
		kvm_watch_serve(watch->watch_fd, &watch->times->kvm_run_ns);
	else if (polls[1].revents)
		close_fd(&watch->watch_fd);
}

static int run_all(struct stopwatch *watch, struct error *err)
{
	uint64_t timeout_ms = watch->trial->timeout_ms;
	struct signalfd_siginfo info;
	int result = 0;

	while (!result) {
		/* One at a time, so that an early exit is not timed late. */
		if (next_start_ns(watch) <= now_ns() && start_next(watch, err) < 0)
			return -1;
		uint64_t wake_ns = next_start_ns(watch);

		if (wake_ns == UINT64_MAX && timeout_ms)
			wake_ns = watch->last_start_ns + timeout_ms * NS_PER_MS;
		if (wake_ns != next_start_ns(watch) && now_ns() >= wake_ns)
			return error_set(err, ETIMEDOUT, "%s after %g s; raise --timeout",
					 watch->running ? "it still ran"
							: "some of its processes still ran",
					 (double)timeout_ms / 1e3);
		poll_until(watch, wake_ns);
		if (!watch->polls[0].revents || read(watch->signal_fd, &info, sizeof(info)) < 0)
			continue;
		if (info.ssi_signo != SIGCHLD)
			return (int)info.ssi_signo;
		result = reap(watch, err);
	}
	return MIN(result, 0);
}

/* Each death makes us the parent of the next generation. */
static void kill_descendants(void)
{
	do {
		AUTO_BUF struct buf list = {0};

		if (io_read_file(AT_FDCWD, "/proc/thread-self/children", MIB, &list) < 0)
			return;
		char *at = buf_size(&list) ? (char *)buf_data(&list) : "";

		for (long pid; (pid = strtol(at, &at, 10)) > 0;)
			kill((pid_t)pid, SIGKILL);
	} while (wait(NULL) > 0);
}

static int time_run(const struct trial *trial, struct outcome *outcome)
{
	AUTO_FREE struct copy *copies = calloc(trial->count, sizeof(*copies));
	AUTO_FREE struct pollfd *polls = calloc(OWN_POLLS + trial->count, sizeof(*polls));
	struct stopwatch watch = {trial,  &outcome->times, outcome->copies,
				  copies, polls,	   .watch_fd = -1};
	struct error *err = &outcome->err;
	sigset_t signals;

	trial_signals(&signals);
	watch.signal_fd = signalfd(-1, &signals, SFD_CLOEXEC);
	watch.stderr_fd = memfd_create("stderr", MFD_CLOEXEC);
	/* In a session of its own, nothing that is timed can reach the terminal. */
	if (!copies || !polls || watch.signal_fd < 0 || redirect_streams(watch.stderr_fd) < 0 ||
	    setsid() < 0 || prctl(PR_SET_CHILD_SUBREAPER, 1) < 0 ||
	    prctl(PR_SET_PDEATHSIG, SIGTERM) < 0)
		return error_sys(err, "cannot set up the timer");
	int result = run_all(&watch, err);

	if (result)
		kill_descendants();
	return result;
}

/* Passes on a request to stop, and returns its signal or 0. */
static int await_timer(pid_t pid)
{
	int stopped_by = 0;
	sigset_t signals;

	trial_signals(&signals);
	while (waitpid(pid, NULL, WNOHANG) == 0) {
		int signal = sigwaitinfo(&signals, NULL);

		if (signal > 0 && signal != SIGCHLD)
			kill(pid, stopped_by = signal);
	}
	return stopped_by;
}

int trial_run(const struct trial *trial, struct trial_times *times, struct copy_times *copies,
	      struct error *err)
{
	size_t copies_bytes = trial->count * sizeof(*copies);
	struct outcome *outcome = mmap(NULL, sizeof(*outcome) + copies_bytes,
				       PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);

	if (outcome == MAP_FAILED)
		return error_sys(err, "cannot set up the timer");
	outcome->result = error_set(&outcome->err, EIO, "the timer was killed");
	pid_t pid = fork();

	if (!pid) {
		outcome->result = time_run(trial, outcome);
		_exit(0);
	}
	if (pid < 0)
		error_sys(&outcome->err, "cannot start the timer");
	int stopped_by = pid > 0 ? await_timer(pid) : 0;
	int result = stopped_by ? stopped_by : outcome->result;

	*times = outcome->times;
	*err = outcome->err;
	memcpy(copies, outcome->copies, copies_bytes);
	munmap(outcome, sizeof(*outcome) + copies_bytes);
	return result;
}
