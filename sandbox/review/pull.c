/* Brings a private copy's work to branches of the host's, and knows whether any is left. */
#include <stdio.h>
#include <string.h>
#include <sys/file.h>

#include "sandbox/review/review.h"

#define ID_KEY "commit"

/* The user may since have squashed it, and deleted the branch. */
static bool was_pulled(const struct record *earlier, const char *id)
{
	struct record_entry entry;

	for (struct reader all = record_reader(earlier); record_next(&all, &entry);) {
		if (!strncmp(entry.value, id, strlen(entry.value)))
			return true;
	}
	return false;
}

static bool is_new(const struct work *work, const struct record *earlier, const struct tip *tip)
{
	if (was_pulled(earlier, tip->id) || work_is_on_host(work, tip->id))
		return false;
	/* The uncommitted changes may be only those that the copy began with. */
	return tip != work->tips || !work_is_on_host(work, work->head) || !work_matches_host(work);
}

/* A branch is moved only if that drops no commit of the user's. git refuses one that is checked
 * out. */
static int move_branch(const struct work *work, const struct record *earlier, const char *branch,
		       const char *id, struct error *err)
{
	AUTO_BUF struct buf reference = {0}, present = {0};
	struct error ignored;

	buf_printf(&reference, "refs/heads/%s", branch);
	if (reference.failed)
		return error_set(err, ENOMEM, "out of memory");
	const char *name = (const char *)buf_data(&reference);
	bool is_there =
		GIT(&work->git, &present, &ignored, "show-ref", "--verify", "--hash", name) == 0;

	if (is_there && !strncmp((const char *)buf_data(&present), id, strlen(id)))
		return 0;
	if (is_there && !was_pulled(earlier, (const char *)buf_data(&present)) &&
	    GIT(&work->git, NULL, &ignored, "merge-base", "--is-ancestor", name, id) < 0)
		return error_set(
			err, EEXIST,
			"the branch %.200s has commits that the sandbox lacks; rename it, and pull again",
			branch);
	return GIT(&work->git, NULL, err, "branch", "--force", "--no-track", "--", branch, id);
}

static void note_branch(struct record *pulled, const struct work *work, const char *branch,
			const struct tip *tip)
{
	record_add(pulled, RECORD_ITEM, "branch", branch);
	record_add(pulled, RECORD_ITEM, "repository", work->base.path);
	record_add(pulled, RECORD_ITEM, ID_KEY, tip->id);
	if (tip == work->tips && strcmp(tip->id, work->head) != 0)
		record_add(pulled, RECORD_ITEM, "uncommitted", work->base.path);
}

static int pull_one(tinyvm *guest, const struct work *work, struct record *earlier,
		    struct record *pulled, struct error *err)
{
	bool is_fetched = false;

	for (const struct tip *tip = work->tips; tip < work->tips + work->tip_count; tip++) {
		bool is_main = tip == work->tips && !strcmp(work->base.path, ".");
		AUTO_BUF struct buf branch = {0};

		if (!is_main && !is_new(work, earlier, tip))
			continue;
		buf_printf(&branch, "tinyvm/%s%s", guest->store.name, tip->ending);
		if (branch.failed)
			return error_set(err, ENOMEM, "out of memory");
		bool is_missing = !is_fetched && !work_is_on_host(work, tip->id);

		if ((is_missing && work_fetch(guest, work, &work->git, err) < 0) ||
		    move_branch(work, earlier, (const char *)buf_data(&branch), tip->id, err) < 0)
			return -1;
		is_fetched |= is_missing;
		if (!was_pulled(earlier, tip->id))
			record_add(earlier, RECORD_ITEM, ID_KEY, tip->id);
		note_branch(pulled, work, (const char *)buf_data(&branch), tip);
	}
	if (work->lfs_count)
		record_add(pulled, RECORD_ITEM, "lacks_lfs", work->base.path);
	return 0;
}

int pull_work(tinyvm *vm, const struct spec *spec, struct record *pulled, struct error *err)
{
	AUTO_CLOSE int dir_fd = branch_check_filled(vm, err) < 0 ? -1 : store_open(&vm->store, err);
	AUTO_RECORD struct record earlier = {0};
	struct error unkept;
	int result = 0;

	if (dir_fd < 0)
		return -1;
	flock(dir_fd, LOCK_EX);
	AUTO_GUEST tinyvm *guest = guest_reach(vm, err);

	if (!guest)
		return -1;
	store_read_record_at(dir_fd, STORE_PULLED, &earlier);
	for (size_t i = 0; result == 0 && i < spec->branch_bases.count; i++) {
		AUTO_WORK struct work work = {0};

		result = work_ask(guest, spec, spec->branch_bases.items[i], &work, err)
				 ?: pull_one(guest, &work, &earlier, pulled, err);
	}
	return store_write_record(dir_fd, STORE_PULLED, &earlier, result ? &unkept : err) ?: result;
}

static int find_new(tinyvm *vm, const struct spec *spec, const struct record *earlier,
		    struct error *err)
{
	AUTO_GUEST tinyvm *guest = guest_reach(vm, err);

	for (size_t i = 0; guest && i < spec->branch_bases.count; i++) {
		AUTO_WORK struct work work = {0};

		if (work_ask(guest, spec, spec->branch_bases.items[i], &work, err) < 0)
			return -1;
		for (size_t j = 0; j < work.tip_count; j++) {
			if (work.lfs_count || is_new(&work, earlier, &work.tips[j]))
				return 1;
		}
	}
	return guest ? 0 : -1;
}

int pull_check_done(tinyvm *vm, const struct spec *spec, struct error *err)
{
	AUTO_RECORD struct record earlier = {0};
	const char *name = vm->store.name;
	struct error cause;

	if (store_has(&vm->store, STORE_UNFILLED))
		return 0;
	store_read_record(&vm->store, STORE_PULLED, &earlier, &cause);
	int found = find_new(vm, spec, &earlier, &cause);

	if (!found)
		return 0;
	if (found > 0)
		error_set(
			err, ENOTEMPTY,
			"sandbox '%s' has work that was not pulled; pull it, or discard the sandbox",
			name);
	else
		error_set(
			err, ENOTEMPTY,
			"sandbox '%s' may have work that was not pulled (%.*s); pull it, or discard the sandbox",
			name, (int)MIN(error_message_bytes(&cause), 400), cause.text);
	return error_for_command(
		err, "`tinyvm pull %s` fetches it, and `tinyvm rm --force` drops it", name);
}
