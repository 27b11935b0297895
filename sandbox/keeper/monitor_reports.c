/* Takes the monitor's messages, and passes each to the part of the keeper that it concerns. */
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>

#include "common/io.h"
#include "sandbox/keeper/keeper.h"

#define COUNTER_NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyz0123456789_"

static const char *const endings[][2] = {
	[MONITOR_END_STOPPED] = {"stopped", NULL},
	[MONITOR_END_HALT] = {"halt", "the guest powered off or halted"},
	[MONITOR_END_REBOOT] = {"reboot", "the guest rebooted, which ends its VM"},
	[MONITOR_END_PANIC] = {"panic", "the guest's kernel panicked"},
	[MONITOR_END_TRIPLE_FAULT] = {"triple-fault",
				      "the guest's CPU shut down in a triple fault"},
};

static void add_counters(char *lines)
{
	char key[96];

	for (char *line; (line = strsep(&lines, "\n"));) {
		int length = (int)strspn(line, COUNTER_NAME_CHARACTERS);

		snprintf(key, sizeof(key), "counters.%.*s", MIN(length, 64), line);
		if (length)
			record_add_number(&keeper.facts, key, strtoull(line + length, NULL, 10));
	}
}

static int write_device_tree(const struct monitor_ended *ended, struct error *err)
{
	const char *path = keeper.spec.dump_dtb;

	if (!path)
		return 0;
	AUTO_CLOSE int fd =
		open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC | O_NOCTTY | O_NONBLOCK, 0666);

	if (fd < 0 || io_write_all(fd, ended->device_tree,
				   MIN(ended->device_tree_bytes, sizeof(ended->device_tree))) < 0)
		return error_sys(err, "cannot write the device tree to %s", path);
	return 0;
}

static void on_ended(struct monitor_ended *ended)
{
	bool known = ended->reason < ARRAY_SIZE(endings) && endings[ended->reason][0];
	struct error cause = {0};

	if (warm_may_fall_back()) {
		child_kill(&monitor.child);
		return;
	}
	child_catch_up(&monitor.child);
	if (!known && monitor.child.last.code)
		cause = monitor.child.last;
	else if (!known)
		error_set(&cause, EIO, "tinyvm-monitor failed without saying why");
	else if (endings[ended->reason][1])
		error_set(&cause, ECONNRESET, "%s", endings[ended->reason][1]);
	else
		known = write_device_tree(ended, &cause) == 0;
	if (!keeper.lost_writes)
		keeper.lost_writes = (int)MIN(ended->lost_writes, (uint32_t)INT_MAX);
	machine_raise(EVENT_HALTED);
	machine_halt(known ? endings[ended->reason][0] : "failed", &cause);
	record_add_number(&keeper.facts, "time.vm_created", ended->created_ns);
	record_add_number(&keeper.facts, "time.kernel_loaded", ended->loaded_ns);
	record_add_number(&keeper.facts, "time.first_instruction", ended->first_instruction_ns);
	ended->counters[sizeof(ended->counters) - 1] = '\0';
	add_counters(ended->counters);
	ended->cmdline[sizeof(ended->cmdline) - 1] = '\0';
	if (keeper.spec.timeline)
		record_add(&keeper.facts, RECORD_TEXT, "cmdline", ended->cmdline);
}

static void take_message(const struct monitor_message *message)
{
	switch (message->type) {
	case MONITOR_DIAL:
		dial_answer(message->host_port, message->guest_port);
		break;
	case MONITOR_PAUSED:
		machine_raise(EVENT_PAUSED);
		break;
	case MONITOR_RESUMED:
		link_send_time(0);
		dial_end_pause();
		machine_raise(EVENT_UNPAUSED);
		break;
	case MONITOR_RESTORED:
		restore_go_on();
		break;
	case MONITOR_WRITE_HELD:
		resume_write_held();
		break;
	case MONITOR_SAVED:
		save_written((int)message->value);
		break;
	case MONITOR_IDLE:
		idle_suspected();
		break;
	case MONITOR_ASLEEP:
	case MONITOR_AWAKE:
		idle_set_asleep(message->type == MONITOR_ASLEEP);
		break;
	case MONITOR_BOOT_MARKER:
		until_marked(message->value);
		break;
	default:
		break;
	}
}

void monitor_take_report(void *context, uint32_t events)
{
	static struct monitor_ended received;
	ssize_t got = recv(monitor.fd, &received, sizeof(received), MSG_DONTWAIT);

	(void)context;
	(void)events;
	if (got < 0 && errno == EAGAIN)
		return;
	/* The monitor's death is reported when it is reaped. */
	if (got < (ssize_t)sizeof(received.message))
		loop_unwatch(&keeper.loop, monitor.fd);
	else if (received.message.type != MONITOR_ENDED)
		take_message(&received.message);
	else if (got == sizeof(received) && keeper.state != STATE_ENDED)
		on_ended(&received);
}
