/* Checkpoints, from the server that writes them to the library that undoes a run. */
#include <ftw.h>

#include "common/dir.h"
#include "common/io.h"
#include "tests/services/fs/project.h"

#define A_MOMENT "sleep 0.03"
#define STEPS 120

static const char *const names[] = {".git", "config", "hooks", ".vscode", "a"};
static char told[4096];
static struct error err;

static void note(void *context, const tinyvm_difference *difference)
{
	(void)context;
	snprintf(strchr(told, '\0'), sizeof(told) - strlen(told), "%c%s%s%s%s ",
		 "AMDCU"[difference->type], difference -> flags &TINYVM_EDITED_SINCE ? "!" : "",
		 difference->flags &TINYVM_NOT_SAVED ? "?" : "",
		 difference->flags &TINYVM_LEFT_AS_IT_IS ? "=" : "", difference->path);
}

static int undo(unsigned runs, unsigned flags)
{
	*told = '\0';
	return tinyvm_undo(project_stop(), runs, flags, note, NULL, &err) < 0 ? err.code : 0;
}

static const char *differences(unsigned runs)
{
	*told = '\0';
	assert_int_equal(tinyvm_diff(project_stop(), runs, 0, note, NULL, -1, &err), 0);
	return told;
}

static void begin(const char *option, const char *value)
{
	fuse_host(
		"cd share && printf old >a && printf old >b && mkdir -p .git/objects .git/refs && cp -a . ../before");
	project_run(option, value);
}

static void an_edit_of_the_users_stops_an_undo_until_a_flag_decides(void **state)
{
	(void)state;
	begin(NULL, NULL);
	assert_int_equal(guest_put("0/a", "guest") ?: guest_put("0/b", "guest"), 0);
	fuse_host("printf mine >share/a; printf mine >share/other");
	assert_int_equal(undo(1, 0), EEXIST);
	assert_string_equal(told, "M!a ");
	fuse_host("test $(cat share/b) = guest");
	assert_int_equal(undo(1, TINYVM_KEEP_EDITS), 0);
	assert_string_equal(told, "M!=a Mb ");
	assert_int_equal(undo(2, TINYVM_OVERWRITE_EDITS), 0);
	fuse_host("test $(cat share/a share/b share/other) = oldoldmine");
	assert_int_equal(undo(1, 0), 0);
	fuse_host("test $(cat share/a) = mine");
}

static void an_edit_between_two_of_the_guests_counts_too(void **state)
{
	(void)state;
	begin(NULL, NULL);
	assert_int_equal(guest_put("0/a", "guest") ?: guest_put("0/b", "guest"), 0);
	fuse_host("printf mine >share/a");
	assert_int_equal(guest_put("0/a", "again"), 0);
	project_stop();
	fuse_host("printf mine >share/b");
	project_run(NULL, NULL);
	assert_int_equal(guest_put("0/b", "again"), 0);
	assert_string_equal(differences(1), "Mb ");
	assert_string_equal(differences(2), "M!a M!b ");
}

static void a_change_that_keeps_size_and_time_or_goes_through_a_link_is_found(void **state)
{
	(void)state;
	fuse_host("printf old >share/a; touch -d @1000 share/a; printf old >share/b");
	project_run(NULL, NULL);
	assert_int_equal(guest_put("0/a", "new"), 0);
	assert_int_equal(
		fuse_setattr(fuse_node("0/a"),
			     (struct fuse_setattr_in){.valid = FATTR_MTIME, .mtime = 1000}),
		0);
	assert_int_equal(fuse_link("0/b", "0/alias") ?: guest_put("0/alias", "new") ?: fuse_remove("0/alias", FUSE_UNLINK), 0);
	assert_int_equal(undo(1, TINYVM_OVERWRITE_EDITS), 0);
	fuse_host("test $(cat share/a share/b) = oldold");
}

static void a_run_that_only_looked_is_passed_over(void **state)
{
	(void)state;
	begin(NULL, NULL);
	assert_int_equal(guest_put("0/a", "guest"), 0);
	project_run(NULL, NULL);
	assert_int_equal(guest_put("0/.git/index.lock", "new")
				 ?: fuse_rename("0/.git/index.lock", "0/.git/index", 0),
			 0);
	project_run(NULL, NULL);
	assert_string_equal(differences(0), "");
	assert_int_equal(undo(1, 0), 0);
	fuse_host("diff -r before share");
}

static void what_does_not_fit_is_named_and_small_files_keep_their_room(void **state)
{
	(void)state;
	fuse_host("head -c 3500000 /dev/zero >share/large");
	begin("--checkpoint-bytes", "4000000");
	assert_int_equal(fuse_remove("0/large", FUSE_UNLINK) ?: fuse_remove("0/a", FUSE_UNLINK), 0);
	assert_int_equal(undo(1, 0), 0);
	assert_string_equal(told, "Da D?=large ");
}

static void a_change_is_refused_if_it_cannot_be_saved(void **state)
{
	(void)state;
	begin(NULL, NULL);
	AUTO_CLOSE int full_fd = open("/dev/full", O_WRONLY);

	assert_true(dup2(full_fd, fuse.server->checkpoint.fd) >= 0);
	assert_int_equal(fuse_remove("0/a", FUSE_UNLINK), -ENOSPC);
	assert_int_equal(guest_put("0/b", "guest"), -ENOSPC);
	fuse_host("diff -r before share");
}

static void new_objects_stay_once_the_hosts_git_may_need_them(void **state)
{
	(void)state;
	begin(NULL, NULL);
	fuse_host(A_MOMENT);
	assert_int_equal(guest_put("0/.git/objects/new", "commit")
				 ?: guest_put("0/.git/refs/main", "new"),
			 0);
	assert_int_equal(undo(1, 0), 0);
	fuse_host("diff -r before share");
	assert_int_equal(undo(1, 0), 0);
	fuse_host("printf new >share/.git/refs/mine");
	assert_int_equal(undo(1, 0), 0);
	assert_string_equal(told, "A.git/refs/main ");
	fuse_host("test -e share/.git/objects/new");
}

static void an_undo_follows_no_link_that_the_guest_left(void **state)
{
	(void)state;
	fuse_host("mkdir share/dir outside; printf old >share/dir/canary");
	begin(NULL, NULL);
	assert_int_equal(
		fuse_remove("0/dir/canary", FUSE_UNLINK) ?: fuse_remove("0/dir", FUSE_RMDIR), 0);
	assert_int_equal(fuse_symlink("../outside", "0/dir"), 0);
	assert_int_equal(undo(1, 0), 0);
	fuse_host("diff -r before share && rmdir outside");
}

/* The rest compares the guest's view with `model`, a plain directory that gets the same changes. */

static void random_path(char *path)
{
	struct stat st;

	sprintf(path, "model");
	do
		sprintf(strchr(path, '\0'), "/%s", names[(size_t)rand() % ARRAY_SIZE(names)]);
	while (lstat(path, &st) == 0 && S_ISDIR(st.st_mode) && rand() % 5 && strlen(path) < 30);
}

static const char *in_guest(const char *path, char *guest)
{
	sprintf(guest, "0%s", path + strlen("model"));
	return guest;
}

static int model_put(const char *path, const char *text)
{
	AUTO_CLOSE int fd = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_NOFOLLOW, 0644);

	return fd < 0 ? -1 : io_write_all(fd, text, strlen(text));
}

static void change_something(int step)
{
	char path[64], other[64], guest[64], other_guest[64], text[16];
	int kind = rand() % 9, got, expected;
	struct stat st = {0};

	random_path(path);
	random_path(other);
	in_guest(path, guest);
	sprintf(text, "%d", step);
	lstat(path, &st);
	if (kind < 2) {
		got = guest_put(guest, text), expected = model_put(path, text);
	} else if (kind == 2) {
		got = fuse_make(guest, S_IFDIR | 0755), expected = mkdir(path, 0755);
	} else if (kind == 3) {
		got = fuse_symlink(text, guest), expected = symlink(text, path);
	} else if (kind < 7) {
		got = fuse_remove(guest, S_ISDIR(st.st_mode) ? FUSE_RMDIR : FUSE_UNLINK),
		expected = remove(path);
	} else if (kind == 7 && S_ISREG(st.st_mode)) {
		got = fuse_setattr(fuse_node(guest),
				   (struct fuse_setattr_in){.valid = FATTR_MODE, .mode = 0700});
		expected = chmod(path, 0700);
	} else {
		got = fuse_rename(guest, in_guest(other, other_guest), 0);
		expected = got == -EXDEV && S_ISDIR(st.st_mode) ? -1 : rename(path, other);
	}
	if ((got < 0) != (expected < 0))
		fail_msg("step %d of kind %d on %s and %s gave %d, not %d", step, kind, path, other,
			 got, expected);
}

static int count_entry(void *count, int dir_fd, const char *name)
{
	(void)dir_fd;
	(void)name;
	return !++*(int *)count;
}

static size_t model_bytes;

static int compare_entry(const char *path, const struct stat *st, int kind, struct FTW *where)
{
	AUTO_BUF struct buf text = {0};
	char guest[256];
	int count = 0;

	(void)kind;
	(void)where;
	sprintf(guest, "0%s", path + model_bytes);
	if (fuse_lookup(guest) < 0 ||
	    (S_ISDIR(st->st_mode) ? !S_ISDIR(fuse.reply.entry.attr.mode)
				  : fuse.reply.entry.attr.mode != st->st_mode))
		fail_msg("%s is missing, or has the mode %o", guest, fuse.reply.entry.attr.mode);
	if (S_ISDIR(st->st_mode) && dir_each(AT_FDCWD, path, count_entry, &count) == 0 &&
	    fuse_list(guest) != count)
		fail_msg("%s has %d entries, not %d", guest, fuse_list(guest), count);
	if (S_ISREG(st->st_mode) && io_read_file(AT_FDCWD, path, KIB, &text) == 0)
		assert_string_equal(guest_text(guest), buf_data(&text));
	return 0;
}

static void assert_guest_sees(const char *model)
{
	model_bytes = strlen(model);
	assert_int_equal(nftw(model, compare_entry, 16, FTW_PHYS), 0);
}

#define GUARDED \
	"find . \\( -path '*/.vscode*' ! -path '*/.git/*' -o -path './.vscode*' -o -path '*/.git/config*' -o -path '*/.git/hooks*' -o -name .git ! -type d ! -path '*/.git/*' \\)" \
	" -printf '%p %y %m %i %C@\\n' | sort"
#define SAME(one, other) \
	"diff -r --no-dereference " one " " other " && " \
	"test \"$(cd " one "; find . -printf '%p %m\\n' | sort)\" = \"$(cd " other \
	"; find . -printf '%p %m\\n' | sort)\""

static void play(unsigned seed)
{
	srand(seed);
	fuse_host(
		"rm -rf share/* share/.[gv]* home/sandboxes/box/[cs]h* model old.* new.*; cd share; umask 022;"
		"mkdir -p .git/hooks .vscode/a a/.git/a; for f in .git/config .git/a .git/hooks/a .vscode/config"
		" .vscode/a/a a/config a/.git/config; do printf $f >$f; done; cp -a . ../model;" GUARDED
		" >../guarded");
	for (int run = 0; run < 2; run++) {
		project_run(NULL, NULL);
		fuse_host("rm -rf old.*; cp -a share old.host; cp -a model old.model");
		for (int step = 0; step < STEPS; step++)
			change_something(step);
		assert_guest_sees("model");
	}
	fuse_host("cp -a share new.host; cd share; " GUARDED " | diff - ../guarded");
	assert_int_equal(undo(1, 0), 0);
	fuse_host(SAME("share", "old.host"));
	project_run(NULL, NULL);
	assert_guest_sees("old.model");
	assert_int_equal(undo(1, 0), 0);
	fuse_host(SAME("share", "new.host"));
	project_run(NULL, NULL);
	assert_guest_sees("model");
}

static void
any_changes_look_whole_to_the_guest_spare_the_guarded_paths_and_can_be_undone(void **state)
{
	(void)state;
	for (unsigned seed = 1; seed <= (getenv("TINYVM_SOAK") ? 500 : 20); seed++)
		play(seed);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		PROJECT_TEST(an_edit_of_the_users_stops_an_undo_until_a_flag_decides),
		PROJECT_TEST(an_edit_between_two_of_the_guests_counts_too),
		PROJECT_TEST(a_change_that_keeps_size_and_time_or_goes_through_a_link_is_found),
		PROJECT_TEST(a_run_that_only_looked_is_passed_over),
		PROJECT_TEST(what_does_not_fit_is_named_and_small_files_keep_their_room),
		PROJECT_TEST(a_change_is_refused_if_it_cannot_be_saved),
		PROJECT_TEST(new_objects_stay_once_the_hosts_git_may_need_them),
		PROJECT_TEST(an_undo_follows_no_link_that_the_guest_left),
		PROJECT_TEST(
			any_changes_look_whole_to_the_guest_spare_the_guarded_paths_and_can_be_undone),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
