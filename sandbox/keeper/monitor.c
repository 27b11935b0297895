/* Starts the monitor, hands it the machine's description and descriptors, and hears from it. */
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>

#include "common/io.h"
#include "sandbox/images/disk_file.h"
#include "sandbox/keeper/keeper.h"
#include "sandbox/settings/install.h"

/* A monitor that stops reading must not hang the keeper. */
#define SEND_PATIENCE_S 30
#define COUNTER_NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyz0123456789_"

static const char *const endings[][2] = {
	[MONITOR_END_STOPPED] = {"stopped", NULL},
	[MONITOR_END_HALT] = {"halt", "the guest powered off or halted"},
	[MONITOR_END_REBOOT] = {"reboot", "the guest rebooted, which ends its VM"},
	[MONITOR_END_PANIC] = {"panic", "the guest's kernel panicked"},
	[MONITOR_END_TRIPLE_FAULT] = {"triple-fault",
				      "the guest's CPU shut down in a triple fault"},
};

int launch_add_fd(struct launch *launch, int fd)
{
	if (fd < 0)
		return -1;
	launch->fds[launch->fd_count] = fd;
	return (int)launch->fd_count++;
}

void monitor_send(struct monitor_message message, int fd)
{
	if (io_send_message(keeper.monitor_fd, &message, sizeof(message), &fd, fd >= 0) < 0 &&
	    errno == EAGAIN)
		child_kill(&keeper.monitor);
}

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
	const char *path = config_text(&keeper.config, "dump-dtb");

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

	child_catch_up(&keeper.monitor);
	if (!known)
		error_set(&cause, EIO, "%s", keeper.monitor.last.text);
	else if (endings[ended->reason][1])
		error_set(&cause, ECONNRESET, "%s", endings[ended->reason][1]);
	else
		known = write_device_tree(ended, &cause) == 0;
	keeper.state = ENDED;
	life_end(known ? endings[ended->reason][0] : "failed", &cause);
	record_add_number(&keeper.facts, "time.vm_created", ended->created_ns);
	record_add_number(&keeper.facts, "time.kernel_loaded", ended->loaded_ns);
	record_add_number(&keeper.facts, "time.first_instruction", ended->first_instruction_ns);
	ended->counters[sizeof(ended->counters) - 1] = '\0';
	add_counters(ended->counters);
}

static void on_boot_marker(uint64_t time_ns)
{
	static bool seen;
	AUTO_RECORD tinyvm_record marked = {0};

	if (seen)
		return;
	seen = true;
	record_add_number(&marked, "time.boot_marker", time_ns);
	events_send(KEEPER_MILESTONE + TINYVM_BOOT_MARKER, &marked);
	if (tinyvm_config_number(&keeper.config, "until-marker"))
		life_end("stopped", NULL);
}

static void on_message(void *context, uint32_t events)
{
	static struct monitor_ended received;
	const struct monitor_message *message = &received.message;
	ssize_t got = recv(keeper.monitor_fd, &received, sizeof(received), MSG_DONTWAIT);

	(void)context;
	(void)events;
	if (got < 0 && errno == EAGAIN)
		return;
	if (got < (ssize_t)sizeof(*message)) {
		loop_unwatch(&keeper.loop,
			     keeper.monitor_fd); /* its death is reported when it is reaped */
	} else if (message->type == MONITOR_DIAL) {
		guest_dial(message->host_port, message->guest_port);
	} else if (message->type == MONITOR_PAUSED || message->type == MONITOR_RESUMED) {
		bool was_paused = keeper.paused;

		keeper.paused = message->type == MONITOR_PAUSED;
		if (was_paused && !keeper.paused)
			guest_resumed();
		control_state_changed();
	} else if (message->type == MONITOR_RESTORED) {
		restore_go_on();
	} else if (message->type == MONITOR_WRITE_HELD) {
		resume_write_held();
	} else if (message->type == MONITOR_SAVED) {
		save_written((int)message->value);
	} else if (message->type == MONITOR_IDLE) {
		idle_suspected();
	} else if (message->type == MONITOR_ASLEEP || message->type == MONITOR_AWAKE) {
		keeper.asleep = message->type == MONITOR_ASLEEP;
	} else if (message->type == MONITOR_BOOT_MARKER) {
		on_boot_marker(message->value);
	} else if (message->type == MONITOR_ENDED && got == sizeof(received) &&
		   keeper.state != ENDED) {
		on_ended(&received);
	}
}

int monitor_spawn(struct error *err)
{
	static const struct timeval patience = {.tv_sec = SEND_PATIENCE_S};
	int ends[2];

	if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) < 0)
		return error_sys(err, "cannot start tinyvm-monitor");
	AUTO_CLOSE int theirs = ends[1];

	keeper.monitor_fd = ends[0];
	if (setsockopt(ends[0], SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof(patience)) < 0 ||
	    loop_watch(&keeper.loop, ends[0], EPOLLIN, on_message, NULL) < 0)
		return error_sys(err, "cannot start tinyvm-monitor");
	return child_start(&keeper.monitor, "tinyvm-monitor", NULL, &theirs, 1, err);
}

static int add_kernel(struct launch *launch, struct error *err)
{
	struct monitor_config *config = &launch->config;
	const char *kernel = config_text(&keeper.config, "kernel"),
		   *initrd = config_text(&keeper.config, "initrd");
	const char *extra = config_text(&keeper.config, "cmdline");
	char path[PATH_MAX + 64];

	snprintf(config->kernel_name, sizeof(config->kernel_name), "%s", kernel);
	snprintf(path, sizeof(path), "%s/share/tinyvm/kernels/%s/vmlinux", keeper.prefix, kernel);
	if (!strcmp(kernel, "containers") && access(path, F_OK) < 0)
		return error_set(
			err, ENOENT,
			"this build of tinyvm lacks the containers kernel; run `make containers-kernel` in its source, and install it again");
	config->kernel_fd = launch_add_fd(
		launch, image_open_file("kernel", *kernel == '/' ? kernel : path, false, err));
	if (config->kernel_fd < 0)
		return -1;
	snprintf(path, sizeof(path), "%s/share/tinyvm/initramfs.cpio", keeper.prefix);
	if (!keeper.bare)
		initrd = path;
	config->initrd_fd =
		initrd ? launch_add_fd(launch, image_open_file("initramfs", initrd, false, err))
		       : -1;
	if (initrd && config->initrd_fd < 0)
		return -1;
	bool has_root = keeper.bare && config_text(&keeper.config, "image");

	if (snprintf(config->cmdline, sizeof(config->cmdline), "%s%s%s%s",
		     keeper.bare ? "" : "quiet ", has_root ? "root=/dev/vda rw " : "",
		     tinyvm_config_number(&keeper.config, "initcalls")
			     ? "initcall_debug log_buf_len=1M "
			     : "",
		     extra ? extra : "") >= (int)sizeof(config->cmdline))
		return error_set(err, E2BIG, "--cmdline is too long; keep it under 900 bytes");
	return 0;
}

int monitor_launch(struct error *err)
{
	struct launch launch = {
		.config = {
			.cpu_count = (uint32_t)tinyvm_config_number(&keeper.config, "cpus"),
			.memory_bytes = tinyvm_config_number(&keeper.config, "mem"),
			.want_counters = config_text(&keeper.config, "timeline"),
			.want_device_tree = config_text(&keeper.config, "dump-dtb"),
			.has_balloon = !keeper.bare,
			.kernel_fd = -1,
			.initrd_fd = -1,
			.state_fd = -1,
			.memory_fd = -1,
			.sleep_fd = -1,
		}};
	int result = -1;

	if (!launch.config.cpu_count || !launch.config.memory_bytes)
		return error_set(err, EINVAL,
				 "the stored settings are damaged; start it with --cpus and --mem");
	/* The user's own mistakes are named first, and files are written last. */
	if ((keeper.restored || add_kernel(&launch, err) == 0) && ports_attach(err) == 0 &&
	    shares_attach(&launch, err) == 0 && network_attach(&launch, err) == 0 &&
	    storage_add_disks(&launch, err) == 0 && restore_attach(&launch, err) == 0 &&
	    idle_attach(&launch, err) == 0 &&
	    (launch.config.kvm_fd = launch_add_fd(&launch, kvm_open(err))) >= 0 &&
	    console_attach(&launch, err) == 0) {
		result = io_send_message(keeper.monitor_fd, &launch.config, sizeof(launch.config),
					 launch.fds, launch.fd_count);
		if (result < 0)
			error_sys(err, "cannot start tinyvm-monitor");
	}
	while (launch.fd_count)
		close_fd(&launch.fds[--launch.fd_count]);
	return result;
}
