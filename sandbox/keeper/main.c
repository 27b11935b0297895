/* Takes the owner's request, starts the VM, and runs the loop until it has ended. */
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/signalfd.h>

#include "common/io.h"
#include "sandbox/keeper/keeper.h"

#define SIGNAL_GRACE_MS 2000

static int signal_fd;

/* restore_prepare finds out later whether there is a saved machine to go on from. */
static enum start start_of_mode(const char *mode)
{
	if (!strcmp(mode, "bare"))
		return START_BARE;
	if (!strcmp(mode, "create-stopped"))
		return START_LATER;
	if (!strcmp(mode, "visit"))
		return START_VISIT;
	return strcmp(mode, "create") ? START_AGAIN : START_NEW;
}

static int read_request(struct error *err)
{
	AUTO_BUF struct buf in = {0};
	struct frame frame;

	if (frame_receive(KEEPER_OWNER_FD, &in, KEEPER_MAX_FRAME_BYTES, 0, &frame, err) < 0 ||
	    !record_add_all(&keeper.request, "", frame.payload))
		return -1;
	record_add_group(&keeper.config.values, &keeper.request, "setting.");
	snprintf(keeper.store.home, sizeof(keeper.store.home), "%s",
		 record_text(&keeper.request, "home"));
	keeper.prefix = record_text(&keeper.request, "prefix");
	keeper.start = start_of_mode(record_text(&keeper.request, "mode"));
	return 0;
}

static void on_signal(void *context, uint32_t events)
{
	struct signalfd_siginfo signal;

	(void)context;
	(void)events;
	if (read(signal_fd, &signal, sizeof(signal)) != sizeof(signal))
		return;
	if (signal.ssi_signo == SIGCHLD)
		children_reap(false);
	else
		machine_stop(EVENT_ABANDON, SIGNAL_GRACE_MS);
}

static int set_up_process(struct error *err)
{
	static const int handled[] = {SIGCHLD, SIGTERM, SIGINT, SIGHUP};
	struct rlimit files;
	sigset_t signals;

	setsid();
	/* A helper's own children then end up ours, and are gone before we are. */
	prctl(PR_SET_CHILD_SUBREAPER, 1);
	if (getrlimit(RLIMIT_NOFILE, &files) == 0)
		setrlimit(RLIMIT_NOFILE, &(struct rlimit){files.rlim_max, files.rlim_max});
	/* The helpers inherit these two. */
	signal(SIGPIPE, SIG_IGN);
	signal(SIGXFSZ, SIG_IGN);
	sigemptyset(&signals);
	for (size_t i = 0; i < ARRAY_SIZE(handled); i++)
		sigaddset(&signals, handled[i]);
	sigprocmask(SIG_BLOCK, &signals, NULL);
	signal_fd = signalfd(-1, &signals, SFD_CLOEXEC | SFD_NONBLOCK);
	if (signal_fd < 0 || chdir("/") < 0 ||
	    loop_watch(&keeper.loop, signal_fd, EPOLLIN, on_signal, NULL) < 0)
		return error_sys(err, "cannot set up tinyvm-keeper");
	return 0;
}

static int join_cgroup(struct error *err)
{
	const char *path = keeper.spec.cgroup;
	AUTO_CLOSE int dir_fd = path ? open(path, O_PATH | O_DIRECTORY | O_CLOEXEC) : -1;
	AUTO_CLOSE int fd = dir_fd < 0 ? -1 : openat(dir_fd, "cgroup.procs", O_WRONLY | O_CLOEXEC);

	if (path && (fd < 0 || io_write_all(fd, "0", 1) < 0))
		return error_set(
			err, errno,
			"cannot join cgroup %s: %s; give a cgroup v2 directory that is delegated to you",
			path, strerror(errno));
	return 0;
}

static int start(struct error *err)
{
	if (set_up_process(err) < 0 || spec_parse(&keeper.spec, &keeper.config, err) < 0)
		return -1;
	if (keeper.start == START_LATER)
		return storage_create(err);
	/* The monitor starts first, so that with a second CPU it loads while we open its files. */
	if (join_cgroup(err) < 0 || monitor_spawn(monitor_take_report, err) < 0 ||
	    storage_claim(err) < 0 || restore_prepare(err) < 0 || launch_machine(err) < 0)
		return -1;
	return control_listen(err);
}

int main(void)
{
	struct error err;

	if (read_request(&err) < 0 || loop_init(&keeper.loop, &err) < 0) {
		fputs("tinyvm-keeper is started by tinyvm, not by hand\n", stderr);
		return EXIT_FAILURE;
	}
	/* Our parent reaps this first process at once, and is left with no child to look after. */
	pid_t pid = fork();

	if (pid > 0)
		_exit(EXIT_SUCCESS);
	if (pid < 0)
		error_sys(&err, "cannot start tinyvm-keeper");
	lifecycle_init(KEEPER_OWNER_FD);
	if (pid < 0 || start(&err) < 0) {
		machine_halt("failed", &err);
		child_kill(&monitor.child);
		machine_raise(EVENT_HALTED);
	} else {
		machine_raise(keeper.start == START_RESUME ? EVENT_RESUME_BEGAN : EVENT_BOOT_BEGAN);
	}
	while (keeper.state != STATE_ENDED)
		loop_run_once(&keeper.loop, -1);
	lifecycle_finish();
	return EXIT_SUCCESS;
}
