/* The specification's names for the kernel's numbers. A mount option that clears a flag has its
 * complement. */
#include <linux/capability.h>
#include <linux/seccomp.h>
#include <seccomp.h>
#include <sys/mount.h>
#include <sys/resource.h>

#include "tools/runtime/runtime.h"

/* clang-format off */
#define NAMED(name) {#name, name}

const struct named capability_names[] = {
	NAMED(CAP_CHOWN), NAMED(CAP_DAC_OVERRIDE), NAMED(CAP_DAC_READ_SEARCH),
	NAMED(CAP_FOWNER), NAMED(CAP_FSETID), NAMED(CAP_KILL), NAMED(CAP_SETGID),
	NAMED(CAP_SETUID), NAMED(CAP_SETPCAP), NAMED(CAP_LINUX_IMMUTABLE),
	NAMED(CAP_NET_BIND_SERVICE), NAMED(CAP_NET_BROADCAST), NAMED(CAP_NET_ADMIN),
	NAMED(CAP_NET_RAW), NAMED(CAP_IPC_LOCK), NAMED(CAP_IPC_OWNER), NAMED(CAP_SYS_MODULE),
	NAMED(CAP_SYS_RAWIO), NAMED(CAP_SYS_CHROOT), NAMED(CAP_SYS_PTRACE),
	NAMED(CAP_SYS_PACCT), NAMED(CAP_SYS_ADMIN), NAMED(CAP_SYS_BOOT), NAMED(CAP_SYS_NICE),
	NAMED(CAP_SYS_RESOURCE), NAMED(CAP_SYS_TIME), NAMED(CAP_SYS_TTY_CONFIG),
	NAMED(CAP_MKNOD), NAMED(CAP_LEASE), NAMED(CAP_AUDIT_WRITE), NAMED(CAP_AUDIT_CONTROL),
	NAMED(CAP_SETFCAP), NAMED(CAP_MAC_OVERRIDE), NAMED(CAP_MAC_ADMIN), NAMED(CAP_SYSLOG),
	NAMED(CAP_WAKE_ALARM), NAMED(CAP_BLOCK_SUSPEND), NAMED(CAP_AUDIT_READ),
	NAMED(CAP_PERFMON), NAMED(CAP_BPF), NAMED(CAP_CHECKPOINT_RESTORE), {NULL, 0},
};

const struct named limit_names[] = {
	NAMED(RLIMIT_AS), NAMED(RLIMIT_CORE), NAMED(RLIMIT_CPU), NAMED(RLIMIT_DATA),
	NAMED(RLIMIT_FSIZE), NAMED(RLIMIT_LOCKS), NAMED(RLIMIT_MEMLOCK), NAMED(RLIMIT_MSGQUEUE),
	NAMED(RLIMIT_NICE), NAMED(RLIMIT_NOFILE), NAMED(RLIMIT_NPROC), NAMED(RLIMIT_RSS),
	NAMED(RLIMIT_RTPRIO), NAMED(RLIMIT_RTTIME), NAMED(RLIMIT_SIGPENDING),
	NAMED(RLIMIT_STACK), {NULL, 0},
};

const struct named mount_flag_names[] = {
	{"ro", MS_RDONLY}, {"rw", ~(uint64_t)MS_RDONLY}, {"nosuid", MS_NOSUID},
	{"suid", ~(uint64_t)MS_NOSUID}, {"nodev", MS_NODEV}, {"dev", ~(uint64_t)MS_NODEV},
	{"noexec", MS_NOEXEC}, {"exec", ~(uint64_t)MS_NOEXEC}, {"sync", MS_SYNCHRONOUS},
	{"async", ~(uint64_t)MS_SYNCHRONOUS}, {"noatime", MS_NOATIME},
	{"atime", ~(uint64_t)MS_NOATIME}, {"nodiratime", MS_NODIRATIME},
	{"diratime", ~(uint64_t)MS_NODIRATIME}, {"relatime", MS_RELATIME},
	{"norelatime", ~(uint64_t)MS_RELATIME}, {"strictatime", MS_STRICTATIME},
	{"nostrictatime", ~(uint64_t)MS_STRICTATIME}, {"rro", MS_RDONLY}, {"bind", MS_BIND},
	{"rbind", MS_BIND | MS_REC}, {"defaults", 0}, {"private", 0}, {"rprivate", 0},
	{"slave", MS_SLAVE}, {"rslave", MS_SLAVE}, {NULL, 0},
};

const struct named seccomp_actions[] = {
	NAMED(SCMP_ACT_KILL), NAMED(SCMP_ACT_KILL_PROCESS), NAMED(SCMP_ACT_KILL_THREAD),
	NAMED(SCMP_ACT_TRAP), NAMED(SCMP_ACT_ALLOW), NAMED(SCMP_ACT_LOG),
	{"SCMP_ACT_ERRNO", SCMP_ACT_ERRNO(0)}, {"SCMP_ACT_TRACE", SCMP_ACT_TRACE(0)}, {NULL, 0},
};

const struct named seccomp_operators[] = {
	NAMED(SCMP_CMP_NE), NAMED(SCMP_CMP_LT), NAMED(SCMP_CMP_LE), NAMED(SCMP_CMP_EQ),
	NAMED(SCMP_CMP_GE), NAMED(SCMP_CMP_GT), NAMED(SCMP_CMP_MASKED_EQ), {NULL, 0},
};

const struct named seccomp_flags[] = {
	NAMED(SECCOMP_FILTER_FLAG_TSYNC), NAMED(SECCOMP_FILTER_FLAG_LOG),
	NAMED(SECCOMP_FILTER_FLAG_SPEC_ALLOW), {NULL, 0},
};
/* clang-format on */

const struct named *named_find(const struct named *table, const char *name)
{
	while (name && table->name && strcmp(table->name, name) != 0)
		table++;
	return name && table->name ? table : NULL;
}
