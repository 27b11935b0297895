/* The event loop, with callbacks that change it while it runs. */
#include <sys/socket.h>

#include "common/loop.h"
#include "tests/support/check.h"

static struct loop loop;
static struct loop_timer timers[3];
static int watched[2], peers[2];
static char trace[16];

static void note(void *context)
{
	trace[strlen(trace)] = *(char *)context;
}

static void note_event(void *context, uint32_t events)
{
	(void)events;
	note(context);
}

static void setup(void)
{
	assert_ok(loop_init(&loop, &check_err));
	memset(trace, 0, sizeof(trace));
	for (size_t i = 0; i < ARRAY_SIZE(watched); i++)
		socket_pair(SOCK_STREAM, &watched[i], &peers[i]);
	for (size_t i = 0; i < ARRAY_SIZE(timers); i++)
		timers[i] = (struct loop_timer){.expired = note, .context = &"abc"[i]};
}

static void teardown(void)
{
	for (size_t i = 0; i < ARRAY_SIZE(watched); i++) {
		loop_close(&loop, &watched[i]);
		close_fd(&peers[i]);
	}
	loop_destroy(&loop);
}

/* Both descriptors hang up, so that one wait returns both, the first one first. */
static void run_both(loop_fd_fn *first)
{
	loop_watch(&loop, watched[0], EPOLLIN, first, NULL);
	loop_watch(&loop, watched[1], EPOLLIN, note_event, "o");
	close_fd(&peers[0]);
	close_fd(&peers[1]);
	loop_run_once(&loop, 0);
}

static void close_second(void *context, uint32_t events)
{
	(void)context;
	(void)events;
	loop_close(&loop, &watched[1]);
}

static void replace_second(void *context, uint32_t events)
{
	int number = watched[1], fd;

	socket_pair(SOCK_STREAM, &fd, &peers[1]);
	close_second(context, events);
	watched[1] = dup2(fd, number);
	close(fd);
	loop_watch(&loop, watched[1], EPOLLIN, note_event, "n");
}

static void change_second(void *context, uint32_t events)
{
	(void)context;
	(void)events;
	loop_watch(&loop, watched[1], EPOLLIN | EPOLLOUT, note_event, "c");
}

TEST(a_descriptor_closed_by_an_earlier_callback_is_not_called)
{
	run_both(close_second);
	assert_string_equal(trace, "");
}

TEST(a_new_descriptor_does_not_inherit_the_hang_up_of_the_last_with_its_number)
{
	run_both(replace_second);
	assert_string_equal(trace, "");
}

TEST(a_changed_watch_keeps_its_event)
{
	run_both(change_second);
	assert_string_equal(trace, "c");
}

TEST(timers_fire_once_in_order_and_can_be_moved_or_stopped)
{
	loop_timer_start(&loop, &timers[0], 0);
	loop_timer_start(&loop, &timers[1], NS_PER_MS);
	loop_timer_start(&loop, &timers[2], 0);
	loop_timer_start(&loop, &timers[0], 2 * NS_PER_MS);
	loop_timer_stop(&loop, &timers[2]);
	while (loop.timers)
		loop_run_once(&loop, -1);
	assert_string_equal(trace, "ba");
}

TEST(a_delay_too_long_for_the_clock_never_ends)
{
	loop_timer_start(&loop, &timers[0], UINT64_MAX);
	loop_run_once(&loop, 0);
	assert_string_equal(trace, "");
}

int main(void)
{
	return check_run(setup, teardown);
}
