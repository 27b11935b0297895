/*
 * A guest that does whatever an input says to one device, on a plain buffer: sound requests,
 * damaged ones, stray register accesses, pauses and restores.
 */
#pragma once

#include "devices/virtio.h"
#include "tests/fuzz/fuzz.h"

/* A device, and the host's side of it. */
struct subject {
	struct device *(*create)(uint8_t variant);
	/* Optional. Appends the sound start of a request. */
	void (*header)(struct reader *input, struct buf *header);
	void (*act_as_host)(struct reader *input);
	/* After the device is destroyed. */
	void (*close)(void);
	bool is_virtio;
};

enum machine_step {
	STEP_START,
	STEP_REQUEST,
	STEP_ROOM,
	STEP_HOST,
	STEP_TURN,
	STEP_WRITE_REGISTER,
	STEP_READ_REGISTER,
	STEP_SCRIBBLE,
	STEP_PAUSE,
	STEP_RESTORE,
	STEP_COUNT
};

extern struct device_host machine;
extern struct device *machine_device;

void machine_set_up(void);
void machine_run(const struct subject *subject, struct reader *input);
