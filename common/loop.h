/* An event loop over epoll, with one-shot timers. Callbacks must tolerate a spurious call. */
#pragma once

#include <pthread.h>
#include <sys/epoll.h>

#include "common/error.h"

typedef void loop_fd_fn(void *context, uint32_t events);

/* Embed one in its owner and fill in the first two fields. */
struct loop_timer {
	void (*expired)(void *context);
	void *context;
	uint64_t deadline_ns; /* 0 while it is not set */
	struct loop_timer *next;
};

struct loop {
	int epoll_fd;
	struct loop_watch *watches; /* by descriptor, so a stale event finds nothing to call */
	size_t watch_count;
	struct loop_timer *timers; /* soonest first */
	/*
	 * Optional. The caller of loop_run_once holds it, and the loop lets go only while it
	 * waits. Other threads may then change watches, but not timers, while they hold it.
	 */
	pthread_mutex_t *lock;
};

int loop_init(struct loop *loop, struct error *err);
void loop_destroy(struct loop *loop);

/* Adds a watch, or changes the one that fd has. Returns -1 with errno set if it cannot. */
int loop_watch(struct loop *loop, int fd, uint32_t events, loop_fd_fn *ready, void *context);
void loop_unwatch(struct loop *loop, int fd);
/* Unwatches *fd, closes it and sets it to -1. Does nothing to -1. */
void loop_close(struct loop *loop, int *fd);

/* Sets or moves a timer. */
void loop_timer_start(struct loop *loop, struct loop_timer *timer, uint64_t delay_ns);
void loop_timer_stop(struct loop *loop, struct loop_timer *timer);

/* Waits for events or a timer, at most timeout_ms (-1: no limit), and runs their callbacks. */
void loop_run_once(struct loop *loop, int timeout_ms);
