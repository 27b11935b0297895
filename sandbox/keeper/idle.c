/* Lets a guest sleep when the monitor, the link and the agent all find that it is only waiting. */
#include "sandbox/keeper/keeper.h"

static uint64_t limit_ns, active_ns;
static bool asked, may_be_asleep, is_asleep;

int idle_attach(struct launch *launch, struct error *err)
{
	struct monitor_config *config = &launch->config;

	limit_ns = keeper_is_bare() ? 0 : keeper.spec.idle_pause_ms * NS_PER_MS;
	if (!limit_ns)
		return 0;
	int fd = storage_open_scratch(err);

	config->idle_ns = limit_ns;
	config->sleep_fd = launch_add_fd(launch, fd);
	if (fd >= 0 && ftruncate(fd, (off_t)(MONITOR_MEMORY_OFFSET + config->memory_bytes)) < 0)
		return error_sys(err, "--idle-pause: cannot make a file for the memory in %s",
				 keeper.store.home);
	return MIN(fd, 0);
}

static bool is_quiet(void)
{
	return limit_ns && keeper.state == STATE_RUNNING && now_ns() - active_ns >= limit_ns;
}

void idle_suspected(void)
{
	asked = is_quiet();
	if (asked)
		link_ask_idle();
}

void idle_confirmed(uint32_t client_count)
{
	if (!asked || !is_quiet())
		return;
	/* One answer for each question, or a guest could send its monitor any number of orders. */
	asked = false;
	may_be_asleep = true;
	monitor_send((struct monitor_message){MONITOR_SLEEP, .value = client_count}, -1);
}

void idle_interrupt(void)
{
	active_ns = now_ns();
	/* The guest may have been handed the news in the moment before it fell asleep. */
	if (may_be_asleep)
		monitor_order(MONITOR_WAKE);
	may_be_asleep = is_asleep = false;
}

void idle_set_asleep(bool is_now_asleep)
{
	is_asleep = is_now_asleep;
	events_announce(idle_state_name());
}

const char *idle_state_name(void)
{
	if (machine_is_stopping())
		return state_public_name(STATE_SHUTTING_DOWN);
	return keeper.state == STATE_RUNNING && is_asleep ? "idle"
							  : state_public_name(keeper.state);
}

bool idle_is_asleep(void)
{
	return is_asleep;
}
