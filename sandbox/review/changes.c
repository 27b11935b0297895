/* Merges checkpoints into one list of paths, and compares each with what is there now. */
#include <fcntl.h>
#include <stdio.h>
#include <string.h>

#include "common/dir.h"
#include "common/io.h"
#include "sandbox/review/review.h"
#include "sandbox/settings/share_links.h"

#define COMPARE_BYTES (32 * KIB)

void changes_free(struct changes **pointer)
{
	struct changes *changes = *pointer;

	if (!changes)
		return;
	for (size_t i = 0; i < changes->checkpoint_count; i++) {
		close_fd(&changes->checkpoints[i].fd);
		checkpoint_free(&changes->checkpoints[i]);
	}
	for (size_t i = 0; i < changes->root_count; i++)
		close_fd(&changes->roots[i].fd);
	free(changes->list);
	free(changes);
}

static bool is_in_git(const char *root, const char *path)
{
	return !strcmp(basename(root), ".git") || !strncmp(path, ".git/", strlen(".git/")) ||
	       !strcmp(basename(path), ".git") || strstr(path, "/.git/");
}

bool change_is_index(const struct checkpoint_entry *entry)
{
	return !strcmp(basename(entry->path), "index") && is_in_git(entry->root, entry->path);
}

/* A run that only looked at the project must not come between the user and the one before. */
static bool has_changed_anything(const struct checkpoint *checkpoint)
{
	const struct checkpoint_entry *entry = checkpoint->first;

	while (entry && (change_is_index(entry) || (!entry->mode && !entry->stamp_after)))
		entry = entry->next;
	return entry;
}

static int load_checkpoints(struct changes *changes, int dir_fd, unsigned runs)
{
	struct checkpoint_numbers numbers;
	unsigned found = 0;

	checkpoints_list(dir_fd, &numbers);
	for (size_t i = 0; i < numbers.count && (!i || found < runs); i++) {
		struct checkpoint *checkpoint = &changes->checkpoints[i];
		int fd = checkpoints_open(dir_fd, numbers.newest_first[i], O_RDONLY);

		if (fd < 0)
			return -1;
		changes->checkpoint_count++;
		if (checkpoint_load(checkpoint, fd, 0) < 0)
			return -1;
		found += has_changed_anything(checkpoint);
		changes->count += checkpoint->count;
		changes->is_incomplete |= checkpoint->is_full;
		changes->began_ns = checkpoint->began_ns ?: changes->began_ns;
	}
	return 0;
}

/* The file server wrote the name, and is not believed about what it may lead to. */
static bool was_shared(const struct spec *spec, const char *directory)
{
	char given[PATH_MAX], resolved[PATH_MAX];

	for (size_t i = 0; i < spec->shares.count; i++) {
		share_host_directory(spec->shares.items[i], given);
		if (share_is_of_project(spec->shares.items[i], spec->project) &&
		    realpath(given, resolved) && !strcmp(resolved, directory))
			return true;
	}
	return false;
}

static const struct root *find_root(struct changes *changes, const struct spec *spec, int dir_fd,
				    const char *name)
{
	for (size_t i = 0; i < changes->root_count; i++) {
		if (!strcmp(changes->roots[i].name, name))
			return &changes->roots[i];
	}
	if (changes->root_count == ARRAY_SIZE(changes->roots))
		return NULL;
	struct root *root = &changes->roots[changes->root_count++];

	snprintf(root->name, sizeof(root->name), "%s", name);
	root->is_shadows = !strncmp(name, CHECKPOINT_SHADOWS "/", strlen(CHECKPOINT_SHADOWS "/"));
	const char *directory = name + (root->is_shadows ? strlen(CHECKPOINT_SHADOWS) : 0);

	root->is_project = spec->project && !strcmp(directory, spec->project);
	if (!was_shared(spec, directory))
		root->fd = -1;
	else if (root->is_shadows)
		root->fd = dir_open_beneath(dir_fd, name, O_PATH | O_DIRECTORY, 0);
	else
		root->fd = open(name, O_PATH | O_DIRECTORY | O_CLOEXEC);
	return root;
}

static int by_path(const void *left, const void *right)
{
	const struct change *a = left, *b = right;

	return strcmp(a->root->name, b->root->name) ?: strcmp(a->before->path, b->before->path);
}

static int by_path_oldest_first(const void *left, const void *right)
{
	const struct change *a = left, *b = right;

	return by_path(a, b) ?: (a->age < b->age) - (a->age > b->age);
}

/* Leaves one change for each path: what the first run found, and what the last one left. */
static void merge_runs(struct changes *changes)
{
	size_t kept = 0;

	qsort(changes->list, changes->count, sizeof(*changes->list), by_path_oldest_first);
	for (size_t i = 0; i < changes->count; i++) {
		const struct change *later = &changes->list[i];
		struct change *first = kept ? &changes->list[kept - 1] : NULL;

		if (!first || by_path(first, later)) {
			changes->list[kept++] = *later;
			continue;
		}
		first->flags |= later->flags;
		if (later->before->stamp_before != first->stamp_after)
			first->flags |= TINYVM_EDITED_SINCE;
		first->stamp_after = later->stamp_after;
	}
	changes->count = kept;
}

static int list_changes(struct changes *changes, const struct spec *spec, int dir_fd)
{
	struct change *next = changes->list = calloc(changes->count + 1, sizeof(*next));

	for (size_t age = 0; next && age < changes->checkpoint_count; age++) {
		const struct checkpoint *checkpoint = &changes->checkpoints[age];

		for (const struct checkpoint_entry *entry = checkpoint->first; entry;
		     entry = entry->next) {
			*next = (struct change){find_root(changes, spec, dir_fd, entry->root),
						entry,
						checkpoint->fd,
						age,
						entry->stamp_after,
						.flags = entry->flags & CHECKPOINT_HOST_EDITED
								 ? TINYVM_EDITED_SINCE
								 : 0};
			errno = EINVAL;
			if (!next++->root)
				return -1;
		}
	}
	return next ? 0 : -1;
}

struct changes *changes_load(const tinyvm *vm, const struct spec *spec, unsigned runs,
			     struct error *err)
{
	AUTO_CLOSE int dir_fd = store_open(&vm->store, err);

	if (dir_fd < 0)
		return NULL;
	struct changes *changes = calloc(1, sizeof(*changes));

	if (!changes || load_checkpoints(changes, dir_fd, runs) < 0 ||
	    list_changes(changes, spec, dir_fd) < 0) {
		error_sys(err, "cannot read the checkpoints of sandbox '%s'", vm->store.name);
		changes_free(&changes);
		return NULL;
	}
	merge_runs(changes);
	return changes;
}

const struct change *changes_find(const struct changes *changes, const struct root *root,
				  const char *path)
{
	struct change key = {root, .before = &(struct checkpoint_entry){.path = path}};

	return bsearch(&key, changes->list, changes->count, sizeof(key), by_path);
}

int change_open_parent(const struct change *change, const char **name)
{
	return dir_open_parent(change->root->fd, change->before->path, name);
}

static bool has_old_contents(const struct change *change, int dir_fd, const char *name)
{
	const struct checkpoint_entry *before = change->before;
	AUTO_CLOSE int fd =
		S_ISLNK(before->mode)
			? -1
			: openat(dir_fd, name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
	char old[COMPARE_BYTES], now[COMPARE_BYTES];

	for (uint64_t at = 0; at < before->data_bytes; at += COMPARE_BYTES) {
		size_t size = MIN(before->data_bytes - at, COMPARE_BYTES);
		bool was_read = S_ISLNK(before->mode)
					? readlinkat(dir_fd, name, now, size) == (ssize_t)size
					: io_pread_all(fd, now, size, at) == 0;

		if (!was_read ||
		    io_pread_all(change->checkpoint_fd, old, size, before->data_offset + at) < 0 ||
		    memcmp(old, now, size) != 0)
			return false;
	}
	return true;
}

/* By the contents, since a guest can put a file's size and time back. */
static bool is_as_before(const struct change *change, int dir_fd, const char *name,
			 const struct stat *now)
{
	const struct checkpoint_entry *before = change->before;

	if (now->st_mode != before->mode || before->flags & CHECKPOINT_LEFT_OUT)
		return false;
	if (!S_ISREG(now->st_mode) && !S_ISLNK(now->st_mode))
		return true;
	return (uint64_t)now->st_size == before->data_bytes &&
	       has_old_contents(change, dir_fd, name);
}

static void compare(struct change *change)
{
	const struct checkpoint_entry *before = change->before;
	const char *name;
	AUTO_CLOSE int dir_fd = change_open_parent(change, &name);
	struct stat now = {0};

	fstatat(dir_fd, name, &now, AT_SYMLINK_NOFOLLOW);
	change->mode_now = now.st_mode;
	change->differs = !is_as_before(change, dir_fd, name, &now);
	bool is_directory =
		S_ISDIR(before->mode ?: now.st_mode) && S_ISDIR(now.st_mode ?: before->mode);

	if (checkpoint_stamp(dir_fd, name) != change->stamp_after)
		change->flags |= TINYVM_EDITED_SINCE;
	if (is_directory || change->root->is_shadows || change_is_index(before))
		change->flags &= ~(unsigned)TINYVM_EDITED_SINCE;
	change->flags |= (is_directory ? TINYVM_OF_DIRECTORY : 0U) |
			 (change->root->is_shadows ? TINYVM_OF_SHADOW : 0U) |
			 (is_in_git(before->root, before->path) ? TINYVM_OF_GIT : 0U) |
			 (before->flags & CHECKPOINT_LEFT_OUT ? TINYVM_NOT_SAVED : 0U);
	if (change->root->fd < 0)
		change->flags = (change->flags | TINYVM_NOT_SAVED) & ~(unsigned)TINYVM_EDITED_SINCE;
}

void changes_compare(struct changes *changes)
{
	for (size_t i = 0; i < changes->count; i++)
		compare(&changes->list[i]);
}

static int make_old_link(const struct change *change, int dir_fd, const char *name)
{
	char target[PATH_MAX] = "";

	if (io_pread_all(change->checkpoint_fd, target,
			 MIN(change->before->data_bytes, sizeof(target) - 1),
			 change->before->data_offset) < 0)
		return -1;
	return symlinkat(target, dir_fd, name);
}

int change_make_old(const struct change *change, int dir_fd, const char *name)
{
	const struct checkpoint_entry *before = change->before;
	mode_t mode = before->mode & (ACCESSPERMS | S_ISVTX);

	if (S_ISLNK(before->mode))
		return make_old_link(change, dir_fd, name);
	if (!S_ISREG(before->mode))
		return mknodat(dir_fd, name, (S_ISFIFO(before->mode) ? S_IFIFO : S_IFSOCK) | mode,
			       0);
	AUTO_CLOSE int fd = openat(dir_fd, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);

	if (fd < 0 ||
	    io_copy(fd, change->checkpoint_fd, before->data_offset, before->data_bytes) < 0)
		return -1;
	return fchmod(fd, mode);
}

void change_tell(const struct change *change, const struct listener *listener)
{
	const struct root *root = change->root;
	tinyvm_difference_type type = !change->before->mode ? TINYVM_ADDED
				      : change->mode_now    ? TINYVM_MODIFIED
							    : TINYVM_DELETED;
	AUTO_BUF struct buf path = {0};

	/* Among the shadows, a socket stands for what the guest has removed. */
	if (root->is_shadows)
		type = S_ISSOCK(change->mode_now) ? TINYVM_DELETED : TINYVM_MODIFIED;
	if (root->is_shadows && change->flags & TINYVM_OF_DIRECTORY)
		return;
	if (!root->is_project)
		buf_printf(&path, "%s/", strchr(root->name, '/'));
	buf_put_string(&path, *change->before->path ? change->before->path : ".");
	listener_tell(listener, type, change->flags,
		      path.failed ? "" : (const char *)buf_data(&path));
}
