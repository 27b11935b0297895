/* An orderly stop: processes end, and every disk is left clean. */
#include <fcntl.h>
#include <mntent.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/wait.h>

#include "init/init.h"
#include "init/session.h"

/* A process that SIGKILL does not end is stuck in the kernel, and must not keep the disks dirty. */
#define KILL_PATIENCE_NS (2 * NS_PER_S)
#define FAREWELL_POLL_NS NS_PER_MS

/* From linux/fs.h, which clashes with sys/mount.h. */
struct trim_range {
	uint64_t start, size_bytes, min_bytes;
};
#define TRIM _IOWR('X', 121, struct trim_range)

static enum {
	RUNNING,
	ASKING_MAIN, /* with the image's own signal, so that a server can stop its workers itself */
	TERMINATING,
	KILLING,
	DOWN
} phase;
static struct loop_timer patience;
static uint64_t deadline_ns;

/* ext4 discards what is freed in the background, and would not get to the last of it. */
static void give_back_free_space(void)
{
	AUTO_CLOSE int fd = open("/", O_RDONLY | O_DIRECTORY | O_CLOEXEC);

	ioctl(fd, (int)TRIM, &(struct trim_range){0, UINT64_MAX, MIB});
}

static void make_disks_clean(void)
{
	FILE *table = setmntent("/proc/mounts", "re");
	const struct mntent *entry;

	sync();
	if (setup_get("keeps-disk", 0))
		give_back_free_space();
	while (table && (entry = getmntent(table))) {
		if (!strncmp(entry->mnt_fsname, "/dev/", 5))
			mount(NULL, entry->mnt_dir, NULL, MS_REMOUNT | MS_RDONLY, NULL);
	}
	if (table)
		endmntent(table);
	mount(NULL, "/", NULL, MS_REMOUNT | MS_RDONLY, NULL);
	sync();
}

static void terminate_all(void)
{
	phase = TERMINATING;
	kill(-1, SIGTERM);
	kill(-1, SIGCONT);
}

static void kill_all(void)
{
	phase = KILLING;
	deadline_ns = now_ns() + KILL_PATIENCE_NS;
	kill(-1, SIGKILL);
}

static void on_timer(void *context)
{
	(void)context;
	shutdown_check();
}

void shutdown_check(void)
{
	siginfo_t ignored;

	if (phase == RUNNING || phase == DOWN)
		return;
	bool children = waitid(P_ALL, 0, &ignored, WEXITED | WNOHANG | WNOWAIT) == 0;

	if (phase == ASKING_MAIN && !session_signal_main(0))
		terminate_all();
	if (phase != KILLING && (!children || now_ns() >= deadline_ns))
		kill_all();
	/* Clients get the last of their output and their status first. */
	if ((children || session_has_clients()) && now_ns() < deadline_ns) {
		patience.expired = on_timer;
		loop_timer_start(&init_loop, &patience, FAREWELL_POLL_NS);
		return;
	}
	phase = DOWN;
	make_disks_clean();
	frame_put(link_out(), LINK_DOWN, NULL, 0);
	link_drain();
}

void shutdown_begin(uint32_t grace_ms)
{
	int own_signal = (int)strtol(setup_or("", "stop-signal", ""), NULL, 10);

	if (phase != RUNNING)
		return;
	deadline_ns = now_ns() + grace_ms * NS_PER_MS;
	phase = ASKING_MAIN;
	if (own_signal && session_signal_main(own_signal))
		session_signal_main(SIGCONT);
	else
		terminate_all();
	/* An interactive shell ignores SIGTERM. */
	session_hang_up_terminals();
	shutdown_check();
}
