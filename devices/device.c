/* What all devices share: address translation, the interrupt line and warnings. */
#include "devices/device.h"

#include <stdarg.h>
#include <stdio.h>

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

void device_interrupt(struct device *device)
{
	device->host->interrupt(device->host->context, device->line);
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
