/* Opens all that the machine is made of, and hands the monitor its description and descriptors. */
#include <stdio.h>
#include <string.h>

#include "common/kvm_device.h"
#include "sandbox/images/disk_file.h"
#include "sandbox/keeper/keeper.h"

static int add_kernel(struct launch *launch, struct error *err)
{
	struct monitor_config *config = &launch->config;
	const char *kernel = keeper.spec.kernel, *initrd = keeper.spec.initrd;
	const char *extra = keeper.spec.cmdline;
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
	if (!keeper_is_bare())
		initrd = path;
	config->initrd_fd =
		initrd ? launch_add_fd(launch, image_open_file("initramfs", initrd, false, err))
		       : -1;
	if (initrd && config->initrd_fd < 0)
		return -1;
	bool has_root = keeper_is_bare() && keeper.spec.image;

	if (snprintf(config->cmdline, sizeof(config->cmdline), "%s%s%s%s",
		     keeper_is_bare() ? "" : "quiet ", has_root ? "root=/dev/vda rw " : "",
		     keeper.spec.initcalls ? "initcall_debug log_buf_len=1M " : "",
		     extra ? extra : "") >= (int)sizeof(config->cmdline))
		return error_set(err, E2BIG, "--cmdline is too long; keep it under 900 bytes");
	return 0;
}

int launch_machine(struct error *err)
{
	struct launch launch = {
		.config = {
			.cpu_count = (uint32_t)keeper.spec.cpus,
			.memory_bytes = keeper.spec.memory_bytes,
			.want_counters = keeper.spec.timeline,
			.want_device_tree = keeper.spec.dump_dtb,
			.has_balloon = !keeper_is_bare(),
			.holes_take_room = store_holes_take_room(keeper.claim.dir_fd),
			.kernel_fd = -1,
			.initrd_fd = -1,
			.state_fd = -1,
			.memory_fd = -1,
			.sleep_fd = -1,
		}};
	int result = -1;

	/* The user's own mistakes are named first, and files are written last. */
	if ((keeper_is_restore() || add_kernel(&launch, err) == 0) && ports_attach(err) == 0 &&
	    shares_attach(&launch, err) == 0 && network_attach(&launch, err) == 0 &&
	    storage_add_disks(&launch, err) == 0 && restore_attach(&launch, err) == 0 &&
	    idle_attach(&launch, err) == 0 &&
	    (launch.config.kvm_fd = launch_add_fd(&launch, kvm_open(err))) >= 0 &&
	    console_attach(&launch, err) == 0) {
		warm_attach(&launch);
		result = monitor_launch(&launch, err);
	}
	launch_close(&launch);
	return result;
}
