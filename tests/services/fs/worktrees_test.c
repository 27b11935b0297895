/* The lock that keeps the guest's git from pruning the host's worktrees. */
#include "tests/services/fs/client.h"

#define PROTECTED "0/.git/worktrees/w"
#define BARE "0/bare/worktrees/w"

static void make_worktrees(void)
{
	fuse_host("for d in share/.git share/bare readonly/.git; do mkdir -p $d/worktrees/w"
		  " && touch $d/worktrees/w/gitdir $d/worktrees/w/commondir; done");
}

static void the_guest_reads_a_lock_that_the_host_does_not_have(void **state)
{
	(void)state;
	make_worktrees();
	assert_int_equal(fuse_lookup(BARE "/locked"), 0);
	assert_int_equal(fuse_lookup("1/.git/worktrees/w/locked"), 0);
	assert_int_equal(fuse_open(fuse_node(PROTECTED "/locked"), O_RDONLY), 0);
	assert_int_equal(fuse_read(fuse.reply.open.fh), 0);
	assert_string_equal(fuse.reply.bytes, "this worktree belongs to the host\n");
	assert_int_equal(fuse_list(PROTECTED), 2);
	fuse_host("test -z \"$(find . -name locked)\"");
}

static void the_hosts_own_lock_comes_first(void **state)
{
	(void)state;
	make_worktrees();
	fuse_host("printf mine >share/.git/worktrees/w/locked");
	assert_int_equal(fuse_open(fuse_node(PROTECTED "/locked"), O_RDONLY), 0);
	assert_int_equal(fuse_read(fuse.reply.open.fh), 0);
	assert_string_equal(fuse.reply.bytes, "mine");
}

static void other_directories_have_no_lock(void **state)
{
	(void)state;
	make_worktrees();
	fuse_host("cd share && mkdir -p worktrees/plain other && cp -r bare/worktrees/w other");
	assert_int_equal(fuse_lookup("0/locked"), -ENOENT);
	assert_int_equal(fuse_lookup("0/worktrees/locked"), -ENOENT);
	assert_int_equal(fuse_lookup("0/worktrees/plain/locked"), -ENOENT);
	assert_int_equal(fuse_lookup("0/other/w/locked"), -ENOENT);
	assert_int_equal(fuse_lookup(BARE "/unlocked"), -ENOENT);
}

static void a_worktree_that_the_guest_makes_has_no_lock(void **state)
{
	(void)state;
	make_worktrees();
	assert_int_equal(fuse_make("0/bare/worktrees/own", S_IFDIR | 0755), 0);
	fuse_host("cp share/bare/worktrees/w/* share/bare/worktrees/own");
	assert_int_equal(fuse_lookup("0/bare/worktrees/own/locked"), -ENOENT);
	fuse_restart(NULL);
	assert_int_equal(fuse_lookup("0/bare/worktrees/own/locked"), 0);
}

static void only_a_lock_that_is_not_protected_can_be_lifted(void **state)
{
	(void)state;
	make_worktrees();
	assert_int_equal(fuse_remove(PROTECTED "/locked", FUSE_UNLINK), -EPERM);
	assert_int_equal(fuse_remove(PROTECTED "/gitdir", FUSE_UNLINK), -EPERM);
	assert_int_equal(fuse_lookup(PROTECTED "/locked"), 0);
	assert_int_equal(fuse_remove(BARE "/locked", FUSE_UNLINK), 0);
	assert_int_equal(fuse_lookup(BARE "/locked"), -ENOENT);
	assert_int_equal(fuse_remove(BARE "/locked", FUSE_UNLINK), -ENOENT);
}

static void the_lock_cannot_be_changed(void **state)
{
	const struct fuse_setattr_in grow = {.valid = FATTR_SIZE, .size = MIB};

	(void)state;
	make_worktrees();
	assert_int_not_equal(fuse_open(fuse_node(BARE "/locked"), O_WRONLY | O_TRUNC), 0);
	assert_int_not_equal(fuse_setattr(fuse_node(BARE "/locked"), grow), 0);
	assert_int_equal(fuse_open(fuse_node(BARE "/locked"), O_RDONLY), 0);
	assert_int_equal(fuse_read(fuse.reply.open.fh), 0);
	assert_string_equal(fuse.reply.bytes, "this worktree belongs to the host\n");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		FUSE_TEST(the_guest_reads_a_lock_that_the_host_does_not_have),
		FUSE_TEST(the_hosts_own_lock_comes_first),
		FUSE_TEST(other_directories_have_no_lock),
		FUSE_TEST(a_worktree_that_the_guest_makes_has_no_lock),
		FUSE_TEST(only_a_lock_that_is_not_protected_can_be_lifted),
		FUSE_TEST(the_lock_cannot_be_changed),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
