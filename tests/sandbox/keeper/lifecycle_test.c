/* Orders that cross, through the keeper's own control socket. The test plays monitor and guest. */
#include <poll.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include "common/io.h"
#include "sandbox/keeper/keeper.h"
#include "tests/support/check.h"

#define DIRECTORY "sandboxes/box"

static int monitors_end, guests_end, owners_end;

static void settle(void)
{
	while (poll(&(struct pollfd){keeper.loop.epoll_fd, POLLIN, 0}, 1, 0) > 0)
		loop_run_once(&keeper.loop, 0);
}

static void set_up_keeper(void)
{
	int link_fd, owner_fd;

	keeper.store = (struct store){.name = "box"};
	snprintf(keeper.store.home, sizeof(keeper.store.home), "%s", scratch_path("."));
	assert_ok(store_claim(&keeper.store, true, &keeper.claim, &check_err));
	assert_ok(tinyvm_config_set(&keeper.config, "mem", "64M", &check_err));
	assert_ok(spec_parse(&keeper.spec, &keeper.config, &check_err));
	keeper.start = START_NEW;
	keeper.persistent = keeper.needs_sync = true;
	keeper.lifetime = UNTIL_OWNER_LEAVES;
	socket_pair(SOCK_SEQPACKET, &monitor.fd, &monitors_end);
	socket_pair(SOCK_STREAM, &link_fd, &guests_end);
	socket_pair(SOCK_STREAM, &owner_fd, &owners_end);
	loop_watch(&keeper.loop, monitor.fd, EPOLLIN, monitor_take_report, NULL);
	link_attach(link_fd, &(struct buf){0}, guest_take_report);
	lifecycle_init(owner_fd);
	assert_ok(control_listen(&check_err));
}

static void tear_down_keeper(void)
{
	machine_raise(EVENT_HALTED);
	machine_halt("killed", NULL);
	save_abandon();
	control_close();
	close_fd(&owners_end);
	settle();
	link_hang_up();
	loop_close(&keeper.loop, &monitor.fd);
	close_fd(&monitors_end);
	close_fd(&guests_end);
	store_release(&keeper.claim);
}

static int ask(const char *line)
{
	int fd = store_socket(keeper.claim.dir_fd, STORE_SOCKET, false, SOCK_NONBLOCK);

	assert_int_equal(io_send_all(fd, line, strlen(line)), 0);
	settle();
	return fd;
}

/* What the client has been told so far. */
static const char *answer_on(int fd)
{
	static char line[ERROR_LINE_BYTES];
	ssize_t got = read(fd, line, sizeof(line) - 1);

	line[MAX(got, 0)] = '\0';
	return line;
}

static void assert_answer(const char *line, const char *expected)
{
	AUTO_CLOSE int fd = ask(line);

	assert_string_equal(answer_on(fd), expected);
}

static void report(enum monitor_type type, uint64_t value)
{
	struct monitor_message message = {type, .value = value};

	assert_int_equal(write(monitors_end, &message, sizeof(message)), sizeof(message));
	settle();
}

/* The orders that the monitor has been sent since the last call, a letter for each. */
static const char *orders(void)
{
	static const char letters[] = {
		[MONITOR_CONNECT] = 'c',     [MONITOR_PAUSE] = 'p', [MONITOR_RESUME] = 'r',
		[MONITOR_STOP] = 'x',	     [MONITOR_SAVE] = 's',  [MONITOR_GO_ON] = 'g',
		[MONITOR_ALLOW_WRITES] = 'w'};
	static char heard[32];
	struct monitor_message message;
	size_t count = 0;

	while (read(monitors_end, &message, sizeof(message)) == sizeof(message))
		heard[count++] = letters[message.type];
	heard[count] = '\0';
	return heard;
}

static void say_as_guest(uint16_t type)
{
	AUTO_BUF struct buf frame = {0};

	frame_put(&frame, type, (uint64_t[2]){0}, 2 * sizeof(uint64_t));
	assert_int_equal(buf_send(&frame, guests_end), 0);
	settle();
}

/* The grace of the order to shut down, or -1 if the guest has had none. */
static int grace_given(void)
{
	AUTO_BUF struct buf in = {0};
	struct frame frame;

	buf_read(&in, guests_end, MIB);
	while (frame_next(&in, MIB, &frame, &check_err) > 0) {
		if (frame.type == LINK_SHUT_DOWN)
			return (int)reader_u32(&frame.payload);
	}
	return -1;
}

static void boot(void)
{
	machine_raise(EVENT_BOOT_BEGAN);
	say_as_guest(LINK_READY);
	assert_int_equal(keeper.state, STATE_RUNNING);
}

static void begin_resume(void)
{
	file_put(DIRECTORY "/" STORE_MANIFEST, "");
	keeper.start = START_RESUME;
	machine_raise(EVENT_RESUME_BEGAN);
}

static void await_state(enum state state)
{
	while (keeper.state != state)
		loop_run_once(&keeper.loop, -1);
}

TEST(a_connection_waits_for_the_boot_and_is_refused_in_a_pause)
{
	machine_raise(EVENT_BOOT_BEGAN);
	AUTO_CLOSE int early = ask("CONNECT 1\n");

	assert_answer("STATUS\n", "OK booting\n");
	assert_string_equal(orders(), "");
	say_as_guest(LINK_READY);
	assert_string_equal(orders(), "c");
	close(ask("PAUSE\n"));
	assert_answer("CONNECT 1\n", "ERR the sandbox is paused\n");
}

TEST(a_pause_and_a_resume_that_cross_are_each_told_of_their_own)
{
	boot();
	AUTO_CLOSE int pauser = ask("PAUSE\n"), resumer = ask("RESUME\n");

	assert_string_equal(orders(), "p");
	assert_string_equal(answer_on(pauser), "");
	report(MONITOR_PAUSED, 0);
	assert_string_equal(answer_on(pauser), "OK paused\n");
	assert_string_equal(orders(), "r");
	assert_string_equal(answer_on(resumer), "");
	report(MONITOR_RESUMED, 0);
	assert_string_equal(answer_on(resumer), "OK running\n");
}

TEST(a_stop_lets_a_paused_guest_run_so_that_it_can_clean_its_disk)
{
	boot();
	AUTO_CLOSE int pauser = ask("PAUSE\n");

	assert_answer("STOP 1234\n", "OK stopping\n");
	assert_string_equal(answer_on(pauser), "ERR the sandbox is stopping\n");
	assert_string_equal(orders(), "pr");
	assert_int_equal(grace_given(), 1234);
	report(MONITOR_PAUSED, 0);
	assert_answer("STATUS\n", "OK stopping\n");
	say_as_guest(LINK_DOWN);
	assert_string_equal(orders(), "x");
	assert_string_equal(keeper.reason, "stopped");
}

TEST(a_guest_with_nothing_to_keep_is_halted_when_its_owner_leaves)
{
	keeper.persistent = keeper.needs_sync = false;
	boot();
	close_fd(&owners_end);
	settle();
	assert_string_equal(orders(), "x");
	assert_int_equal(grace_given(), -1);
}

TEST(a_hibernation_is_stored_outside_the_loop_and_then_halts_the_machine)
{
	boot();
	AUTO_CLOSE int saver = ask("HIBERNATE\n"), late = ask("CONNECT 1\n");

	assert_string_equal(orders(), "s");
	/* Called directly, so that the loop cannot have heard from the child yet. */
	save_written(0);
	assert_int_equal(keeper.state, STATE_SAVING);
	assert_string_equal(answer_on(saver), "");
	await_state(STATE_HALTING);
	assert_string_equal(answer_on(saver), "OK\n");
	assert_string_equal(answer_on(late), "ERR the sandbox is stopping\n");
	assert_string_equal(orders(), "x");
	assert_true(store_has(&keeper.store, STORE_MANIFEST));
}

TEST(a_stop_during_a_hibernation_wins_and_leaves_no_saved_memory)
{
	boot();
	AUTO_CLOSE int saver = ask("HIBERNATE\n");

	save_written(0);
	machine_stop(EVENT_STOP, 77);
	machine_stop(EVENT_ABANDON, 0);
	assert_int_equal(grace_given(), -1);
	await_state(STATE_SHUTTING_DOWN);
	assert_contains(answer_on(saver), "it is stopping");
	assert_string_equal(orders(), "sg");
	assert_int_equal(grace_given(), 77);
	assert_false(store_has(&keeper.store, STORE_MANIFEST) ||
		     store_has(&keeper.store, STORE_MEMORY));
}

TEST(a_kill_during_a_hibernation_leaves_no_saved_memory)
{
	boot();
	AUTO_CLOSE int saver = ask("HIBERNATE\n");

	save_written(0);
	machine_halt("killed", NULL);
	save_abandon();
	assert_contains(answer_on(saver), "it ended while it was being saved");
	assert_false(store_has(&keeper.store, STORE_MANIFEST) ||
		     store_has(&keeper.store, STORE_MEMORY));
}

TEST(a_failed_save_gives_its_code_and_leaves_a_paused_guest_paused)
{
	boot();
	close(ask("PAUSE\n"));
	report(MONITOR_PAUSED, 0);
	AUTO_CLOSE int saver = ask("HIBERNATE\n");

	report(MONITOR_SAVED, ENOSPC);
	error_decode(&check_err, answer_on(saver) + strlen("ERR "), 0);
	assert_int_equal(check_err.code, ENOSPC);
	assert_string_equal(orders(), "psg");
	assert_answer("STATUS\n", "OK paused\n");
}

TEST(a_stop_during_a_resume_waits_until_the_guest_can_clean_its_disk)
{
	begin_resume();
	assert_answer("STOP 5\n", "OK stopping\n");
	assert_string_equal(orders(), "");
	assert_true(store_has(&keeper.store, STORE_MANIFEST));
	say_as_guest(LINK_READY);
	assert_string_equal(orders(), "w");
	assert_int_equal(grace_given(), 5);
	assert_false(store_has(&keeper.store, STORE_MANIFEST));
}

TEST(a_resume_whose_owner_leaves_stays_hibernated)
{
	begin_resume();
	close_fd(&owners_end);
	settle();
	say_as_guest(LINK_READY);
	assert_string_equal(orders(), "x");
	assert_true(store_has(&keeper.store, STORE_MANIFEST));
}

TEST(a_resume_that_has_given_up_its_hibernation_outlasts_its_owner_until_it_can_shut_down)
{
	begin_resume();
	resume_commit();
	close_fd(&owners_end);
	settle();
	assert_string_equal(orders(), "w");
	say_as_guest(LINK_READY);
	assert_int_equal(grace_given(), AGENT_KILL_DELAY_MS);
}

TEST(reports_out_of_turn_change_nothing)
{
	boot();
	report(MONITOR_PAUSED, 0);
	report(MONITOR_SAVED, 0);
	report(MONITOR_RESTORED, 0);
	say_as_guest(LINK_READY);
	assert_string_equal(orders(), "");
	assert_answer("STATUS\n", "OK running\n");
}

int main(void)
{
	if (loop_init(&keeper.loop, &check_err) < 0)
		return EXIT_FAILURE;
	return check_run(set_up_keeper, tear_down_keeper);
}
