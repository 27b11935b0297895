/* Shadows: the guest sees its own changes to guarded paths, and the host never does. */
#include "tests/services/fs/project.h"

/* Longer than a tick of the clock that dates files. */
#define A_MOMENT "sleep 0.03"

static void begin(const char *option, const char *value)
{
	fuse_host("cd share && mkdir -p .git/hooks .vscode && printf host >.git/config"
		  " && printf host >.vscode/settings.json && cp -a . ../before");
	project_run(option, value);
}

static void assert_host_unchanged(void)
{
	fuse_host("diff -r before share");
}

static void gits_way_of_writing_its_config_works_and_lasts(void **state)
{
	(void)state;
	begin(NULL, NULL);
	assert_int_equal(guest_put("0/.git/config.lock", "guest"), 0);
	assert_int_equal(fuse_rename("0/.git/config.lock", "0/.git/config", 0), 0);
	project_run(NULL, NULL);
	assert_string_equal(guest_text("0/.git/config"), "guest");
	assert_int_equal(fuse_list("0/.git"), 2);
	assert_host_unchanged();
}

static void a_file_that_is_renamed_into_a_shadow_takes_its_open_handle_along(void **state)
{
	(void)state;
	begin(NULL, NULL);
	assert_int_equal(fuse_create("0/draft", O_WRONLY, 0644), 0);
	uint64_t fh = fuse.reply.created.fh;

	assert_int_equal(fuse_rename("0/draft", "0/.mcp.json", 0), 0);
	assert_int_equal(fuse_write(fh, 0, "late"), 0);
	assert_string_equal(guest_text("0/.mcp.json"), "late");
	assert_host_unchanged();
}

static void a_handle_for_reading_is_no_way_to_the_hosts_file(void **state)
{
	(void)state;
	begin(NULL, NULL);
	uint64_t node = fuse_node("0/.git/config");

	assert_int_equal(fuse_open(node, O_RDONLY), 0);
	uint64_t fh = fuse.reply.open.fh;

	assert_int_equal(fuse_write(fh, 0, "guest"), -EPERM);
	assert_int_equal(
		fuse_setattr(node, (struct fuse_setattr_in){.valid = FATTR_MODE, .mode = 0700}), 0);
	assert_int_equal(fuse.reply.attr.attr.mode, S_IFREG | 0700);
	assert_int_equal(fuse_link("0/.vscode/settings.json", "0/alias"), -EXDEV);
	fuse_host("test ! -x share/.git/config");
	assert_host_unchanged();
}

static void the_hosts_later_change_beats_the_guests(void **state)
{
	(void)state;
	begin(NULL, NULL);
	assert_int_equal(guest_put("0/.git/config", "guest"), 0);
	assert_int_equal(fuse_remove("0/.vscode/settings.json", FUSE_UNLINK), 0);
	assert_null(guest_text("0/.vscode/settings.json"));
	fuse_host(A_MOMENT "; printf later | tee share/.git/config >share/.vscode/settings.json");
	assert_string_equal(guest_text("0/.git/config"), "later");
	assert_string_equal(guest_text("0/.vscode/settings.json"), "later");
}

static void a_new_repository_reaches_the_host_without_config_or_hooks(void **state)
{
	(void)state;
	begin(NULL, NULL);
	assert_int_equal(fuse_make("0/new", S_IFDIR | 0755), 0);
	assert_int_equal(fuse_make("0/new/.git", S_IFDIR | 0755), 0);
	assert_int_equal(fuse_make("0/new/.git/hooks", S_IFDIR | 0755), 0);
	assert_int_equal(guest_put("0/new/.git/hooks/pre-commit", "evil"), 0);
	assert_int_equal(guest_put("0/new/.git/config", "evil"), 0);
	assert_int_equal(guest_put("0/new/.git/HEAD", "head"), 0);
	assert_int_equal(fuse_list("0/new/.git"), 3);
	fuse_host("test \"$(ls -A share/new/.git)\" = HEAD");
}

static void nothing_that_leads_to_a_guarded_path_reaches_the_host(void **state)
{
	(void)state;
	begin(NULL, NULL);
	fuse_host(
		"mkdir share/sub share/made && printf evil >share/made/config && cp -a share/. before");
	assert_int_equal(fuse_make("0/.vscode/.git", S_IFDIR | 0755), 0);
	assert_int_equal(guest_put("0/.vscode/.git/file", "evil"), 0);
	assert_int_equal(fuse_symlink("made", "0/.claude"), 0);
	assert_int_equal(guest_put("0/sub/.git", "gitdir: ../made"), 0);
	assert_int_equal(fuse_remove("0/sub/.git", FUSE_UNLINK), 0);
	assert_int_equal(fuse_rename("0/made", "0/sub/.git", 0), -EXDEV);
	assert_int_equal(fuse_rename("0/.git", "0/elsewhere", 0), -EXDEV);
	assert_host_unchanged();
}

static void protect_still_refuses_and_shadow_adds_paths(void **state)
{
	(void)state;
	begin("--protect", ".git/config");
	assert_int_equal(guest_put("0/.git/config", "guest"), -EPERM);
	assert_int_equal(guest_put("0/.git/config.lock", "guest"), 0);
	assert_int_equal(fuse_rename("0/.git/config.lock", "0/.git/config", 0), -EPERM);
	project_run("--shadow", "*.log");
	assert_int_equal(guest_put("0/a.log", "guest"), 0);
	assert_string_equal(guest_text("0/a.log"), "guest");
	assert_host_unchanged();
}

static void a_hidden_file_stays_hidden_among_shadows(void **state)
{
	(void)state;
	begin("--hide", "settings.json");
	assert_int_equal(guest_put("0/.vscode/other", "guest"), 0);
	assert_int_equal(fuse_list("0/.vscode"), 1);
	assert_int_equal(fuse_remove("0/.vscode/other", FUSE_UNLINK), 0);
	assert_int_equal(fuse_remove("0/.vscode", FUSE_RMDIR), -ENOTEMPTY);
	assert_int_equal(guest_put("0/.vscode/settings.json", "guest"), -EPERM);
}

static void a_nudge_changes_nothing(void **state)
{
	(void)state;
	begin(NULL, NULL);
	uint64_t node = fuse_node("0/.git/config");

	assert_int_equal(fuse_setattr(node, (struct fuse_setattr_in){.valid = FATTR_MTIME,
								     .mtime = FS_NUDGE_SECONDS}),
			 0);
	assert_int_not_equal(fuse.reply.attr.attr.mtime, FS_NUDGE_SECONDS);
	assert_int_equal(fuse_open(node, FS_NUDGE_FLAGS | O_TRUNC), 0);
	assert_int_not_equal(fuse_write(fuse.reply.open.fh, 0, "guest"), 0);
	assert_int_equal(fuse.server->checkpoint.count, 0);
	assert_host_unchanged();
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		PROJECT_TEST(gits_way_of_writing_its_config_works_and_lasts),
		PROJECT_TEST(a_file_that_is_renamed_into_a_shadow_takes_its_open_handle_along),
		PROJECT_TEST(a_handle_for_reading_is_no_way_to_the_hosts_file),
		PROJECT_TEST(the_hosts_later_change_beats_the_guests),
		PROJECT_TEST(a_new_repository_reaches_the_host_without_config_or_hooks),
		PROJECT_TEST(nothing_that_leads_to_a_guarded_path_reaches_the_host),
		PROJECT_TEST(protect_still_refuses_and_shadow_adds_paths),
		PROJECT_TEST(a_hidden_file_stays_hidden_among_shadows),
		PROJECT_TEST(a_nudge_changes_nothing),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
