/*
 * Makes a template: boots a blank machine, whose devices lead nowhere, and saves it once its init
 * is waiting for a sandbox. It talks to a monitor of its own, and blocks.
 */
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>

#include "common/io.h"
#include "common/kvm_device.h"
#include "common/spawn.h"
#include "sandbox/keeper/keeper.h"

/* For the work that the guest's kernel has put off until after its boot. */
#define SETTLE_NS (100 * NS_PER_MS)

/* The order of the descriptors that go with a blank machine's config. */
enum {
	KERNEL,
	INITRD,
	KVM,
	DISKS,
	CONSOLE,
	NET,
	FS,
	FD_COUNT
};

void template_describe(const struct monitor_config *sandbox, struct monitor_config *blank)
{
	memset(blank, 0, sizeof(*blank));
	blank->cpu_count = sandbox->cpu_count;
	blank->memory_bytes = sandbox->memory_bytes;
	blank->holes_take_room = sandbox->holes_take_room;
	blank->has_balloon = sandbox->has_balloon;
	blank->vsock_cid = sandbox->vsock_cid;
	blank->replaces_cmdline = sandbox->replaces_cmdline;
	blank->kernel_fd = KERNEL;
	blank->initrd_fd = INITRD;
	blank->kvm_fd = KVM;
	blank->console_fd = CONSOLE;
	blank->net_fd = sandbox->net_fd < 0 ? -1 : NET;
	blank->fs_fd = sandbox->fs_fd < 0 ? -1 : FS;
	blank->state_fd = blank->memory_fd = blank->sleep_fd = blank->counts_fd = -1;
	blank->mac[0] = 0x02;
	blank->mtu = sandbox->mtu;
	blank->net_offloads = sandbox->net_offloads;
	blank->disk_count = sandbox->disk_count;
	for (uint32_t i = 0; i < sandbox->disk_count; i++) {
		blank->disks[i].image_fd = DISKS;
		blank->disks[i].layer_fd = blank->disks[i].frozen_fd = -1;
		blank->disks[i].read_only = sandbox->disks[i].read_only;
		blank->disks[i].throwaway = true;
	}
	memcpy(blank->cmdline, sandbox->cmdline, strlen(sandbox->cmdline));
}

/* A socket whose other end is closed. */
static int open_dead_end(void)
{
	int ends[2];

	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0, ends) < 0)
		return -1;
	close(ends[1]);
	return ends[0];
}

static int send_config(int monitor_fd, const struct template_plan *plan, struct error *err)
{
	AUTO_CLOSE int kvm_fd = kvm_open(err), disk_fd = memfd_create("empty", MFD_CLOEXEC);
	AUTO_CLOSE int console_fd = open_dead_end(), net_fd = open_dead_end();
	AUTO_CLOSE int fs_fd = open_dead_end();
	const int fds[FD_COUNT] = {[KERNEL] = plan->kernel_fd,
				   [INITRD] = plan->initrd_fd,
				   [KVM] = kvm_fd,
				   [DISKS] = disk_fd,
				   [CONSOLE] = console_fd,
				   [NET] = net_fd,
				   [FS] = fs_fd};

	if (io_send_message(monitor_fd, &plan->config, sizeof(plan->config), fds, FD_COUNT) < 0)
		return error_sys(err, "cannot start tinyvm-monitor");
	return 0;
}

static int await_message(int monitor_fd, enum monitor_type type, uint64_t deadline_ns,
			 struct monitor_message *message, struct error *err)
{
	do {
		if (io_wait(monitor_fd, POLLIN, deadline_ns) < 0)
			return error_sys(err, "the template's guest was not ready");
		if (recv(monitor_fd, message, sizeof(*message), 0) != sizeof(*message) ||
		    message->type == MONITOR_ENDED)
			return error_set(err, ECONNRESET, "the template's guest ended");
	} while (message->type != type);
	return 0;
}

/* Returns our end of the link, which has to stay open until the machine is saved. */
static int await_init(int monitor_fd, uint64_t deadline_ns, struct error *err)
{
	AUTO_BUF struct buf setup = {0}, in = {0};
	size_t begun = frame_begin(&setup, LINK_SETUP);
	struct monitor_message dial;
	struct frame frame;
	int ends[2];

	put_pair(&setup, "template", "true");
	frame_end(&setup, begun);
	if (await_message(monitor_fd, MONITOR_DIAL, deadline_ns, &dial, err) < 0)
		return -1;
	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0, ends) < 0)
		return error_sys(err, "cannot make a template");
	AUTO_CLOSE int link_fd = ends[0], theirs = ends[1];

	dial.type = MONITOR_DIAL_ANSWER;
	if (io_send_all(link_fd, buf_data(&setup), buf_size(&setup)) < 0 ||
	    io_send_message(monitor_fd, &dial, sizeof(dial), &theirs, 1) < 0)
		return error_sys(err, "cannot make a template");
	close_fd(&theirs);
	if (frame_receive(link_fd, &in, FRAME_MAX_BYTES, deadline_ns, &frame, err) < 0)
		return -1;
	if (frame.type != LINK_READY)
		return error_set(err, EINVAL, "the template's guest did not come up");
	return take_fd(&link_fd);
}

int template_seek_state(int fd, uint64_t memory_bytes)
{
	return lseek(fd, (off_t)(MONITOR_MEMORY_OFFSET + memory_bytes), SEEK_SET) < 0 ? -1 : 0;
}

static int save(int monitor_fd, int file_fd, uint64_t memory_bytes, uint64_t deadline_ns,
		struct error *err)
{
	const int fds[] = {[MONITOR_SAVE_STATE] = file_fd, [MONITOR_SAVE_MEMORY] = file_fd};
	struct monitor_message message = {.type = MONITOR_SAVE};

	if (template_seek_state(file_fd, memory_bytes) < 0 ||
	    io_send_message(monitor_fd, &message, sizeof(message), fds, ARRAY_SIZE(fds)) < 0)
		return error_sys(err, "cannot save a template");
	if (await_message(monitor_fd, MONITOR_SAVED, deadline_ns, &message, err) < 0)
		return -1;
	errno = (int)message.value;
	return errno ? error_sys(err, "cannot keep a template in %s", keeper.store.home) : 0;
}

static int boot_and_save(int monitor_fd, const struct template_plan *plan, int file_fd,
			 uint64_t deadline_ns, struct error *err)
{
	if (send_config(monitor_fd, plan, err) < 0)
		return -1;
	AUTO_CLOSE int link_fd = await_init(monitor_fd, deadline_ns, err);

	if (link_fd < 0)
		return -1;
	nanosleep(&(struct timespec){.tv_nsec = SETTLE_NS}, NULL);
	return save(monitor_fd, file_fd, plan->config.memory_bytes, deadline_ns, err);
}

int template_make(const struct template_plan *plan, int file_fd, uint64_t deadline_ns,
		  struct error *err)
{
	int ends[2];

	if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) < 0)
		return error_sys(err, "cannot start tinyvm-monitor");
	AUTO_CLOSE int monitor_fd = ends[0];
	const int fds[] = {-1, -1, -1, [MONITOR_SOCKET_FD] = ends[1]};
	pid_t pid = spawn_helper(keeper.prefix, (const char *[]){"tinyvm-monitor", NULL}, fds,
				 ARRAY_SIZE(fds), err);

	close(ends[1]);
	if (pid < 0)
		return -1;
	int result = boot_and_save(monitor_fd, plan, file_fd, deadline_ns, err);

	kill(pid, SIGKILL);
	spawn_reap(pid);
	return result;
}
