/* What the keeper does on entering each state, and the deadlines that keep a state from lasting. */
#include <string.h>
#include <sys/resource.h>

#include "sandbox/keeper/keeper.h"

/* For the guest to sync its disks, beyond the grace that its processes get. */
#define SYNC_PATIENCE_NS (60 * NS_PER_S)
#define MONITOR_PATIENCE_NS (30 * NS_PER_S)

static struct loop_timer deadline;

static void set_deadline(void (*expired)(void *context), uint64_t delay_ns)
{
	deadline.expired = expired;
	loop_timer_start(&keeper.loop, &deadline, delay_ns);
}

static void on_boot_deadline(void *context)
{
	struct error err;

	(void)context;
	if (warm_may_fall_back()) {
		set_deadline(on_boot_deadline, keeper.spec.boot_timeout_ms * NS_PER_MS);
		child_kill(&monitor.child);
		return;
	}
	error_set(&err, ETIMEDOUT,
		  "the guest was not ready after %s; check its kernel, or raise --boot-timeout",
		  config_text(&keeper.config, SETTING(boot_timeout_ms)));
	machine_halt("failed", &err);
}

static void on_shutdown_deadline(void *context)
{
	struct error err;

	(void)context;
	error_set(&err, ETIMEDOUT,
		  "the guest did not shut down, so it was killed; what it had not synced is lost");
	machine_halt("killed", &err);
}

static void on_monitor_deadline(void *context)
{
	(void)context;
	child_kill(&monitor.child);
	machine_raise(EVENT_HALTED);
}

static void detach_if_asked(void)
{
	if (keeper.spec.detach && keeper.lifetime == UNTIL_OWNER_LEAVES)
		keeper.lifetime = UNTIL_STOPPED;
}

static void announce_launch(void)
{
	AUTO_RECORD struct record launched = {0};

	keeper.started_ns = clock_ns(CLOCK_REALTIME);
	record_add(&launched, RECORD_TEXT, "name", keeper.store.name);
	record_add(&launched, RECORD_TEXT, "mem",
		   config_text(&keeper.config, SETTING(memory_bytes)));
	record_add_number(&launched, KEEPER_PID_KEY, (uint64_t)getpid());
	ports_describe(&launched);
	events_send(KEEPER_LAUNCHED, &launched);
}

static void begin(void)
{
	if (*record_text(&keeper.request, "detach-at-launch"))
		detach_if_asked();
	announce_launch();
	metering_begin();
	children_check_landlock();
	if (keeper.start == START_LATER) {
		machine_halt("created", NULL);
	} else if (keeper_is_bare()) {
		machine_raise(EVENT_READY);
	} else if (keeper.spec.boot_timeout_ms) {
		set_deadline(on_boot_deadline, keeper.spec.boot_timeout_ms * NS_PER_MS);
	}
}

static void become_ready(void)
{
	struct error err;

	loop_timer_stop(&keeper.loop, &deadline);
	keeper.ready_ns = clock_ns(CLOCK_REALTIME);
	ports_open();
	detach_if_asked();
	/* The first command is not to wait for the disk below. */
	control_serve_waiting();
	/* Changes are kept only now that they are known to boot. */
	if (keeper_is_restart() && keeper.start != START_VISIT && storage_store_settings(&err) < 0)
		events_warn(&err);
	events_send(KEEPER_MILESTONE + TINYVM_READY, NULL);
	if (keeper.persistent)
		events_remark("the sandbox %s", keeper_is_restore() ? "was restored" : "started");
	warm_guest_ready();
}

static void shut_down(enum state from)
{
	/* With no grace and no disk to keep, the guest has nothing left to do. */
	if (keeper_is_bare() || (!keeper.grace_ms && !keeper.needs_sync)) {
		machine_raise(EVENT_HALT);
		return;
	}
	if (state_is_paused(from))
		monitor_order(MONITOR_RESUME);
	idle_interrupt();
	link_shut_down(keeper.grace_ms);
	set_deadline(on_shutdown_deadline, keeper.grace_ms * NS_PER_MS + SYNC_PATIENCE_NS);
}

static void halt(void)
{
	if (!keeper.reason)
		keeper.reason = "stopped";
	set_deadline(on_monitor_deadline, MONITOR_PATIENCE_NS);
	if (monitor.fd < 0)
		machine_raise(EVENT_HALTED);
	else
		monitor_order(MONITOR_STOP);
}

static void on_entered(enum state from)
{
	switch (keeper.state) {
	case STATE_BOOTING:
	case STATE_RESUMING:
		begin();
		break;
	case STATE_RESUMING_FOR_GOOD:
		monitor_order(MONITOR_ALLOW_WRITES);
		break;
	case STATE_RUNNING:
	case STATE_PAUSED:
		if (state_is_starting(from))
			become_ready();
		else if (from == STATE_SAVING || from == STATE_SAVING_PAUSED)
			monitor_order(MONITOR_GO_ON);
		else if (from == STATE_UNPAUSING)
			metering_resume();
		break;
	case STATE_PAUSING:
		monitor_order(MONITOR_PAUSE);
		break;
	case STATE_UNPAUSING:
		monitor_order(MONITOR_RESUME);
		break;
	case STATE_SHUTTING_DOWN:
		shut_down(from);
		break;
	case STATE_HALTING:
		halt();
		break;
	default:
		break;
	}
}

static void on_owner_left(void)
{
	if (keeper.lifetime != UNTIL_OWNER_LEAVES)
		return;
	link_catch_up();
	/* Whoever joined a project's sandbox has as much right to it as the run that started it. */
	if (keeper.spec.per_project && keeper.agent_connects > 1 && keeper.sessions)
		keeper.lifetime = UNTIL_LAST_SESSION_ENDS;
	else
		machine_stop(EVENT_ABANDON, keeper.needs_sync ? AGENT_KILL_DELAY_MS : 0);
}

static void on_settled(void)
{
	if (keeper.start != START_LATER)
		events_announce(idle_state_name());
	control_serve_waiting();
}

void lifecycle_init(int owner_fd)
{
	static const struct machine_hooks hooks = {on_entered, on_settled};

	machine_init(&hooks);
	events_add_watcher(owner_fd, &(struct buf){0}, on_owner_left);
}

/* How the run ended, as an error. After an orderly end its code is 0. */
static void explain_end(struct error *end)
{
	struct console_words said = console_finish();
	const char *panic = said.panic;
	bool has_panic = !strcmp(keeper.reason, "panic") && *panic;
	bool died_in_boot = keeper.cause.code == ECONNRESET && !keeper.ready_ns;

	*end = keeper.cause;
	if (!end->code && keeper.lost_writes && !strcmp(keeper.reason, "stopped"))
		error_set(
			end, keeper.lost_writes,
			"it has stopped, but the host failed some of its writes (%s), so files that it wrote may be damaged or missing; make room, and check them",
			strerror(keeper.lost_writes));
	else if (!end->code)
		error_set(end, 0, "the sandbox was %s", keeper.reason);
	else if (died_in_boot || has_panic)
		error_set(end, end->code, "%s%s%s%s", end->text, died_in_boot ? " during boot" : "",
			  has_panic ? ": " : "", has_panic ? panic : "");
	if (end->code && keeper.started_ns)
		boot_explain_failure(&said, end);
	/* Before it was launched, the code that refused the hibernation has said so. */
	if (end->code && keeper.start == START_RESUME && keeper.started_ns && !keeper.ready_ns &&
	    store_has(&keeper.store, STORE_MANIFEST))
		saved_blame(&keeper.store, end);
}

/* A guest that never ran a command has written nothing of the user's. */
static bool is_unsynced(void)
{
	bool has_run = keeper.ready_ns || keeper.start == START_RESUME;

	return keeper.needs_sync && has_run &&
	       (keeper.lost_writes || !(keeper.guest_is_down || keeper_is_bare()));
}

static void describe_end(struct record *outcome)
{
	char line[ERROR_LINE_BYTES];
	struct error end;

	explain_end(&end);
	const char *main_status = record_get(&keeper.facts, "main_status", 0);

	record_add(outcome, RECORD_TEXT, "reason", keeper.reason);
	record_add(outcome, RECORD_TEXT, "message", end.text);
	record_add_number(outcome, "code", (uint64_t)end.code);
	if (end.code)
		record_add(outcome, RECORD_TEXT, KEEPER_ERROR_KEY, error_encode(&end, line));
	if (keeper.persistent && store_has(&keeper.store, STORE_MANIFEST))
		record_add_number(outcome, KEEPER_LOST_WRITES_KEY, (uint64_t)keeper.lost_writes);
	else if (is_unsynced())
		record_add_switch(outcome, KEEPER_UNSYNCED_KEY, true);
	if (keeper.ready_ns)
		record_add(outcome, RECORD_TEXT, "start", keeper_start_name());
	record_add_number(outcome, "ended", clock_ns(CLOCK_REALTIME) / NS_PER_S);
	if (main_status)
		record_add(outcome, RECORD_LITERAL, "main_status", main_status);
	record_remove(&keeper.facts, "main_status");
}

static void report_usage(void)
{
	AUTO_RECORD struct record usage = {0};
	struct rusage own, helpers;

	getrusage(RUSAGE_SELF, &own);
	getrusage(RUSAGE_CHILDREN, &helpers);
	record_add_number(
		&usage, "usage.page_faults",
		(uint64_t)(own.ru_minflt + own.ru_majflt + helpers.ru_minflt + helpers.ru_majflt));
	record_add_number(&usage, "usage.peak_memory_bytes", (uint64_t)helpers.ru_maxrss * KIB);
	events_send(KEEPER_FACTS, &usage);
}

void lifecycle_finish(void)
{
	AUTO_RECORD struct record outcome = {0};

	link_catch_up();
	warm_settle();
	save_abandon();
	control_close();
	ports_close();
	egress_finish();
	if (keeper.guest_is_down)
		storage_sync_extra_disks();

	describe_end(&outcome);
	metering_finish();
	if (keeper.persistent && keeper.ready_ns)
		events_remark("%s", record_text(&outcome, "message"));
	egress_list_denied(&outcome);
	storage_release(&outcome);
	/* The watchers have heard of each already. */
	record_remove(&outcome, "denied");
	record_add_all(&outcome, "", record_reader(&keeper.facts));
	events_send(KEEPER_MILESTONE + TINYVM_ENDED, &outcome);
	close_fd(&monitor.fd);
	children_reap(true);
	report_usage();
	warm_finish();
}
