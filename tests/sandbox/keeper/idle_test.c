/* What the keeper orders when a guest says that it is idle. */
#include <sys/socket.h>

#include "sandbox/keeper/keeper.h"
#include "tests/support/check.h"

static unsigned count_sleep_orders(int monitors_end)
{
	struct monitor_message message;
	unsigned count = 0;

	while (read(monitors_end, &message, sizeof(message)) == sizeof(message))
		count += message.type == MONITOR_SLEEP;
	return count;
}

TEST(a_guest_is_put_to_sleep_once_for_each_time_that_it_is_asked)
{
	struct launch launch = {0};
	int monitors_end;

	socket_pair(SOCK_SEQPACKET, &monitor.fd, &monitors_end);
	keeper.claim.dir_fd = AT_FDCWD;
	keeper.state = STATE_RUNNING;
	keeper.spec.idle_pause_ms = 1000;
	assert_ok(idle_attach(&launch, &check_err));
	idle_confirmed(0);
	assert_int_equal(count_sleep_orders(monitors_end), 0);
	for (int round = 0; round < 2; round++) {
		idle_suspected();
		for (int i = 0; i < 10; i++)
			idle_confirmed(0);
		assert_int_equal(count_sleep_orders(monitors_end), 1);
	}
}

int main(void)
{
	return check_run(NULL, NULL);
}
