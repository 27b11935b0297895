/*
 * Shows what a guest has changed in a live project. git works on copies, in a repository of our
 * own, so that nothing in the project can choose what it runs.
 */
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>

#include "common/dir.h"
#include "common/io.h"
#include "sandbox/review/review.h"

#define MAX_PATCHED_BYTES (16 * MIB)
#define MAX_REFLOG_BYTES (64 * MIB)
#define REFLOG ".git/logs/HEAD"
#define SHORT_ID_DIGITS 8

static bool is_in_work_tree(const struct change *change)
{
	return change->differs && change->root->is_project &&
	       !(change->flags & (TINYVM_OF_GIT | TINYVM_OF_SHADOW));
}

/* Opens it only if it is a regular file, and not too large. */
static int open_file_now(const struct change *change, uint64_t max_bytes, struct stat *st)
{
	AUTO_CLOSE int fd =
		dir_open_beneath(change->root->fd, change->before->path, O_RDONLY | O_NONBLOCK, 0);

	if (fd < 0 || fstat(fd, st) < 0 || !S_ISREG(st->st_mode) ||
	    (uint64_t)st->st_size > max_bytes)
		return -1;
	return take_fd(&fd);
}

static char *read_text(int fd, uint64_t offset, uint64_t size_bytes)
{
	char *text = size_bytes <= MAX_REFLOG_BYTES ? calloc(1, size_bytes + 1) : NULL;

	if (text && io_pread_all(fd, text, size_bytes, offset) < 0)
		*text = '\0';
	return text;
}

/* A line is the old id, the new id, who and when, a tab, and what was done (git-update-ref(1)). */
static void tell_if_commit(const char *line, const struct listener *listener)
{
	const char *id = strchr(line, ' '), *action = strchr(line, '\t');
	const char *subject = action ? strstr(action, ": ") : NULL;
	char text[ERROR_TEXT_BYTES];

	if (!id || !subject++)
		return;
	if (strncmp(action, "\tcommit", strlen("\tcommit")) != 0 &&
	    strncmp(action, "\tcherry-pick:", strlen("\tcherry-pick:")) != 0 &&
	    strncmp(action, "\trevert:", strlen("\trevert:")) != 0 &&
	    strncmp(subject, " Merge made", strlen(" Merge made")) != 0)
		return;
	snprintf(text, sizeof(text), "%.*s%s", SHORT_ID_DIGITS, id + 1, subject);
	listener_tell(listener, TINYVM_COMMITTED, 0, text);
}

/* From the lines that HEAD's reflog has gained. git only appends them, or drops old ones. */
static void tell_commits(const struct change *reflog, const struct listener *listener)
{
	struct stat st;
	AUTO_CLOSE int fd = open_file_now(reflog, MAX_REFLOG_BYTES, &st);
	AUTO_FREE char *now = fd < 0 ? NULL : read_text(fd, 0, (uint64_t)st.st_size);
	AUTO_FREE char *old = read_text(reflog->checkpoint_fd, reflog->before->data_offset,
					reflog->before->data_bytes);
	const char *unmatched = old;

	for (char *rest = old ? now : NULL, *line; (line = strsep(&rest, "\n"));) {
		const char *found = strstr(unmatched, line);

		if (!found)
			tell_if_commit(line, listener);
		unmatched = found ? found + strlen(line) : "";
	}
}

static int write_new(int dir_fd, const char *path, const char *text)
{
	AUTO_CLOSE int fd = openat(dir_fd, path, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);

	return fd < 0 ? -1 : io_write_all(fd, text, strlen(text));
}

/* Returns the scratch directory. Its attributes beat any that the guest wrote. */
static int make_repository(const tinyvm *vm, struct scratch *scratch, struct error *err)
{
	static const char *const directories[] = {
		".git", ".git/objects", ".git/refs", ".git/info", "a", "b"};

	if (scratch_make(vm->context, scratch, err) < 0)
		return -1;
	AUTO_CLOSE int fd = open(scratch->path, O_PATH | O_DIRECTORY | O_CLOEXEC);

	for (size_t i = 0; i < ARRAY_SIZE(directories); i++)
		mkdirat(fd, directories[i], 0700);
	if (write_new(fd, ".git/HEAD", "ref: refs/heads/none\n") < 0 ||
	    write_new(fd, ".git/info/attributes",
		      "* !diff !filter -text !ident !working-tree-encoding\n") < 0)
		return error_sys(err, "cannot write in %s", scratch->path);
	return take_fd(&fd);
}

/* If git cannot tell, nothing counts as ignored, and so all is shown. */
static void mark_ignored(const tinyvm *vm, struct changes *changes, const char *project,
			 const struct scratch *scratch)
{
	AUTO_CLOSE int paths_fd = memfd_create("paths", MFD_CLOEXEC);
	AUTO_BUF struct buf paths = {0}, ignored = {0};
	char work_tree[PATH_MAX + 16];
	struct host_call git = {vm->context, scratch->path, {work_tree}, paths_fd, 0};

	snprintf(work_tree, sizeof(work_tree), "GIT_WORK_TREE=%s", project);
	for (size_t i = 0; i < changes->count; i++) {
		if (is_in_work_tree(&changes->list[i]) && *changes->list[i].before->path)
			buf_printf(&paths, "./%s%c", changes->list[i].before->path, 0);
	}
	if (io_pwrite_all(paths_fd, buf_data(&paths), buf_size(&paths), 0) < 0 ||
	    GIT(&git, &ignored, &(struct error){0}, "check-ignore", "--no-index", "-z", "--stdin") <
		    0)
		return;
	struct reader all = {.data = buf_data(&ignored), .size_bytes = buf_size(&ignored)};
	const char *next = reader_string(&all);

	/* git answers in the order in which it was asked. */
	for (struct change *each = changes->list; *next && each < changes->list + changes->count;
	     each++) {
		if (is_in_work_tree(each) && !strcmp(next + strlen("./"), each->before->path)) {
			each->flags |= TINYVM_IGNORED;
			next = reader_string(&all);
		}
	}
}

/* Returns the directory for a change's copy on one side of the patch. */
static int open_side(int scratch_fd, const char *side, const struct change *change)
{
	const char *path = change->before->path;
	AUTO_BUF struct buf parent = {0};

	buf_printf(&parent, "%s/%.*s", side, (int)(basename(path) - path), path);
	return parent.failed ? -1
			     : dir_make_beneath(scratch_fd, (const char *)buf_data(&parent), 0700);
}

static int copy_new(const struct change *change, int scratch_fd)
{
	AUTO_CLOSE int to_fd = open_side(scratch_fd, "b", change);
	char target[PATH_MAX] = "";
	const char *name;
	AUTO_CLOSE int from_fd = change_open_parent(change, &name);
	struct stat st;

	if (readlinkat(from_fd, name, target, sizeof(target) - 1) >= 0)
		return symlinkat(target, to_fd, name);
	AUTO_CLOSE int file_fd = open_file_now(change, MAX_PATCHED_BYTES, &st);
	AUTO_CLOSE int copy_fd =
		file_fd < 0 ? -1
			    : openat(to_fd, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC,
				     0600 | (st.st_mode & S_IXUSR));

	return copy_fd < 0 || io_copy(copy_fd, file_fd, 0, (uint64_t)st.st_size) < 0 ? -1 : 0;
}

static bool has_contents(mode_t mode)
{
	return S_ISREG(mode) || S_ISLNK(mode);
}

/* False if it cannot be in the patch. */
static bool copy_both_sides(const struct change *change, int scratch_fd)
{
	const struct checkpoint_entry *before = change->before;
	const char *name = basename(before->path);

	if (change->flags & TINYVM_NOT_SAVED || before->data_bytes > MAX_PATCHED_BYTES ||
	    (!has_contents(before->mode) && !has_contents(change->mode_now)) ||
	    (has_contents(change->mode_now) && copy_new(change, scratch_fd) < 0))
		return false;
	if (!has_contents(before->mode))
		return true;
	AUTO_CLOSE int dir_fd = open_side(scratch_fd, "a", change);

	return change_make_old(change, dir_fd, name) == 0 &&
	       (S_ISLNK(before->mode) ||
		fchmodat(dir_fd, name, 0600 | (before->mode & S_IXUSR), 0) == 0);
}

static int write_patch(const tinyvm *vm, const struct scratch *scratch, int patch_fd,
		       struct error *err)
{
	struct host_call git = {vm->context, scratch->path, {0}, 0, patch_fd};
	int status = git_run(&git,
			     (const char *[]){"diff", "--no-index", "--no-prefix", "--no-color",
					      "--no-ext-diff", "--no-textconv", "a", "b", NULL},
			     NULL, err);

	/* 1 says that there are differences. */
	return status == 0 || status == 1 ? 0 : -1;
}

int live_diff(const tinyvm *vm, const struct spec *spec, unsigned runs, unsigned flags,
	      const struct listener *listener, int patch_fd, struct error *err)
{
	AUTO_CHANGES struct changes *changes = changes_load(vm, spec, runs, err);
	AUTO_SCRATCH struct scratch scratch = {0};
	AUTO_CLOSE int scratch_fd = -1;

	if (!changes || ((patch_fd >= 0 || flags & TINYVM_FIND_IGNORED) &&
			 (scratch_fd = make_repository(vm, &scratch, err)) < 0))
		return -1;
	changes_compare(changes);
	if (flags & TINYVM_FIND_IGNORED)
		mark_ignored(vm, changes, spec->project, &scratch);
	for (struct change *each = changes->list; each < changes->list + changes->count; each++) {
		if (!each->differs)
			continue;
		if (patch_fd >= 0 && is_in_work_tree(each) && !(each->flags & TINYVM_IGNORED) &&
		    copy_both_sides(each, scratch_fd))
			each->flags |= TINYVM_IN_PATCH;
		if (each->root->is_project && !each->root->is_shadows &&
		    !strcmp(each->before->path, REFLOG))
			tell_commits(each, listener);
		change_tell(each, listener);
	}
	if (changes->is_incomplete)
		listener_tell(listener, TINYVM_UNRECORDED, TINYVM_NOT_SAVED, "");
	return patch_fd < 0 ? 0 : write_patch(vm, &scratch, patch_fd, err);
}
