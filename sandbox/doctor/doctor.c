/* Checks what this host can do, and says how to mend what it cannot. */
#include <fcntl.h>
#include <linux/io_uring.h>
#include <linux/magic.h>
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/vfs.h>

#include "common/confine.h"
#include "common/io.h"
#include "common/kvm_device.h"
#include "common/spawn.h"
#include "sandbox/doctor/doctor.h"
#include "sandbox/settings/install.h"
#include "sandbox/state/store.h"

#define THP_SETTING "/sys/kernel/mm/transparent_hugepage/enabled"

#define IMAGE "share/tinyvm/images/busybox.img"

static int check_files(char prefix[PATH_MAX], struct error *err)
{
	static const char *const needed[] = {
		"libexec/tinyvm/tinyvm-monitor", "libexec/tinyvm/tinyvm-net",
		"share/tinyvm/initramfs.cpio", "share/tinyvm/kernels/default/vmlinux", IMAGE};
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
	int ends[2];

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
	int wait_status = spawn_reap(pid);

	if (buf_size(&said)) {
		buf_data(&said)[buf_size(&said) - 1] = '\0';
		return error_decode(err, (const char *)buf_data(&said), ENODEV);
	}
	if (wait_status)
		return error_set(err, ENODEV, "tinyvm-monitor died while checking KVM");
	return pid < 0 ? -1 : 0;
}

/* Adds a row that is ok with this detail, or else the error. Returns whether it is ok. */
static bool report_result(struct record *checks, const char *name, int result, const char *detail,
			  const struct error *err)
{
	doctor_report(checks, name, result ? DOCTOR_ERROR : DOCTOR_OK, result ? err->text : detail);
	return !result;
}

static int open_state(struct store *store, struct error *err)
{
	AUTO_CLOSE int fd = context_home(NULL, store->home, err) < 0
				    ? -1
				    : store_open_area(store, STORE_SANDBOXES, err);

	if (fd >= 0 && faccessat(fd, ".", W_OK, AT_EACCESS) < 0)
		return error_set(err, errno,
				 "cannot write in %s; set TINYVM_HOME to a directory of your own",
				 store->home);
	return fd < 0 || store_check_holes(store, fd, err) < 0 ? -1 : take_fd(&fd);
}

static bool check_state(struct record *checks)
{
	struct store store = {0};
	struct statfs info;
	struct error err;
	AUTO_CLOSE int fd = open_state(&store, &err);

	if (fd < 0 || fstatfs(fd, &info) < 0 || info.f_type != NFS_SUPER_MAGIC)
		return report_result(checks, "state", MIN(fd, 0), store.home, &err);
	error_format(
		&err, 0,
		"%s is on NFS: use it from one machine only, and expect slow disks; or set TINYVM_HOME to a local directory",
		store.home);
	doctor_report(checks, "state", DOCTOR_WARNING, err.text);
	return true;
}

static void check_speed(struct record *checks)
{
	AUTO_CLOSE int ring_fd = (int)syscall(SYS_io_uring_setup, 1, &(struct io_uring_params){0});
	AUTO_BUF struct buf setting = {0};
	bool huge_pages = io_read_file(AT_FDCWD, THP_SETTING, KIB, &setting) == 0 &&
			  !strstr((const char *)buf_data(&setting), "[never]");

	doctor_report(
		checks, "io_uring", ring_fd >= 0 ? DOCTOR_OK : DOCTOR_WARNING,
		ring_fd >= 0
			? "disks use it"
			: "refused, so disks use a thread; see sysctl kernel.io_uring_disabled");
	doctor_report(
		checks, "huge_pages", huge_pages ? DOCTOR_OK : DOCTOR_WARNING,
		huge_pages
			? "guest memory uses them"
			: "off, so guests boot and run slower; run: echo madvise | sudo tee " THP_SETTING);
}

static const char *describe_landlock(struct confine_support support)
{
	if (support.landlock_scopes)
		return "it limits files, TCP, signals and abstract sockets";
	if (support.landlock_moves)
		return "it limits files, but not signals or abstract sockets, which takes Linux 6.12";
	if (support.landlock_files)
		return "it limits only files, and makes a share refuse to rename or link a file into another directory (EXDEV), so that mv copies and some tools fail; Linux 5.19 mends that";
	return "missing, so only seccomp confines the helpers; add landlock to the kernel's lsm= list";
}

/* False if no guest can run. */
static bool check_confinement(struct record *checks)
{
	struct confine_support support = confine_probe();

	doctor_report(checks, "seccomp", support.seccomp ? DOCTOR_OK : DOCTOR_ERROR,
		      support.seccomp ? "each helper has an allow-list of system calls"
				      : "missing; use a kernel with CONFIG_SECCOMP_FILTER");
	doctor_report(checks, "landlock", support.landlock_scopes ? DOCTOR_OK : DOCTOR_WARNING,
		      describe_landlock(support));
	return support.seccomp;
}

static tinyvm_record *examine(bool full, struct error *err)
{
	AUTO_RECORD struct record checks = {0};
	char prefix[PATH_MAX] = "", image[PATH_MAX + sizeof(IMAGE)];
	struct error cause;

	if (full)
		doctor_describe_host(&checks);
	bool can_boot =
		report_result(&checks, "install", check_files(prefix, &cause), prefix, &cause);

	can_boot &=
		report_result(&checks, "kvm", check_kvm(can_boot ? prefix : "", &cause),
			      getenv("TINYVM_LAB") ? "it can boot Linux, on the lab's emulated CPU"
						   : "it can boot Linux",
			      &cause);
	can_boot &= check_state(&checks);
	check_speed(&checks);
	can_boot &= check_confinement(&checks);
	snprintf(image, sizeof(image), "%s/" IMAGE, prefix);
	doctor_run_trials(&checks, can_boot ? image : NULL, full);
	return answer_take(&checks, err);
}

tinyvm_record *tinyvm_doctor(struct error *err)
{
	return examine(false, err);
}

tinyvm_record *tinyvm_doctor_full(struct error *err)
{
	return examine(true, err);
}
