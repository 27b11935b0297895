/* What all devices share: address translation, the interrupt line and warnings. */
#include "devices/device.h"

#include <stdarg.h>
#include <stdio.h>
#include <sys/eventfd.h>

void *guest_range(const struct guest_memory *memory, uint64_t address, uint64_t size_bytes)
{
	for (size_t i = 0; i < ARRAY_SIZE(memory->regions); i++) {
		const struct guest_region *region = &memory->regions[i];
		uint64_t offset = address - region->address;

		if (address >= region->address && offset < region->size_bytes &&
		    size_bytes <= region->size_bytes - offset)
			return region->host + offset;
	}
	return NULL;
}

int device_init(struct device *device, const struct device_ops *ops, const struct device_host *host,
		struct error *err)
{
	*device = (struct device){ops, host, .irq_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)};
	return device->irq_fd < 0 ? error_sys(err, "cannot create an interrupt line") : 0;
}

void device_interrupt(struct device *device)
{
	eventfd_write(device->irq_fd, 1);
}

void device_warn(struct device *device, const char *format, ...)
{
	char text[256];
	va_list args;

	if (device->warned)
		return;
	device->warned = true;
	va_start(args, format);
	vsnprintf(text, sizeof(text), format, args);
	va_end(args);
	device->host->warn(device->host->context, text);
}
