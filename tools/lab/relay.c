/*
 * lab-relay stands in for the command on the real machine: it runs QEMU, and carries the streams,
 * the terminal, signals and the exit status between the caller and the agent.
 *
 *   lab-relay FAILURE_LOG ENVIRONMENT_FILE COUNT QEMU_WORD{COUNT} COMMAND...
 */
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/signalfd.h>

#include "common/io.h"
#include "tools/lab/emulator.h"
#include "tools/lab/job.h"
#include "tools/lab/link.h"

/* Silence is counted in pings, not in time, so that a suspended machine does not lose its lab. */
#define PING_INTERVAL_MS 2000
#define SILENT_PINGS_LIMIT 60
#define SILENT_PINGS_LIMIT_AFTER_SIGNAL 5
#define ENVIRONMENT_MAX_BYTES (16 * MIB)

struct relay {
	struct emulator emulator;
	struct link link;
	struct job_settings settings;
	struct buf job;
	int signal_fd;
	bool started;
	unsigned silent_pings;
	bool signal_unanswered;
	int status; /* -1 until it is known */
};

static void start_job(struct relay *relay)
{
	relay->started = true;
	if (relay->settings.on_terminal[STDIN_FILENO]) {
		struct termios raw = relay->settings.modes;

		cfmakeraw(&raw);
		tcsetattr(STDIN_FILENO, TCSADRAIN, &raw);
	}
	link_send(&relay->link, LINK_JOB, 0, buf_data(&relay->job), buf_size(&relay->job));
	for (int fd = 0; fd < LINK_STREAMS; fd++)
		link_attach(&relay->link, fd, dup(fd), fd == STDIN_FILENO);
	/* The window may have changed while the lab booted. */
	raise(SIGWINCH);
}

static void received(void *context, enum link_type type, uint32_t value, struct reader *bytes)
{
	struct relay *relay = context;

	(void)bytes;
	relay->silent_pings = 0;
	relay->signal_unanswered = false;
	if (type == LINK_EXIT)
		relay->status = (int)value;
	else if (!relay->started)
		start_job(relay);
}

static void forward_signals(struct relay *relay)
{
	struct signalfd_siginfo info;
	struct winsize window;

	while (read(relay->signal_fd, &info, sizeof(info)) == sizeof(info)) {
		if (info.ssi_signo == SIGWINCH) {
			if (relay->started && ioctl(STDOUT_FILENO, TIOCGWINSZ, &window) == 0)
				link_send(&relay->link, LINK_RESIZE, 0, &window, sizeof(window));
		} else if (relay->started) {
			link_send(&relay->link, LINK_SIGNAL, info.ssi_signo, NULL, 0);
			relay->signal_unanswered = true;
		} else {
			relay->status = 128 + (int)info.ssi_signo;
		}
	}
}

static int catch_signals(struct relay *relay, struct error *err)
{
	static const int caught[] = {SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGWINCH};
	sigset_t set;

	sigemptyset(&set);
	for (size_t i = 0; i < ARRAY_SIZE(caught); i++) {
		struct sigaction action;

		/* Under nohup, a hangup is not meant for the command. */
		sigaction(caught[i], NULL, &action);
		if (caught[i] != SIGHUP || action.sa_handler != SIG_IGN)
			sigaddset(&set, caught[i]);
	}
	sigprocmask(SIG_BLOCK, &set, NULL);
	signal(SIGPIPE, SIG_IGN);
	/* A background job then reads its terminal as ended, and is not stopped. */
	signal(SIGTTIN, SIG_IGN);
	relay->signal_fd = signalfd(-1, &set, SFD_CLOEXEC | SFD_NONBLOCK);
	return relay->signal_fd < 0 ? error_sys(err, "cannot catch signals") : 0;
}

/* Returns what went wrong with the lab, or NULL once there is an exit status. */
static const char *serve(struct relay *relay)
{
	uint64_t ping_ns = 0;

	while (relay->status < 0) {
		if (link_run_once(&relay->link, relay->signal_fd, PING_INTERVAL_MS) < 0)
			return relay->started ? "the emulated host died"
					      : "the emulated host did not start";
		forward_signals(relay);
		if (now_ns() < ping_ns)
			continue;
		ping_ns = now_ns() + PING_INTERVAL_MS * NS_PER_MS;
		if (++relay->silent_pings > (relay->signal_unanswered
						     ? SILENT_PINGS_LIMIT_AFTER_SIGNAL
						     : SILENT_PINGS_LIMIT))
			return "the emulated host does not answer";
		if (relay->started)
			link_send(&relay->link, LINK_PING, 0, NULL, 0);
	}
	return NULL;
}

/* A reader that went away is the command's affair, as in any pipeline; a full disk is not. */
static int check_output(const struct link *link, struct error *err)
{
	for (int fd = STDOUT_FILENO; fd <= STDERR_FILENO; fd++) {
		errno = link->streams[fd].write_errno;
		if (errno && errno != EPIPE && errno != EIO)
			return error_sys(err, "cannot write the command's output");
	}
	return 0;
}

static int run(struct relay *relay, int argc, char **argv, struct error *err)
{
	long qemu_words = argc > 3 ? strtol(argv[3], NULL, 10) : 0;
	AUTO_BUF struct buf environment = {0};

	if (qemu_words < 1 || qemu_words >= argc - 4)
		return error_set(err, EINVAL, "lab-relay is internal; run tinyvm-lab");
	char **qemu = argv + 4, **command = qemu + qemu_words;

	if (io_read_file(AT_FDCWD, argv[2], ENVIRONMENT_MAX_BYTES, &environment) < 0)
		return error_sys(err, "cannot read the environment");
	if (job_describe(command, &environment, &relay->settings, &relay->job, err) < 0)
		return -1;
	command[0] = NULL;
	if (catch_signals(relay, err) < 0 || emulator_start(&relay->emulator, qemu, err) < 0)
		return -1;
	link_init(&relay->link, relay->emulator.link_fd);
	relay->link.received = received;
	relay->link.context = relay;

	const char *failure = serve(relay);

	emulator_stop(&relay->emulator);
	if (relay->started && relay->settings.on_terminal[STDIN_FILENO])
		tcsetattr(STDIN_FILENO, TCSADRAIN, &relay->settings.modes);
	if (failure)
		return emulator_explain(&relay->emulator, failure, argv[1], err);
	return check_output(&relay->link, err);
}

int main(int argc, char **argv)
{
	static struct relay relay = {.status = -1};
	struct error err;

	/* Nothing opened later may land on a standard descriptor, or on QEMU's end of the link. */
	for (int fd = 0; fd <= EMULATOR_LINK_FD; fd++) {
		if (fcntl(fd, F_GETFD) < 0)
			open("/dev/null", O_RDWR);
	}
	if (run(&relay, argc, argv, &err) == 0)
		return relay.status;
	fprintf(stderr, "tinyvm-lab: %s\n", err.text);
	return LAB_EXIT_FAILURE;
}
