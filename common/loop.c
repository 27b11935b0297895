/* An event loop over epoll, with one-shot timers. */
#include "common/loop.h"

#include <limits.h>
#include <string.h>

#define EVENTS_PER_WAIT 64

struct loop_watch {
	loop_fd_fn *ready; /* NULL if the descriptor is not watched */
	void *context;
	uint32_t events;
	uint32_t generation; /* tells this descriptor from earlier ones with its number */
};

int loop_init(struct loop *loop, struct error *err)
{
	*loop = (struct loop){.epoll_fd = epoll_create1(EPOLL_CLOEXEC)};
	return loop->epoll_fd < 0 ? error_sys(err, "cannot create an event loop") : 0;
}

void loop_destroy(struct loop *loop)
{
	close_fd(&loop->epoll_fd);
	free(loop->watches);
	loop->watches = NULL;
	loop->watch_count = 0;
}

static struct loop_watch *find_watch(struct loop *loop, int fd)
{
	if (fd < 0 || (size_t)fd >= loop->watch_count || !loop->watches[fd].ready)
		return NULL;
	return &loop->watches[fd];
}

static int make_room(struct loop *loop, size_t fd)
{
	if (fd < loop->watch_count)
		return 0;
	size_t count = 2 * fd + 32;
	struct loop_watch *watches = realloc(loop->watches, count * sizeof(*watches));

	if (!watches)
		return -1;
	memset(watches + loop->watch_count, 0, (count - loop->watch_count) * sizeof(*watches));
	loop->watches = watches;
	loop->watch_count = count;
	return 0;
}

int loop_watch(struct loop *loop, int fd, uint32_t events, loop_fd_fn *ready, void *context)
{
	if (fd < 0) {
		errno = EBADF;
		return -1;
	}
	if (make_room(loop, (size_t)fd) < 0)
		return -1;
	const struct loop_watch *old = find_watch(loop, fd);
	uint32_t generation = loop->watches[fd].generation + !old;
	struct epoll_event event = {events, {.u64 = (uint64_t)generation << 32 | (uint32_t)fd}};

	if ((!old || old->events != events) &&
	    epoll_ctl(loop->epoll_fd, old ? EPOLL_CTL_MOD : EPOLL_CTL_ADD, fd, &event) < 0)
		return -1;
	loop->watches[fd] = (struct loop_watch){ready, context, events, generation};
	return 0;
}

void loop_unwatch(struct loop *loop, int fd)
{
	struct loop_watch *watch = find_watch(loop, fd);

	if (!watch)
		return;
	epoll_ctl(loop->epoll_fd, EPOLL_CTL_DEL, fd, NULL);
	watch->ready = NULL;
}

void loop_close(struct loop *loop, int *fd)
{
	loop_unwatch(loop, *fd);
	close_fd(fd);
}

void loop_timer_stop(struct loop *loop, struct loop_timer *timer)
{
	for (struct loop_timer **link = &loop->timers; timer->deadline_ns && *link;
	     link = &(*link)->next) {
		if (*link == timer) {
			*link = timer->next;
			break;
		}
	}
	timer->deadline_ns = 0;
}

void loop_timer_start(struct loop *loop, struct loop_timer *timer, uint64_t delay_ns)
{
	struct loop_timer **link = &loop->timers;

	loop_timer_stop(loop, timer);
	timer->deadline_ns = now_ns() + MIN(delay_ns, (uint64_t)INT64_MAX);
	while (*link && (*link)->deadline_ns <= timer->deadline_ns)
		link = &(*link)->next;
	timer->next = *link;
	*link = timer;
}

static int wait_limit_ms(const struct loop *loop, int timeout_ms)
{
	if (!loop->timers)
		return timeout_ms;
	uint64_t now = now_ns();
	uint64_t left_ns = MAX(loop->timers->deadline_ns, now) - now;
	int left_ms = (int)MIN((left_ns + NS_PER_MS - 1) / NS_PER_MS, (uint64_t)INT_MAX);

	return timeout_ms < 0 ? left_ms : MIN(left_ms, timeout_ms);
}

void loop_run_once(struct loop *loop, int timeout_ms)
{
	struct epoll_event events[EVENTS_PER_WAIT];
	int limit_ms = wait_limit_ms(loop, timeout_ms);

	if (loop->lock)
		pthread_mutex_unlock(loop->lock);
	int count = epoll_wait(loop->epoll_fd, events, EVENTS_PER_WAIT, limit_ms);

	if (loop->lock)
		pthread_mutex_lock(loop->lock);
	for (int i = 0; i < count; i++) {
		const struct loop_watch *watch =
			find_watch(loop, (int)(uint32_t)events[i].data.u64);

		if (watch && watch->generation == events[i].data.u64 >> 32)
			watch->ready(watch->context, events[i].events);
	}
	uint64_t now = loop->timers ? now_ns() : 0;

	while (loop->timers && loop->timers->deadline_ns <= now) {
		struct loop_timer *timer = loop->timers;

		loop_timer_stop(loop, timer);
		timer->expired(timer->context);
	}
}
