/* What tinyvm-net's seccomp filter leaves it under an allow-list. */
#include "services/net/allow_list_filter.h"

#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "tests/services/net/fake_guest.h"

/* Returns the call's errno, or the status of a violation. */
static int confined_call(long number, long first, long second)
{
	pid_t child = fork();
	int status;

	if (!child) {
		struct confinement confinement = {.name = "test", .filter = allow_list_filter};
		struct error err;

		close(STDERR_FILENO);
		if (confine(&confinement, &err) == 0)
			status = syscall(number, first, second, 0L, 0L) < 0 ? errno : 0;
		else
			status = ENOTSUP;
		syscall(SYS_exit_group, (long)status);
	}
	assert_int_equal(waitpid(child, &status, 0), child);
	return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}

static void no_socket_can_be_made_or_connected(void **state)
{
	static const int families[] = {AF_INET, AF_INET6, AF_UNIX, AF_NETLINK, AF_PACKET};

	(void)state;
	for (size_t i = 0; i < ARRAY_SIZE(families); i++) {
		assert_int_equal(confined_call(SYS_socket, families[i], SOCK_STREAM), EACCES);
		assert_int_equal(confined_call(SYS_socket, families[i], SOCK_DGRAM), EACCES);
	}
	assert_int_equal(confined_call(SYS_connect, -1, 0), CONFINE_VIOLATION_STATUS);
	assert_int_equal(confined_call(SYS_socketpair, AF_UNIX, SOCK_DGRAM),
			 CONFINE_VIOLATION_STATUS);
}

int main(void)
{
	const struct CMUnitTest tests[] = {cmocka_unit_test(no_socket_can_be_made_or_connected)};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
