/* Confines child processes for real, and checks what they can still do. */
#include <fcntl.h>
#include <linux/capability.h>
#include <netinet/in.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <cmocka.h>

#include "tests/common/confine_syscalls.h"

#define FD_LIMIT 50

static char folder[] = "/tmp/confine_test.XXXXXX";
static char report[256];
static pid_t test_pid;
static struct sockaddr_in listener_address;

/* Returns the child's exit status, which is 0 if `action` held. Its stderr lands in `report`. */
static int run_confined(bool (*action)(void))
{
	int errors[2], status;

	assert_int_equal(pipe(errors), 0);
	pid_t child = fork();

	if (!child) {
		const struct confine_path paths[] = {
			{.path = "readable"},
			{.path = "missing"},
			{.fd = open("writable", O_PATH), .writable = true},
		};
		struct confinement confinement = {
			.name = "child",
			.filter = &syscall_filter,
			.paths = paths,
			.path_count = ARRAY_SIZE(paths),
			.limits = &(struct confine_limit){RLIMIT_NOFILE, FD_LIMIT},
			.limit_count = 1,
		};
		struct error err;

		dup2(errors[1], STDERR_FILENO);
		_exit(confine(&confinement, &err) < 0 ? 2 : !action());
	}
	close(errors[1]);
	memset(report, 0, sizeof(report));
	assert_true(read(errors[0], report, sizeof(report) - 1) >= 0);
	close(errors[0]);
	assert_int_equal(waitpid(child, &status, 0), child);
	return WIFEXITED(status) ? WEXITSTATUS(status) : -WTERMSIG(status);
}

static void assert_stopped_at(bool (*action)(void), const char *call)
{
	char start[100];

	snprintf(start, sizeof(start), "child: stopped at a forbidden system call: %s (", call);
	assert_int_equal(run_confined(action), CONFINE_VIOLATION_STATUS);
	assert_memory_equal(report, start, strlen(start));
}

static bool start_program(void)
{
	return execl("/bin/true", "true", NULL) == 0;
}

static bool start_process(void)
{
	return syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0) >= 0;
}

static bool make_unix_socket(void)
{
	return socket(AF_UNIX, SOCK_STREAM, 0) >= 0;
}

static bool map_code(void)
{
	return mmap(NULL, 1, PROT_READ | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
}

static bool use_other_ioctl(void)
{
	return ioctl(STDERR_FILENO, FIOCLEX) == 0;
}

static bool signal_the_test(void)
{
	return tgkill(test_pid, test_pid, 0) == 0;
}

static void a_forbidden_call_ends_the_process_and_is_named(void **state)
{
	(void)state;
	assert_stopped_at(start_program, "execve");
	assert_stopped_at(start_process, "clone");
	assert_stopped_at(make_unix_socket, "socket");
	assert_stopped_at(map_code, "mmap");
	assert_stopped_at(use_other_ioctl, "ioctl");
	assert_stopped_at(signal_the_test, "tgkill");
}

static bool use_listed_calls(void)
{
	int waiting;

	return ioctl(STDERR_FILENO, FIONREAD, &waiting) == 0 &&
	       tgkill(getpid(), gettid(), 0) == 0 && syscall(SYS_getppid) < 0 && errno == EDOM;
}

static void listed_calls_work_or_fail_as_listed(void **state)
{
	(void)state;
	assert_int_equal(run_confined(use_listed_calls), 0);
}

static void *echo(void *argument)
{
	return argument;
}

static bool run_thread(void)
{
	pthread_t thread;
	void *result;

	return pthread_create(&thread, NULL, echo, folder) == 0 &&
	       pthread_join(thread, &result) == 0 && result == folder;
}

static void threads_can_start_afterwards(void **state)
{
	(void)state;
	assert_int_equal(run_confined(run_thread), 0);
}

/* As malloc does by itself on arm64, from glibc 2.43. The host may have none to give. */
static bool ask_for_huge_pages(void)
{
	void *heap =
		mmap(NULL, 4 * MIB, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	return heap != MAP_FAILED &&
	       (madvise(heap, 4 * MIB, MADV_HUGEPAGE) == 0 || errno == EINVAL);
}

static void the_heap_may_ask_for_huge_pages(void **state)
{
	(void)state;
	assert_int_equal(run_confined(ask_for_huge_pages), 0);
}

static bool has_limits_and_no_capabilities(void)
{
	struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
	struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3];
	struct rlimit fds, core;

	return syscall(SYS_capget, &header, sets) == 0 && !sets[0].permitted &&
	       !sets[1].permitted && getrlimit(RLIMIT_NOFILE, &fds) == 0 &&
	       fds.rlim_max == FD_LIMIT && getrlimit(RLIMIT_CORE, &core) == 0 && !core.rlim_max;
}

static void capabilities_go_and_limits_hold(void **state)
{
	(void)state;
	assert_int_equal(run_confined(has_limits_and_no_capabilities), 0);
}

static bool is_denied(int result)
{
	return result < 0 && (errno == EACCES || errno == EPERM);
}

static bool open_files(void)
{
	return open("readable", O_RDONLY) >= 0 && is_denied(open("readable", O_WRONLY)) &&
	       open("writable/new", O_CREAT | O_WRONLY, 0600) >= 0 &&
	       is_denied(open("secret", O_RDONLY)) && is_denied(open(".", O_RDONLY));
}

static void only_listed_files_open(void **state)
{
	(void)state;
	if (!confine_probe().landlock_files)
		skip();
	assert_int_equal(run_confined(open_files), 0);
}

static bool cannot_reach_the_test(void)
{
	struct sockaddr_in any_port = {AF_INET, .sin_addr = listener_address.sin_addr};
	int fd = socket(AF_INET, SOCK_STREAM, 0);

	return is_denied(connect(fd, (void *)&listener_address, sizeof(listener_address))) &&
	       is_denied(bind(fd, (void *)&any_port, sizeof(any_port))) &&
	       is_denied(kill(test_pid, 0));
}

static void tcp_and_signals_do_not_get_out(void **state)
{
	socklen_t size = sizeof(listener_address);

	(void)state;
	if (!confine_probe().landlock_scopes)
		skip();
	AUTO_CLOSE int listener = socket(AF_INET, SOCK_STREAM, 0);

	listener_address = (struct sockaddr_in){AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
	assert_int_equal(bind(listener, (void *)&listener_address, size), 0);
	assert_int_equal(listen(listener, 1), 0);
	assert_int_equal(getsockname(listener, (void *)&listener_address, &size), 0);
	assert_int_equal(run_confined(cannot_reach_the_test), 0);
}

static int make_files(void **state)
{
	(void)state;
	test_pid = getpid();
	return !mkdtemp(folder) || chdir(folder) || mkdir("writable", 0700) ||
	       close(creat("readable", 0600)) || close(creat("secret", 0600));
}

static int remove_files(void **state)
{
	(void)state;
	unlink("writable/new");
	return rmdir("writable") || unlink("readable") || unlink("secret") || rmdir(folder);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_forbidden_call_ends_the_process_and_is_named),
		cmocka_unit_test(listed_calls_work_or_fail_as_listed),
		cmocka_unit_test(threads_can_start_afterwards),
		cmocka_unit_test(the_heap_may_ask_for_huge_pages),
		cmocka_unit_test(capabilities_go_and_limits_hold),
		cmocka_unit_test(only_listed_files_open),
		cmocka_unit_test(tcp_and_signals_do_not_get_out),
	};

	return cmocka_run_group_tests(tests, make_files, remove_files);
}
