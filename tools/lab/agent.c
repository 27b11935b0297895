/*
 * lab-agent is PID 1 of the emulated host: it runs the relay's job, ends what the job left behind,
 * writes everything out, and only then reports the exit status.
 *
 *   lab-agent PORT STATE_MOUNT
 */
#include <fcntl.h>
#include <pty.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/signalfd.h>
#include <sys/wait.h>

#include "common/io.h"
#include "tools/lab/job.h"
#include "tools/lab/link.h"

#define LINGER_MS 1000
#define TERMINATE_MS 3000
#define WINDING_DOWN_POLL_MS 100
/* The relay takes a long silence for death, so the agent must not starve behind busy guests. */
#define AGENT_NICENESS (-20)

enum phase {
	PHASE_WAITING,
	PHASE_RUNNING,
	PHASE_LINGERING, /* the command has ended; a `tee` behind it may still be writing */
	PHASE_TERMINATING,
	PHASE_DRAINING,
	PHASE_SYNCING,
	PHASE_DONE,
};

struct agent {
	struct link link;
	const char *state_mount;
	enum phase phase;
	uint64_t deadline_ns;
	int master_fd, slave_fd;     /* -1 without a terminal */
	pid_t command_pid, sync_pid; /* 0 once they have been reaped */
	int status;
	bool failed;
	struct error error;
};

static void become_command(const struct job *job, const int *fds)
{
	struct error err;
	sigset_t none;

	setsid();
	setpriority(PRIO_PROCESS, 0, 0);
	for (int fd = 0; fd < LINK_STREAMS; fd++)
		dup2(fds[fd], fd);
	closefrom(LINK_STREAMS);
	if (job->settings.on_terminal[STDIN_FILENO])
		ioctl(STDIN_FILENO, TIOCSCTTY, 0);
	signal(SIGPIPE, SIG_DFL);
	sigemptyset(&none);
	sigprocmask(SIG_SETMASK, &none, NULL);

	int status = job_execute(job, &err);

	fprintf(stderr, "tinyvm-lab: %s\n", err.text);
	_exit(status);
}

/* Attaches one end of a stream to the link, and returns the command's end. */
static int open_stream(struct agent *agent, const struct job_settings *settings, int stream)
{
	bool is_output = stream != STDIN_FILENO;
	int ends[2], near_fd, far_fd;

	if (settings->on_terminal[stream]) {
		if (stream == STDERR_FILENO)
			return dup(agent->slave_fd);
		near_fd = dup(agent->master_fd);
		far_fd = dup(agent->slave_fd);
	} else {
		if (pipe(ends) < 0)
			return -1;
		near_fd = ends[!is_output];
		far_fd = ends[is_output];
	}
	link_attach(&agent->link, stream, near_fd, is_output);
	/* Opening /dev/stdout checks the owner of the pipe or terminal. */
	if (io_set_nonblocking(near_fd) < 0 || fchown(far_fd, settings->uid, settings->gid) < 0)
		close_fd(&far_fd);
	return far_fd;
}

static int start_command(struct agent *agent, const struct job *job, struct error *err)
{
	const struct job_settings *settings = &job->settings;
	int fds[LINK_STREAMS];

	if (settings->on_terminal[STDIN_FILENO] &&
	    openpty(&agent->master_fd, &agent->slave_fd, NULL, &settings->modes,
		    &settings->window) < 0)
		return error_sys(err, "cannot open a terminal");
	for (int i = 0; i < LINK_STREAMS; i++) {
		fds[i] = open_stream(agent, settings, i);
		if (fds[i] < 0)
			return error_sys(err, "cannot open the command's streams");
	}
	agent->command_pid = fork();
	if (agent->command_pid < 0)
		return error_sys(err, "cannot start the command");
	if (agent->command_pid == 0)
		become_command(job, fds);
	for (int i = 0; i < LINK_STREAMS; i++)
		close(fds[i]);
	agent->phase = PHASE_RUNNING;
	return 0;
}

static int accept_job(struct agent *agent, struct reader *bytes, struct error *err)
{
	struct job job;
	int result = job_parse(bytes, &job) < 0 ? error_set(err, EPROTO, "cannot read the job")
						: start_command(agent, &job, err);

	job_free(&job);
	return result;
}

static void received(void *context, enum link_type type, uint32_t value, struct reader *bytes)
{
	struct agent *agent = context;

	if (type == LINK_JOB) {
		agent->failed = accept_job(agent, bytes, &agent->error) < 0;
	} else if (type == LINK_RESIZE) {
		ioctl(agent->master_fd, TIOCSWINSZ, reader_bytes(bytes, sizeof(struct winsize)));
	} else {
		/* The command has no group of its own until it has been scheduled once. */
		if (type == LINK_SIGNAL && agent->command_pid > 0 &&
		    kill(-agent->command_pid, (int)value) < 0)
			kill(agent->command_pid, (int)value);
		link_send(&agent->link, LINK_ALIVE, 0, NULL, 0);
	}
}

/* Returns whether any process is left. */
static bool reap(struct agent *agent)
{
	int status;
	pid_t pid;

	while ((pid = waitpid(-1, &status, WNOHANG)) > 0) {
		if (pid == agent->command_pid) {
			agent->command_pid = 0;
			agent->status =
				WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
		} else if (pid == agent->sync_pid) {
			agent->sync_pid = 0;
		}
	}
	return pid == 0;
}

static bool output_delivered(const struct link *link)
{
	for (int i = STDOUT_FILENO; i <= STDERR_FILENO; i++) {
		if (link->streams[i].fd >= 0 || link->streams[i].in_flight)
			return false;
	}
	return true;
}

/* A child does it, so that pings are answered however long it takes. */
static void start_sync(struct agent *agent)
{
	agent->sync_pid = fork();
	if (agent->sync_pid > 0)
		return;
	sync();
	mount(NULL, agent->state_mount, NULL, MS_REMOUNT | MS_RDONLY, NULL);
	if (agent->sync_pid == 0)
		_exit(0);
}

/* Moves to the next phase if this one is over, and returns whether it did. */
static bool advance(struct agent *agent)
{
	bool others_left = reap(agent), late = now_ns() >= agent->deadline_ns;

	if (agent->phase == PHASE_RUNNING && !agent->command_pid) {
		close_fd(&agent->slave_fd);
		agent->deadline_ns = now_ns() + LINGER_MS * NS_PER_MS;
	} else if (agent->phase == PHASE_LINGERING && (output_delivered(&agent->link) || late)) {
		kill(-1, SIGTERM);
		agent->deadline_ns = now_ns() + TERMINATE_MS * NS_PER_MS;
	} else if (agent->phase == PHASE_TERMINATING && (!others_left || late)) {
		kill(-1, SIGKILL);
	} else if (agent->phase == PHASE_DRAINING && output_delivered(&agent->link)) {
		start_sync(agent);
	} else if (agent->phase == PHASE_SYNCING && agent->sync_pid <= 0) {
		link_send(&agent->link, LINK_EXIT, (uint32_t)agent->status, NULL, 0);
	} else {
		return false;
	}
	agent->phase++;
	return true;
}

/* Returns only if it fails: the relay ends a lab that has finished. */
static int serve(struct agent *agent, const char *port, struct error *err)
{
	struct signalfd_siginfo info;
	sigset_t children;

	signal(SIGPIPE, SIG_IGN);
	sigemptyset(&children);
	sigaddset(&children, SIGCHLD);
	sigprocmask(SIG_BLOCK, &children, NULL);
	setpriority(PRIO_PROCESS, 0, AGENT_NICENESS);

	AUTO_CLOSE int signal_fd = signalfd(-1, &children, SFD_NONBLOCK);
	AUTO_CLOSE int port_fd = open(port, O_RDWR | O_NONBLOCK);

	if (signal_fd < 0 || port_fd < 0)
		return error_sys(err, "cannot open %s", port);
	link_init(&agent->link, port_fd);
	agent->link.received = received;
	agent->link.context = agent;
	link_send(&agent->link, LINK_ALIVE, 0, NULL, 0);
	while (!agent->failed) {
		bool timed = agent->phase == PHASE_LINGERING || agent->phase == PHASE_TERMINATING;

		if (link_run_once(&agent->link, signal_fd, timed ? WINDING_DOWN_POLL_MS : -1) < 0)
			return error_sys(err, "lost the link");
		while (read(signal_fd, &info, sizeof(info)) > 0)
			continue;
		while (advance(agent))
			continue;
	}
	return -1;
}

int main(int argc, char **argv)
{
	static struct agent agent = {.master_fd = -1, .slave_fd = -1};

	/* Anywhere else, its kill(-1) would end all of the user's processes. */
	if (argc != 3 || getpid() != 1) {
		fputs("tinyvm-lab: lab-agent is internal; run tinyvm-lab\n", stderr);
		return LAB_EXIT_FAILURE;
	}
	agent.state_mount = argv[2];
	serve(&agent, argv[1], &agent.error);
	fprintf(stderr, "lab-agent: %s\n", agent.error.text);
	tcdrain(STDERR_FILENO);
	return LAB_EXIT_FAILURE;
}
