/*
 * Warm starts: restores a template in place of a boot, and has one made if there is none.
 *
 * Until its init opens the link, a guest has had nothing of the sandbox's. Up to then, a warm start
 * that goes wrong is simply replaced by a cold one.
 */
#include <fcntl.h>
#include <sched.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "common/io.h"
#include "common/spawn.h"
#include "sandbox/keeper/keeper.h"
#include "sandbox/state/templates.h"

/* After the guest is ready, so that a short command has the host to itself. */
#define MAKER_DELAY_NS NS_PER_S
#define RETRY_NS (10 * NS_PER_MS)
/* A template holds the kernel, and the kernel's 64 bytes for each page of memory. */
#define KERNEL_BYTES (32 * MIB)
#define BYTES_PER_DESCRIBING_BYTE 64

static struct template_file template_file = {.dir_fd = -1, .draft_fd = -1};
static struct template_plan plan = {.kernel_fd = -1, .initrd_fd = -1};
static struct launch cold; /* it has descriptors for as long as it may be needed */
static struct loop_timer maker_delay;

static enum start_mode chosen_mode(void)
{
	const struct spec *spec = &keeper.spec;
	bool is_watched = spec->timeline || spec->initcalls || spec->cmdline ||
			  spec->replace_cmdline || spec->initrd || spec->console;

	if (keeper_is_bare() || keeper_is_restore())
		return START_MODE_COLD;
	if (spec_has(spec, SETTING(start_mode)))
		return (enum start_mode)spec->start_mode;
	/* Whoever brings a kernel, or watches one, wants to see it boot. */
	return is_watched || *spec->kernel == '/' ? START_MODE_COLD : START_MODE_AUTO;
}

static void put_identity(struct buf *shape, int dir_fd, const char *path)
{
	struct stat info = {0};

	shape->failed |= fstatat(dir_fd, path, &info, AT_EMPTY_PATH) < 0;
	buf_put_u64(shape, info.st_dev);
	buf_put_u64(shape, info.st_ino);
	buf_put_u64(shape, (uint64_t)info.st_size);
	buf_put(shape, &info.st_ctim, sizeof(info.st_ctim));
}

/* For a file that is made anew at each start. */
static void put_contents(struct buf *shape, int fd)
{
	size_t size_bytes = (size_t)lseek(fd, 0, SEEK_END);
	void *data = mmap(NULL, size_bytes, PROT_READ, MAP_PRIVATE, fd, 0);

	shape->failed |= data == MAP_FAILED;
	if (data == MAP_FAILED)
		return;
	buf_put_u64(shape, XXH3_64bits(data, size_bytes));
	munmap(data, size_bytes);
}

/* The id of the host's boot stands for its CPU, its microcode and its kernel. */
static bool name_template(const struct launch *launch)
{
	AUTO_BUF struct buf shape = {0};
	char monitor_path[PATH_MAX + 64];

	if (io_read_file(AT_FDCWD, "/proc/sys/kernel/random/boot_id", 64, &shape) < 0)
		return false;
	template_describe(&launch->config, &plan.config);
	buf_put(&shape, &plan.config, sizeof(plan.config));
	put_identity(&shape, launch->fds[launch->config.kernel_fd], "");
	if (launch->initrd_is_joined)
		put_contents(&shape, launch->fds[launch->config.initrd_fd]);
	else
		put_identity(&shape, launch->fds[launch->config.initrd_fd], "");
	snprintf(monitor_path, sizeof(monitor_path), "%s/libexec/tinyvm/tinyvm-monitor",
		 keeper.prefix);
	put_identity(&shape, AT_FDCWD, monitor_path);
	template_name(&template_file, &keeper.store, plan.config.memory_bytes, &shape);
	return !shape.failed;
}

static void keep_boot_files(const struct launch *launch)
{
	plan.kernel_fd = fcntl(launch->fds[launch->config.kernel_fd], F_DUPFD_CLOEXEC, 0);
	plan.initrd_fd = fcntl(launch->fds[launch->config.initrd_fd], F_DUPFD_CLOEXEC, 0);
}

static void drop_boot_files(void)
{
	close_fd(&plan.kernel_fd);
	close_fd(&plan.initrd_fd);
}

static int claim(struct error *err)
{
	return template_claim(&template_file,
			      KERNEL_BYTES + plan.config.memory_bytes / BYTES_PER_DESCRIBING_BYTE,
			      err);
}

static uint64_t boot_deadline_ns(void)
{
	uint64_t timeout_ms = keeper.spec.boot_timeout_ms;

	return timeout_ms ? now_ns() + timeout_ms * NS_PER_MS : 0;
}

static int make_claimed(struct error *err)
{
	if (template_make(&plan, template_file.draft_fd, boot_deadline_ns(), err) == 0)
		return template_commit(&template_file, err);
	template_abandon(&template_file);
	return -1;
}

/* For --start warm. Sandboxes that start together wait for the first one's template. */
static void make_now(void)
{
	uint64_t deadline_ns = boot_deadline_ns();
	struct error err;
	int result;

	store_change_holder(&keeper.claim, HELD_TO_PREPARE);
	while ((result = claim(&err)) < 0 && err.code == EBUSY &&
	       (!deadline_ns || now_ns() < deadline_ns))
		nanosleep(&(struct timespec){.tv_nsec = RETRY_NS}, NULL);
	if (result < 0 ? err.code == EEXIST : make_claimed(&err) == 0)
		return;
	error_prefix(&err, "it starts cold");
	events_warn(&err);
}

static void make_when_idle(void *context)
{
	struct error ignored;

	(void)context;
	sched_setscheduler(0, SCHED_IDLE, &(struct sched_param){0});
	make_claimed(&ignored);
}

static void start_maker(void *context)
{
	int *const fds[] = {&plan.kernel_fd, &plan.initrd_fd, &template_file.dir_fd,
			    &template_file.draft_fd};

	(void)context;
	loop_timer_stop(&keeper.loop, &maker_delay);
	if (template_file.draft_fd < 0)
		return;
	if (!spawn_detached("tinyvm-template", fds, ARRAY_SIZE(fds), make_when_idle, NULL))
		template_abandon(&template_file);
	close_fd(&template_file.draft_fd);
	close_fd(&template_file.dir_fd);
	drop_boot_files();
}

/* The monitor has died, or we have killed it. */
static bool boot_instead(int wait_status)
{
	struct error err;

	(void)wait_status;
	if (!warm_may_fall_back())
		return false;
	keeper.is_warm = false;
	template_discard(&template_file);
	keep_boot_files(&cold);
	if (monitor_respawn(&err) < 0 || monitor_launch(&cold, &err) < 0)
		machine_halt("failed", &err);
	launch_close(&cold);
	return true;
}

bool warm_may_fall_back(void)
{
	return cold.fd_count && !machine_is_stopping();
}

static void use_template(struct launch *launch, int fd)
{
	cold = *launch;
	for (size_t i = 0; i < cold.fd_count; i++)
		cold.fds[i] = fcntl(launch->fds[i], F_DUPFD_CLOEXEC, 0);
	monitor.child.replace = boot_instead;
	monitor.child.is_muted = true;
	keeper.is_warm = launch->config.is_template = true;
	launch->config.state_fd = launch->config.memory_fd = launch_add_fd(launch, fd);
	template_seek_state(fd, plan.config.memory_bytes);
}

void warm_attach(struct launch *launch)
{
	enum start_mode mode = chosen_mode();

	if (mode == START_MODE_COLD || !name_template(launch))
		return;
	int fd = template_open(&template_file);

	if (fd < 0 && mode == START_MODE_WARM && keeper.start != START_VISIT) {
		keep_boot_files(launch);
		make_now();
		drop_boot_files();
		fd = template_open(&template_file);
	} else if (fd < 0) {
		keep_boot_files(launch);
	}
	if (fd >= 0)
		use_template(launch, fd);
}

void warm_link_opened(void)
{
	monitor.child.is_muted = false;
	launch_close(&cold);
}

void warm_guest_ready(void)
{
	struct error ignored;

	/* A maker would keep the user's cgroup from being removed after the sandbox has ended. */
	if (plan.kernel_fd < 0 || keeper.spec.cgroup || claim(&ignored) < 0) {
		drop_boot_files();
		return;
	}
	maker_delay.expired = start_maker;
	loop_timer_start(&keeper.loop, &maker_delay, MAKER_DELAY_NS);
}

void warm_settle(void)
{
	int cause = keeper.cause.code;

	launch_close(&cold);
	/* The template may be to blame, and must not fail the next start too. */
	if (keeper.is_warm && !keeper.ready_ns && (cause == ECONNRESET || cause == ETIMEDOUT))
		template_discard(&template_file);
}

void warm_finish(void)
{
	start_maker(NULL);
}
