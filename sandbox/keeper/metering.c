/* The sandbox's limits, and its totals: what earlier runs left, and what this one has used. */
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>

#include "common/io.h"
#include "sandbox/keeper/keeper.h"
#include "sandbox/state/totals.h"

/* So much of the totals is lost if the keeper is killed. */
#define STORE_EVERY_NS (2 * NS_PER_S)
#define LIFETIME_GRACE_MS 2000

static struct totals earlier, latest;
static uint64_t began_ns;
static int counts_fd = -1;
static struct loop_timer next_store, end_of_life;

static uint64_t usage_ns(int who)
{
	struct rusage usage = {0};

	getrusage(who, &usage);
	return (uint64_t)(usage.ru_utime.tv_sec + usage.ru_stime.tv_sec) * NS_PER_S +
	       (uint64_t)(usage.ru_utime.tv_usec + usage.ru_stime.tv_usec) * 1000;
}

static uint64_t cpu_ns(void)
{
	uint64_t sum_ns = usage_ns(RUSAGE_SELF) + usage_ns(RUSAGE_CHILDREN);
	clockid_t clock;

	for (size_t i = 0; child_at(i); i++) {
		if (child_at(i)->pid && !clock_getcpuclockid(child_at(i)->pid, &clock))
			sum_ns += clock_ns(clock);
	}
	return sum_ns;
}

/* No total goes back, whatever the monitor writes. */
static void update(void)
{
	struct totals run = {0};

	io_pread_all(counts_fd, run.values, METER_COUNT * sizeof(uint64_t), 0);
	run.values[TOTAL_CPU_NS] = cpu_ns();
	run.values[TOTAL_RUNNING_NS] = now_ns() - began_ns;
	run.values[TOTAL_MEMORY_MIB_MS] =
		run.values[TOTAL_RUNNING_NS] / NS_PER_MS * (keeper.spec.memory_bytes / MIB);
	for (size_t i = 0; i < TOTAL_COUNT; i++)
		latest.values[i] =
			MAX(latest.values[i],
			    earlier.values[i] + MIN(run.values[i], (uint64_t)INT64_MAX / 4));
}

/* On a full disk the next try has all that this one had. */
static void store(void *context)
{
	(void)context;
	update();
	totals_write(keeper.claim.dir_fd, &latest);
	if (keeper.state != STATE_PAUSED)
		loop_timer_start(&keeper.loop, &next_store, STORE_EVERY_NS);
}

static void on_end_of_life(void *context)
{
	struct error notice;

	(void)context;
	if (machine_is_stopping())
		return;
	error_set(&notice, ETIMEDOUT, "the sandbox's --lifetime of %s is over, so it stops",
		  config_text(&keeper.config, SETTING(lifetime_ms)));
	events_warn(&notice);
	machine_stop(EVENT_STOP, LIFETIME_GRACE_MS);
}

int metering_attach(struct launch *launch, struct error *err)
{
	const struct spec *spec = &keeper.spec;
	struct monitor_config *config = &launch->config;

	config->disks[0].quota_bytes = spec->disk_quota_bytes;
	config->counts_fd = -1;
	/* A copy into a stopped sandbox is the owner's work, and not the guest's. */
	if (keeper.start == START_VISIT)
		return 0;
	counts_fd = memfd_create("counts", MFD_CLOEXEC);
	if (counts_fd < 0 || ftruncate(counts_fd, METER_COUNT * sizeof(uint64_t)) < 0 ||
	    (config->counts_fd = launch_add_fd(launch, fcntl(counts_fd, F_DUPFD_CLOEXEC, 0))) < 0)
		return error_sys(err, "cannot count what the sandbox uses");
	config->limits = (struct meter_limits){spec->disk_rate, spec->disk_iops, spec->net_rate};
	config->cpu_percent = (uint32_t)spec->cpu_percent;
	if (keeper_is_restart())
		earlier = totals_read(keeper.claim.dir_fd);
	return 0;
}

void metering_begin(void)
{
	if (counts_fd < 0)
		return;
	began_ns = now_ns();
	next_store.expired = store;
	end_of_life.expired = on_end_of_life;
	if (keeper.persistent)
		loop_timer_start(&keeper.loop, &next_store, STORE_EVERY_NS);
	if (keeper.spec.lifetime_ms)
		loop_timer_start(&keeper.loop, &end_of_life, keeper.spec.lifetime_ms * NS_PER_MS);
}

void metering_resume(void)
{
	if (began_ns && keeper.persistent && !next_store.deadline_ns)
		loop_timer_start(&keeper.loop, &next_store, STORE_EVERY_NS);
}

static uint64_t resident_bytes(pid_t pid)
{
	AUTO_BUF struct buf text = {0};
	char path[32];

	snprintf(path, sizeof(path), "/proc/%d/statm", pid);
	const char *second = io_read_file(AT_FDCWD, path, KIB, &text) == 0 && buf_size(&text)
				     ? strchr((const char *)buf_data(&text), ' ')
				     : NULL;

	uint64_t page_count = second ? strtoull(second, NULL, 10) : 0;

	return page_count * (uint64_t)getpagesize();
}

void metering_describe(struct record *facts)
{
	if (!began_ns)
		return;
	uint64_t memory_bytes = resident_bytes(getpid());

	for (size_t i = 0; child_at(i); i++)
		memory_bytes += child_at(i)->pid ? resident_bytes(child_at(i)->pid) : 0;
	update();
	totals_describe(&latest, facts);
	record_add_number(facts, "stats.memory_bytes", memory_bytes);
}

void metering_finish(void)
{
	if (!began_ns)
		return;
	update();
	if (keeper.persistent)
		totals_write(keeper.claim.dir_fd, &latest);
	totals_describe(&latest, &keeper.facts);
}
