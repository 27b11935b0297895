/*
 * Builds the container's tree of mounts. It works inside a chroot, so that the image's symbolic
 * links lead where they will for the container. Only mounts of single devices allow devices.
 */
#include <limits.h>
#include <sys/mount.h>
#include <sys/stat.h>

#include "common/mount_api.h"
#include "tools/runtime/guest/pod.h"

#define MAX_LINKS 16

static int outside_fd = -1;
static const char *directory = "/";

/* Makes a file or a directory with all that is above it, through links that lead nowhere yet. */
/* NOLINTNEXTLINE(misc-no-recursion): each call shortens the path, or uses up a link */
static int make_place(const char *path, bool is_directory, int links_left)
{
	AUTO_FREE char *parent = strdup(path), *beyond = NULL;
	char *slash = parent ? strrchr(parent, '/') : NULL;
	char target[256] = "";

	if (access(path, F_OK) == 0)
		return 0;
	if (!slash || !links_left)
		return -1;
	*slash = '\0';
	if (readlink(path, target, sizeof(target) - 1) > 0)
		return asprintf(&beyond, "%s/%s", *target == '/' ? "" : parent, target) < 0
			       ? -1
			       : make_place(beyond, is_directory, links_left - 1);
	if (*parent && make_place(parent, true, links_left) < 0)
		return -1;
	return (is_directory ? mkdir(path, 0755) : mknod(path, S_IFREG | 0644, 0)) < 0 &&
			       errno != EEXIST
		       ? -1
		       : 0;
}

static int bind_tree(int from_fd, const char *source, const char *target, uint64_t set,
		     uint64_t clear)
{
	AUTO_CLOSE int tree_fd = tree_clone(from_fd, source, TREE_RECURSIVE);
	struct stat about;

	if (tree_fd < 0 || fstat(tree_fd, &about) < 0 || tree_set(tree_fd, set, clear, 0) < 0 ||
	    make_place(target, S_ISDIR(about.st_mode), MAX_LINKS) < 0)
		return -1;
	return tree_attach(tree_fd, AT_FDCWD, target);
}

int step_root(struct reader *fields, struct error *err)
{
	const char *root = reader_string(fields);

	umask(0);
	outside_fd = open("/", O_PATH | O_DIRECTORY | O_CLOEXEC);
	if (mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) < 0 ||
	    bind_tree(AT_FDCWD, root, PIDS_DIR, TREE_NO_DEVICES, TREE_NO_SET_ID) < 0 ||
	    chroot(PIDS_DIR) < 0 || chdir("/") < 0)
		return error_sys(err, "the guest cannot mount root.path");
	return 0;
}

int step_mount(struct reader *fields, struct error *err)
{
	const char *target = reader_string(fields), *source = reader_string(fields);
	const char *type = reader_string(fields);
	unsigned long flags = reader_u64(fields) | (strcmp(type, "devpts") ? MS_NODEV : 0);
	const char *options = reader_string(fields);
	struct stat below;
	/* As with runc, a tmpfs has the mode of the directory that it covers. */
	bool keeps_mode = !strcmp(type, "tmpfs") && !strstr(options, "mode=") &&
			  !(flags & MS_RDONLY) && stat(target, &below) == 0;

	if (make_place(target, true, MAX_LINKS) < 0 ||
	    mount(source, target, type, flags, options) < 0 ||
	    (keeps_mode && chmod(target, below.st_mode) < 0))
		return error_sys(err, "the guest cannot mount %s on %s with options '%s'", type,
				 target, options);
	return 0;
}

int step_bind(struct reader *fields, struct error *err)
{
	const char *target = reader_string(fields), *source = reader_string(fields);
	/* These four flags have the same values in both of the kernel's interfaces. */
	uint64_t set = (reader_u64(fields) & (MS_RDONLY | MS_NOSUID | MS_NOEXEC)) | MS_NODEV;

	if (bind_tree(outside_fd, source + 1, target, set, ~set & (MS_NOSUID | MS_NOEXEC)) < 0)
		return error_sys(err, "the guest cannot mount a volume on %s", target);
	return 0;
}

int step_devices(struct reader *fields, struct error *err)
{
	static const char *const devices[] = {"/dev/null",   "/dev/zero",    "/dev/full",
					      "/dev/random", "/dev/urandom", "/dev/tty"};
	static const char *const links[][2] = {{"/proc/self/fd", "/dev/fd"},
					       {"/proc/self/fd/0", "/dev/stdin"},
					       {"/proc/self/fd/1", "/dev/stdout"},
					       {"/proc/self/fd/2", "/dev/stderr"},
					       {"pts/ptmx", "/dev/ptmx"}};

	(void)fields;
	for (size_t i = 0; i < ARRAY_SIZE(devices); i++) {
		if (bind_tree(outside_fd, devices[i] + 1, devices[i], 0, 0) < 0)
			return error_sys(err, "the guest cannot make %s", devices[i]);
	}
	for (size_t i = 0; i < ARRAY_SIZE(links); i++) {
		if (symlink(links[i][0], links[i][1]) < 0 && errno != EEXIST)
			return error_sys(err, "the guest cannot make %s", links[i][1]);
	}
	return 0;
}

int step_read_only(struct reader *fields, struct error *err)
{
	const char *target = reader_string(fields);

	if (access(target, F_OK) == 0 && bind_tree(AT_FDCWD, target, target, TREE_READ_ONLY, 0) < 0)
		return error_sys(err, "the guest cannot make %s read-only", target);
	return 0;
}

int step_mask(struct reader *fields, struct error *err)
{
	const char *target = reader_string(fields);
	struct stat about;

	if (stat(target, &about) == 0 &&
	    (S_ISDIR(about.st_mode) ? mount("tmpfs", target, "tmpfs", MS_RDONLY, NULL)
				    : bind_tree(outside_fd, "dev/null", target, 0, 0)) < 0)
		return error_sys(err, "the guest cannot mask %s", target);
	return 0;
}

int step_directory(struct reader *fields, struct error *err)
{
	directory = reader_string(fields);
	if ((!identity.is_exec && make_place(directory, true, MAX_LINKS) < 0) ||
	    chdir(directory) < 0)
		return error_sys(err, "cannot enter process.cwd, %s", directory);
	return 0;
}

int step_pivot(struct reader *fields, struct error *err)
{
	bool is_read_only = reader_u8(fields);
	unsigned long propagation = reader_u32(fields);
	AUTO_CLOSE int root_fd = open("/", O_PATH | O_DIRECTORY | O_CLOEXEC);

	if (fchdir(outside_fd) < 0 || chroot(".") < 0 || fchdir(root_fd) < 0 ||
	    syscall(SYS_pivot_root, ".", ".") < 0 || umount2(".", MNT_DETACH) < 0 ||
	    chdir(directory) < 0 ||
	    (is_read_only &&
	     mount(NULL, "/", NULL, MS_REMOUNT | MS_BIND | MS_RDONLY | MS_NODEV, NULL) < 0) ||
	    (propagation && mount(NULL, "/", NULL, propagation, NULL) < 0))
		return error_sys(err, "the guest cannot change to the container's root");
	close_fd(&outside_fd);
	return 0;
}
