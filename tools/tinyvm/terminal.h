/* Our own terminal, signals and standard streams, while they are lent to a guest. */
#pragma once

#include <poll.h>
#include <sys/ioctl.h>

#include "common/buf.h"

/* From now on signals arrive only in terminal_poll and terminal_write, and are noted. */
void terminal_catch_signals(void);
/* From now on they end us again, which stops a VM that we own. */
void terminal_release_signals(void);
/* The next that was noted, or 0. SIGALRM only interrupts, and is never returned. */
int terminal_next_signal(void);
/* Waits until a descriptor is ready, a signal comes, or a now_ns() deadline (0: none) passes. */
void terminal_poll(struct pollfd *fds, size_t count, uint64_t deadline_ns);
/* One write(2), which a signal or the deadline cuts short. Changes no flag of the descriptor. */
ssize_t terminal_write(int fd, const void *data, size_t size_bytes, uint64_t deadline_ns);

bool terminal_window(struct winsize *window);
/* Makes stdin raw if it is a terminal, and says whether it was. */
bool terminal_enter_raw(void);
/* Call with all that goes to a guest's terminal on stdout, so that its modes can be undone. */
void terminal_note_output(const void *data, size_t size_bytes);
void terminal_restore(void);

/* Looks for the detach keys in typed input. */
struct key_watch {
	uint64_t keys; /* a byte each, the first one lowest */
	size_t matched;
	struct buf held;
	uint64_t release_ns; /* when held keys are passed on after all; 0 if there are none */
};

/* Appends to `out` what is not part of the keys. True once they have all been typed. */
bool key_watch_scan(struct key_watch *watch, const uint8_t *typed, size_t size_bytes,
		    struct buf *out);
void key_watch_release(struct key_watch *watch, struct buf *out);
