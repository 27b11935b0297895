/* Starts a command. All that reads the image happens in the child, so init never waits for it. */
#include "init/process.h"

#include <fcntl.h>
#include <linux/sched.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <termios.h>

#include "common/io.h"
#include "init/init.h"

#define FAILURE_FD 3

int command_parse(struct reader payload, struct command *command, struct error *err)
{
	command->flags = reader_u32(&payload);
	command->window = (struct winsize){.ws_row = reader_u16(&payload)};
	command->window.ws_col = reader_u16(&payload);
	command->timeout_ms = reader_u64(&payload);
	command->user = reader_string(&payload);
	command->workdir = reader_string(&payload);
	size_t argc = reader_u32(&payload), envc = reader_u32(&payload);

	command->argv =
		argc + envc <= payload.size_bytes ? calloc(argc + envc + 2, sizeof(char *)) : NULL;
	for (size_t i = 0; command->argv && i < argc + envc; i++)
		command->argv[i < argc ? i : i + 1] = (char *)reader_string(&payload);
	if (!command->argv || payload.failed) {
		free(command->argv);
		return error_set(err, EPROTO, "the agent was sent a garbled command");
	}
	command->env = command->argv + argc + 1;
	return 0;
}

static int become(const struct user *user, struct error *err)
{
	/* So that it can reopen them through /dev/stdout and the like. */
	for (int fd = 0; user->uid && fd <= STDERR_FILENO; fd++) {
		if (fchown(fd, user->uid, (gid_t)-1) < 0)
			return error_sys(err, "cannot give the user its standard streams");
	}
	return user_become(user, err);
}

/* In its own mount namespace, so that only it and its children see the new one. */
static int mount_own_proc(struct error *err)
{
	if (mount("proc", "/proc", "proc", MS_NOSUID | MS_NODEV | MS_NOEXEC, NULL) < 0)
		return error_sys(err, "the guest cannot mount a /proc for --pid1");
	return 0;
}

/* Returns only if it fails, with the exit status. */
static uint32_t run(const struct command *command, struct error *err)
{
	const char *workdir = setup_or(command->workdir, "workdir", NULL);
	struct user user;

	if ((command->flags & AGENT_PID1 && mount_own_proc(err) < 0) ||
	    user_find(command->user, &user, err) < 0 || become(&user, err) < 0)
		return STATUS_FAILED;
	if (environment_set(command, &user) < 0) {
		error_sys(err, "the guest cannot set the command's variables");
		return STATUS_FAILED;
	}
	if (chdir(user.home) < 0 && chdir("/") < 0)
		workdir = "/";
	if (workdir && chdir(workdir) < 0) {
		error_sys(err, "the working directory %s in the guest", workdir);
		return STATUS_FAILED;
	}
	char *shell[] = {(char *)user.shell, command->flags & AGENT_TTY ? "-l" : NULL, NULL};
	char **argv = command->argv[0] ? command->argv : shell;

	execvp(argv[0], argv);
	if (errno == ENOEXEC) {
		if (foreign_check("/bin/sh", "the image", err) < 0)
			return STATUS_FAILED;
		if (strchr(argv[0], '/') && foreign_check(argv[0], argv[0], err) < 0)
			return STATUS_NOT_EXECUTABLE;
		errno = ENOEXEC;
	}
	if (errno == ENOENT && (!strchr(argv[0], '/') || access(argv[0], F_OK) < 0))
		error_set(err, ENOENT, "%s: no such command in the guest", argv[0]);
	else if (errno == ENOENT)
		error_set(err, ENOENT, "%s: its interpreter or loader is not in the guest",
			  argv[0]);
	else
		error_sys(err, "%s: the guest cannot run it", argv[0]);
	return err->code == ENOENT ? STATUS_NOT_FOUND : STATUS_NOT_EXECUTABLE;
}

static _Noreturn void run_child(const struct command *command, const int *child_fds)
{
	struct process_failure failure;

	worker_reset_signals();
	setsid();
	/* Each source is above 3, since init holds 0 to 3 open for ever. */
	for (int fd = 0; fd <= FAILURE_FD; fd++)
		dup3(child_fds[fd], fd, fd == FAILURE_FD ? O_CLOEXEC : 0);
	worker_close_from(FAILURE_FD + 1);
	if (command->flags & AGENT_TTY)
		ioctl(STDIN_FILENO, TIOCSCTTY, 0);
	failure.status = run(command, &failure.err);
	io_write_all(FAILURE_FD, &failure, sizeof(failure));
	_exit((int)failure.status);
}

static int open_pipe(int *own_fd, int *child_fd, bool child_reads)
{
	int ends[2];

	if (pipe2(ends, O_CLOEXEC) < 0)
		return -1;
	*own_fd = ends[child_reads];
	*child_fd = ends[!child_reads];
	return fcntl(*own_fd, F_SETFL, O_NONBLOCK);
}

static int open_terminal(const struct winsize *window, struct process *process, int *child_fds)
{
	int master = open("/dev/ptmx", O_RDWR | O_NOCTTY | O_CLOEXEC | O_NONBLOCK);
	struct termios modes;

	process->output_fds[0] = master;
	if (master < 0 || unlockpt(master) < 0 || ioctl(master, TIOCSWINSZ, window) < 0 ||
	    tcgetattr(master, &modes) < 0)
		return -1;
	modes.c_iflag |= IUTF8;
	tcsetattr(master, TCSANOW, &modes);
	for (int fd = 0; fd <= STDERR_FILENO; fd++) {
		child_fds[fd] = ioctl(master, TIOCGPTPEER, O_RDWR | O_NOCTTY | O_CLOEXEC);
		if (child_fds[fd] < 0)
			return -1;
	}
	process->stdin_fd = fcntl(master, F_DUPFD_CLOEXEC, 0);
	return process->stdin_fd < 0 ? -1 : 0;
}

static int open_streams(const struct command *command, struct process *process, int *child_fds)
{
	if (open_pipe(&process->failure_fd, &child_fds[FAILURE_FD], false) < 0)
		return -1;
	if (command->flags & AGENT_TTY)
		return open_terminal(&command->window, process, child_fds);
	if (open_pipe(&process->stdin_fd, &child_fds[STDIN_FILENO], true) < 0 ||
	    open_pipe(&process->output_fds[0], &child_fds[STDOUT_FILENO], false) < 0)
		return -1;
	return open_pipe(&process->output_fds[1], &child_fds[STDERR_FILENO], false);
}

/* Returns as fork(2) does. Moving a process to a control group later would take milliseconds. */
static pid_t fork_command(const struct command *command, struct process *process)
{
	AUTO_CLOSE int group_fd = -1;
	struct clone_args how = {.exit_signal = SIGCHLD};

	if (command->timeout_ms && (process->group = descendants_create(&group_fd))) {
		how.flags |= CLONE_INTO_CGROUP;
		how.cgroup = (unsigned)group_fd;
	}
	if (command->flags & AGENT_PID1)
		how.flags |= CLONE_NEWPID | CLONE_NEWNS;
	return how.flags ? (pid_t)syscall(SYS_clone3, &how, sizeof(how)) : fork();
}

int process_start(const struct command *command, struct process *process, struct error *err)
{
	int child_fds[] = {-1, -1, -1, -1};

	*process = (struct process){-1, -1, {-1, -1}, -1, 0};
	if (open_streams(command, process, child_fds) == 0)
		process->pid = fork_command(command, process);
	if (!process->pid)
		run_child(command, child_fds);
	for (size_t i = 0; i < ARRAY_SIZE(child_fds); i++)
		close_fd(&child_fds[i]);
	if (process->pid > 0)
		return 0;
	close_fd(&process->stdin_fd);
	close_fd(&process->output_fds[0]);
	close_fd(&process->output_fds[1]);
	close_fd(&process->failure_fd);
	if (errno == EINVAL && command->flags & AGENT_PID1)
		return error_set(err, ENOTSUP,
				 "--pid1 needs a kernel with namespaces; use the default kernel");
	return error_sys(err, "the guest cannot start a process");
}
