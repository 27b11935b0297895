/* Confines a process with resource limits, no capabilities, Landlock and seccomp. */
#include "common/confine.h"

#include <fcntl.h>
#include <linux/capability.h>
#include <linux/landlock.h>
#include <linux/seccomp.h>
#include <malloc.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>

/* The kernel is often newer than its installed headers, which end at Landlock ABI 2. */
struct ruleset {
	uint64_t files, network, scopes;
};

enum {
	ABI_REFER = 2,
	ABI_TRUNCATE = 3,
	ABI_TCP = 4,
	ABI_IOCTL = 5,
	ABI_SCOPES = 6
};

#define FS_OF_ABI_1 ((LANDLOCK_ACCESS_FS_MAKE_SYM << 1) - 1)
#define FS_REFER (1ULL << 13)
#define FS_TRUNCATE (1ULL << 14)
#define FS_IOCTL_DEV (1ULL << 15)
#define NET_BIND_TCP (1ULL << 0)
#define NET_CONNECT_TCP (1ULL << 1)
#define SCOPE_ABSTRACT_UNIX_SOCKET (1ULL << 0)
#define SCOPE_SIGNAL (1ULL << 1)

#define FS_READ (LANDLOCK_ACCESS_FS_READ_FILE | LANDLOCK_ACCESS_FS_READ_DIR)
#define FS_OF_A_FILE (LANDLOCK_ACCESS_FS_READ_FILE | LANDLOCK_ACCESS_FS_WRITE_FILE | FS_TRUNCATE)
#define FS_NEVER \
	(LANDLOCK_ACCESS_FS_EXECUTE | LANDLOCK_ACCESS_FS_MAKE_CHAR | \
	 LANDLOCK_ACCESS_FS_MAKE_BLOCK | FS_IOCTL_DEV)

/* For the signal handler. */
static const char *process_name, *call_names;

static int landlock_abi(void)
{
	long abi = syscall(SYS_landlock_create_ruleset, NULL, 0, LANDLOCK_CREATE_RULESET_VERSION);

	return abi < 0 ? 0 : (int)abi;
}

struct confine_support confine_probe(void)
{
	uint32_t action = SECCOMP_RET_TRAP;
	int abi = landlock_abi();

	return (struct confine_support){
		.seccomp = syscall(SYS_seccomp, SECCOMP_GET_ACTION_AVAIL, 0, &action) == 0,
		.landlock_abi = abi,
		.landlock_files = abi > 0,
		.landlock_moves = abi >= ABI_REFER,
		.landlock_tcp = abi >= ABI_TCP,
		.landlock_scopes = abi >= ABI_SCOPES,
	};
}

static int set_limit(struct confine_limit limit, struct error *err)
{
	struct rlimit now;

	if (getrlimit(limit.resource, &now) == 0) {
		now.rlim_cur = now.rlim_max = MIN(now.rlim_max, limit.value);
		if (setrlimit(limit.resource, &now) == 0)
			return 0;
	}
	return error_sys(err, "cannot set resource limit %u", limit.resource);
}

/* The bounding set can stay: under no_new_privs not even root regains anything from it. */
static int drop_privileges(uint32_t kept, struct error *err)
{
	struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
	struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3] = {{kept, kept, 0}};

	/* Unlike RLIMIT_CORE, PR_SET_DUMPABLE also stops a core that is piped to a program. */
	if (prctl(PR_SET_NO_NEW_PRIVS, 1L, 0L, 0L, 0L) < 0 ||
	    syscall(SYS_capset, &header, sets) < 0 || prctl(PR_SET_DUMPABLE, 0L, 0L, 0L, 0L) < 0)
		return error_sys(err, "cannot drop privileges");
	return 0;
}

static int allow_path(int ruleset_fd, uint64_t handled, const struct confine_path *path)
{
	AUTO_CLOSE int opened = path->path ? open(path->path, O_PATH | O_CLOEXEC) : -1;
	struct landlock_path_beneath_attr rule = {
		.allowed_access = path->writable ? handled & ~FS_NEVER : FS_READ,
		.parent_fd = path->path ? opened : path->fd,
	};
	struct stat status;

	if (path->path && opened < 0)
		return 0;
	if (fstat(rule.parent_fd, &status) < 0)
		return -1;
	if (!S_ISDIR(status.st_mode))
		rule.allowed_access &= FS_OF_A_FILE;
	return (int)syscall(SYS_landlock_add_rule, ruleset_fd, LANDLOCK_RULE_PATH_BENEATH, &rule,
			    0);
}

static int apply_landlock(const struct confinement *confinement, struct error *err)
{
	int abi = landlock_abi();
	struct ruleset handled = {.files = FS_OF_ABI_1};

	if (!abi)
		return 0;
	if (abi >= ABI_REFER)
		handled.files |= FS_REFER;
	if (abi >= ABI_TRUNCATE)
		handled.files |= FS_TRUNCATE;
	if (abi >= ABI_TCP)
		handled.network =
			NET_BIND_TCP | (confinement->may_connect_tcp ? 0 : NET_CONNECT_TCP);
	if (abi >= ABI_IOCTL)
		handled.files |= FS_IOCTL_DEV;
	if (abi >= ABI_SCOPES)
		handled.scopes = SCOPE_ABSTRACT_UNIX_SOCKET | SCOPE_SIGNAL;
	AUTO_CLOSE int fd = (int)syscall(SYS_landlock_create_ruleset, &handled, sizeof(handled), 0);

	if (fd < 0)
		return error_sys(err, "cannot create a Landlock ruleset");
	for (size_t i = 0; i < confinement->path_count; i++) {
		const struct confine_path *path = &confinement->paths[i];

		if (allow_path(fd, handled.files, path) < 0)
			return error_sys(err, "cannot make a Landlock rule for %s",
					 path->path ? path->path : "an open file");
	}
	if (syscall(SYS_landlock_restrict_self, fd, 0) < 0)
		return error_sys(err, "cannot apply Landlock");
	return 0;
}

static void report_violation(int signal_number, siginfo_t *info, void *context)
{
	const char *name = call_names;
	char line[200];

	(void)signal_number;
	(void)context;
	for (int i = 0; i < info->si_syscall && *name; i++)
		name += strcspn(name, " ") + 1;
	/* With these conversions glibc's snprintf takes no lock and allocates nothing. */
	int length = snprintf(line, sizeof(line),
			      "%.64s: stopped at a forbidden system call: %.*s (number %d)\n",
			      process_name, (int)strcspn(name, " "), name, info->si_syscall);

	(void)!write(STDERR_FILENO, line, (size_t)length);
	_exit(CONFINE_VIOLATION_STATUS);
}

int confine_further(const struct confinement *confinement, struct error *err)
{
	const struct sock_fprog *program = &confinement->filter->program;
	struct sigaction action = {.sa_sigaction = report_violation, .sa_flags = SA_SIGINFO};
	uint32_t pid = (uint32_t)getpid();
	sigset_t only_sigsys;

	process_name = confinement->name;
	call_names = confinement->filter->call_names;
	for (size_t i = 0; i < program->len; i++) {
		if (program->filter[i].k == CONFINE_OWN_PID)
			program->filter[i].k = pid;
	}
	sigfillset(&action.sa_mask);
	sigemptyset(&only_sigsys);
	sigaddset(&only_sigsys, SIGSYS);
	if (sigaction(SIGSYS, &action, NULL) < 0 ||
	    sigprocmask(SIG_UNBLOCK, &only_sigsys, NULL) < 0 ||
	    syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, 0, program) < 0)
		return error_sys(err, "cannot install a seccomp filter");
	return 0;
}

int confine(const struct confinement *confinement, struct error *err)
{
	/* To grow or trim a thread's own arena, glibc opens files in /sys and /proc. */
	mallopt(M_ARENA_MAX, 1);
	/* Paths come before the limits, which may leave no descriptor to open them with. */
	if (drop_privileges(confinement->capabilities, err) < 0 ||
	    apply_landlock(confinement, err) < 0 ||
	    set_limit((struct confine_limit){RLIMIT_CORE, 0}, err) < 0)
		return -1;
	for (size_t i = 0; i < confinement->limit_count; i++) {
		if (set_limit(confinement->limits[i], err) < 0)
			return -1;
	}
	return confine_further(confinement, err);
}
