/* Shows a private copy's work, which it fetches into a quarantine and not into the repository. */
#include <stdio.h>
#include <string.h>

#include "sandbox/review/review.h"

static int tell_commits(const struct host_call *git, const struct work *work,
			const struct listener *listener, struct error *err)
{
	AUTO_BUF struct buf log = {0};

	if (GIT(git, &log, err, "rev-list", "--reverse", "--oneline", "--abbrev=8", work->head,
		"--not", work->base.commit) < 0)
		return -1;
	for (char *rest = (char *)buf_data(&log), *line; (line = strsep(&rest, "\n")) && *line;)
		listener_tell(listener, TINYVM_COMMITTED, 0, line);
	return 0;
}

/* Each is a letter and a path, as two strings. */
static int tell_files(const struct host_call *git, const struct work *work, const char *prefix,
		      unsigned flags, const struct listener *listener, struct error *err)
{
	AUTO_BUF struct buf files = {0};
	char path[2 * PATH_MAX];

	if (GIT(git, &files, err, "diff-tree", "-r", "-z", "--name-status", work->base.commit,
		work->tips->id) < 0)
		return -1;
	for (struct reader all = {buf_data(&files), buf_size(&files), false};
	     all.size_bytes && !all.failed;) {
		char letter = *reader_string(&all);

		snprintf(path, sizeof(path), "%s%s", prefix, reader_string(&all));
		listener_tell(listener,
			      letter == 'A'   ? TINYVM_ADDED
			      : letter == 'D' ? TINYVM_DELETED
					      : TINYVM_MODIFIED,
			      flags, path);
	}
	return 0;
}

static int show_one(tinyvm *guest, const struct work *work, const struct listener *listener,
		    int patch_fd, struct error *err)
{
	AUTO_QUARANTINE struct quarantine quarantine = {0};
	char prefix[PATH_MAX] = "", old_side[PATH_MAX + 16], new_side[PATH_MAX + 16];

	if (strcmp(work->base.path, ".") != 0)
		snprintf(prefix, sizeof(prefix), "%s/", work->base.path);
	snprintf(old_side, sizeof(old_side), "--src-prefix=a/%s", prefix);
	snprintf(new_side, sizeof(new_side), "--dst-prefix=b/%s", prefix);
	if (quarantine_begin(work, &quarantine, err) < 0 ||
	    work_fetch(guest, work, &quarantine.git, err) < 0 ||
	    tell_commits(&quarantine.git, work, listener, err) < 0 ||
	    tell_files(&quarantine.git, work, prefix, patch_fd < 0 ? 0 : TINYVM_IN_PATCH, listener,
		       err) < 0)
		return -1;
	quarantine.git.output_fd = patch_fd;
	return patch_fd < 0 ? 0
			    : GIT(&quarantine.git, NULL, err, "diff-tree", "-p", "-M",
				  "--no-ext-diff", "--no-textconv", old_side, new_side,
				  work->base.commit, work->tips->id);
}

int branch_diff(tinyvm *vm, const struct spec *spec, const struct listener *listener, int patch_fd,
		struct error *err)
{
	AUTO_GUEST tinyvm *guest = branch_check_filled(vm, err) < 0 ? NULL : guest_reach(vm, err);

	for (size_t i = 0; guest && i < spec->branch_bases.count; i++) {
		AUTO_WORK struct work work = {0};

		if (work_ask(guest, spec, spec->branch_bases.items[i], &work, err) < 0 ||
		    (work.tip_count && strcmp(work.tips->id, work.base.commit) != 0 &&
		     show_one(guest, &work, listener, patch_fd, err) < 0))
			return -1;
	}
	return guest ? 0 : -1;
}
