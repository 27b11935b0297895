/* Starts a command under a seccomp filter that reports KVM_RUN (seccomp_unotify(2)). */
#include "tools/bench/kvm_watch.h"

#include <linux/filter.h>
#include <linux/kvm.h>
#include <linux/seccomp.h>
#include <signal.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>

#include "common/agent_proto.h"
#include "common/io.h"

static int install_filter(void)
{
	struct sock_filter steps[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_ioctl, 0, 3),
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args[1])),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, KVM_RUN, 0, 1),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_USER_NOTIF),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
	};
	struct sock_fprog program = {ARRAY_SIZE(steps), steps};

	if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) < 0)
		return -1;
	/* SPEC_ALLOW, or some kernels would slow the command with mitigations of their own. */
	return (int)syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER,
			    SECCOMP_FILTER_FLAG_NEW_LISTENER | SECCOMP_FILTER_FLAG_SPEC_ALLOW,
			    &program);
}

/* The stopwatch starts here, so that compiling the filter does not count. */
static void become_command(char **argv, int socket_fd)
{
	int watch_fd = install_filter();
	uint64_t spawned_ns = now_ns();
	sigset_t none;

	sigemptyset(&none);
	sigprocmask(SIG_SETMASK, &none, NULL);
	if (watch_fd >= 0 &&
	    io_send_message(socket_fd, &spawned_ns, sizeof(spawned_ns), &watch_fd, 1) == 0)
		execvp(argv[0], argv);
}

int kvm_watch_spawn(char **argv, pid_t *pid, int *watch_fd, uint64_t *spawned_ns, struct error *err)
{
	size_t fd_count = 1;
	int ends[2];

	if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) < 0)
		return error_sys(err, "cannot run %s", argv[0]);
	AUTO_CLOSE int ours = ends[0];

	*pid = fork();
	if (!*pid) {
		become_command(argv, ends[1]);
		_exit(STATUS_FAILED);
	}
	close_fd(&ends[1]);
	if (*pid < 0)
		return error_sys(err, "cannot run %s", argv[0]);
	if (io_receive_message(ours, spawned_ns, sizeof(*spawned_ns), watch_fd, &fd_count, 0) <= 0)
		return error_set(err, ENOSYS,
				 "seccomp cannot watch for KVM_RUN here; use --no-phases");
	return 0;
}

void kvm_watch_serve(int watch_fd, uint64_t *first_ns)
{
	struct seccomp_notif call = {0};

	if (ioctl(watch_fd, SECCOMP_IOCTL_NOTIF_RECV, &call) < 0)
		return;
	if (!*first_ns)
		*first_ns = now_ns();
	ioctl(watch_fd, SECCOMP_IOCTL_NOTIF_SEND,
	      &(struct seccomp_notif_resp){.id = call.id,
					   .flags = SECCOMP_USER_NOTIF_FLAG_CONTINUE});
}
