/* diff, undo and pull, and the summary with which a run on a project ends. */
#include <limits.h>
#include <string.h>
#include <sys/mman.h>

#include "tools/tinyvm/cli.h"

/* A message names so many paths, and counts the rest. */
#define MAX_NAMED 10

struct tally {
	size_t files[TINYVM_DELETED + 1];
	size_t commits, of_git, shadowed, troubles;
	bool is_incomplete;
};

static const char *plural(size_t count)
{
	return count == 1 ? "" : "s";
}

static size_t file_count(const struct tally *tally)
{
	return tally->files[TINYVM_ADDED] + tally->files[TINYVM_MODIFIED] +
	       tally->files[TINYVM_DELETED];
}

static void count(struct tally *tally, const tinyvm_difference *difference)
{
	if (difference->type == TINYVM_COMMITTED)
		tally->commits++;
	else if (difference->type == TINYVM_UNRECORDED)
		tally->is_incomplete = true;
	else if (difference->type > TINYVM_DELETED || difference->flags & TINYVM_OF_DIRECTORY)
		return;
	else if (difference->flags & TINYVM_OF_SHADOW)
		tally->shadowed++;
	else if (difference->flags & TINYVM_OF_GIT)
		tally->of_git++;
	else
		tally->files[difference->type]++;
}

static void finish_troubles(const struct tally *tally)
{
	if (tally->troubles > MAX_NAMED)
		say("and %zu more; `tinyvm diff --json` lists them", tally->troubles - MAX_NAMED);
	if (tally->is_incomplete)
		say("the guest changed more paths than a checkpoint holds, and the last of them are not recorded");
}

static void count_for_summary(void *context, const tinyvm_difference *difference)
{
	struct tally *tally = context;

	count(tally, difference);
	if (difference->flags & TINYVM_NOT_SAVED && difference->type <= TINYVM_DELETED &&
	    tally->troubles++ < MAX_NAMED)
		say("%s could not be saved in the checkpoint, so its change cannot be undone",
		    difference->path);
}

void review_summarize(const struct invocation *call, tinyvm *vm)
{
	const char *name = tinyvm_name(vm);
	struct tally tally = {0};
	struct error err;

	if (!tinyvm_config_get(call->config, "project", 0) ||
	    tinyvm_config_number(call->config, "rm"))
		return;
	if (tinyvm_config_number(call->config, "branch")) {
		say("the work is in sandbox %s; `tinyvm diff %s` shows it, and `tinyvm pull %s` fetches it",
		    name, name, name);
		return;
	}
	if (tinyvm_diff(vm, 0, 0, count_for_summary, &tally, -1, &err) < 0 && err.code != ENODATA &&
	    err.code != ENOENT)
		say_error(&err);
	finish_troubles(&tally);
	size_t files = file_count(&tally);

	/* git rewrites its index even when it only looks. */
	if (!files && !tally.commits && !tally.shadowed && tally.of_git <= 1)
		return;
	say("%zu file%s changed (%zu added, %zu deleted), %zu commit%s made%s; `tinyvm diff %s` shows it, and `tinyvm undo` takes it back",
	    files, plural(files), tally.files[TINYVM_ADDED], tally.files[TINYVM_DELETED],
	    tally.commits, plural(tally.commits),
	    tally.shadowed ? ", and some changes kept in the sandbox" : "", name);
}

struct listing_state {
	const char *margin; /* sets a line apart from the patch */
	struct tally tally;
	/* The ignored files that have come one after another in one directory of the top. */
	char ignored_top[NAME_MAX + 2];
	size_t ignored_count;
};

static void end_ignored(struct listing_state *state)
{
	if (!state->ignored_count)
		return;
	printf("%s* ", state->margin);
	print_word(state->ignored_top);
	printf(" (%zu file%s that git ignores)\n", state->ignored_count,
	       plural(state->ignored_count));
	state->ignored_count = 0;
}

static void print_difference(void *context, const tinyvm_difference *difference)
{
	struct listing_state *state = context;
	unsigned flags = difference->flags;
	const char *path = difference->path, *slash = strchr(path, '/');
	bool is_plain = !(flags & (TINYVM_NOT_SAVED | TINYVM_EDITED_SINCE | TINYVM_OF_SHADOW));

	count(&state->tally, difference);
	if (difference->type == TINYVM_COMMITTED) {
		end_ignored(state);
		printf("%scommit ", state->margin);
		print_safely(path);
		putchar('\n');
	}
	if (difference->type > TINYVM_DELETED || flags & TINYVM_OF_DIRECTORY ||
	    (is_plain && flags & (TINYVM_OF_GIT | TINYVM_IN_PATCH)))
		return;
	if (strncmp(path, state->ignored_top, strlen(state->ignored_top)) != 0 ||
	    !(flags & TINYVM_IGNORED))
		end_ignored(state);
	if (is_plain && flags & TINYVM_IGNORED && slash) {
		snprintf(state->ignored_top, sizeof(state->ignored_top), "%.*s",
			 (int)(slash + 1 - path), path);
		state->ignored_count++;
		return;
	}
	printf("%s%c ", state->margin, "AMD"[difference->type]);
	print_word(path);
	printf("%s%s%s%s\n", flags & TINYVM_IGNORED ? " (git ignores it)" : "",
	       flags & TINYVM_OF_SHADOW ? " (only in the sandbox)" : "",
	       flags & TINYVM_NOT_SAVED ? " (not saved)" : "",
	       flags & TINYVM_EDITED_SINCE ? " (edited on the host since)" : "");
}

static void add_to_json(void *list, const tinyvm_difference *difference)
{
	static const char *const types[] = {"added", "modified", "deleted", "committed",
					    "unrecorded"};
	unsigned flags = difference->flags;

	json_array_append_new(
		list, json_pack("{ss so sb sb sb sb sb sb}", "type",
				types[MIN(difference->type, TINYVM_UNRECORDED)],
				difference->type == TINYVM_COMMITTED ? "commit" : "path",
				json_of_text(difference->path), "directory",
				!!(flags & TINYVM_OF_DIRECTORY), "git", !!(flags & TINYVM_OF_GIT),
				"shadow", !!(flags & TINYVM_OF_SHADOW), "ignored",
				!!(flags & TINYVM_IGNORED), "saved", !(flags & TINYVM_NOT_SAVED),
				"edited_since", !!(flags & TINYVM_EDITED_SINCE)));
}

/* A file or a pipe gets the patch byte for byte, so that it applies. */
static int print_patch(int fd, struct error *err)
{
	FILE *patch = lseek(fd, 0, SEEK_SET) < 0 ? NULL : fdopen(dup(fd), "r");
	bool is_for_terminal = isatty(STDOUT_FILENO);
	AUTO_FREE char *line = NULL;
	size_t room = 0;

	if (!patch)
		return error_sys(err, "cannot read the patch");
	for (ssize_t length; (length = getline(&line, &room, patch)) > 0;) {
		if (is_for_terminal)
			print_lines_safely(line, (size_t)length);
		else
			fwrite(line, 1, (size_t)length, stdout);
	}
	fclose(patch);
	return 0;
}

int run_diff(struct invocation *call, struct error *err)
{
	bool has_patch = !args_has(call, "stat") && !args_has(call, "json");
	unsigned flags = args_has(call, "all") ? 0 : TINYVM_FIND_IGNORED;
	struct listing_state state = {.margin = has_patch ? "# " : ""};
	json_auto_t *list = json_array();
	uint64_t runs = 1;
	AUTO_VM tinyvm *vm = args_count(call, "runs", 1, &runs, err) < 0
				     ? NULL
				     : tinyvm_open(call->operands[0], err);

	if (!vm)
		return -1;
	if (args_has(call, "json"))
		return tinyvm_diff(vm, (unsigned)runs, flags, add_to_json, list, -1, err)
			       ?: print_json_value(list, err);
	AUTO_CLOSE int patch_fd = has_patch ? memfd_create("patch", MFD_CLOEXEC) : -1;

	if (has_patch && patch_fd < 0)
		return error_sys(err, "cannot make the patch");
	if (tinyvm_diff(vm, (unsigned)runs, flags, print_difference, &state, patch_fd, err) < 0)
		return -1;
	end_ignored(&state);
	if (state.tally.of_git)
		printf("%s* .git/ (%zu file%s of git's own)\n", state.margin, state.tally.of_git,
		       plural(state.tally.of_git));
	finish_troubles(&state.tally);
	return has_patch ? print_patch(patch_fd, err) : 0;
}

struct undoing {
	struct tally tally;
	bool is_first_try, has_lost_some;
};

static void note_undone(void *context, const tinyvm_difference *difference)
{
	struct undoing *undoing = context;
	unsigned flags = difference->flags;
	bool is_edited = flags & TINYVM_EDITED_SINCE, is_left = flags & TINYVM_LEFT_AS_IT_IS;
	const char *why = flags & TINYVM_NOT_SAVED ? "the checkpoint lacks it"
			  : is_edited		   ? "you have edited it"
			  : flags & TINYVM_OF_DIRECTORY && difference->type == TINYVM_ADDED
				  ? "it is not empty"
				  : "it cannot be written";

	undoing->has_lost_some |= is_left && !is_edited && !(flags & TINYVM_OF_DIRECTORY);
	if (!is_left || difference->type == TINYVM_UNRECORDED)
		count(&undoing->tally, difference);
	if (difference->type > TINYVM_DELETED ||
	    !(is_left || (is_edited && undoing->is_first_try)) ||
	    undoing->tally.troubles++ >= MAX_NAMED)
		return;
	if (is_left)
		say("%s is left as it is, since %s", difference->path, why);
	else
		say("%s has been edited on the host since the guest changed it", difference->path);
}

/* 0 if the user does not choose. */
static unsigned ask_about_edits(void)
{
	char answer[16] = "";

	if (!isatty(STDIN_FILENO) || !isatty(STDERR_FILENO))
		return 0;
	fputs("Overwrite these edits (o), keep them and undo the rest (k), or do nothing (Enter)? ",
	      stderr);
	if (!fgets(answer, sizeof(answer), stdin))
		return 0;
	return *answer == 'o' ? TINYVM_OVERWRITE_EDITS : *answer == 'k' ? TINYVM_KEEP_EDITS : 0;
}

int run_undo(struct invocation *call, struct error *err)
{
	unsigned flags = (args_has(call, "force") ? TINYVM_OVERWRITE_EDITS : 0U) |
			 (args_has(call, "keep-edits") ? TINYVM_KEEP_EDITS : 0U);
	struct undoing undoing = {.is_first_try = !flags};
	uint64_t runs = 1;

	if (flags == (TINYVM_OVERWRITE_EDITS | TINYVM_KEEP_EDITS))
		return error_set(
			err, EINVAL,
			"--force overwrites the edits that --keep-edits keeps; choose one");
	AUTO_VM tinyvm *vm = args_count(call, "runs", 1, &runs, err) < 0
				     ? NULL
				     : tinyvm_open(call->operands[0], err);
	int result = vm ? tinyvm_undo(vm, (unsigned)runs, flags, note_undone, &undoing, err) : -1;

	finish_troubles(&undoing.tally);
	if (result < 0 && err->code == EEXIST && (flags = ask_about_edits())) {
		undoing = (struct undoing){0};
		result = tinyvm_undo(vm, (unsigned)runs, flags, note_undone, &undoing, err);
		finish_troubles(&undoing.tally);
	}
	if (result < 0)
		return -1;
	size_t files = file_count(&undoing.tally);

	if (files || undoing.tally.of_git || undoing.tally.shadowed)
		say("put back %zu file%s, and %zu of git's own; another `tinyvm undo` takes this back",
		    files, plural(files), undoing.tally.of_git);
	else
		say("no file had to be put back");
	return undoing.has_lost_some ? STATUS_FAILED : 0;
}

static void print_pulled(const char *name, const tinyvm_record *pulled)
{
	const char *text;

	for (size_t i = 0; (text = tinyvm_record_get(pulled, "branch", i)); i++) {
		const char *repository = tinyvm_record_get(pulled, "repository", i);

		print_safely(text);
		if (strcmp(repository, ".") != 0) {
			fputs(" in the submodule ", stdout);
			print_word(repository);
		}
		putchar('\n');
	}
	if (tinyvm_record_get(pulled, "uncommitted", 0))
		say("what %s had not committed is in a last commit, \"Uncommitted changes\"", name);
	for (size_t i = 0; (text = tinyvm_record_get(pulled, "lacks_lfs", i)); i++)
		say("new LFS objects stay in the sandbox; `tinyvm cp %s:/workspace/%s/.git/lfs/objects DIR` fetches them",
		    name, text);
}

int run_pull(struct invocation *call, struct error *err)
{
	int status = 0;

	for (size_t i = 0; i < call->operand_count; i++) {
		AUTO_VM tinyvm *vm = tinyvm_open(call->operands[i], err);
		AUTO_ANSWER tinyvm_record *pulled = vm ? tinyvm_pull(vm, err) : NULL;

		if (!pulled || (args_has(call, "json") && print_json(pulled, err) < 0)) {
			say_error(err);
			status = STATUS_FAILED;
		} else if (!args_has(call, "json")) {
			print_pulled(call->operands[i], pulled);
		}
	}
	return status;
}
