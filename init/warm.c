/* Waits in a template for a sandbox, and fits the restored machine's devices to that sandbox. */
#include <fcntl.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/mount.h>

#include "init/init.h"

#define RETRY_US 100

/* A template's disks are empty. The kernel takes in their new sizes in a thread of its own. */
static int await_disk(unsigned index, struct error *err)
{
	char path[] = {'/', 'd', 'e', 'v', '/', 'v', 'd', (char)('a' + index), '\0'};
	AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC);
	uint64_t size_bytes;

	for (;; usleep(RETRY_US)) {
		if (ioctl(fd, (int)BLKGETSIZE64, &size_bytes) < 0)
			return error_sys(err, "the guest cannot open %s", path);
		if (size_bytes)
			break;
	}
	/* A boot would have looked for partitions. The root disk has none. */
	if (index)
		ioctl(fd, BLKRRPART);
	return 0;
}

int warm_await_sandbox(struct error *err)
{
	link_report_ready(0, 0, NULL);
	return link_await_next(err);
}

int warm_await_disks(struct error *err)
{
	unsigned long count = strtoul(setup_or("", "new-disks", "0"), NULL, 10);

	for (unsigned i = 0; i < count; i++) {
		if (await_disk(i, err) < 0)
			return -1;
	}
	return 0;
}
