/* Checks what this host can do, and says how to mend what it cannot. */
#include <fcntl.h>
#include <linux/io_uring.h>
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "common/confine.h"
#include "common/io.h"
#include "sandbox/spawn.h"
#include "sandbox/store.h"

#define THP_SETTING "/sys/kernel/mm/transparent_hugepage/enabled"

static void report(tinyvm_record *checks, const char *name, const char *level, const char *detail)
{
	char key[64];

	snprintf(key, sizeof(key), "%s.level", name);
	record_add(checks, RECORD_TEXT, key, level);
	snprintf(key, sizeof(key), "%s.detail", name);
	record_add(checks, RECORD_TEXT, key, detail);
}

static int check_files(char prefix[PATH_MAX], struct error *err)
{
	static const char *const needed[] = {
		"libexec/tinyvm/tinyvm-monitor", "libexec/tinyvm/tinyvm-net",
		"share/tinyvm/initramfs.cpio", "share/tinyvm/kernels/default/vmlinux"};
	char path[PATH_MAX + 64];

	if (install_prefix(prefix, err) < 0)
		return -1;
	for (size_t i = 0; i < ARRAY_SIZE(needed); i++) {
		snprintf(path, sizeof(path), "%s/%s", prefix, needed[i]);
		if (access(path, R_OK) < 0)
			return error_set(err, ENOENT,
					 "%s is missing; build or install tinyvm again", path);
	}
	return 0;
}

/* The monitor does the asking, since only it speaks to KVM. It is silent if all is well. */
static int check_kvm(const char *prefix, struct error *err)
{
	AUTO_CLOSE int kvm_fd = kvm_open(err);
	AUTO_BUF struct buf said = {0};
	int ends[2], wait_status = 0;

	if (kvm_fd < 0 || !*prefix)
		return kvm_fd < 0
			       ? -1
			       : error_set(err, ENOENT, "cannot be checked without tinyvm-monitor");
	if (pipe2(ends, O_CLOEXEC) < 0)
		return error_sys(err, "cannot check KVM");
	pid_t pid = spawn_helper(prefix, (const char *[]){"tinyvm-monitor", "--check", NULL},
				 (int[]){-1, -1, ends[1], kvm_fd}, 4, err);

	close(ends[1]);
	while (buf_read(&said, ends[0], KIB) > 0)
		;
	close(ends[0]);
	while (pid > 0 && waitpid(pid, &wait_status, 0) < 0 && errno == EINTR)
		;
	if (buf_size(&said))
		return error_set(err, ENODEV, "%.*s", (int)buf_size(&said) - 1, buf_data(&said));
	if (wait_status)
		return error_set(err, ENODEV, "tinyvm-monitor died while checking KVM");
	return pid < 0 ? -1 : 0;
}

static int check_state(struct store *store, struct error *err)
{
	AUTO_CLOSE int fd =
		store_locate(store, err) < 0 ? -1 : store_open_area(store, STORE_SANDBOXES, err);

	if (fd >= 0 && faccessat(fd, ".", W_OK, AT_EACCESS) < 0)
		return error_set(err, errno,
				 "cannot write in %s; set TINYVM_HOME to a directory of your own",
				 store->home);
	return fd < 0 ? -1 : 0;
}

static void check_speed(tinyvm_record *checks)
{
	AUTO_CLOSE int ring_fd = (int)syscall(SYS_io_uring_setup, 1, &(struct io_uring_params){0});
	AUTO_BUF struct buf setting = {0};
	bool huge_pages = io_read_file(AT_FDCWD, THP_SETTING, KIB, &setting) == 0 &&
			  !strstr((const char *)buf_data(&setting), "[never]");

	report(checks, "io_uring", ring_fd >= 0 ? "ok" : "warning",
	       ring_fd >= 0
		       ? "disks use it"
		       : "refused, so disks use a thread; see sysctl kernel.io_uring_disabled");
	report(checks, "huge_pages", huge_pages ? "ok" : "warning",
	       huge_pages
		       ? "guest memory uses them"
		       : "off, so guests boot and run slower; run: echo madvise | sudo tee " THP_SETTING);
}

static void check_confinement(tinyvm_record *checks)
{
	struct confine_support support = confine_probe();

	report(checks, "seccomp", support.seccomp ? "ok" : "error",
	       support.seccomp ? "each helper has an allow-list of system calls"
			       : "missing; use a kernel with CONFIG_SECCOMP_FILTER");
	if (support.landlock_scopes)
		report(checks, "landlock", "ok",
		       "it limits files, TCP, signals and abstract sockets");
	else
		report(checks, "landlock", "warning",
		       support.landlock_files
			       ? "it limits files, but not signals or abstract sockets, which takes Linux 6.12"
			       : "missing, so only seccomp confines the helpers; add landlock to the kernel's lsm= list");
}

tinyvm_record *tinyvm_doctor(struct error *err)
{
	AUTO_RECORD tinyvm_record checks = {0};
	struct store store = {0};
	char prefix[PATH_MAX];
	struct error cause;
	bool good = check_files(prefix, &cause) == 0;

	report(&checks, "install", good ? "ok" : "error", good ? prefix : cause.text);
	good = check_kvm(good ? prefix : "", &cause) == 0;
	report(&checks, "kvm", good ? "ok" : "error",
	       !good		      ? cause.text
	       : getenv("TINYVM_LAB") ? "it can boot Linux, on the lab's emulated CPU"
				      : "it can boot Linux");
	good = check_state(&store, &cause) == 0;
	report(&checks, "state", good ? "ok" : "error", good ? store.home : cause.text);
	check_speed(&checks);
	check_confinement(&checks);
	return record_export(&checks, err);
}
