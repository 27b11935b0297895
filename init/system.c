/* Turns any ext4 image into a normal Linux. */
#include <fcntl.h>
#include <linux/random.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include "common/io.h"
#include "common/mount_api.h"
#include "init/init.h"

#define NEW_ROOT "/root"
#define SEED_BYTES 32
#define MAX_HOSTS_BYTES MIB
#define OWN_NAME_LINE "\n127.0.1.1 "
#define SAFE (MS_NOSUID | MS_NODEV)

/* From linux/ext4.h, which is too new. */
#define EXT4_RESIZE _IOW('f', 16, uint64_t)

static const struct {
	const char *path, *type;
	unsigned long flags;
	const char *options;
	const char *kernel_option; /* NULL if a small kernel may lack it */
} mounts[] = {
	{"/dev", "devtmpfs", MS_NOSUID, "mode=755", "DEVTMPFS"},
	{"/proc", "proc", SAFE | MS_NOEXEC, NULL, "PROC_FS"},
	{"/run", "tmpfs", SAFE, "mode=755", "TMPFS"},
	{"/dev/pts", "devpts", MS_NOSUID | MS_NOEXEC, "gid=5,mode=620,ptmxmode=666", "UNIX98_PTYS"},
	{"/dev/shm", "tmpfs", SAFE, "mode=1777", "TMPFS"},
	{"/dev/mqueue", "mqueue", SAFE | MS_NOEXEC, NULL, NULL},
	{"/sys", "sysfs", SAFE | MS_NOEXEC, NULL, NULL},
	{"/sys/fs/cgroup", "cgroup2", SAFE | MS_NOEXEC, NULL, NULL},
};

/* Above 0 for each that is mounted in the initramfs itself. Those below it move with it. */
static int top_fds[ARRAY_SIZE(mounts)];

static const char *const symlinks[][2] = {
	{"/proc/self/fd", "/dev/fd"},
	{"/proc/self/fd/0", "/dev/stdin"},
	{"/proc/self/fd/1", "/dev/stdout"},
	{"/proc/self/fd/2", "/dev/stderr"},
};

/* Without init_itable, ext4 would write every new inode table at once. */
static int grow_root(const char *size, const char *options, struct error *err)
{
	AUTO_CLOSE int fd = open(NEW_ROOT, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	struct stat info;

	if (fstat(fd, &info) < 0 || mount(NULL, NEW_ROOT, NULL, MS_REMOUNT, "init_itable") < 0)
		return error_sys(err, "the guest cannot grow its root file system");
	uint64_t size_bytes = strtoull(size, NULL, 10);
	uint64_t blocks = size_bytes / (uint64_t)info.st_blksize;

	/* Later boots try again, in case of a power cut, but a failure must not lock the user out.
	 */
	if (ioctl(fd, EXT4_RESIZE, &blocks) < 0 && setup_get("must-grow", 0))
		return error_set(
			err, errno,
			"the guest cannot grow its root file system (%s); check the image with e2fsck -f, or leave out --disk-size",
			strerror(errno));
	mount(NULL, NEW_ROOT, NULL, MS_REMOUNT, options);
	return 0;
}

static int mount_root(struct error *err)
{
	/*
	 * The lazy zeroing and prefetching that ext4 starts by itself would only dirty the layer.
	 * With `discard`, the host gets back the room of what is deleted.
	 */
	const char *options = "noinit_itable,no_prefetch_block_bitmaps,discard";

	int result = mount("/dev/vda", NEW_ROOT, "ext4", 0, options);

	/* Before Linux 5.13 there is no prefetching to turn off. */
	if (result < 0 && errno == EINVAL)
		result = mount("/dev/vda", NEW_ROOT, "ext4", 0, options = "noinit_itable,discard");
	if (result < 0 && (errno == ENOENT || errno == ENODEV))
		return kernel_lacks_driver(access("/dev/vda", F_OK) ? "VIRTIO_BLK" : "EXT4_FS",
					   err);
	if (result < 0)
		return error_set(err, errno,
				 "the guest cannot mount the image (%s); check it with e2fsck -f",
				 strerror(errno));
	if (setup_get("root-bytes", 0) && grow_root(setup_get("root-bytes", 0), options, err) < 0)
		return -1;
	/* A chroot alone would stop user namespaces from working. */
	if (chdir(NEW_ROOT) < 0 || mount(".", "/", NULL, MS_MOVE, NULL) < 0 || chroot(".") < 0)
		return error_sys(err, "cannot make the image the root");
	return 0;
}

int system_prepare(struct error *err)
{
	umask(0);
	for (size_t i = 0; i < ARRAY_SIZE(mounts); i++) {
		mkdir(mounts[i].path, 0755);
		if (mount(mounts[i].type, mounts[i].path, mounts[i].type, mounts[i].flags,
			  mounts[i].options) == 0) {
			if (!strchr(mounts[i].path + 1, '/'))
				top_fds[i] = open(mounts[i].path, O_PATH | O_CLOEXEC);
		} else if (mounts[i].kernel_option) {
			/* Without CONFIG_TMPFS there is a tmpfs, but it takes no options. */
			return errno == ENODEV || errno == EINVAL
				       ? kernel_lacks(mounts[i].kernel_option, err)
				       : error_sys(err, "the guest cannot mount %s",
						   mounts[i].path);
		}
	}
	for (size_t i = 0; i < ARRAY_SIZE(symlinks); i++) {
		if (symlink(symlinks[i][0], symlinks[i][1]) < 0)
			return error_sys(err, "the guest cannot create %s", symlinks[i][1]);
	}
	chmod("/dev/fuse", 0666);
	/* Ours comes first, so that the image cannot have put anything in it. */
	mkdir(RUN_DIR, 0755);
	tunables_set();
	return 0;
}

static int move_mounts_to_root(struct error *err)
{
	for (size_t i = 0; i < ARRAY_SIZE(mounts); i++) {
		if (top_fds[i] <= 0)
			continue;
		AUTO_CLOSE int fd = take_fd(&top_fds[i]);

		mkdir(mounts[i].path, 0755);
		if (syscall(SYS_move_mount, fd, "", AT_FDCWD, mounts[i].path,
			    TREE_FROM_EMPTY_PATH | TREE_TO_LINKS_TARGET) < 0 &&
		    mounts[i].kernel_option)
			return error_sys(err, "the guest cannot mount %s", mounts[i].path);
	}
	return 0;
}

int system_mount(struct error *err)
{
	AUTO_BUF struct buf self = {0};
	struct stat tmp;

	if (setup_get("guest-pause", 0))
		io_read_file(AT_FDCWD, "/init", SIZE_MAX, &self);
	if (mount_root(err) < 0)
		return -1;
	AUTO_CLOSE int run_fd = open("/run", O_RDONLY | O_DIRECTORY | O_CLOEXEC);

	if (move_mounts_to_root(err) < 0)
		return -1;
	run_dir_fill(run_fd);
	mkdir("/run/lock", 0);
	chmod("/run/lock", 01777);
	if (stat("/tmp", &tmp) < 0)
		mkdir("/tmp", 01777);
	else if ((tmp.st_mode & 07777) != 01777)
		chmod("/tmp", 01777);
	umask(022);
	if (buf_size(&self))
		write_file(RUN_DIR "/pause", buf_data(&self), buf_size(&self), O_CREAT, 0755);
	return 0;
}

/* Covers /etc/NAME with a file in memory, so the image's own stays, even if it is a broken link. */
static int cover_etc_file(const char *name, const struct buf *text, struct error *err)
{
	char ours[64], theirs[64];
	struct stat info;

	snprintf(ours, sizeof(ours), RUN_DIR "/%s", name);
	snprintf(theirs, sizeof(theirs), "/etc/%s", name);
	if (lstat(theirs, &info) < 0) {
		mkdir("/etc", 0755);
		write_file(theirs, NULL, 0, O_CREAT, 0644);
	}
	if (write_file(ours, buf_data(text), buf_size(text), O_CREAT, 0644) < 0)
		return error_sys(err, "the guest cannot write %s", ours);
	AUTO_CLOSE int tree = (int)syscall(SYS_open_tree, AT_FDCWD, ours, TREE_CLONE | O_CLOEXEC);

	if (syscall(SYS_move_mount, tree, "", AT_FDCWD, theirs, TREE_FROM_EMPTY_PATH) < 0)
		return error_sys(err, "the guest cannot set up %s", theirs);
	return 0;
}

static int write_etc_files(const char *hostname, struct error *err)
{
	AUTO_BUF struct buf hosts = {0}, name = {0}, resolver = {0};
	struct stat info;
	const char *server;

	buf_printf(&hosts,
		   "127.0.0.1 localhost\n::1 localhost" OWN_NAME_LINE "%s\n%s host.internal\n",
		   hostname, HOST_INTERNAL_ADDRESS);
	if (stat("/etc/hosts", &info) == 0 && S_ISREG(info.st_mode))
		io_read_file(AT_FDCWD, "/etc/hosts", MAX_HOSTS_BYTES, &hosts);
	buf_printf(&name, "%s\n", hostname);
	for (size_t i = 0; (server = setup_get("dns", i)); i++)
		buf_printf(&resolver, "nameserver %s\n", server);
	if (cover_etc_file("hosts", &hosts, err) < 0 || cover_etc_file("hostname", &name, err) < 0)
		return -1;
	return buf_size(&resolver) ? cover_etc_file("resolv.conf", &resolver, err) : 0;
}

/* The CPU may have no random number instruction, and the kernel may not trust one. */
static int add_entropy(const char *seed, struct error *err)
{
	struct {
		int bits, size_bytes;
		char bytes[2 * SEED_BYTES];
	} pool = {.bits = 8 * SEED_BYTES, .size_bytes = sizeof(pool.bytes)};
	AUTO_CLOSE int fd = open("/dev/random", O_WRONLY | O_CLOEXEC);

	memcpy(pool.bytes, seed, strnlen(seed, sizeof(pool.bytes)));
	/* A generator that is running takes no notice of new entropy for up to a minute. */
	if (ioctl(fd, RNDADDENTROPY, &pool) < 0 ||
	    (setup_get("restored", 0) && ioctl(fd, RNDRESEEDCRNG) < 0))
		return error_sys(err, "the guest cannot seed its random numbers");
	return 0;
}

int system_take_identity(struct error *err)
{
	const char *hostname = setup_get("hostname", 0), *seed = setup_get("seed", 0);

	if (!hostname || !seed || sethostname(hostname, strlen(hostname)) < 0)
		return error_set(err, EINVAL, "the guest was given no usable host name or seed");
	return add_entropy(seed, err);
}

int system_configure(struct error *err)
{
	if (write_etc_files(setup_get("hostname", 0), err) < 0 ||
	    (setup_get("ca", 0) && trust_install(err) < 0))
		return -1;
	bool has_second_path = project_prepare();

	/* Last, so that nothing above is written into a share that covers its directory. */
	if (shares_mount(err) < 0)
		return -1;
	if (has_second_path)
		project_mount();
	return 0;
}

/* In place, because these files are mounted on those in /etc. The guest may have added to them. */
static void rewrite_name(const char *hostname)
{
	AUTO_BUF struct buf old = {0}, text = {0};

	buf_printf(&text, "%s\n", hostname);
	write_file(RUN_DIR "/hostname", buf_data(&text), buf_size(&text), O_TRUNC, 0);
	buf_free(&text);
	if (io_read_file(AT_FDCWD, RUN_DIR "/hosts", 2 * MAX_HOSTS_BYTES, &old) < 0 ||
	    !buf_size(&old))
		return;
	const char *hosts = (const char *)buf_data(&old), *line = strstr(hosts, OWN_NAME_LINE);

	if (!line)
		return;
	buf_printf(&text, "%.*s" OWN_NAME_LINE "%s%s", (int)(line - hosts), hosts, hostname,
		   strchrnul(line + 1, '\n'));
	write_file(RUN_DIR "/hosts", buf_data(&text), buf_size(&text), O_TRUNC, 0);
}

int system_reconfigure(struct error *err)
{
	if (system_take_identity(err) < 0)
		return -1;
	rewrite_name(setup_get("hostname", 0));
	return setup_get("ca", 0) ? trust_install(err) : 0;
}
