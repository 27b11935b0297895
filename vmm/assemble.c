/* Builds the machine that the keeper describes: KVM, the devices, then any kernel. */
#include "vmm/assemble.h"

#include <stdio.h>
#include <sys/mman.h>

#include "devices/balloon.h"
#include "devices/blk.h"
#include "devices/fs.h"
#include "devices/net.h"
#include "devices/serial.h"
#include "vmm/arch.h"

static int add_disk(struct vm *vm, const struct monitor_disk *disk, const int *fds,
		    struct error *err)
{
	char name[] = {'v', 'd', (char)('a' + vm->virtio_count), '\0'};
	struct disk_config config = {
		.size_bytes = disk->size_bytes,
		.added_bytes = disk->added_bytes,
		.quota_bytes = disk->quota_bytes,
		.image_stamp = disk->image_stamp,
		.image_fd = fds[disk->image_fd],
		.read_only = disk->read_only,
		.layer_fd = disk->layer_fd < 0 ? -1 : fds[disk->layer_fd],
		.throwaway = disk->throwaway,
		.has_frozen = disk->frozen_fd >= 0,
		.frozen_fd = disk->frozen_fd < 0 ? -1 : fds[disk->frozen_fd],
	};
	int files[HOSTIO_MAX_FILES] = {[DISK_IMAGE_FILE] = fds[disk->image_fd],
				       [DISK_LAYER_FILE] = config.layer_fd,
				       [DISK_FROZEN_FILE] = config.frozen_fd};
	size_t file_count = 1U + (config.layer_fd >= 0) + config.has_frozen;

	if (disk->has_copy) {
		config.copy_file = (unsigned)file_count;
		files[file_count++] = fds[disk->copy_fd];
	}
	struct hostio *io = hostio_uring_create(&vm->loop, files, file_count, err);

	if (!io)
		io = hostio_thread_create(&vm->loop, files, file_count, err);
	return io ? bus_add_virtio(vm, blk_create(&vm->host, name, &config, io, err), err) : -1;
}

static void release_memory(void *context, uint8_t *host, size_t size_bytes)
{
	memory_release(&((struct vm *)context)->memory, host, size_bytes);
}

static void take_output(void *context, uint8_t byte)
{
	marker_take_output(&((struct vm *)context)->marker, byte);
}

static int add_devices(struct vm *vm, const struct monitor_config *config, const int *fds,
		       vsock_dial_fn *dial, struct error *err)
{
	vm->host.interrupt = bus_interrupt;
	vm->host.printed = take_output;
	if (bus_add_serial(vm, serial_create(&vm->host, fds[config->console_fd], err)) < 0)
		return -1;
	for (uint32_t i = 0; i < config->disk_count; i++) {
		if (add_disk(vm, &config->disks[i], fds, err) < 0)
			return -1;
	}
	if (config->net_fd >= 0) {
		struct net_config net = {fds[config->net_fd], .mtu = config->mtu,
					 .offloads = config->net_offloads};

		for (size_t i = 0; i < sizeof(net.mac); i++)
			net.mac[i] = config->mac[i];
		if (bus_add_virtio(vm, net_create(&vm->host, &net, err), err) < 0)
			return -1;
	}
	if (config->fs_fd >= 0 &&
	    bus_add_virtio(vm, fs_device_create(&vm->host, fds[config->fs_fd], err), err) < 0)
		return -1;
	if (config->vsock_cid) {
		vm->vsock = vsock_create(&vm->host, config->vsock_cid, dial, err);
		if (bus_add_virtio(vm, vm->vsock, err) < 0)
			return -1;
	}
	return config->has_balloon
		       ? bus_add_virtio(vm, balloon_create(&vm->host, release_memory, err), err)
		       : 0;
}

/* Copying from a mapping is cheaper than read(2), whose copy cannot use vector instructions. */
static int map_file(int fd, struct iovec *file, struct error *err)
{
	off_t size_bytes = lseek(fd, 0, SEEK_END);
	void *data = size_bytes > 0 ? mmap(NULL, (size_t)size_bytes, PROT_READ, MAP_PRIVATE, fd, 0)
				    : NULL;

	close_fd(&fd);
	if (size_bytes < 0 || data == MAP_FAILED)
		return error_sys(err, "cannot read it");
	*file = (struct iovec){data, (size_t)size_bytes};
	return 0;
}

static void unmap_files(void *context)
{
	const struct boot_files *files = context;

	munmap(files->kernel.iov_base, files->kernel.iov_len);
	if (files->initrd.iov_len)
		munmap(files->initrd.iov_base, files->initrd.iov_len);
}

static int load_kernel(struct vm *vm, const struct monitor_config *config, const int *fds,
		       const char *cmdline, struct error *err)
{
	static struct boot_files files;
	static struct loop_timer unmap = {.expired = unmap_files, .context = &files};

	files.cmdline = cmdline;
	if (config->initrd_fd >= 0 && map_file(fds[config->initrd_fd], &files.initrd, err) < 0)
		return error_prefix(err, "the initramfs");
	if (map_file(fds[config->kernel_fd], &files.kernel, err) < 0 ||
	    arch_boot(vm, &files, err) < 0)
		return error_prefix(err, "kernel %s", config->kernel_name);
	/* Later, since it would delay the boot. */
	loop_timer_start(&vm->loop, &unmap, NS_PER_S);
	return 0;
}

static int write_cmdline(const struct vm *vm, const struct monitor_config *config,
			 struct monitor_ended *facts, struct error *err)
{
	AUTO_BUF struct buf cmdline = {0};

	arch_begin_cmdline(vm, !config->replaces_cmdline, &cmdline);
	buf_printf(&cmdline, "%s", config->cmdline);
	if (cmdline.failed)
		return error_sys(err, "cannot build the kernel's command line");
	snprintf(facts->cmdline, sizeof(facts->cmdline), "%s", buf_data(&cmdline));
	return 0;
}

int assemble(struct vm *vm, const struct monitor_config *config, const int *fds,
	     vsock_dial_fn *dial, struct monitor_ended *facts, struct error *err)
{
	int kvm_fd = fds[config->kvm_fd];

	if (arch_check_host(kvm_fd, err) < 0 ||
	    vm_create(vm, kvm_fd, config->cpu_count, config->memory_bytes, err) < 0 ||
	    limits_init(vm, config, config->counts_fd < 0 ? -1 : fds[config->counts_fd], err) < 0 ||
	    add_devices(vm, config, fds, dial, err) < 0 ||
	    write_cmdline(vm, config, facts, err) < 0)
		return -1;
	close_fd(&vm->kvm_fd);
	facts->created_ns = now_ns();
	/* They came along in case the template is of no use. */
	if (config->is_template) {
		close(fds[config->kernel_fd]);
		close(fds[config->initrd_fd]);
	}
	if (config->state_fd < 0 && load_kernel(vm, config, fds, facts->cmdline, err) < 0)
		return -1;
	facts->loaded_ns = now_ns();
	return 0;
}
