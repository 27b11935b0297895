/* Starts a container's process, and tells the host how that went. */
#include <fcntl.h>
#include <limits.h>
#include <sched.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include "common/io.h"
#include "tools/runtime/guest/pod.h"

struct identity identity;

int write_text(const char *path, const char *text)
{
	AUTO_CLOSE int fd = open(path, O_WRONLY | O_CLOEXEC);

	return fd < 0 ? -1 : io_write_all(fd, text, strlen(text));
}

static int join_pids(const char *id, struct error *err)
{
	char path[PATH_MAX], pid[16] = "";

	snprintf(path, sizeof(path), PIDS_DIR "/%s", id);
	if (readlink(path, pid, sizeof(pid) - 1) < 0 ||
	    (identity.pid_owner_fd = (int)syscall(SYS_pidfd_open, strtol(pid, NULL, 10), 0)) < 0 ||
	    setns(identity.pid_owner_fd, CLONE_NEWPID) < 0)
		return error_sys(err, "cannot join container %s", id);
	return 0;
}

/* It reads no byte beyond the frame, since those may be the process's. */
static int receive(uint16_t type, struct buf *in, struct reader *payload, struct error *err)
{
	struct frame frame;
	int found = 0;

	while (!found) {
		struct reader head = {.data = buf_data(in), .size_bytes = buf_size(in)};
		size_t wanted = FRAME_HEADER_BYTES +
				(buf_size(in) < FRAME_HEADER_BYTES ? 0 : reader_u32(&head));

		if (buf_read(in, STDIN_FILENO, wanted - buf_size(in)) <= 0)
			return error_set(err, EPIPE, "the host has gone");
		found = frame_next(in, POD_MAX_PLAN_BYTES, &frame, err);
	}
	if (found < 0 || frame.type != type)
		return error_set(err, EPROTO, "the host's plan is garbled");
	*payload = frame.payload;
	return 0;
}

static void report(const struct error *failure)
{
	AUTO_BUF struct buf out = {0};

	frame_put(&out, failure ? POD_FAILED : POD_DONE, failure ? failure->text : "",
		  failure ? strlen(failure->text) + 1 : 0);
	io_write_all(STDOUT_FILENO, buf_data(&out), buf_size(&out));
}

static int write_to_group(const char *file, const char *text)
{
	char path[PATH_MAX];

	snprintf(path, sizeof(path), POD_GROUPS "/%s", identity.id);
	mkdir(path, 0755);
	snprintf(path, sizeof(path), POD_GROUPS "/%s/%s", identity.id, file);
	return write_text(path, text);
}

/* It sends its parent a failure's text, or an empty one with any terminal, and awaits a byte. */
static _Noreturn void be_process(struct reader steps, int parent_fd)
{
	struct error err = {0};
	sigset_t none;
	char go;

	setsid();
	if (write_to_group("cgroup.procs", "0") < 0)
		error_sys(&err, "the guest cannot make the container's cgroup");
	else if (steps_take(steps, &err) == 0)
		*err.text = '\0';
	/* After the change of user, which clears it. */
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	io_send_message(parent_fd, err.text, strlen(err.text) + 1, &master_fd, master_fd >= 0);
	if (*err.text || read(parent_fd, &go, 1) != 1)
		_exit(EXIT_FAILURE);
	sigemptyset(&none);
	sigprocmask(SIG_SETMASK, &none, NULL);
	process_become();
}

static pid_t start_process(struct reader steps, int *child_fd, struct error *err)
{
	char path[PATH_MAX], text[16];
	int ends[2];

	if (*identity.pid_owner && join_pids(identity.pid_owner, err) < 0)
		return -1;
	if ((!*identity.pid_owner && unshare(CLONE_NEWPID) < 0) ||
	    socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) < 0)
		return error_sys(err, "the guest cannot start the container");
	write_text(POD_GROUPS "/cgroup.subtree_control", "+pids");
	pid_t pid = fork();

	close(ends[!pid ? 0 : 1]);
	if (!pid)
		be_process(steps, ends[1]);
	*child_fd = ends[0];
	snprintf(path, sizeof(path), PIDS_DIR "/%s", identity.id);
	snprintf(text, sizeof(text), "%d", pid);
	mkdir(PIDS_DIR, 0700);
	if (pid < 0 || (!identity.is_exec && symlink(text, path) < 0))
		return error_sys(err, "the guest cannot start the container");
	return pid;
}

static int read_identity(struct reader *steps, struct error *err)
{
	reader_bytes(steps, FRAME_HEADER_BYTES);
	identity.id = reader_string(steps);
	identity.pid_owner = reader_string(steps);
	identity.is_exec = reader_u8(steps);
	return steps->failed ? error_set(err, EPROTO, "the host's plan is garbled") : 0;
}

static int run(struct error *err)
{
	static struct buf plan, start;
	struct reader steps;
	size_t fd_count = 1;
	int child_fd = -1, terminal_fd = -1;
	sigset_t all;

	sigfillset(&all);
	sigprocmask(SIG_SETMASK, &all, NULL);
	if (receive(POD_PLAN, &plan, &steps, err) < 0 || read_identity(&steps, err) < 0)
		return -1;
	pid_t pid = start_process(steps, &child_fd, err);

	if (pid < 0)
		return -1;
	if (io_receive_message(child_fd, err->text, sizeof(err->text), &terminal_fd, &fd_count,
			       0) <= 0)
		return error_set(
			err, EIO,
			"the container's process died while it was set up; check its seccomp rules and its memory");
	if (*err->text)
		return -1;
	report(NULL);
	if (receive(POD_START, &start, &steps, err) < 0 || steps_take(steps, err) < 0)
		return -1;
	report(NULL);
	io_send_all(child_fd, "", 1);
	return relay(pid, terminal_fd);
}

int main(int argc, char **argv)
{
	char path[PATH_MAX];
	struct error err;

	if (argc > 1 && !strcmp(argv[1], "resolver"))
		return resolver_serve();
	int status = run(&err);

	if (status < 0)
		report(&err);
	if (identity.id && !identity.is_exec) {
		/* In shared pids, the rest would outlive the first. */
		write_to_group("cgroup.kill", "1");
		snprintf(path, sizeof(path), PIDS_DIR "/%s", identity.id);
		unlink(path);
	}
	return status < 0 ? EXIT_FAILURE : status;
}
