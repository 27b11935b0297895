/* Puts a live project back as its checkpoints have it, behind a new checkpoint. */
#include <fcntl.h>
#include <stdio.h>
#include <string.h>

#include "common/dir.h"
#include "sandbox/review/review.h"

#define PASSING_NAME ".tinyvm-undo"
#define MAX_GIT_DEPTH 32

/* Both declare `each`. */
#define FOR_EACH(changes) \
	for (struct change *each = (changes)->list; each < (changes)->list + (changes)->count; \
	     each++)
#define FOR_EACH_BACKWARDS(changes) \
	for (struct change *each = (changes)->list + (changes)->count; each-- > (changes)->list;)

/* A walk over a repository, for files that the host's git has written. */
struct search {
	const struct changes *changes;
	const struct root *root;
	const char *path;
	unsigned depth;
};

/* NOLINTNEXTLINE(misc-no-recursion): down to MAX_GIT_DEPTH */
static int find_hosts_file(void *context, int dir_fd, const char *name)
{
	const struct search *above = context;
	AUTO_BUF struct buf path = {0};
	struct stat st;

	buf_printf(&path, "%s%s%s", above->path, *above->path ? "/" : "", name);
	struct search search = {above->changes, above->root, (const char *)buf_data(&path),
				above->depth + 1};

	if (path.failed || search.depth > MAX_GIT_DEPTH)
		return 1;
	if (!strcmp(name, "objects") || fstatat(dir_fd, name, &st, AT_SYMLINK_NOFOLLOW) < 0)
		return 0;
	if (S_ISDIR(st.st_mode))
		return dir_each(dir_fd, name, find_hosts_file, &search);
	return timespec_ns(st.st_mtim) >= search.changes->began_ns &&
	       !changes_find(search.changes, search.root, search.path);
}

/* If so, a branch or a stash of the user's may need the objects that the guest added. */
static bool has_host_used_git(const struct changes *changes)
{
	FOR_EACH (changes) {
		if (each->flags & TINYVM_OF_GIT && each->flags & TINYVM_EDITED_SINCE)
			return true;
	}
	for (const struct root *root = changes->roots; root < changes->roots + changes->root_count;
	     root++) {
		struct search search = {changes, root, root->is_project ? ".git" : "", 0};
		int found = root->is_shadows ? 0
					     : dir_each(root->fd, root->is_project ? ".git" : ".",
							find_hosts_file, &search);

		if (found > 0)
			return true;
	}
	return false;
}

static bool is_new_object(const struct change *change)
{
	const char *path = change->before->path;

	return !change->before->mode && change->flags & TINYVM_OF_GIT &&
	       !change->root->is_shadows &&
	       (strstr(path, "/objects/") || !strncmp(path, "objects/", strlen("objects/")));
}

/* Leaves `differs` set on what is to be put back. Returns how many of the user's edits that costs.
 */
static size_t choose(struct changes *changes, unsigned flags, const struct listener *listener)
{
	bool keeps_objects = has_host_used_git(changes);
	size_t edit_count = 0;

	FOR_EACH (changes) {
		if (keeps_objects && is_new_object(each))
			each->differs = false;
		if (!each->differs)
			continue;
		bool is_edited = each->flags & TINYVM_EDITED_SINCE;

		if (each->flags & TINYVM_NOT_SAVED || (is_edited && flags & TINYVM_KEEP_EDITS)) {
			each->flags |= TINYVM_LEFT_AS_IT_IS;
			each->differs = false;
		} else if (is_edited && !(flags & TINYVM_OVERWRITE_EDITS)) {
			change_tell(each, listener);
			edit_count++;
		}
	}
	return edit_count;
}

static int set_mode(const struct change *change, mode_t mode)
{
	AUTO_CLOSE int fd =
		dir_open_beneath(change->root->fd, change->before->path, O_PATH | O_DIRECTORY, 0);
	char path[48];

	snprintf(path, sizeof(path), "/proc/thread-self/fd/%d", fd);
	return fd < 0 ? -1 : chmod(path, mode & 07777);
}

/* The guest may have left directories that cannot even be looked into. */
static void open_directories(const struct changes *changes)
{
	FOR_EACH (changes) {
		const char *name;
		AUTO_CLOSE int dir_fd = change_open_parent(each, &name);
		struct stat st;

		if (fstatat(dir_fd, name, &st, AT_SYMLINK_NOFOLLOW) == 0 && S_ISDIR(st.st_mode) &&
		    (st.st_mode & (S_IRUSR | S_IXUSR)) != (S_IRUSR | S_IXUSR))
			set_mode(each, st.st_mode | S_IRWXU);
	}
}

typedef int step_fn(struct change *change, int dir_fd, const char *name);

static int remove_new(struct change *change, int dir_fd, const char *name)
{
	if (!change->mode_now ||
	    (change->before->mode && S_ISDIR(change->before->mode) == S_ISDIR(change->mode_now)))
		return 0;
	/* No checkpoint has the frames among the shadows, so those are not emptied one by one. */
	if (change->root->is_shadows)
		return dir_delete(dir_fd, name);
	return unlinkat(dir_fd, name, S_ISDIR(change->mode_now) ? AT_REMOVEDIR : 0);
}

static int make_old(struct change *change, int dir_fd, const char *name)
{
	const struct checkpoint_entry *before = change->before;
	const struct timespec times[] = {
		{.tv_nsec = UTIME_OMIT},
		{(time_t)(before->modified_ns / NS_PER_S), (long)(before->modified_ns % NS_PER_S)}};

	if (!before->mode || S_ISDIR(before->mode))
		return before->mode && !S_ISDIR(change->mode_now) ? mkdirat(dir_fd, name, S_IRWXU)
								  : 0;
	unlinkat(dir_fd, PASSING_NAME, 0);
	if (change_make_old(change, dir_fd, PASSING_NAME) == 0 &&
	    utimensat(dir_fd, PASSING_NAME, times, AT_SYMLINK_NOFOLLOW) == 0 &&
	    renameat(dir_fd, PASSING_NAME, dir_fd, name) == 0)
		return 0;
	int cause = errno;

	unlinkat(dir_fd, PASSING_NAME, 0);
	errno = cause;
	return -1;
}

static int restore_mode(struct change *change, int dir_fd, const char *name)
{
	(void)dir_fd;
	(void)name;
	return S_ISDIR(change->before->mode) ? set_mode(change, change->before->mode) : 0;
}

/* The user may have removed a directory that the guest had only changed a file in. */
static int open_parent(const struct change *change, const char **name)
{
	const char *path = change->before->path;
	int fd = change_open_parent(change, name);

	if (fd >= 0 || errno != ENOENT || !change->before->mode)
		return fd;
	AUTO_FREE char *parent = strndup(path, (size_t)(*name - path));

	return parent ? dir_make_beneath(change->root->fd, parent,
					 change->root->is_shadows ? S_ISVTX | S_IRWXU : 0777)
		      : -1;
}

/* A path that cannot be put back is left as it is, and does not hold up the others. */
static void take_step(step_fn *step, struct change *change, struct checkpoint *redo)
{
	const char *name;
	AUTO_CLOSE int dir_fd = change->differs ? open_parent(change, &name) : -1;
	char parent[48];
	struct stat st;

	/* Either its directory comes in a later step, or it has gone with that directory. */
	if (!change->differs || (dir_fd < 0 && (step == remove_new || !change->before->mode)))
		return;
	snprintf(parent, sizeof(parent), "/proc/thread-self/fd/%d", dir_fd);
	bool is_lent = fstat(dir_fd, &st) == 0 && !(st.st_mode & S_IWUSR) &&
		       *change->before->path && chmod(parent, (st.st_mode & 07777) | S_IWUSR) == 0;

	if (dir_fd < 0 || step(change, dir_fd, name) < 0) {
		change->flags |= TINYVM_LEFT_AS_IT_IS;
		change->differs = false;
	}
	if (is_lent)
		chmod(parent, st.st_mode & 07777);
	struct checkpoint_entry *entry =
		checkpoint_find(redo, change->root->name, change->before->path);

	entry->stamp_after = checkpoint_stamp(dir_fd, name);
	checkpoint_update(redo, entry);
}

/* All of it, whatever its size, and on disk before anything is changed. */
static int save_present(const struct changes *changes, struct checkpoint *redo)
{
	FOR_EACH (changes) {
		const char *name = "";
		AUTO_CLOSE int dir_fd = each->differs ? change_open_parent(each, &name) : -1;

		if (each->differs &&
		    !checkpoint_save(redo, each->root->name, each->before->path, dir_fd, name))
			return -1;
	}
	return fdatasync(redo->fd);
}

static int put_back(struct changes *changes, int dir_fd, uint64_t limit_bytes, struct error *err)
{
	AUTO_CLOSE int fd = checkpoints_begin(dir_fd, limit_bytes ?: UINT64_MAX, false, err);
	struct checkpoint redo = {.fd = fd, .limit_bytes = UINT64_MAX};

	if (fd < 0)
		return -1;
	if (save_present(changes, &redo) < 0) {
		error_sys(
			err,
			"nothing was undone, since the files as they are now cannot be saved first");
		checkpoint_free(&redo);
		return ftruncate(fd, 0) < 0 ? error_sys(err, "cannot drop an unfinished checkpoint")
					    : -1;
	}
	FOR_EACH_BACKWARDS (changes)
		if (each->mode_now)
			take_step(remove_new, each, &redo);
	FOR_EACH (changes)
		take_step(make_old, each, &redo);
	FOR_EACH_BACKWARDS (changes)
		if (S_ISDIR(each->before->mode))
			take_step(restore_mode, each, &redo);
	checkpoint_free(&redo);
	return 0;
}

int undo_changes(struct changes *changes, int dir_fd, const struct spec *spec, unsigned flags,
		 const struct listener *listener, struct error *err)
{
	size_t count = 0;

	open_directories(changes);
	changes_compare(changes);
	size_t edit_count = choose(changes, flags, listener);

	if (edit_count) {
		error_set(
			err, EEXIST,
			"nothing was undone, since %zu of the files %s been edited on the host too; choose whether to overwrite or keep those edits",
			edit_count, edit_count == 1 ? "has" : "have");
		return error_for_command(
			err,
			"add --force to overwrite those edits, or --keep-edits to undo only the rest");
	}
	FOR_EACH (changes)
		count += each->differs;
	if (count && put_back(changes, dir_fd, spec->checkpoint_bytes, err) < 0)
		return -1;
	FOR_EACH (changes) {
		if (each->differs || each->flags & TINYVM_LEFT_AS_IT_IS)
			change_tell(each, listener);
	}
	if (changes->is_incomplete)
		listener_tell(listener, TINYVM_UNRECORDED, TINYVM_NOT_SAVED | TINYVM_LEFT_AS_IT_IS,
			      "");
	return 0;
}
