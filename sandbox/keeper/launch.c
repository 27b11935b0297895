/* Opens all that the machine is made of, and hands the monitor its description and descriptors. */
#include <string.h>

#include "common/kvm_device.h"
#include "sandbox/keeper/keeper.h"

static uint32_t vsock_cid(void)
{
	const char *vsock = keeper.spec.vsock;

	if (!keeper_is_bare())
		return MONITOR_GUEST_CID;
	return vsock && !strcmp(vsock, "none") ? 0 : (uint32_t)keeper.spec.vsock_cid;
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
			.vsock_cid = vsock_cid(),
			.holes_take_room = store_holes_take_room(keeper.claim.dir_fd),
			.kernel_fd = -1,
			.initrd_fd = -1,
			.state_fd = -1,
			.memory_fd = -1,
			.sleep_fd = -1,
		}};
	int result = -1;

	/* The user's own mistakes are named first, and files are written last. */
	if (boot_put_cmdline(&launch.config, err) == 0 &&
	    (keeper_is_restore() || boot_add_files(&launch, err) == 0) && ports_attach(err) == 0 &&
	    shares_attach(&launch, err) == 0 && network_attach(&launch, err) == 0 &&
	    until_attach(&launch, err) == 0 && storage_add_disks(&launch, err) == 0 &&
	    restore_attach(&launch, err) == 0 && idle_attach(&launch, err) == 0 &&
	    metering_attach(&launch, err) == 0 &&
	    (launch.config.kvm_fd = launch_add_fd(&launch, kvm_open(err))) >= 0 &&
	    console_attach(&launch, err) == 0) {
		warm_attach(&launch);
		result = monitor_launch(&launch, err);
	}
	launch_close(&launch);
	return result;
}
