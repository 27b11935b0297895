/* An orderly stop: processes end, and every disk is left clean. */
#include <mntent.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/wait.h>

#include "init/init.h"
#include "init/session.h"

/* A process that SIGKILL does not end is stuck in the kernel, and must not keep the disks dirty. */
#define KILL_PATIENCE_NS (2 * NS_PER_S)
#define FAREWELL_POLL_NS (10 * NS_PER_MS)

static enum {
	RUNNING,
	TERMINATING,
	KILLING,
	DOWN
} phase;
static struct loop_timer patience;
static uint64_t deadline_ns;

static void make_disks_clean(void)
{
	FILE *table = setmntent("/proc/mounts", "re");
	const struct mntent *entry;

	sync();
	while (table && (entry = getmntent(table))) {
		if (!strncmp(entry->mnt_fsname, "/dev/", 5))
			mount(NULL, entry->mnt_dir, NULL, MS_REMOUNT | MS_RDONLY, NULL);
	}
	if (table)
		endmntent(table);
	mount(NULL, "/", NULL, MS_REMOUNT | MS_RDONLY, NULL);
	sync();
}

static void enter_phase(int next, int signal, uint64_t patience_ns)
{
	phase = next;
	deadline_ns = now_ns() + patience_ns;
	kill(-1, signal);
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

	if (phase == TERMINATING && (!children || now_ns() >= deadline_ns))
		enter_phase(KILLING, SIGKILL, KILL_PATIENCE_NS);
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
	if (phase != RUNNING)
		return;
	enter_phase(TERMINATING, SIGTERM, grace_ms * NS_PER_MS);
	kill(-1, SIGCONT);
	/* An interactive shell ignores SIGTERM. */
	session_hang_up_terminals();
	shutdown_check();
}
