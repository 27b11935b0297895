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
#include "devices/serial.h"
#include "vmm/arch.h"
#include "vmm/assemble.h"
#include "vmm/syscalls.h"

/* Without a power-off device Linux only halts, and KVM does not report that. So we look. */
#define HALT_CHECK_NS NS_PER_S
#define MAX_FDS (VSOCK_MAX_CONNECTIONS + 256)

static struct {
	struct vm vm;
	struct monitor_config config;
	struct monitor_ended ended;
	struct loop_timer halt_check;
	bool paused;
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

static void boot_marked(struct vm *vm)
{
	(void)vm;
	tell_keeper((struct monitor_message){MONITOR_BOOT_MARKER, .time_ns = now_ns()});
}

static void check_for_halt(void *context)
{
	struct vm *vm = context;
	uint32_t halted = 0;

	vcpus_park(vm);
	while (halted < vm->vcpu_count && arch_vcpu_halted(&vm->vcpus[halted]))
		halted++;
	if (halted == vm->vcpu_count)
		vm_end(vm, MONITOR_END_HALT);
	vcpus_unpark(vm);
	loop_timer_start(&vm->loop, &monitor.halt_check, HALT_CHECK_NS);
}

static void set_paused(struct vm *vm, bool paused)
{
	if (paused && !monitor.paused) {
		loop_timer_stop(&vm->loop, &monitor.halt_check);
		vcpus_park(vm);
		bus_quiesce(vm);
	} else if (!paused && monitor.paused) {
		arch_after_pause(vm);
		bus_resume(vm);
		vcpus_unpark(vm);
		loop_timer_start(&vm->loop, &monitor.halt_check, HALT_CHECK_NS);
	}
	monitor.paused = paused;
}

static void obey(struct vm *vm, const struct monitor_message *message, int fd)
{
	switch (message->type) {
	case MONITOR_CONNECT:
		if (fd >= 0)
			vsock_connect(vm->vsock, message->guest_port, fd);
		break;
	case MONITOR_DIAL_ANSWER:
		vsock_answer_dial(vm->vsock, message->host_port, message->guest_port, fd);
		break;
	case MONITOR_PAUSE:
	case MONITOR_RESUME:
		set_paused(vm, message->type == MONITOR_PAUSE);
		tell_keeper((struct monitor_message){.type = monitor.paused ? MONITOR_PAUSED
									    : MONITOR_RESUMED});
		break;
	default:
		vm_end(vm, MONITOR_END_STOPPED);
	}
}

static void on_keeper(void *context, uint32_t events)
{
	struct monitor_message message;
	size_t fd_count = 1;
	int fd = -1;
	ssize_t got = io_receive_message(MONITOR_SOCKET_FD, &message, sizeof(message), &fd,
					 &fd_count, MSG_DONTWAIT);

	(void)events;
	if (got == sizeof(message))
		obey(context, &message, fd);
	else if (got >= 0 || errno != EAGAIN)
		vm_end(context, MONITOR_END_STOPPED);
}

/* The write to the eventfd only has to end the loop's wait. */
static void on_ended(void *context, uint32_t events)
{
	(void)context;
	(void)events;
}

static int start(struct vm *vm, struct error *err)
{
	static const struct confine_limit limits[] = {{RLIMIT_NOFILE, MAX_FDS}};
	const struct confinement confinement = {"tinyvm-monitor", &syscall_filter, .limits = limits,
						.limit_count = ARRAY_SIZE(limits)};
	int fds[IO_MAX_FDS];
	size_t fd_count = ARRAY_SIZE(fds);
	ssize_t got = io_receive_message(MONITOR_SOCKET_FD, &monitor.config, sizeof(monitor.config),
					 fds, &fd_count, 0);

	if (got != sizeof(monitor.config))
		return error_set(err, EPROTO, "tinyvm-monitor is started by tinyvm, not by hand");
	vm->host.warn = warn;
	vm->boot_marked = boot_marked;
	if (assemble(vm, &monitor.config, fds, dial, &monitor.ended, err) < 0)
		return -1;
	if (loop_watch(&vm->loop, MONITOR_SOCKET_FD, EPOLLIN, on_keeper, vm) < 0 ||
	    loop_watch(&vm->loop, vm->ended_fd, EPOLLIN, on_ended, vm) < 0)
		return error_sys(err, "cannot watch the keeper");
	monitor.halt_check = (struct loop_timer){.expired = check_for_halt, .context = vm};
	loop_timer_start(&vm->loop, &monitor.halt_check, HALT_CHECK_NS);
	return confine(&confinement, err) < 0 ? -1 : vcpus_start(vm, err);
}

static void finish(struct vm *vm)
{
	struct monitor_ended *ended = &monitor.ended;
	AUTO_BUF struct buf counters = {0};
	char ignored;

	set_paused(vm, true);
	if (vm->end != MONITOR_END_STOPPED)
		serial_drain(vm->serial);
	if (monitor.config.want_counters)
		counters_describe(vm, &counters);
	if (buf_size(&counters))
		snprintf(ended->counters, sizeof(ended->counters), "%s", buf_data(&counters));
	ended->message.type = MONITOR_ENDED;
	ended->reason = vm->end;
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
		fprintf(stderr, "%s\n", err.text);
		return EXIT_FAILURE;
	}
	if (only_check)
		return EXIT_SUCCESS;
	while (!monitor.vm.end)
		loop_run_once(&monitor.vm.loop, -1);
	finish(&monitor.vm);
	return EXIT_SUCCESS;
}
