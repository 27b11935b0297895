/* Runs a command that, when it asks, is told that Landlock has ABI 1, as in Linux 5.13 to 5.18. */
#include <linux/landlock.h>
#include <poll.h>
#include <seccomp.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

int main(int argc, char **argv)
{
	scmp_filter_ctx filter = seccomp_init(SCMP_ACT_ALLOW);
	struct seccomp_notif *call;
	struct seccomp_notif_resp *answer;
	int status;

	if (argc < 2 ||
	    seccomp_rule_add(filter, SCMP_ACT_NOTIFY, SYS_landlock_create_ruleset, 1,
			     SCMP_A2(SCMP_CMP_EQ, LANDLOCK_CREATE_RULESET_VERSION)) < 0 ||
	    seccomp_load(filter) < 0)
		return 2;
	pid_t child = fork();

	if (!child) {
		execv(argv[1], argv + 1);
		_exit(2);
	}
	struct pollfd calls = {seccomp_notify_fd(filter), POLLIN, 0};

	while (!waitpid(child, &status, WNOHANG)) {
		if (poll(&calls, 1, 50) <= 0 || seccomp_notify_alloc(&call, &answer) < 0)
			continue;
		if (seccomp_notify_receive(calls.fd, call) == 0) {
			*answer = (struct seccomp_notif_resp){.id = call->id, .val = 1};
			seccomp_notify_respond(calls.fd, answer);
		}
		seccomp_notify_free(call, answer);
	}
	return WIFEXITED(status) ? WEXITSTATUS(status) : 2;
}
