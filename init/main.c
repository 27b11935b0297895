/* Boots the guest, tells the keeper when it is ready, and reaps children for ever after. */
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/reboot.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <termios.h>

#include "init/init.h"
#include "init/session.h"

#define READY_RETRY_US 1000

static int child_fd;

static void on_children(void *context, uint32_t events)
{
	struct signalfd_siginfo ignored;
	int wait_status;
	pid_t pid;

	(void)context;
	(void)events;
	if (read(child_fd, &ignored, sizeof(ignored)) < 0)
		return;
	while ((pid = waitpid(-1, &wait_status, WNOHANG)) > 0)
		session_reaped(pid, wait_status);
	shutdown_check();
}

static int watch_children(struct error *err)
{
	sigset_t signals;

	sigemptyset(&signals);
	sigaddset(&signals, SIGCHLD);
	sigprocmask(SIG_BLOCK, &signals, NULL);
	child_fd = signalfd(-1, &signals, SFD_CLOEXEC | SFD_NONBLOCK);
	if (child_fd < 0 && errno == ENOSYS)
		return kernel_lacks("SIGNALFD", err);
	if (loop_watch(&init_loop, child_fd, EPOLLIN, on_children, NULL) < 0)
		return error_sys(err, "cannot watch for children");
	return 0;
}

/* A clone's programs run before init has given it its name, clock and randomness. */
static void wait_until_ready(void)
{
	int fd;

	while ((fd = host_connect(AGENT_READY_PORT)) < 0 && errno == ECONNRESET)
		usleep(READY_RETRY_US);
	close_fd(&fd);
}

/* The same file, run as /run/tinyvm/pause. It returns when the sandbox is resumed. */
static int ask_for_pause(void)
{
	wait_until_ready();
	int fd = host_connect(AGENT_PAUSE_PORT);
	char answer[3] = "";

	if (fd >= 0 && read(fd, answer, 2) == 2 && !strcmp(answer, "OK"))
		return EXIT_SUCCESS;
	/* If the paused machine is saved and restored, the connection is reset instead. */
	if (access(RUN_DIR "/pause", F_OK) == 0) {
		wait_until_ready();
		return EXIT_SUCCESS;
	}
	fputs("pause: the sandbox's owner does not allow it; start it with --guest-pause\n",
	      stderr);
	return EXIT_FAILURE;
}

/* All that is the same in every sandbox, so that a template has it done already. */
static int prepare(struct error *err)
{
	if (system_prepare(err) < 0 || network_prepare(err) < 0 || watch_children(err) < 0)
		return -1;
	return agent_listen(err);
}

static int set_up_sandbox(uint64_t *mounted_ns, struct error *err)
{
	clock_take_from_setup();
	if (system_take_identity(err) < 0 || warm_await_disks(err) < 0 || system_mount(err) < 0)
		return -1;
	*mounted_ns = now_ns();
	if (system_configure(err) < 0 || network_configure(err) < 0)
		return -1;
	if (setup_get("project", 0))
		listeners_watch();
	return host_ports_listen(err);
}

/* If init just exited, the kernel would bury the reason under a backtrace. */
static int give_up(const struct error *err)
{
	fprintf(stderr, "\n" AGENT_GIVES_UP "%s\n", err->text);
	tcdrain(STDERR_FILENO);
	return reboot(RB_AUTOBOOT);
}

int main(void)
{
	uint64_t started_ns = now_ns(), mounted_ns = 0;
	struct error err, link_err;

	if (getpid() != 1)
		return ask_for_pause();
	if (loop_init(&init_loop, &err) < 0) {
		if (err.code == ENOSYS)
			kernel_lacks("EPOLL", &err);
		return give_up(&err);
	}
	kernel_load_modules();
	bool ready = prepare(&err) == 0;

	if (link_open(&orders, &link_err) < 0)
		return give_up(&link_err);
	if (ready && setup_get("template", 0)) {
		if (warm_await_sandbox(&link_err) < 0)
			return give_up(&link_err);
		started_ns = now_ns();
	}
	ready = ready && set_up_sandbox(&mounted_ns, &err) == 0;
	link_report_ready(started_ns, mounted_ns, ready ? NULL : &err);
	for (;;)
		loop_run_once(&init_loop, -1);
}
