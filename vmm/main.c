/*
 * tinyvm-monitor: takes a config and descriptors from the keeper, builds the machine, confines
 * itself, and then runs the guest and obeys the keeper until one of them ends.
 *
 * With --check it only says whether the KVM descriptor that it is given can run Linux.
 */
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>

#include "common/confine.h"
#include "common/io.h"
#include "devices/blk.h"
#include "devices/serial.h"
#include "vmm/arch.h"
#include "vmm/assemble.h"
#include "vmm/restore_filter.h"
#include "vmm/syscalls.h"

/* Without ACPI, Linux only halts, and KVM does not report that. So we look. */
#define CHECK_NS NS_PER_S
#define MAX_FDS (VSOCK_MAX_CONNECTIONS + 256)

/* Why the machine stands still. It runs when there is no reason left. */
enum hold {
	PAUSED = 1,
	SAVED = 2, /* or just restored */
	ASLEEP = 4,
};

static struct {
	struct monitor_config config;
	struct monitor_ended ended;
	struct loop_timer check;
	unsigned holds;
	struct idle idle;
	int sleep_fd;
	bool sleep_due;
	struct {
		bool is_due;
		int fds[MONITOR_SAVE_FDS];
		size_t next_chunk; /* to be written ahead */
		uint8_t used[MEMORY_MAX_CHUNKS];
	} save;
	struct vm vm;
} monitor;

static void tell_keeper(struct monitor_message message)
{
	io_send_message(MONITOR_SOCKET_FD, &message, sizeof(message), NULL, 0);
}

static void warn(void *context, const char *text)
{
	(void)context;
	fprintf(stderr, MONITOR_WARNING "%s\n", text);
}

static void dial(void *context, uint32_t host_port, uint32_t guest_port)
{
	(void)context;
	tell_keeper((struct monitor_message){MONITOR_DIAL, host_port, guest_port, 0});
}

static void boot_marked(void)
{
	tell_keeper((struct monitor_message){MONITOR_BOOT_MARKER, .value = now_ns()});
}

static void write_held(void *context)
{
	static bool told;

	(void)context;
	if (!told)
		tell_keeper((struct monitor_message){.type = MONITOR_WRITE_HELD});
	told = true;
}

static void check_guest(void *context)
{
	struct vm *vm = context;
	uint32_t halted = 0;

	vcpus_park(vm);
	while (halted < vm->vcpu_count && arch_vcpu_halted(&vm->vcpus[halted]))
		halted++;
	if (halted == vm->vcpu_count)
		vm_end(vm, MONITOR_END_HALT);
	vcpus_unpark(vm);
	loop_timer_start(&vm->loop, &monitor.check, CHECK_NS);
	if (monitor.config.idle_ns && idle_sample(&monitor.idle, vm) >= monitor.config.idle_ns) {
		monitor.idle.since_ns = now_ns();
		tell_keeper((struct monitor_message){.type = MONITOR_IDLE});
	}
}

static void set_hold(struct vm *vm, enum hold hold, bool wanted)
{
	unsigned holds = wanted ? monitor.holds | hold : monitor.holds & ~(unsigned)hold;

	if (holds && !monitor.holds) {
		loop_timer_stop(&vm->loop, &monitor.check);
		template_stay(vm);
		limits_watch_cpus(vm, false);
		vcpus_park(vm);
		bus_quiesce(vm);
	} else if (!holds && monitor.holds) {
		arch_after_pause(vm);
		bus_resume(vm);
		vcpus_unpark(vm);
		if (monitor.config.is_template)
			template_leave_later(vm);
		limits_watch_cpus(vm, true);
		monitor.idle = (struct idle){0};
		loop_timer_start(&vm->loop, &monitor.check, CHECK_NS);
	}
	if ((holds ^ monitor.holds) & ASLEEP && !wanted)
		tell_keeper((struct monitor_message){.type = MONITOR_AWAKE});
	monitor.holds = holds;
}

/* Moves the guest's memory to a file, unless something comes for the guest meanwhile. */
static void put_memory_away(struct vm *vm)
{
	static uint8_t backing[MEMORY_MAX_CHUNKS];
	static bool warned;

	monitor.sleep_due = false;
	if (memory_update(&vm->memory, monitor.sleep_fd, vm->loop.epoll_fd, backing) < 0) {
		if (errno != ECANCELED && !warned)
			fprintf(stderr, MONITOR_WARNING "the idle sandbox keeps its memory: %s\n",
				strerror(errno));
		warned |= errno != ECANCELED;
		monitor.sleep_due = errno == ECANCELED;
		if (monitor.sleep_due)
			return;
	} else if (memory_put_away(&vm->memory, monitor.sleep_fd, backing) < 0) {
		fprintf(stderr, "cannot map the idle guest's memory: %s\n", strerror(errno));
		vm_end(vm, MONITOR_END_ERROR);
	}
	tell_keeper((struct monitor_message){.type = MONITOR_ASLEEP});
}

static void on_keeper(void *context, uint32_t events);

/* The keeper's later orders wait until the save has ended. */
static void begin_save(struct vm *vm, int fds[MONITOR_SAVE_FDS])
{
	/* After a hibernation, which has no frozen layer, the guest does not run on. */
	bool writes_ahead = !monitor.holds && fds[MONITOR_SAVE_FROZEN] >= 0;

	for (size_t i = 0; i < MONITOR_SAVE_FDS; i++)
		monitor.save.fds[i] = take_fd(&fds[i]);
	memset(monitor.save.used, 0, vm->memory.chunk_count);
	monitor.save.next_chunk = writes_ahead ? 0 : vm->memory.chunk_count;
	monitor.save.is_due = true;
	loop_unwatch(&vm->loop, MONITOR_SOCKET_FD);
}

static void end_save(struct vm *vm, int failure)
{
	monitor.save.is_due = false;
	for (size_t i = 0; i < MONITOR_SAVE_FDS; i++)
		close_fd(&monitor.save.fds[i]);
	if (loop_watch(&vm->loop, MONITOR_SOCKET_FD, EPOLLIN, on_keeper, vm) < 0)
		vm_end(vm, MONITOR_END_ERROR);
	tell_keeper((struct monitor_message){MONITOR_SAVED, .value = (uint64_t)failure});
}

/* Memory is written while the guest runs, so that it stands still only for what it then changed. */
static void go_on_saving(struct vm *vm)
{
	if (monitor.save.next_chunk == vm->memory.chunk_count) {
		set_hold(vm, SAVED, true);
		set_hold(vm, ASLEEP, false);
		end_save(vm, state_save(vm, monitor.save.fds, monitor.save.used) < 0 ? errno : 0);
		return;
	}
	/* Only this thread maps memory, so the vCPUs may have the devices meanwhile. */
	pthread_mutex_unlock(&vm->lock);
	int failure = memory_save_ahead(&vm->memory, monitor.save.fds[MONITOR_SAVE_MEMORY],
					monitor.save.used, monitor.save.next_chunk++) < 0
			      ? errno
			      : 0;

	pthread_mutex_lock(&vm->lock);
	if (failure)
		end_save(vm, failure);
}

static void obey(struct vm *vm, const struct monitor_message *message, int fds[MONITOR_SAVE_FDS])
{
	switch (message->type) {
	case MONITOR_CONNECT:
		if (fds[0] >= 0 && vm->vsock)
			vsock_connect(vm->vsock, message->guest_port, take_fd(&fds[0]));
		break;
	case MONITOR_DIAL_ANSWER:
		vsock_answer_dial(vm->vsock, message->host_port, message->guest_port,
				  take_fd(&fds[0]));
		break;
	case MONITOR_PAUSE:
	case MONITOR_RESUME:
		set_hold(vm, PAUSED, message->type == MONITOR_PAUSE);
		set_hold(vm, ASLEEP, false);
		tell_keeper((struct monitor_message){
			.type = monitor.holds & PAUSED ? MONITOR_PAUSED : MONITOR_RESUMED});
		break;
	case MONITOR_SAVE:
		begin_save(vm, fds);
		break;
	case MONITOR_GO_ON:
		set_hold(vm, SAVED, false);
		break;
	case MONITOR_WAKE:
		set_hold(vm, ASLEEP, false);
		break;
	case MONITOR_ALLOW_WRITES:
		blk_hold_changes(vm->virtio[0], NULL);
		break;
	case MONITOR_READ_COPY:
		blk_disk(vm->virtio[0])->reads_copy = true;
		break;
	case MONITOR_SLEEP:
		if (monitor.holds || monitor.sleep_fd < 0)
			break;
		set_hold(vm, ASLEEP, true);
		monitor.sleep_due = idle_still(&monitor.idle, vm, message->value);
		set_hold(vm, ASLEEP, monitor.sleep_due);
		break;
	default:
		vm_end(vm, MONITOR_END_STOPPED);
	}
}

static void on_keeper(void *context, uint32_t events)
{
	struct monitor_message message;
	int fds[MONITOR_SAVE_FDS] = {-1, -1, -1};
	size_t fd_count = ARRAY_SIZE(fds);
	ssize_t got = io_receive_message(MONITOR_SOCKET_FD, &message, sizeof(message), fds,
					 &fd_count, MSG_DONTWAIT);

	(void)events;
	if (got == sizeof(message))
		obey(context, &message, fds);
	else if (got >= 0 || errno != EAGAIN)
		vm_end(context, MONITOR_END_STOPPED);
	for (size_t i = 0; i < ARRAY_SIZE(fds); i++)
		close_fd(&fds[i]);
}

/* The write to the eventfd only has to end the loop's wait. */
static void on_ended(void *context, uint32_t events)
{
	(void)context;
	(void)events;
}

static int report_device_tree(struct vm *vm, struct error *err)
{
	struct iovec tree = vm->device_tree;

	if (!tree.iov_len)
		return error_set(err, ENOTSUP,
				 "an %s machine has no device tree; --dump-dtb is for arm64",
				 arch_name);
	memcpy(monitor.ended.device_tree, tree.iov_base, tree.iov_len);
	monitor.ended.device_tree_bytes = (uint32_t)tree.iov_len;
	vm_end(vm, MONITOR_END_STOPPED);
	return 0;
}

/* A saved machine is read under confinement, with a filter that is narrowed afterwards. */
static int confine_and_restore(struct vm *vm, const int *fds, struct error *err)
{
	static const struct confine_limit limits[] = {{RLIMIT_NOFILE, MAX_FDS}};
	const struct monitor_config *config = &monitor.config;
	struct confinement confinement = {"tinyvm-monitor", &syscall_filter, .limits = limits,
					  .limit_count = ARRAY_SIZE(limits)};

	if (config->state_fd < 0)
		return confine(&confinement, err);
	confinement.filter = restore_filter;
	if (confine(&confinement, err) < 0 ||
	    state_restore(vm, fds[config->state_fd], fds[config->memory_fd], err) < 0)
		return -1;
	if (config->is_template) {
		close(fds[config->memory_fd]);
		for (uint32_t i = 0; i < config->disk_count; i++)
			blk_announce_size(vm->virtio[i]);
	}
	monitor.ended.loaded_ns = now_ns();
	confinement.filter = &syscall_filter;
	return confine_further(&confinement, err);
}

static int start(struct vm *vm, struct error *err)
{
	int fds[IO_MAX_FDS];
	size_t fd_count = ARRAY_SIZE(fds);
	ssize_t got = io_receive_message(MONITOR_SOCKET_FD, &monitor.config, sizeof(monitor.config),
					 fds, &fd_count, 0);

	if (got != sizeof(monitor.config))
		return error_set(err, EPROTO, "tinyvm-monitor is started by tinyvm, not by hand");
	vm->host.warn = warn;
	marker_init(&vm->marker, monitor.config.marker_text, boot_marked);
	if (assemble(vm, &monitor.config, fds, dial, &monitor.ended, err) < 0 ||
	    (monitor.config.want_device_tree && report_device_tree(vm, err) < 0))
		return -1;
	if (loop_watch(&vm->loop, MONITOR_SOCKET_FD, EPOLLIN, on_keeper, vm) < 0 ||
	    loop_watch(&vm->loop, vm->ended_fd, EPOLLIN, on_ended, vm) < 0)
		return error_sys(err, "cannot watch the keeper");
	vm->memory.holes_take_room = monitor.config.holes_take_room;
	if (monitor.config.holds_writes)
		blk_hold_changes(vm->virtio[0], write_held);
	monitor.sleep_fd = monitor.config.sleep_fd < 0 ? -1 : fds[monitor.config.sleep_fd];
	monitor.check = (struct loop_timer){.expired = check_guest, .context = vm};
	vm->parking = vm->starts_parked = monitor.config.state_fd >= 0 || vm->end;
	if (confine_and_restore(vm, fds, err) < 0 || vcpus_start(vm, err) < 0)
		return -1;
	if (monitor.config.state_fd >= 0) {
		monitor.holds = SAVED;
		tell_keeper((struct monitor_message){.type = MONITOR_RESTORED});
	} else {
		limits_watch_cpus(vm, true);
		loop_timer_start(&vm->loop, &monitor.check, CHECK_NS);
	}
	return 0;
}

static void run(struct vm *vm)
{
	while (!vm->end) {
		loop_run_once(&vm->loop, monitor.sleep_due || monitor.save.is_due ? 0 : -1);
		if (monitor.save.is_due && !vm->end)
			go_on_saving(vm);
		if (monitor.holds & ASLEEP && idle_has_news(vm))
			set_hold(vm, ASLEEP, false);
		monitor.sleep_due &= monitor.holds == ASLEEP;
		if (monitor.sleep_due)
			put_memory_away(vm);
	}
}

static void finish(struct vm *vm)
{
	struct monitor_ended *ended = &monitor.ended;
	AUTO_BUF struct buf counters = {0};
	char ignored;

	set_hold(vm, PAUSED, true);
	if (vm->end != MONITOR_END_STOPPED)
		serial_drain(vm->serial);
	if (monitor.config.want_counters)
		counters_describe(vm, &counters);
	if (buf_size(&counters))
		snprintf(ended->counters, sizeof(ended->counters), "%s", buf_data(&counters));
	ended->message.type = MONITOR_ENDED;
	ended->reason = vm->end;
	for (uint32_t i = 0; i < monitor.config.disk_count && !ended->lost_writes; i++)
		ended->lost_writes = (uint32_t)blk_disk(vm->virtio[i])->lost_writes;
	ended->first_instruction_ns = vm->first_instruction_ns;
	io_send_message(MONITOR_SOCKET_FD, ended, sizeof(*ended), NULL, 0);
	/* Freeing the guest's memory is slow, so the keeper reports the end first. */
	while (read(MONITOR_SOCKET_FD, &ignored, 1) > 0)
		;
}

int main(int argc, char **argv)
{
	bool only_check = argc == 2 && !strcmp(argv[1], "--check");
	struct error err;

	if ((only_check ? arch_check_host(MONITOR_SOCKET_FD, &err) : start(&monitor.vm, &err)) <
	    0) {
		error_print(&err);
		return EXIT_FAILURE;
	}
	if (only_check)
		return EXIT_SUCCESS;
	run(&monitor.vm);
	finish(&monitor.vm);
	return EXIT_SUCCESS;
}
