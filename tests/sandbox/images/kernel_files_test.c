/* Finding and packing a kernel's modules, and reading its configuration. */
#include "sandbox/images/kernel_files.h"
#include "tests/support/check.h"

#define MODULES "lib/modules/6.1-x"

static char directory[PATH_MAX];

static void run(const char *command)
{
	/* NOLINTNEXTLINE(cert-env33-c): the command is the test's own */
	assert_int_equal(system(command), 0);
}

static void install(void)
{
	run("mkdir -p boot " MODULES "/kernel && cd " MODULES " && touch modules.builtin && "
	    "for name in ring core net net_failover blk; do printf $name >kernel/$name.ko.xz; done");
	file_put("boot/vmlinuz-6.1-x", "");
	file_put(MODULES "/modules.dep", "kernel/net_failover.ko.xz:\n"
					 "kernel/net.ko.xz: kernel/core.ko.xz kernel/ring.ko.xz\n"
					 "kernel/blk.ko.xz: kernel/core.ko.xz kernel/ring.ko.xz");
}

static int find(const char *kernel, const char *given)
{
	AUTO_FREE char *path = strdup(scratch_path(kernel));

	return kernel_find_modules(path, given, directory, &check_err);
}

TEST(modules_are_found_beside_the_kernel_or_where_the_user_says)
{
	static char bzimage[KIB] = {[0x202] = 'H', 'd', 'r', 'S', [0x20f] = 1, [0x300] = '6',
				    '.',	   '1', '-', 'x', ' ',	       '#'};

	file_put_bytes("boot/renamed", bzimage, sizeof(bzimage));
	assert_int_equal(find("boot/vmlinuz-6.1-x", NULL), 1);
	assert_contains(directory, "/boot/../" MODULES);
	assert_int_equal(find("boot/renamed", NULL), 1);
	assert_int_equal(find(MODULES "/vmlinuz", NULL), 1);
	assert_int_equal(find("boot/vmlinuz-6.2-x", NULL), 0);
	assert_int_equal(find("vmlinux", NULL), 0);
	assert_int_equal(find("vmlinux", MODULES), 1);
	assert_int_equal(find("vmlinux", "."), 1);
	assert_fails(find("vmlinux", "boot"), "boot has no modules");
}

TEST(each_module_is_packed_once_after_those_that_it_needs)
{
	AUTO_BUF struct buf archive = {0};

	assert_ok(kernel_pack_modules(MODULES, (const char *[]){"blk", "built_in", "net", NULL},
				      &archive, &check_err));
	file_put_bytes("archive", buf_data(&archive), buf_size(&archive));
	run("mkdir out && cd out && cpio -i --quiet --no-absolute-filenames <../archive 2>../said && "
	    "cd tinyvm-modules && xargs -0 cat <order >../../loaded");
	assert_string_equal(file_text("loaded"), "ringcoreblknet");
}

TEST(a_missing_list_or_module_is_named)
{
	const char *names[] = {"net", NULL};
	AUTO_BUF struct buf archive = {0};

	unlink(MODULES "/kernel/core.ko.xz");
	assert_fails(kernel_pack_modules(MODULES, names, &archive, &check_err), "core.ko.xz");
	unlink(MODULES "/modules.dep");
	assert_fails(kernel_pack_modules(MODULES, names, &archive, &check_err), "depmod");
}

static void assert_lacks(enum kernel_use use, const char *expected)
{
	AUTO_BUF struct buf list = {0};

	kernel_list_lacking(scratch_path("boot/vmlinuz-6.1-x"), use, &list);
	assert_string_equal(buf_size(&list) ? (const char *)buf_data(&list) : "", expected);
}

TEST(the_configuration_beside_a_kernel_tells_what_it_lacks)
{
	assert_lacks(KERNEL_RUNS_AGENT, "");
	file_put("boot/config-6.1-x",
		 "CONFIG_X86=y\nCONFIG_KVM_GUEST=y\nCONFIG_BINFMT_ELF=y\nCONFIG_VIRTIO_MMIO=m\n"
		 "CONFIG_VIRTIO_BLK=y\n# CONFIG_ACPI is not set\nCONFIG_BLK_DEV_INITRD=y\n"
		 "CONFIG_VIRTIO_VSOCKETS=m\nCONFIG_EXT4_FS=y\nCONFIG_DEVTMPFS=y\nCONFIG_PROC_FS=y\n"
		 "CONFIG_TMPFS=y\nCONFIG_UNIX98_PTYS=y\nCONFIG_EPOLL=y\n");
	assert_lacks(
		KERNEL_MOUNTS_DISK,
		"CONFIG_VIRTIO_MMIO (a module), CONFIG_ACPI or CONFIG_VIRTIO_MMIO_CMDLINE_DEVICES");
	run("echo CONFIG_VIRTIO_MMIO_CMDLINE_DEVICES=y >>boot/config-6.1-x");
	assert_lacks(KERNEL_RUNS_AGENT_WITH_MODULES, "CONFIG_SIGNALFD");
}

int main(void)
{
	return check_run(install, NULL);
}
