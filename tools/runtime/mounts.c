/*
 * Brings roots and volumes into a VM's share. The mounts exist only in the VM's mount namespace, so
 * none can outlast it, and deleting a slot from outside detaches what is on it.
 */
#include <dirent.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/stat.h>

#include "common/mount_api.h"
#include "tools/runtime/runtime.h"

/* No id has it. */
#define OWNER_MARK '@'

static int fd_of(const json_t *mount)
{
	return (int)json_integer_value(mount);
}

/* A pod's containers get one slot for one directory, so that they share its sockets and pages. */
const char *mounts_open(json_t *mounts, const char *source, const char *id, bool is_root,
			uint64_t flags, struct error *err)
{
	AUTO_CLOSE int fd = tree_clone(AT_FDCWD, source, flags & MS_REC ? TREE_RECURSIVE : 0);
	char slot[NAME_MAX];
	struct stat about;

	if (fd < 0 || fstat(fd, &about) < 0 ||
	    tree_set(fd, TREE_NO_DEVICES | (flags & MS_RDONLY), 0,
		     flags & MS_SLAVE ? MS_SLAVE : MS_PRIVATE) < 0) {
		error_sys(err, "cannot mount %s", source);
		return NULL;
	}
	if (!S_ISDIR(about.st_mode) && (is_root || !S_ISREG(about.st_mode))) {
		error_set(
			err, ENOTSUP,
			is_root ? "root.path, %s, is no directory"
				: "mounts[].source %s cannot be honoured, since no socket, pipe or device can enter a VM",
			source);
		return NULL;
	}
	/* The guest caches names, so none is used twice. */
	if (is_root || !S_ISDIR(about.st_mode))
		snprintf(slot, sizeof(slot), "%s%c%jx", id, OWNER_MARK, (uintmax_t)now_ns());
	else
		snprintf(slot, sizeof(slot), "%jx-%jx-%jx", (uintmax_t)about.st_dev,
			 (uintmax_t)about.st_ino,
			 (uintmax_t)(flags & (MS_RDONLY | MS_REC | MS_SLAVE)));
	if (!json_object_get(mounts, slot))
		json_object_set_new(mounts, slot, json_integer(take_fd(&fd)));
	return json_object_iter_key(json_object_iter_at(mounts, slot));
}

/* The guest must not be able to put a link where the next slot will be. */
static int make_namespace(const char *slots, const char *share)
{
	if (mkdir(slots, 0755) < 0 || mkdir(share, 0755) < 0 || unshare(CLONE_NEWNS) < 0 ||
	    mount(NULL, "/", NULL, MS_REC | MS_SLAVE, NULL) < 0)
		return -1;
	AUTO_CLOSE int fd = tree_clone(AT_FDCWD, slots, 0);

	return fd < 0 || tree_set(fd, TREE_READ_ONLY, 0, MS_PRIVATE) < 0
		       ? -1
		       : tree_attach(fd, AT_FDCWD, share);
}

static int join_namespace(const char *pod, struct error *err)
{
	AUTO_JSON json_t *first = state_load(pod, err);
	AUTO_CLOSE int fd = first ? state_open_stand_in(first) : -1;

	if (fd < 0 || setns(fd, CLONE_NEWNS) < 0)
		return error_set(err, ESRCH, "the pod %s is not running", pod);
	return 0;
}

int mounts_attach(const json_t *state, const json_t *mounts, struct error *err)
{
	const char *pod = member_text(state, "pod"), *slot;
	char slots[PATH_MAX], share[PATH_MAX];
	struct stat about, there;
	json_t *mount;

	state_path(pod, STATE_SLOTS, slots);
	state_path(pod, STATE_SHARE, share);
	if (state_owns_vm(state) && make_namespace(slots, share) < 0)
		return error_sys(err, "cannot make the VM's mount namespace");
	if (!state_owns_vm(state) && join_namespace(pod, err) < 0)
		return -1;
	AUTO_CLOSE int slots_fd = open(slots, O_PATH | O_CLOEXEC),
		       share_fd = open(share, O_PATH | O_CLOEXEC);

	json_object_foreach ((json_t *)mounts, slot, mount) {
		if (fstat(fd_of(mount), &about) < 0 ||
		    ((S_ISDIR(about.st_mode) ? mkdirat(slots_fd, slot, 0700)
					     : mknodat(slots_fd, slot, S_IFREG, 0)) < 0 &&
		     errno != EEXIST) ||
		    fstatat(share_fd, slot, &there, 0) < 0)
			return error_sys(err, "cannot make a place in %s", slots);
		if ((there.st_dev != about.st_dev || there.st_ino != about.st_ino) &&
		    tree_attach(fd_of(mount), share_fd, slot) < 0)
			return error_sys(err, "cannot mount in %s", share);
	}
	return 0;
}

int mounts_settle(const json_t *mounts, bool root_is_read_only, struct error *err)
{
	const char *slot;
	json_t *mount;
	int result = 0;

	if (root_is_read_only &&
	    tree_set(fd_of(json_object_iter_value(json_object_iter((json_t *)mounts))),
		     TREE_READ_ONLY, 0, 0) < 0)
		result = error_sys(err, "cannot make the root read-only");
	json_object_foreach ((json_t *)mounts, slot, mount)
		close(fd_of(mount));
	return result;
}

void mounts_remove(const json_t *state)
{
	const char *id = member_text(state, "id");
	char path[PATH_MAX];
	DIR *slots = opendir(state_path(member_text(state, "pod"), STATE_SLOTS, path));

	for (const struct dirent *slot; slots && (slot = readdir(slots));) {
		if (!strncmp(slot->d_name, id, strlen(id)) &&
		    slot->d_name[strlen(id)] == OWNER_MARK &&
		    unlinkat(dirfd(slots), slot->d_name, 0) < 0)
			unlinkat(dirfd(slots), slot->d_name, AT_REMOVEDIR);
	}
	if (slots)
		closedir(slots);
}
