/* What the keeper keeps of a guest that floods its console, or causes warnings without end. */
#include <sys/socket.h>
#include <sys/stat.h>

#include "sandbox/keeper/keeper.h"
#include "tests/support/check.h"

static int watcher_fd;

static unsigned count_warnings(const char *part)
{
	AUTO_BUF struct buf in = {0};
	struct frame frame;
	unsigned count = 0;

	while (buf_read(&in, watcher_fd, MIB) > 0)
		;
	for (; frame_next(&in, MIB, &frame, &check_err) > 0; count++)
		assert_true(
			memmem(frame.payload.data, frame.payload.size_bytes, part, strlen(part)));
	return count;
}

static void print_in_guest(int fd, const char *bytes, size_t size_bytes)
{
	AUTO_BUF struct buf out = {0};

	for (buf_put(&out, bytes, size_bytes); buf_size(&out); loop_run_once(&keeper.loop, 0))
		assert_true(buf_send(&out, fd) >= 0);
}

TEST(a_flooded_console_fills_a_capped_file_and_a_later_panic_is_still_quoted)
{
	static const char panic[] = "\nKernel panic - not syncing: the end\n";
	static char flood[MIB];
	struct launch launch = {0};
	struct stat file;

	assert_ok(tinyvm_config_set(&keeper.config, "console", "log", &check_err));
	assert_ok(spec_parse(&keeper.spec, &keeper.config, &check_err));
	assert_ok(console_attach(&launch, &check_err));
	memset(flood, 'x', sizeof(flood));
	for (int i = 0; i < 20; i++)
		print_in_guest(launch.fds[0], flood, sizeof(flood));
	print_in_guest(launch.fds[0], panic, strlen(panic));
	assert_string_equal(console_finish().panic, "the end");
	assert_in_range(buf_size(&keeper.facts.entries), 1, 9 * KIB);
	assert_int_equal(stat("log", &file), 0);
	assert_int_equal(file.st_size, 16 * MIB);
	assert_int_equal(count_warnings("16 MiB"), 1);
}

TEST(warnings_stop_after_a_few)
{
	for (int i = 0; i < 1000; i++)
		events_warn(&(struct error){EIO, .text = "again"});
	assert_in_range(count_warnings("again"), 1, 32);
}

int main(void)
{
	int keepers_end;

	if (loop_init(&keeper.loop, &check_err) < 0)
		return EXIT_FAILURE;
	socket_pair(SOCK_STREAM, &keepers_end, &watcher_fd);
	events_add_watcher(keepers_end, &(struct buf){0}, NULL);
	return check_run(NULL, NULL);
}
