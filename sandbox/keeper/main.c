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
#define SETTING_PREFIX "setting."

struct keeper keeper = {.claim = {-1, -1}, .journal = {-1, -1}, .monitor_fd = -1};
static int signal_fd;

static int read_request(struct error *err)
{
	AUTO_BUF struct buf in = {0};
	struct record_entry entry;
	struct frame frame;

	if (frame_receive(KEEPER_OWNER_FD, &in, KEEPER_MAX_FRAME_BYTES, 0, &frame, err) < 0 ||
	    !record_add_all(&keeper.request, "", frame.payload))
		return -1;
	while (record_next(&frame.payload, &entry)) {
		if (!strncmp(entry.key, SETTING_PREFIX, strlen(SETTING_PREFIX)))
			record_add(&keeper.config.values, entry.kind,
				   entry.key + strlen(SETTING_PREFIX), entry.value);
	}
	snprintf(keeper.store.home, sizeof(keeper.store.home), "%s",
		 record_text(&keeper.request, "home"));
	keeper.prefix = record_text(&keeper.request, "prefix");
	keeper.bare = !strcmp(record_text(&keeper.request, "mode"), "bare");
	keeper.restarted =
		!keeper.bare && strcmp(record_text(&keeper.request, "mode"), "create") != 0;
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
		life_stop(SIGNAL_GRACE_MS);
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
	const char *path = config_text(&keeper.config, "cgroup");
	AUTO_CLOSE int dir_fd = path ? open(path, O_PATH | O_DIRECTORY | O_CLOEXEC) : -1;
	AUTO_CLOSE int fd = dir_fd < 0 ? -1 : openat(dir_fd, "cgroup.procs", O_WRONLY | O_CLOEXEC);

	if (path && (fd < 0 || io_write_all(fd, "0", 1) < 0))
		return error_set(
			err, errno,
			"cannot join cgroup %s: %s; give a cgroup v2 directory that is delegated to you",
			path, strerror(errno));
	return 0;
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
	keeper.owned = true;
	events_add_watcher(KEEPER_OWNER_FD, &(struct buf){0});
	if (pid < 0)
		error_sys(&err, "cannot start tinyvm-keeper");
	/* The monitor starts first, so that with a second CPU it loads while we open its files. */
	if (pid < 0 || set_up_process(&err) < 0 || join_cgroup(&err) < 0 ||
	    monitor_spawn(&err) < 0 || storage_claim(&err) < 0 || restore_prepare(&err) < 0 ||
	    monitor_launch(&err) < 0 || control_listen(&err) < 0) {
		life_end("failed", &err);
		child_kill(&keeper.monitor);
		keeper.state = ENDED;
	} else {
		life_begin();
	}
	while (keeper.state != ENDED)
		loop_run_once(&keeper.loop, -1);
	life_finish();
	return EXIT_SUCCESS;
}
