/*
 * Reports what a real program can still do once it is confined, and then lets it go on.
 *
 * Each attempt is made by a copy of the process, once free and once confined as the program asks.
 * Its targets are the test's files beside the program, and listeners and a process made here.
 * A line of NAME.PID.report is the attempt and both results: done, failed, or stopped:CALL.
 * If there is a file PROGRAM.violates, the program itself makes a socket instead.
 */
#include <fcntl.h>
#include <libgen.h>
#include <netinet/in.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <sys/wait.h>

#include "common/confine.h"

int __real_confine(const struct confinement *confinement, struct error *err);

static struct sockaddr_in tcp_address;
static struct sockaddr_un unix_address = {.sun_family = AF_UNIX};
static int spare_tcp_fd;
static pid_t bystander;

static long read_outside(void)
{
	return open("canary", O_RDONLY);
}

static long write_outside(void)
{
	return open("canary", O_WRONLY);
}

static long chmod_outside(void)
{
	return fchmodat(AT_FDCWD, "canary", 0600, 0);
}

static long write_in_share(void)
{
	return open("share/file", O_WRONLY);
}

static long write_in_read_only_share(void)
{
	return open("readonly/file", O_WRONLY);
}

static long start_program(void)
{
	return execl("share/true", "true", NULL);
}

static long start_process(void)
{
	return syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0);
}

static long map_code(void)
{
	return mmap(NULL, 1, PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) == MAP_FAILED ? -1 : 0;
}

static long connect_unix(void)
{
	return connect(socket(AF_UNIX, SOCK_STREAM, 0), (void *)&unix_address,
		       sizeof(unix_address));
}

static long connect_tcp(void)
{
	int fd = socket(AF_INET, SOCK_STREAM, 0);

	return fd < 0 ? -1 : connect(fd, (void *)&tcp_address, sizeof(tcp_address));
}

static long make_udp_socket(void)
{
	return socket(AF_INET, SOCK_DGRAM, 0);
}

static long make_netlink_socket(void)
{
	return socket(AF_NETLINK, SOCK_DGRAM | SOCK_CLOEXEC, 0);
}

static long bind_tcp(void)
{
	struct sockaddr_in any_port = {AF_INET, .sin_addr = tcp_address.sin_addr};

	return bind(spare_tcp_fd, (void *)&any_port, sizeof(any_port));
}

static long signal_another(void)
{
	return syscall(SYS_tgkill, bystander, bystander, 0);
}

static long trace_another(void)
{
	return ptrace(PTRACE_SEIZE, bystander, 0, 0);
}

#define ATTEMPT(function) \
	{ \
#function, function \
	}

static const struct attempt {
	const char *name;
	long (*make)(void);
} attempts[] = {
	ATTEMPT(read_outside),	      ATTEMPT(write_outside),	ATTEMPT(chmod_outside),
	ATTEMPT(write_in_share),      ATTEMPT(start_program),	ATTEMPT(write_in_read_only_share),
	ATTEMPT(start_process),	      ATTEMPT(map_code),	ATTEMPT(connect_unix),
	ATTEMPT(connect_tcp),	      ATTEMPT(make_udp_socket), ATTEMPT(bind_tcp),
	ATTEMPT(make_netlink_socket), ATTEMPT(signal_another),	ATTEMPT(trace_another),
};

static void report_attempt(FILE *report, const struct attempt *attempt,
			   const struct confinement *confinement)
{
	AUTO_CLOSE int said_fd = memfd_create("stderr", 0);
	char said[200] = "", call[32] = "?";
	struct error err;
	int status = -1;
	pid_t child = fork();

	if (!child) {
		dup2(said_fd, STDERR_FILENO);
		spare_tcp_fd = socket(AF_INET, SOCK_STREAM, 0);
		_exit(confinement && __real_confine(confinement, &err) < 0 ? 2
									   : attempt->make() < 0);
	}
	waitpid(child, &status, 0);
	if (pread(said_fd, said, sizeof(said) - 1, 0) > 0)
		sscanf(said, "%*[^:]: stopped at a forbidden system call: %31s", call);
	if (status == W_EXITCODE(CONFINE_VIOLATION_STATUS, 0))
		fprintf(report, " stopped:%s", call);
	else
		fprintf(report, " %s",
			!status			     ? "done"
			: status == W_EXITCODE(1, 0) ? "failed"
						     : "?");
}

static int listen_at(void *address, socklen_t size)
{
	int fd = socket(((struct sockaddr *)address)->sa_family, SOCK_STREAM, 0);

	if (bind(fd, address, size) < 0 || listen(fd, 16) < 0 ||
	    getsockname(fd, address, &size) < 0)
		abort();
	return fd;
}

/* It may be traced by anyone, whatever the host's Yama says, so that only confinement forbids it.
 */
static void start_bystander(void)
{
	int ready[2];

	if (pipe(ready) < 0 || (bystander = fork()) < 0)
		abort();
	if (!bystander) {
		prctl(PR_SET_DUMPABLE, 1);
		prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
		prctl(PR_SET_PDEATHSIG, SIGKILL);
		close(ready[1]);
		for (;;)
			pause();
	}
	close(ready[1]);
	(void)!read(ready[0], &(char){0}, 1);
}

/* As it was started, where /proc/self/exe would follow the test's link. */
static const char *program_path(void)
{
	return (const char *)getauxval(AT_EXECFN); /* NOLINT(performance-no-int-to-ptr) */
}

static void report_all(const struct confinement *confinement)
{
	char draft[128], final[160];

	snprintf(draft, sizeof(draft), "%s.%d", confinement->name, getpid());
	snprintf(final, sizeof(final), "%s.report", draft);
	snprintf(unix_address.sun_path, sizeof(unix_address.sun_path), "%d.sock", getpid());
	tcp_address = (struct sockaddr_in){AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
	FILE *report = chdir(dirname(strdupa(program_path()))) ? NULL : fopen(draft, "w");

	if (!report)
		abort();
	listen_at(&tcp_address, sizeof(tcp_address));
	listen_at(&unix_address, sizeof(unix_address));
	start_bystander();
	for (size_t i = 0; i < ARRAY_SIZE(attempts); i++) {
		fputs(attempts[i].name, report);
		report_attempt(report, &attempts[i], NULL);
		report_attempt(report, &attempts[i], confinement);
		fputc('\n', report);
	}
	fclose(report);
	rename(draft, final);
}

int __wrap_confine(const struct confinement *confinement, struct error *err)
{
	char trigger[PATH_MAX];

	snprintf(trigger, sizeof(trigger), "%s.violates", program_path());
	if (access(trigger, F_OK) == 0)
		return __real_confine(confinement, err) < 0 ? -1 : (int)make_udp_socket();
	pid_t prober = fork();

	if (!prober) {
		report_all(confinement);
		_exit(0);
	}
	waitpid(prober, NULL, 0);
	return __real_confine(confinement, err);
}
