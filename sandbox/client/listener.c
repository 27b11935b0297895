/* Listens for changes of any sandbox's state. A keeper that is killed says nothing, so it also
 * looks. */
#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <sys/timerfd.h>

#include "common/io.h"
#include "sandbox/client/handle.h"
#include "sandbox/state/announce.h"

/* Room for some 20,000 changes, if the host allows that much. */
#define FIFO_BYTES (1 << 20)

struct tinyvm_listener {
	struct store home;
	int dir_fd, fifo_fd, timer_fd, epoll_fd;
	char fifo_name[24];
	struct buf lines;
	struct record live; /* a key for each sandbox that has processes, as far as we have told */
	char name[NAME_MAX_BYTES + 1], state[16];
	tinyvm_state_change change;
};

void tinyvm_listener_close(tinyvm_listener *listener)
{
	if (!listener)
		return;
	if (listener->fifo_fd >= 0)
		unlinkat(listener->dir_fd, listener->fifo_name + 1, 0);
	close_fd(&listener->fifo_fd);
	close_fd(&listener->dir_fd);
	close_fd(&listener->timer_fd);
	close_fd(&listener->epoll_fd);
	buf_free(&listener->lines);
	record_clear(&listener->live);
	free(listener);
}

/* It is opened for writing too, so that it never reads as ended. Sets errno. */
static int open_fifo(tinyvm_listener *listener)
{
	char *name = listener->fifo_name;
	uint64_t random = 0;

	if (getrandom(&random, sizeof(random), 0) < 0)
		return -1;
	snprintf(name, sizeof(listener->fifo_name), ".%016" PRIx64, random);
	if (mkfifoat(listener->dir_fd, name, 0600) < 0)
		return -1;
	listener->fifo_fd = openat(listener->dir_fd, name, O_RDWR | O_NONBLOCK | O_CLOEXEC);
	if (listener->fifo_fd < 0)
		return -1;
	fcntl(listener->fifo_fd, F_SETPIPE_SZ, FIFO_BYTES);
	return renameat(listener->dir_fd, name, listener->dir_fd, name + 1);
}

static int open_waits(tinyvm_listener *listener)
{
	static const struct itimerspec each_second = {{.tv_sec = 1}, {.tv_sec = 1}};
	struct epoll_event readable = {.events = EPOLLIN};

	if ((listener->timer_fd = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK)) <
		    0 ||
	    (listener->epoll_fd = epoll_create1(EPOLL_CLOEXEC)) < 0 ||
	    timerfd_settime(listener->timer_fd, 0, &each_second, NULL) < 0 ||
	    epoll_ctl(listener->epoll_fd, EPOLL_CTL_ADD, listener->timer_fd, &readable) < 0)
		return -1;
	return epoll_ctl(listener->epoll_fd, EPOLL_CTL_ADD, listener->fifo_fd, &readable);
}

static int set_up(tinyvm_listener *listener, const tinyvm_context *context, struct error *err)
{
	AUTO_RECORD struct record names = {0};
	struct record_entry entry;

	if (context_home(context, listener->home.home, err) < 0 ||
	    (listener->dir_fd = store_open_area(&listener->home, STORE_LISTENERS, err)) < 0)
		return -1;
	if (open_fifo(listener) < 0 || open_waits(listener) < 0)
		return error_sys(err, "cannot listen in %s", listener->home.home);
	if (store_list(&listener->home, &names, err) < 0)
		return -1;
	for (struct reader all = record_reader(&names); record_next(&all, &entry);) {
		struct store store = store_sibling(&listener->home, entry.value, false);

		if (store_holder(&store) == HELD_BY_KEEPER)
			record_add(&listener->live, RECORD_TEXT, entry.value, "");
	}
	return 0;
}

tinyvm_listener *tinyvm_listen(const tinyvm_context *context, struct error *err)
{
	tinyvm_listener *listener = malloc(sizeof(*listener));

	if (!listener) {
		error_set(err, ENOMEM, "out of memory");
		return NULL;
	}
	*listener = (tinyvm_listener){.dir_fd = -1, .fifo_fd = -1, .timer_fd = -1, .epoll_fd = -1};
	if (set_up(listener, context, err) == 0)
		return listener;
	tinyvm_listener_close(listener);
	return NULL;
}

int tinyvm_listener_fd(const tinyvm_listener *listener)
{
	return listener->epoll_fd;
}

static bool take_line(tinyvm_listener *listener)
{
	static const char *const without_processes[] = {"stopped", "hibernated", "removed"};
	const uint8_t *start = buf_data(&listener->lines);
	const uint8_t *end = start ? memchr(start, '\n', buf_size(&listener->lines)) : NULL;
	char line[ANNOUNCE_LINE_BYTES], *rest = line;
	bool is_live = true;

	if (!end)
		return false;
	snprintf(line, sizeof(line), "%.*s", (int)(end - start), start);
	buf_consume(&listener->lines, (size_t)(end - start) + 1);
	snprintf(listener->name, sizeof(listener->name), "%s", strsep(&rest, " "));
	snprintf(listener->state, sizeof(listener->state), "%s", rest ? strsep(&rest, " ") : "");
	listener->change = (tinyvm_state_change){listener->name, listener->state,
						 strtoull(rest ? rest : "", NULL, 10)};
	for (size_t i = 0; i < ARRAY_SIZE(without_processes); i++)
		is_live &= strcmp(listener->state, without_processes[i]) != 0;
	record_remove(&listener->live, listener->name);
	if (is_live)
		record_add(&listener->live, RECORD_TEXT, listener->name, "");
	return true;
}

static bool read_fifo(tinyvm_listener *listener)
{
	return buf_read(&listener->lines, listener->fifo_fd, 64 * KIB) > 0;
}

/* A keeper announces its end before it gives up its lock, so one that has done neither was killed.
 */
static void look_for_deaths(tinyvm_listener *listener)
{
	AUTO_BUF struct buf deaths = {0};
	struct record_entry entry;

	for (struct reader all = record_reader(&listener->live); record_next(&all, &entry);) {
		struct store store = store_sibling(&listener->home, entry.key, false);

		if (!store_is_locked(&store))
			buf_printf(&deaths, "%s %s %" PRIu64 "\n", entry.key,
				   !store_has(&store, STORE_SETTINGS)  ? "removed"
				   : store_has(&store, STORE_MANIFEST) ? "hibernated"
								       : "stopped",
				   clock_ns(CLOCK_REALTIME));
	}
	if (!read_fifo(listener))
		buf_put(&listener->lines, buf_data(&deaths), buf_size(&deaths));
}

int tinyvm_listener_read(tinyvm_listener *listener, const tinyvm_state_change **change,
			 int timeout_ms, struct error *err)
{
	uint64_t deadline_ns = timeout_ms < 0 ? 0 : now_ns() + (uint64_t)timeout_ms * NS_PER_MS,
		 ticks;

	while (!take_line(listener)) {
		if (read_fifo(listener))
			continue;
		if (listener->lines.failed || listener->live.entries.failed)
			return error_set(err, ENOMEM, "out of memory");
		if (read(listener->timer_fd, &ticks, sizeof(ticks)) > 0)
			look_for_deaths(listener);
		else if (!timeout_ms || io_wait(listener->epoll_fd, POLLIN, deadline_ns) < 0)
			return !timeout_ms || errno == ETIMEDOUT
				       ? 0
				       : error_sys(err, "cannot wait for changes");
	}
	*change = &listener->change;
	return 1;
}
