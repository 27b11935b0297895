/* Starts and stops QEMU, and explains its failures. */
#include "tools/lab/emulator.h"

#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "common/io.h"

#define LOG_TAIL_BYTES (256 * KIB)

static void become_qemu(char **arguments, pid_t relay_pid, int link_fd, int log_fd)
{
	sigset_t none;

	/* Its own session keeps it from signals sent to the relay's process group. */
	if (setsid() < 0 || prctl(PR_SET_PDEATHSIG, SIGKILL) < 0 || getppid() != relay_pid)
		return;
	sigemptyset(&none);
	sigprocmask(SIG_SETMASK, &none, NULL);
	dup2(open("/dev/null", O_RDONLY | O_CLOEXEC), STDIN_FILENO);
	dup2(log_fd, STDOUT_FILENO);
	dup2(log_fd, STDERR_FILENO);
	dup2(link_fd, EMULATOR_LINK_FD);
	fcntl(EMULATOR_LINK_FD, F_SETFD, 0);
	execvp(arguments[0], arguments);
	perror(arguments[0]);
}

int emulator_start(struct emulator *emulator, char **arguments, struct error *err)
{
	pid_t relay_pid = getpid();
	int ends[2];

	emulator->log_fd = memfd_create("console", MFD_CLOEXEC);
	if (emulator->log_fd < 0 || fcntl(emulator->log_fd, F_SETFL, O_APPEND) < 0 ||
	    socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0, ends) < 0)
		return error_sys(err, "cannot make the link to the lab");
	AUTO_CLOSE int far_fd = ends[1];

	emulator->link_fd = ends[0];
	emulator->pid = fork();
	if (emulator->pid == 0) {
		become_qemu(arguments, relay_pid, far_fd, emulator->log_fd);
		_exit(EXIT_FAILURE);
	}
	return emulator->pid < 0 ? error_sys(err, "cannot start QEMU") : 0;
}

void emulator_stop(struct emulator *emulator)
{
	kill(emulator->pid, SIGKILL);
	waitpid(emulator->pid, NULL, 0);
}

static const char *find_cause(const char *log)
{
	static const char *const marks[] = {"lab-init: ", "lab-agent: ", "Kernel panic",
					    "error while loading", "qemu-system-"};

	for (size_t i = 0; i < ARRAY_SIZE(marks); i++) {
		for (const char *at = log; (at = strstr(at, marks[i])); at++) {
			if (!memmem(at, strcspn(at, "\n"), "warning:", strlen("warning:")))
				return at;
		}
	}
	return "";
}

int emulator_explain(const struct emulator *emulator, const char *what, const char *path,
		     struct error *err)
{
	static char log[LOG_TAIL_BYTES + 1];
	off_t start = lseek(emulator->log_fd, 0, SEEK_END) - (off_t)LOG_TAIL_BYTES;
	ssize_t got = pread(emulator->log_fd, log, LOG_TAIL_BYTES, MAX(start, 0));
	AUTO_CLOSE int fd = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
	bool saved = got >= 0 && fd >= 0 && io_write_all(fd, log, (size_t)got) == 0;
	const char *cause = find_cause(log);

	return error_set(err, EIO, "%s%s%.*s%s%s", what, *cause ? ": " : "",
			 (int)strcspn(cause, "\r\n"), cause, saved ? "; its console is in " : "",
			 saved ? path : "");
}
