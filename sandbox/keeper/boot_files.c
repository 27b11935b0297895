/* The kernel, its initramfs and its command line; and why a kernel of the user's did not boot. */
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>

#include "common/io.h"
#include "sandbox/images/disk_file.h"
#include "sandbox/images/kernel_files.h"
#include "sandbox/keeper/keeper.h"

/* In a bare machine, they reach the user only on the console. */
#define INITCALLS_ON_CONSOLE "initcall_debug ignore_loglevel "
#define INITCALLS_IN_LOG "initcall_debug log_buf_len=1M "

static bool has_modules;

static bool is_users_kernel(void)
{
	return *keeper.spec.kernel == '/';
}

int boot_put_cmdline(struct monitor_config *config, struct error *err)
{
	const struct spec *spec = &keeper.spec;
	const char *initcalls = keeper_is_bare() ? INITCALLS_ON_CONSOLE : INITCALLS_IN_LOG;
	const char *own = !keeper_is_bare() ? "quiet " : spec->image ? "root=/dev/vda rw " : "";
	const char *base = spec->replace_cmdline ? spec->replace_cmdline : "";
	/* What follows " -- " is for init, so the kernel's further arguments go before it. */
	const char *for_init = strstr(base, " -- ") ? strstr(base, " -- ") : strchr(base, '\0');

	config->replaces_cmdline = *base;
	if (snprintf(config->cmdline, sizeof(config->cmdline), "%s%s%.*s%s%s%s", *base ? "" : own,
		     spec->initcalls ? initcalls : "", (int)(for_init - base), base,
		     *base && spec->cmdline ? " " : "", spec->cmdline ? spec->cmdline : "",
		     for_init) >= (int)sizeof(config->cmdline))
		return error_set(err, E2BIG, "--cmdline is too long; keep it under 900 bytes");
	return 0;
}

static int open_kernel(struct error *err)
{
	const char *kernel = keeper.spec.kernel;
	char path[PATH_MAX + 64];

	snprintf(path, sizeof(path), "%s/share/tinyvm/kernels/%s/vmlinux", keeper.prefix, kernel);
	if (!strcmp(kernel, "containers") && access(path, F_OK) < 0)
		return error_set(
			err, ENOENT,
			"this build of tinyvm lacks the containers kernel; run `make containers-kernel` in its source, and install it again");
	return image_open_file("kernel", is_users_kernel() ? kernel : path, false, err);
}

static int pack_modules(struct buf *archive, struct error *err)
{
	const struct spec *spec = &keeper.spec;
	/* Before Linux 6.15, ext4 asks for a checksum's module only when it mounts. */
	const char *const names[] = {"virtio_mmio",
				     "virtio_blk",
				     "vmw_vsock_virtio_transport",
				     "crc32c_generic",
				     "ext4",
				     "unix",
				     "virtio_balloon",
				     spec->net_mode == NET_NONE ? "unix" : "virtio_net",
				     spec->shares.count ? "virtiofs" : NULL,
				     NULL};
	char directory[PATH_MAX];

	if (!is_users_kernel())
		return spec->modules && !keeper_is_restart()
			       ? error_set(
					 err, EINVAL,
					 "the shipped kernels have no modules; give --kernel a file")
			       : 0;
	int found = kernel_find_modules(spec->kernel, spec->modules, directory, err);

	has_modules = found > 0;
	return has_modules ? kernel_pack_modules(directory, names, archive, err) : found;
}

/* Linux finds each further archive at a multiple of four bytes, after any zeros. */
static int append_file(int to_fd, const char *path, struct error *err)
{
	AUTO_CLOSE int fd = image_open_file("initramfs", path, false, err);

	if (fd < 0)
		return -1;
	int64_t size_bytes = io_copy(to_fd, fd, 0, (uint64_t)lseek(fd, 0, SEEK_END));

	if (size_bytes < 0 || io_write_all(to_fd, "\0\0\0", (size_t)-size_bytes % 4) < 0)
		return error_sys(err, "cannot read the initramfs %s", path);
	return 0;
}

/* Ours comes after the user's, so that its /init is the one that runs. */
static int open_agents_initrd(struct launch *launch, struct error *err)
{
	const char *users = keeper.spec.initrd;
	AUTO_BUF struct buf modules = {0};
	char ours[PATH_MAX + 64];

	snprintf(ours, sizeof(ours), "%s/share/tinyvm/initramfs.cpio", keeper.prefix);
	if (pack_modules(&modules, err) < 0)
		return -1;
	if (!users && !has_modules)
		return image_open_file("initramfs", ours, false, err);
	AUTO_CLOSE int fd = memfd_create("initramfs", MFD_CLOEXEC);

	launch->initrd_is_joined = true;
	if ((users && append_file(fd, users, err) < 0) || append_file(fd, ours, err) < 0)
		return -1;
	if (io_write_all(fd, buf_data(&modules), buf_size(&modules)) < 0)
		return error_sys(err, "cannot put the modules in the initramfs");
	return take_fd(&fd);
}

int boot_add_files(struct launch *launch, struct error *err)
{
	struct monitor_config *config = &launch->config;
	const char *initrd = keeper.spec.initrd;

	snprintf(config->kernel_name, sizeof(config->kernel_name), "%s", keeper.spec.kernel);
	if ((config->kernel_fd = launch_add_fd(launch, open_kernel(err))) < 0)
		return -1;
	if (keeper_is_bare() && !initrd)
		return 0;
	config->initrd_fd = launch_add_fd(
		launch, keeper_is_bare() ? image_open_file("initramfs", initrd, false, err)
					 : open_agents_initrd(launch, err));
	return config->initrd_fd < 0 ? -1 : 0;
}

/* Linux says these when it has ignored the initramfs, or cannot run what is in it. */
static const char *option_for_panic(const char *panic)
{
	if (strstr(panic, "Unable to mount root fs"))
		return "CONFIG_BLK_DEV_INITRD";
	return strstr(panic, "No working init found") ? "CONFIG_BINFMT_ELF" : NULL;
}

static void explain_bare(struct error *end)
{
	AUTO_BUF struct buf lacking = {0};
	bool has_disk = keeper.spec.image || keeper.spec.disks.count;

	if (!strcmp(keeper.reason, "panic") && has_disk && !keeper.spec.initrd)
		kernel_list_lacking(keeper.spec.kernel, KERNEL_MOUNTS_DISK, &lacking);
	if (buf_size(&lacking))
		error_set(end, end->code,
			  "the kernel panicked, and it lacks %s; build that in, or give --initrd",
			  (const char *)buf_data(&lacking));
}

void boot_explain_failure(const struct console_words *said, struct error *end)
{
	bool has_died = end->code == ECONNRESET;
	AUTO_BUF struct buf lacking = {0};

	if (keeper_is_bare() && is_users_kernel())
		explain_bare(end);
	if (keeper.ready_ns || keeper_is_restore() || (!has_died && end->code != ETIMEDOUT))
		return;
	if (*said->by_init) {
		const char *hint = strstr(said->by_init, "; ");

		if (hint)
			error_set(end, EINVAL, "%.*s; %s", (int)(hint - said->by_init),
				  said->by_init, hint + 2);
		else
			error_set(end, EINVAL, "%s", said->by_init);
		return;
	}
	if (!is_users_kernel())
		return;
	kernel_list_lacking(keeper.spec.kernel,
			    has_modules ? KERNEL_RUNS_AGENT_WITH_MODULES : KERNEL_RUNS_AGENT,
			    &lacking);
	if (!buf_size(&lacking) && option_for_panic(said->panic) && !keeper.spec.cmdline)
		buf_printf(&lacking, "%s", option_for_panic(said->panic));
	if (buf_size(&lacking))
		error_set(end, has_died ? EINVAL : end->code,
			  "the kernel lacks %s; build that in%s", (const char *)buf_data(&lacking),
			  strstr((const char *)buf_data(&lacking), "module") ? ", or give --modules"
									     : "");
}
