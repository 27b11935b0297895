/* embed_restarts [KEY VALUE]...: lets go of a detached sandbox while it boots, and then restarts
 * it. */
#include <sys/epoll.h>

#include "embed.h"

static void check_taken_port(tinyvm *vm)
{
	tinyvm_record *published = tinyvm_publish(vm, "0:80", &err);
	char ports[32];

	MUST(published);
	snprintf(ports, sizeof(ports), "%s:81",
		 strrchr(tinyvm_record_get(published, "url", 0), ':') + 1);
	MUST(!tinyvm_publish(vm, ports, &err) && err.code == EADDRINUSE);
	MUST(tinyvm_allow(vm, "example.test", &err) < 0 && err.code == EINVAL);
}

int main(int argc, const char **argv)
{
	tinyvm_config *config = configure(argv + (argc > 0));
	struct epoll_event event = {.events = EPOLLIN};
	int set_fd = epoll_create1(EPOLL_CLOEXEC);

	MUST(tinyvm_config_set(config, "name", "box", &err) == 0);
	MUST(tinyvm_config_set(config, "detach", "true", &err) == 0);
	tinyvm *vm = tinyvm_create(config, TINYVM_NO_WAIT, &err);

	MUST(vm);
	tinyvm_close(vm);
	MUST((vm = tinyvm_open("box", &err)));
	expect_end(start_script(vm, "echo alive"), "alive\n", 0);
	check_taken_port(vm);

	MUST(epoll_ctl(set_fd, EPOLL_CTL_ADD, tinyvm_fd(vm, &err), &event) == 0);
	MUST(tinyvm_kill(vm, &err) == 0 && tinyvm_start(vm, NULL, TINYVM_NO_WAIT, &err) == 0);
	while (tinyvm_wait(vm, TINYVM_READY, 0, &err) == 0)
		MUST(epoll_wait(set_fd, &event, 1, -1) == 1);
	MUST(tinyvm_wait(vm, TINYVM_READY, 0, &err) == 1 && tinyvm_kill(vm, &err) == 0);
	return 0;
}
