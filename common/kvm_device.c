/* Opens /dev/kvm, or says why not and what mends it. */
#include "common/kvm_device.h"

#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>

#define TRY_THE_LAB "to try tinyvm on an emulated host, run: tinyvm-lab -- tinyvm ..."

int kvm_open(struct error *err)
{
	int fd = open("/dev/kvm", O_RDWR | O_CLOEXEC), cause = errno;
	struct stat info;

	if (fd >= 0)
		return fd;
	if (cause == EACCES && stat("/dev/kvm", &info) == 0 && info.st_gid &&
	    info.st_mode & S_IWGRP)
		return error_set(
			err, ENODEV,
			"you may not open /dev/kvm; run `sudo usermod -aG $(stat -c %%G /dev/kvm) $USER` and log in again, or " TRY_THE_LAB);
	if (cause == EACCES || cause == EPERM)
		return error_set(
			err, ENODEV,
			"you may not open /dev/kvm; run `sudo setfacl -m u:$USER:rw /dev/kvm`, or " TRY_THE_LAB);
	if (cause == ENOENT || cause == ENODEV || cause == ENXIO)
		return error_set(
			err, ENODEV,
			"this machine has no /dev/kvm; turn on virtualization and run `sudo modprobe kvm_intel` or kvm_amd, or " TRY_THE_LAB);
	return error_set(err, cause, "cannot open /dev/kvm: %s", strerror(cause));
}
