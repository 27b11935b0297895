/*
 * Keeps a hibernation until the guest that was restored from it is known to work.
 *
 * The saved memory fits only the disk as it was saved, so the monitor holds the guest's writes back
 * for as long as the hibernation is kept. The guest's agent may itself be waiting for the disk, so
 * a write that is held is allowed once the agent has opened its link, or after a while.
 */
#include "sandbox/keeper/keeper.h"

#define WRITE_PATIENCE_MS 5000

static bool link_is_open, write_is_held;
static struct loop_timer patience;

void resume_commit(void)
{
	struct error err;

	if (keeper.state != STATE_RESUMING)
		return;
	loop_timer_stop(&keeper.loop, &patience);
	if (saved_discard(keeper.claim.dir_fd, &err) < 0)
		machine_halt("failed", &err);
	else
		machine_raise(EVENT_HIBERNATION_DROPPED);
}

static void on_patience(void *context)
{
	(void)context;
	resume_commit();
}

void resume_link_opened(void)
{
	link_is_open = true;
	if (write_is_held)
		resume_commit();
}

void resume_write_held(void)
{
	if (write_is_held)
		return;
	write_is_held = true;
	patience.expired = on_patience;
	loop_timer_start(&keeper.loop, &patience, link_is_open ? 0 : WRITE_PATIENCE_MS * NS_PER_MS);
}
