/* Fits init to a kernel of the user's own: loads its modules, and names what it lacks. */
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/syscall.h>

#include "common/io.h"
#include "init/init.h"

/* From linux/module.h of Linux 5.17. */
#define LOAD_COMPRESSED 4

/* The first. It matters only if something then turns out to be missing. */
static struct error load_failure;

static void load(const char *name)
{
	bool is_compressed = strstr(name, ".ko.");
	char path[320];

	snprintf(path, sizeof(path), AGENT_MODULES_DIR "/%s", name);
	AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC);

	if (syscall(SYS_finit_module, fd, "", is_compressed ? LOAD_COMPRESSED : 0) < 0 &&
	    errno != EEXIST && !load_failure.code)
		error_set(&load_failure, EINVAL, "the kernel refuses the module %s (%s); %s", name,
			  strerror(errno),
			  errno == ENOSYS ? "it needs CONFIG_MODULES"
			  : is_compressed && (errno == EINVAL || errno == EOPNOTSUPP)
				  ? "it needs CONFIG_MODULE_DECOMPRESS, or uncompressed modules"
				  : "give --modules the ones that were built with it");
	unlink(path);
}

void kernel_load_modules(void)
{
	AUTO_BUF struct buf order = {0};

	io_read_file(AT_FDCWD, AGENT_MODULES_ORDER, SIZE_MAX, &order);
	for (struct reader all = {.data = buf_data(&order), .size_bytes = buf_size(&order)};
	     all.size_bytes && !all.failed;)
		load(reader_string(&all));
}

int kernel_lacks(const char *option, struct error *err)
{
	return error_set(err, EINVAL, "the kernel lacks CONFIG_%s; build that in", option);
}

int kernel_lacks_driver(const char *option, struct error *err)
{
	if (!load_failure.code)
		return error_set(err, EINVAL,
				 "the kernel lacks CONFIG_%s; build that in, or give --modules",
				 option);
	*err = load_failure;
	return -1;
}

static bool exists(const char *path)
{
	return access(path, F_OK) == 0;
}

int kernel_explain_no_vsock(struct error *err)
{
	if (!exists("/sys/bus/platform") || exists("/sys/bus/virtio/devices/virtio0"))
		return kernel_lacks_driver("VIRTIO_VSOCKETS", err);
	if (!exists("/sys/bus/platform/drivers/virtio-mmio"))
		return kernel_lacks_driver("VIRTIO_MMIO", err);
	return error_set(
		err, EINVAL,
		"the kernel finds no device; it needs CONFIG_ACPI, and no acpi=off, or CONFIG_VIRTIO_MMIO_CMDLINE_DEVICES");
}
