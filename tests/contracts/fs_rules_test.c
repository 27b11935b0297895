/* What patterns match. */
#include "tests/services/fs/client.h"

static struct fs_rules rules;
static struct error err;

static int setup(void **state)
{
	(void)state;
	fs_rules_destroy(&rules);
	return fs_rules_init(&rules, &err);
}

static void add(enum fs_rule_kind kind, const char *pattern)
{
	assert_int_equal(fs_rules_add(&rules, kind, pattern, &err), 0);
}

/* `paths` are separated by spaces. */
static void expect(const char *share, unsigned type, bool allowed, const char *paths)
{
	char copy[1000];
	char *rest = copy;

	snprintf(copy, sizeof(copy), "%s", paths);
	for (const char *path; (path = strsep(&rest, " "));) {
		struct fs_match match = fs_match_share(&rules, share);

		fs_match_descend(&rules, &match, path);
		if (fs_match_allows(&rules, &match, type) != allowed)
			fail_msg("%s should be %s", path, allowed ? "allowed" : "refused");
	}
}

static void defaults_cover_what_the_host_runs_unasked(void **state)
{
	(void)state;
	expect("/p", S_IFREG, false,
	       ".git .git/hooks .git/hooks/pre-commit .git/config .git/config.worktree "
	       ".git/commondir .git/worktrees/w/commondir .git/worktrees/w/config.worktree "
	       ".git/modules/m/config .git/modules/a/b/modules/c/hooks/x a/b/.git a/.git/config "
	       ".git/worktrees/w/modules/m/config .mcp.json .claude/settings.json .vscode/a/b "
	       ".git/worktrees/w/gitdir .git/worktrees/w/locked .git/modules/m/worktrees/w/locked "
	       "a/.claude/settings.local.json node_modules/a/.git/config");
}

static void defaults_leave_ordinary_work_alone(void **state)
{
	(void)state;
	expect("/p", S_IFREG, true,
	       "Makefile config hooks/x .gitignore .git/index .git/config.lock .git/HEAD "
	       ".git/refs/heads/config .git/refs/heads/hooks/x .git/modules/m/index .claude "
	       ".git/worktrees/w/HEAD .claude/commands/a.md node_modules/a/.vscode/launch.json");
}

static void a_link_may_not_stand_on_the_way_to_a_protected_path(void **state)
{
	(void)state;
	add(FS_PROTECT, "/ci/jobs/run");
	add(FS_PROTECT, "**/anywhere");
	expect("/p", S_IFLNK, false,
	       ".claude .git/modules .git/modules/m .git/worktrees/w ci ci/jobs");
	expect("/p", S_IFLNK, true, "a a/b a/ci ci/other .claude/skills node_modules/.bin/tsc");
}

static void other_spellings_of_a_name_match_too(void **state)
{
	(void)state;
	expect("/p", S_IFREG, false,
	       ".GIT/Config .git/hoo\u212a\u017f/x .git/con\ufb01g .g\u200cit .VSCode");
	expect("/p", S_IFREG, true, ".g\u00eft \xe2\x80 \xff");
}

static void the_last_matching_pattern_wins(void **state)
{
	(void)state;
	add(FS_PROTECT, "docs/");
	add(FS_UNPROTECT, "docs/**/*.md");
	add(FS_UNPROTECT, ".git");
	expect("/p", S_IFREG, false, "docs docs/a.c a/docs/b .vscode");
	expect("/p", S_IFREG, true, "docs/a.md docs/a/b.md .git .git/config .git/hooks/x");
	expect("/p", S_IFLNK, true, ".git/modules");
}

static void nothing_unhides(void **state)
{
	(void)state;
	add(FS_HIDE, "./keys/**");
	add(FS_UNPROTECT, "*");
	expect("/p", S_IFREG, false, "keys/a keys/a/b");
	expect("/p", S_IFREG, true, "keys a/keys/b");
}

static void a_pattern_may_begin_above_the_share(void **state)
{
	(void)state;
	expect("/p/.git", S_IFREG, false, "config hooks/x worktrees/w/commondir");
	expect("/p/.git", S_IFREG, true, "index worktrees/w/index");
	expect("/home/.vscode/p", S_IFREG, true, "a");
	expect("/node_modules/p", S_IFREG, false, ".vscode");
}

static void bad_patterns_are_refused_by_name(void **state)
{
	(void)state;
	assert_int_equal(fs_rules_add(&rules, FS_HIDE, "", &err), -1);
	assert_int_equal(fs_rules_add(&rules, FS_HIDE, "/", &err), -1);
	assert_int_equal(fs_rules_add(&rules, FS_HIDE, "../up", &err), -1);
	assert_non_null(strstr(err.text, "'../up'"));
	while (fs_rules_add(&rules, FS_HIDE, "a/b", &err) == 0)
		continue;
	assert_int_equal(err.code, E2BIG);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test_setup(defaults_cover_what_the_host_runs_unasked, setup),
		cmocka_unit_test_setup(defaults_leave_ordinary_work_alone, setup),
		cmocka_unit_test_setup(a_link_may_not_stand_on_the_way_to_a_protected_path, setup),
		cmocka_unit_test_setup(other_spellings_of_a_name_match_too, setup),
		cmocka_unit_test_setup(the_last_matching_pattern_wins, setup),
		cmocka_unit_test_setup(nothing_unhides, setup),
		cmocka_unit_test_setup(a_pattern_may_begin_above_the_share, setup),
		cmocka_unit_test_setup(bad_patterns_are_refused_by_name, setup),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
