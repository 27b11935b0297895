/*
 * What a device is, and all that it gets from the machine: guest memory, an interrupt line and the
 * event loop.
 *
 * Threads: the loop's lock guards all device state. The loop holds it while it runs callbacks, and
 * a vCPU holds it for one register access.
 */
#pragma once

#include "common/buf.h"
#include "common/loop.h"

struct guest_region {
	uint64_t address, size_bytes;
	uint8_t *host;
};

struct guest_memory {
	struct guest_region regions[2]; /* an unused one has size 0 */
};

/* The only way from a guest address to a host pointer. NULL unless all of the range is RAM. */
void *guest_range(const struct guest_memory *memory, uint64_t address, uint64_t size_bytes);

/* Shared by all devices, and outlives them. */
struct device_host {
	struct guest_memory memory;
	struct loop *loop;
	void (*warn)(void *context, const char *text);
	void *context;
	/* One edge on a device's line. */
	void (*interrupt)(void *context, uint32_t line);
	/* Optional. Each byte that the guest sends through the serial port. */
	void (*printed)(void *context, uint8_t byte);
	struct meter *meter; /* may be NULL */
};

struct device;

struct device_ops {
	/* Offset, size and value come from the guest unchecked. Sizes are 1 to 8. */
	uint64_t (*read)(struct device *device, uint64_t offset, size_t size_bytes);
	void (*write)(struct device *device, uint64_t offset, size_t size_bytes, uint64_t value);
	/* With the vCPUs stopped: finishes host I/O, then leaves guest memory alone until resume.
	 */
	void (*quiesce)(struct device *device);
	void (*resume)(struct device *device);
	/* Of a quiesced device. */
	void (*save)(struct device *device, struct buf *state);
	/* All of one save, into a new device of the same configuration, which is then quiesced. */
	int (*restore)(struct device *device, struct reader *state, struct error *err);
	void (*destroy)(struct device *device);
};

struct device {
	const struct device_ops *ops;
	const struct device_host *host;
	uint32_t line; /* set by the machine, and meaningful only to it */
	bool warned;
};

void device_interrupt(struct device *device);
/* Tells the user, once in a device's life, so that a guest cannot fill a log. */
void device_warn(struct device *device, const char *format, ...) PRINTF_LIKE(2);
