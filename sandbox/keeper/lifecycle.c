/* The VM's states, from booting to gone, and the deadlines that keep any of them from lasting. */
#include <string.h>
#include <sys/resource.h>
#include <sys/socket.h>

#include "sandbox/keeper/keeper.h"

/* For the guest to sync its disks, beyond the grace that its processes get. */
#define SYNC_PATIENCE_NS (60 * NS_PER_S)
#define MONITOR_PATIENCE_NS (30 * NS_PER_S)

static struct loop_timer deadline;
/* A stop that came during a resume, and waits for its end. */
static bool stop_is_due;
static uint64_t due_grace_ms;

static void set_deadline(void (*expired)(void *context), uint64_t delay_ns)
{
	deadline.expired = expired;
	loop_timer_start(&keeper.loop, &deadline, delay_ns);
}

static void on_boot_deadline(void *context)
{
	struct error err;

	(void)context;
	error_set(&err, ETIMEDOUT,
		  "the guest was not ready after %s; check its kernel, or raise --boot-timeout",
		  config_text(&keeper.config, "boot-timeout"));
	life_end("failed", &err);
}

static void on_stop_deadline(void *context)
{
	struct error err;

	(void)context;
	error_set(&err, ETIMEDOUT,
		  "the guest did not shut down, so it was killed; what it had not synced is lost");
	life_end("killed", &err);
}

static void on_monitor_deadline(void *context)
{
	(void)context;
	child_kill(&keeper.monitor);
	keeper.state = ENDED;
}

static void set_boot_deadline(void)
{
	uint64_t limit_ms = tinyvm_config_number(&keeper.config, "boot-timeout");

	if (limit_ms)
		set_deadline(on_boot_deadline, limit_ms * NS_PER_MS);
}

void life_begin(void)
{
	AUTO_RECORD tinyvm_record launched = {0};

	keeper.started_ns = clock_ns(CLOCK_REALTIME);
	record_add(&launched, RECORD_TEXT, "name", keeper.store.name);
	record_add(&launched, RECORD_TEXT, "mem", config_text(&keeper.config, "mem"));
	record_add_number(&launched, KEEPER_PID_KEY, (uint64_t)getpid());
	ports_describe(&launched);
	if (tinyvm_config_number(&keeper.config, "detach") &&
	    *record_text(&keeper.request, "detach-at-launch"))
		keeper.owned = false;
	events_send(KEEPER_LAUNCHED, &launched);
	children_check_landlock();
	if (keeper.bare)
		life_ready();
	else
		set_boot_deadline();
}

void life_ready(void)
{
	struct error err;

	if (keeper.state != BOOTING || resume_commit() < 0)
		return;
	loop_timer_stop(&keeper.loop, &deadline);
	keeper.state = RUNNING;
	keeper.was_ready = true;
	ports_open();
	if (tinyvm_config_number(&keeper.config, "detach"))
		keeper.owned = false;
	control_state_changed();
	/* Changes are kept only now that they are known to boot. */
	if (keeper.restarted && storage_store_settings(&err) < 0)
		events_warn(err.text);
	events_send(KEEPER_MILESTONE + TINYVM_READY, NULL);
	if (keeper.persistent)
		events_remark("the sandbox %s", keeper.restored ? "was restored" : "started");
	if (stop_is_due)
		life_stop(due_grace_ms);
}

void life_set_paused(bool paused)
{
	keeper.pause_wanted = paused;
	monitor_send((struct monitor_message){.type = paused ? MONITOR_PAUSE : MONITOR_RESUME}, -1);
}

void life_stop(uint64_t grace_ms)
{
	if (keeper.state >= STOPPING)
		return;
	/* Its memory has writes that are not on its disk, and no copy of it is left. */
	if (resume_is_under_way() && !resume_can_be_retried()) {
		stop_is_due = true;
		due_grace_ms = grace_ms;
		return;
	}
	if (keeper.bare || keeper.state == BOOTING || (!grace_ms && !keeper.needs_sync)) {
		life_end("stopped", NULL);
		return;
	}
	keeper.state = STOPPING;
	if (keeper.pause_wanted)
		life_set_paused(false);
	guest_shut_down(grace_ms);
	set_deadline(on_stop_deadline, grace_ms * NS_PER_MS + SYNC_PATIENCE_NS);
	control_state_changed();
}

void life_end(const char *reason, const struct error *cause)
{
	if (keeper.reason)
		return;
	keeper.reason = reason;
	if (cause)
		keeper.cause = *cause;
	/* Before it was launched, the code that refused the hibernation has said so. */
	if (keeper.cause.code && keeper.started_ns && resume_can_be_retried())
		saved_blame(&keeper.origin, &keeper.cause);
	if (keeper.state == ENDED)
		return;
	keeper.state = STOPPING;
	monitor_send((struct monitor_message){.type = MONITOR_STOP}, -1);
	set_deadline(on_monitor_deadline, MONITOR_PATIENCE_NS);
}

static void describe_end(tinyvm_record *outcome)
{
	const char *panic = console_finish();
	bool by_guest = keeper.cause.code == ECONNRESET, in_panic = !strcmp(keeper.reason, "panic");
	const char *main_status = tinyvm_record_get(&keeper.facts, "main_status", 0);

	record_add(outcome, RECORD_TEXT, "reason", keeper.reason);
	if (keeper.cause.code)
		record_add_text(outcome, "message", "%s%s%s%s", keeper.cause.text,
				by_guest && !keeper.was_ready ? " during boot" : "",
				in_panic && *panic ? ": " : "", in_panic ? panic : "");
	else
		record_add_text(outcome, "message", "the sandbox was %s", keeper.reason);
	record_add_number(outcome, "code", (uint64_t)keeper.cause.code);
	record_add_number(outcome, "ended", clock_ns(CLOCK_REALTIME) / NS_PER_S);
	if (main_status)
		record_add(outcome, RECORD_LITERAL, "main_status", main_status);
	record_remove(&keeper.facts, "main_status");
}

static void report_usage(void)
{
	AUTO_RECORD tinyvm_record usage = {0};
	struct rusage own, helpers;

	getrusage(RUSAGE_SELF, &own);
	getrusage(RUSAGE_CHILDREN, &helpers);
	record_add_number(
		&usage, "usage.page_faults",
		(uint64_t)(own.ru_minflt + own.ru_majflt + helpers.ru_minflt + helpers.ru_majflt));
	record_add_number(&usage, "usage.peak_memory_bytes", (uint64_t)helpers.ru_maxrss * KIB);
	events_send(KEEPER_FACTS, &usage);
}

void life_finish(void)
{
	AUTO_RECORD tinyvm_record outcome = {0};

	guest_catch_up();
	save_abandon();
	control_close();
	ports_close();
	egress_finish();

	describe_end(&outcome);
	if (keeper.persistent && keeper.was_ready)
		events_remark("%s", record_text(&outcome, "message"));
	storage_release(&outcome);
	record_add_all(&outcome, "", record_reader(&keeper.facts));
	events_send(KEEPER_MILESTONE + TINYVM_ENDED, &outcome);
	close_fd(&keeper.monitor_fd);
	children_reap(true);
	report_usage();
}
