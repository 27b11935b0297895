/* The steps that give the process its terminal, its rights and its program. */
#include <fcntl.h>
#include <grp.h>
#include <limits.h>
#include <linux/capability.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pty.h>
#include <pwd.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <utmp.h>

#include "common/agent_proto.h"
#include "tools/runtime/guest/pod.h"

#define DEFAULT_PATH "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

int master_fd = -1;
static char program[PATH_MAX], **arguments;

int step_terminal(struct reader *fields, struct error *err)
{
	uid_t uid = reader_u32(fields);
	struct winsize size = {0};
	char path[32];
	int fd;

	size.ws_row = reader_u16(fields);
	size.ws_col = reader_u16(fields);
	if (openpty(&master_fd, &fd, path, NULL, &size) < 0 || fchown(fd, uid, (gid_t)-1) < 0 ||
	    fcntl(master_fd, F_SETFD, FD_CLOEXEC) < 0 || login_tty(fd) < 0)
		return error_sys(err, "process.terminal needs a devpts mount on /dev/pts");
	if (identity.is_exec)
		return 0;
	mknod("/dev/console", S_IFREG, 0);
	return mount(path, "/dev/console", NULL, MS_BIND, NULL) < 0
		       ? error_sys(err, "cannot make /dev/console")
		       : 0;
}

/* So that it can open /dev/stdout. */
int step_pipes(struct reader *fields, struct error *err)
{
	uid_t uid = reader_u32(fields);

	for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++) {
		if (fchown(fd, uid, (gid_t)-1) < 0)
			return error_sys(err, "cannot give the process its pipes");
	}
	return 0;
}

int step_limit(struct reader *fields, struct error *err)
{
	int resource = (int)reader_u32(fields);
	unsigned long long soft = reader_u64(fields), hard = reader_u64(fields);

	if (setrlimit(resource, &(struct rlimit){soft, hard}) < 0)
		return error_sys(err, "cannot set limit %d of process.rlimits to %llu", resource,
				 hard);
	return 0;
}

int step_filter(struct reader *fields, struct error *err)
{
	uint32_t flags = reader_u32(fields);
	struct sock_fprog filter = {(uint16_t)(fields->size_bytes / sizeof(struct sock_filter)),
				    (void *)fields->data};

	if (syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, flags, &filter) < 0)
		return error_sys(err, "the guest cannot install linux.seccomp");
	return 0;
}

static int set_capabilities(const uint64_t sets[CAPABILITY_SETS])
{
	struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
	struct __user_cap_data_struct halves[2];

	for (int i = 0; i < 2; i++)
		halves[i] =
			(struct __user_cap_data_struct){(uint32_t)(sets[EFFECTIVE] >> 32 * i),
							(uint32_t)(sets[PERMITTED] >> 32 * i),
							(uint32_t)(sets[INHERITABLE] >> 32 * i)};
	if (syscall(SYS_capset, &header, halves) < 0)
		return -1;
	/* The kernel takes only those, and `runc spec` lists others. */
	uint64_t ambient = sets[AMBIENT] & sets[PERMITTED] & sets[INHERITABLE];

	for (long bit = 0; bit < 64; bit++) {
		if (ambient >> bit & 1 &&
		    prctl(PR_CAP_AMBIENT, PR_CAP_AMBIENT_RAISE, bit, 0L, 0L) < 0)
			return -1;
	}
	return 0;
}

int step_user(struct reader *fields, struct error *err)
{
	uid_t uid = reader_u32(fields);
	gid_t gid = reader_u32(fields);
	const struct passwd *account = getpwuid(uid);
	uint64_t sets[CAPABILITY_SETS];

	clearenv();
	setenv("HOME", account ? account->pw_dir : "/", true);
	umask(reader_u32(fields));
	for (size_t i = 0; i < CAPABILITY_SETS; i++)
		sets[i] = reader_u64(fields);
	for (long bit = 0; prctl(PR_CAPBSET_READ, bit) >= 0; bit++) {
		if (!(sets[BOUNDING] >> bit & 1) && prctl(PR_CAPBSET_DROP, bit) < 0)
			return error_sys(err, "cannot set process.capabilities");
	}
	if (prctl(PR_SET_KEEPCAPS, 1L) < 0 ||
	    setgroups(fields->size_bytes / sizeof(gid_t), (const void *)fields->data) < 0 ||
	    setgid(gid) < 0 || setuid(uid) < 0)
		return error_sys(err, "cannot become process.user");
	return set_capabilities(sets) < 0 ? error_sys(err, "cannot set process.capabilities") : 0;
}

int step_no_new_privileges(struct reader *fields, struct error *err)
{
	(void)fields;
	return prctl(PR_SET_NO_NEW_PRIVS, 1L, 0L, 0L, 0L) < 0
		       ? error_sys(err, "cannot set process.noNewPrivileges")
		       : 0;
}

int step_variable(struct reader *fields, struct error *err)
{
	return putenv((char *)reader_string(fields)) ? error_sys(err, "cannot set process.env") : 0;
}

static bool can_run(const char *path)
{
	struct stat about;

	if (stat(path, &about) < 0)
		return false;
	errno = EACCES;
	return S_ISREG(about.st_mode) && about.st_mode & (S_IXUSR | S_IXGRP | S_IXOTH);
}

/* Engines choose between the statuses 126 and 127 by these words. */
int step_find(struct reader *fields, struct error *err)
{
	const char *path = getenv("PATH") ?: DEFAULT_PATH;

	if (!(arguments = calloc(fields->size_bytes + 1, sizeof(*arguments))))
		return error_set(err, ENOMEM, "out of memory");
	for (size_t i = 0; !i || fields->size_bytes; i++)
		arguments[i] = (char *)reader_string(fields);
	if (strchr(*arguments, '/')) {
		snprintf(program, sizeof(program), "%s", *arguments);
		return can_run(program) ? 0
					: error_set(err, errno, "exec: \"%s\": %s", program,
						    errno == EACCES ? "permission denied"
								    : "no such file or directory");
	}
	for (size_t length; *path; path += length + (path[length] == ':')) {
		length = strcspn(path, ":");
		snprintf(program, sizeof(program), "%.*s/%s", length ? (int)length : 1,
			 length ? path : ".", *arguments);
		if (can_run(program))
			return 0;
	}
	return error_set(err, ENOENT, "exec: \"%s\": executable file not found in $PATH",
			 *arguments);
}

void process_become(void)
{
	execv(program, arguments);
	int status = errno == ENOENT ? STATUS_NOT_FOUND : STATUS_NOT_EXECUTABLE;

	fprintf(stderr, "exec %s: %s\n", program, strerror(errno));
	_exit(status);
}
