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

/* In memory that the timing process shares with its parent. */
struct outcome {
	struct trial_times times;
	struct error err;
	int result;
};

struct stopwatch {
	const struct trial *trial;
	struct trial_times *times;
	pid_t *pids;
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

static int spawn_all(struct stopwatch *watch, struct error *err)
{
	const struct trial *trial = watch->trial;
	posix_spawnattr_t attributes;
	sigset_t none;
	int failure = 0;

	if (trial->watch_kvm)
		return kvm_watch_spawn(trial->argvs[0], &watch->pids[0], &watch->watch_fd,
				       &watch->times->spawned_ns, err);
	sigemptyset(&none);
	posix_spawnattr_init(&attributes);
	posix_spawnattr_setsigmask(&attributes, &none);
	posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK);
	watch->times->spawned_ns = now_ns();
	for (size_t i = 0; i < trial->count && !failure; i++)
		failure = posix_spawnp(&watch->pids[i], trial->argvs[i][0], NULL, &attributes,
				       trial->argvs[i], environ);
	posix_spawnattr_destroy(&attributes);
	errno = failure;
	return failure ? error_sys(err, "cannot run %s", trial->argvs[0][0]) : 0;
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

/* Returns 1 once no descendant is left. */
static int reap(struct stopwatch *watch, struct error *err)
{
	int wait_status;
	pid_t pid;

	while ((pid = waitpid(-1, &wait_status, WNOHANG)) > 0) {
		watch->times->gone_ns = now_ns();
		for (size_t i = 0; i < watch->trial->count; i++) {
			if (pid != watch->pids[i])
				continue;
			if (wait_status)
				return explain(watch, wait_status, err);
			watch->times->exited_ns = watch->times->gone_ns;
			watch->pids[i] = 0;
		}
	}
	return pid < 0;
}

static int wait_for_all(struct stopwatch *watch, struct error *err)
{
	uint64_t timeout_ms = watch->trial->timeout_ms;
	struct signalfd_siginfo info;
	int result = 0;

	while (!result) {
		struct pollfd fds[] = {{watch->signal_fd, POLLIN, 0}, {watch->watch_fd, POLLIN, 0}};
		uint64_t spent_ms = (now_ns() - watch->times->spawned_ns) / NS_PER_MS;

		if (timeout_ms && spent_ms >= timeout_ms)
			return error_set(err, ETIMEDOUT, "%s after %g s; raise --timeout",
					 watch->times->exited_ns ? "some of its processes still ran"
								 : "it still ran",
					 (double)timeout_ms / 1e3);
		poll(fds, ARRAY_SIZE(fds),
		     timeout_ms ? (int)MIN(timeout_ms - spent_ms, INT32_MAX) : -1);
		if (fds[1].revents & POLLIN)
			kvm_watch_serve(watch->watch_fd, &watch->times->kvm_run_ns);
		else if (fds[1].revents)
			close_fd(&watch->watch_fd);
		if (!fds[0].revents || read(watch->signal_fd, &info, sizeof(info)) < 0)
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

static int time_run(const struct trial *trial, struct trial_times *times, struct error *err)
{
	AUTO_FREE pid_t *pids = calloc(trial->count, sizeof(*pids));
	struct stopwatch watch = {trial, times, pids, .watch_fd = -1};
	sigset_t signals;

	trial_signals(&signals);
	watch.signal_fd = signalfd(-1, &signals, SFD_CLOEXEC);
	watch.stderr_fd = memfd_create("stderr", MFD_CLOEXEC);
	/* In a session of its own, nothing that is timed can reach the terminal. */
	if (!pids || watch.signal_fd < 0 || redirect_streams(watch.stderr_fd) < 0 || setsid() < 0 ||
	    prctl(PR_SET_CHILD_SUBREAPER, 1) < 0 || prctl(PR_SET_PDEATHSIG, SIGTERM) < 0)
		return error_sys(err, "cannot set up the timer");
	int result = spawn_all(&watch, err) < 0 ? -1 : wait_for_all(&watch, err);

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

int trial_run(const struct trial *trial, struct trial_times *times, struct error *err)
{
	struct outcome *outcome = mmap(NULL, sizeof(*outcome), PROT_READ | PROT_WRITE,
				       MAP_SHARED | MAP_ANONYMOUS, -1, 0);

	if (outcome == MAP_FAILED)
		return error_sys(err, "cannot set up the timer");
	outcome->result = error_set(&outcome->err, EIO, "the timer was killed");
	pid_t pid = fork();

	if (!pid) {
		outcome->result = time_run(trial, &outcome->times, &outcome->err);
		_exit(0);
	}
	if (pid < 0)
		error_sys(&outcome->err, "cannot start the timer");
	int stopped_by = pid > 0 ? await_timer(pid) : 0;
	int result = stopped_by ? stopped_by : outcome->result;

	*times = outcome->times;
	*err = outcome->err;
	munmap(outcome, sizeof(*outcome));
	return result;
}
