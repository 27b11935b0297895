/* The guest stays within its shares, and away from what is read-only, hidden or protected. */
#include "tests/services/fs/client.h"

static const struct fuse_setattr_in chmod_777 = {.valid = FATTR_MODE, .mode = 0777};
static const struct fuse_setattr_in truncate_0 = {.valid = FATTR_SIZE};
static const struct fuse_setattr_in touch = {.valid = FATTR_MTIME, .mtime = 1};

static void a_name_is_one_entry_of_a_directory(void **state)
{
	static const char *const names[] = {"", ".", "..", "../canary", "/", "a/b"};
	struct fuse_rename_in in = {fuse_node("0")};

	(void)state;
	fuse_host("mkdir -p share/a/b");
	for (size_t i = 0; i < ARRAY_SIZE(names); i++) {
		assert_int_equal(fuse_call(FUSE_LOOKUP, in.newdir, NULL, 0, names[i], NULL),
				 -EINVAL);
		assert_int_equal(fuse_call(FUSE_RENAME, in.newdir, &in, sizeof(in), "a", names[i]),
				 -EINVAL);
	}
}

static void links_round_trip_and_are_never_followed(void **state)
{
	(void)state;
	assert_int_equal(fuse_symlink("../canary", "0/link"), 0);
	assert_int_equal(fuse_symlink("..", "0/up"), 0);
	assert_int_equal(fuse_call(FUSE_READLINK, fuse_node("0/link"), NULL, 0, NULL, NULL), 0);
	assert_string_equal(fuse.reply.bytes, "../canary");

	assert_int_equal(fuse_open(fuse_node("0/link"), O_RDONLY), -EPERM);
	assert_int_equal(fuse_open(fuse_node("0/up"), O_DIRECTORY), -ESTALE);
	assert_int_equal(fuse_lookup("0/up/canary"), -ESTALE);
	assert_int_equal(fuse_create("0/up/new", O_WRONLY, 0644), -ESTALE);
	assert_int_equal(fuse_create("0/link", O_WRONLY | O_TRUNC, 0644), -ESTALE);
	assert_int_equal(fuse_setattr(fuse_node("0/link"), chmod_777), -EOPNOTSUPP);
	assert_int_equal(fuse_setattr(fuse_node("0/link"), truncate_0), -EPERM);
	assert_int_equal(fuse_setattr(fuse_node("0/link"), touch), 0);
	assert_int_equal(fuse_link("0/link", "0/hard"), 0);
	fuse_host("test -L share/hard -a -s canary -a ! -x canary"
		  " && test $(stat -c %Y canary) != 1");
}

static void a_directory_that_the_host_moves_out_is_out_of_reach(void **state)
{
	uint64_t dir, file, fh;

	(void)state;
	fuse_host("mkdir share/dir && touch share/dir/file");
	dir = fuse_node("0/dir");
	file = fuse_node("0/dir/file");
	assert_int_equal(fuse_open(dir, O_DIRECTORY), 0);
	fh = fuse.reply.open.fh;

	fuse_host("mv share/dir outside && ln -s ../outside share/dir");
	assert_int_equal(fuse_open(file, O_RDONLY), -ESTALE);
	assert_int_equal(fuse_setattr(dir, chmod_777), -ESTALE);
	assert_int_equal(fuse_getattr(dir), -ESTALE);
	assert_int_equal(fuse_call(FUSE_UNLINK, dir, NULL, 0, "file", NULL), -ESTALE);
	assert_int_equal(fuse_count_entries(dir, fh), -ENOENT);
}

static void special_files_are_never_opened(void **state)
{
	uint64_t file;

	(void)state;
	assert_int_equal(fuse_make("0/fifo", S_IFIFO | 0644), 0);
	assert_int_equal(fuse_open(fuse_node("0/fifo"), O_RDONLY), -EPERM);
	assert_int_equal(fuse_open(fuse_node("0/fifo"), O_DIRECTORY), -ESTALE);
	assert_int_equal(fuse_make("0/file", S_IFREG | 0644), 0);
	file = fuse_node("0/file");
	fuse_host("mv share/fifo share/file");
	assert_int_equal(fuse_open(file, O_RDONLY), -ESTALE);
}

static void no_device_or_set_id_file_is_made(void **state)
{
	struct fuse_setattr_in set_id = {.valid = FATTR_MODE, .mode = 06755};

	(void)state;
	assert_int_equal(fuse_make("0/char", S_IFCHR | 0666), -EPERM);
	assert_int_equal(fuse_make("0/block", S_IFBLK | 0666), -EPERM);
	assert_int_equal(fuse_make("0/a", S_IFREG | 06755), 0);
	assert_int_equal(fuse_rename("0/a", "0/b", RENAME_WHITEOUT), -EINVAL);
	assert_int_equal(fuse_create("0/c", O_WRONLY, 06755), 0);
	fuse_host("test -z \"$(find share -perm /6000)\"");
	assert_int_equal(fuse_setattr(fuse_node("0/a"), set_id), 0);
	assert_int_equal(fuse_setattr(fuse_node("0/c"), set_id), 0);
	fuse_host("test -z \"$(find share -perm /6000)\"");
}

static void expect_unchangeable(const char *path, int error)
{
	uint64_t node = fuse_node(path), fh;

	assert_int_equal(fuse_open(node, O_WRONLY), error);
	assert_int_equal(fuse_open(node, O_RDONLY | O_TRUNC), error);
	assert_int_equal(fuse_setattr(node, truncate_0), error);
	assert_int_equal(fuse_setattr(node, touch), error);
	assert_int_equal(fuse_remove(path, FUSE_UNLINK), error);

	assert_int_equal(fuse_open(node, O_RDONLY), 0);
	fh = fuse.reply.open.fh;
	assert_int_equal(fuse_write(fh, O_WRONLY, "x"), error);
	assert_int_equal(fuse_setattr(node, chmod_777), error);
	assert_int_equal(fuse_read(fh), 0);
	assert_string_equal(fuse.reply.bytes, "kept\n");
}

static void a_read_only_share_refuses_every_change(void **state)
{
	(void)state;
	fuse_host("echo kept >readonly/file && touch share/file");
	expect_unchangeable("1/file", -EROFS);
	assert_int_equal(fuse_create("1/new", O_RDONLY, 0644), -EROFS);
	assert_int_equal(fuse_make("1/new", S_IFDIR | 0755), -EROFS);
	assert_int_equal(fuse_symlink("x", "1/new"), -EROFS);
	assert_int_equal(fuse_rename("1/file", "1/new", 0), -EROFS);
	assert_int_equal(fuse_link("1/file", "1/new"), -EROFS);
	assert_int_equal(fuse_link("1/file", "0/new"), -EXDEV);
	assert_int_equal(fuse_rename("1/file", "0/file", RENAME_EXCHANGE), -EXDEV);
	assert_int_equal(fuse_make("new", S_IFDIR | 0755), -EROFS);
}

static void a_protected_file_cannot_be_changed_or_swapped(void **state)
{
	(void)state;
	fuse_host(
		"mkdir -p share/sub/.git && echo kept >share/sub/.git/config && touch share/mine");
	expect_unchangeable("0/sub/.git/config", -EPERM);
	assert_int_equal(fuse_link("0/sub/.git/config", "0/alias"), -EPERM);
	assert_int_equal(fuse_rename("0/mine", "0/sub/.git/config", 0), -EPERM);
	assert_int_equal(fuse_rename("0/sub/.git/config", "0/away", 0), -EPERM);
	assert_int_equal(fuse_rename("0/sub/.git", "0/away", 0), -EPERM);
	assert_int_equal(fuse_rename("0/sub", "0/away", 0), -EPERM);
	assert_int_equal(fuse_rename("0/mine", "0/sub", RENAME_EXCHANGE), -EPERM);
	assert_int_equal(fuse_rename("0/mine", "0/sub/.git/index", 0), 0);
}

static void a_protected_file_cannot_be_prepared_elsewhere(void **state)
{
	(void)state;
	fuse_host("cd share && mkdir ready empty && touch ready/settings.json");
	assert_int_equal(fuse_rename("0/ready", "0/.claude", 0), -EPERM);
	assert_int_equal(fuse_symlink("ready", "0/.claude"), -EPERM);
	assert_int_equal(fuse_symlink("ready", "0/link"), 0);
	assert_int_equal(fuse_rename("0/link", "0/.claude", 0), -EPERM);
	assert_int_equal(fuse_link("0/link", "0/.claude"), -EPERM);
	assert_int_equal(fuse_rename("0/empty", "0/.claude", 0), 0);
	assert_int_equal(fuse_rename("0/.claude", "0/ready", RENAME_EXCHANGE), -EPERM);
	assert_int_equal(fuse_link("0/ready/settings.json", "0/.claude/settings.json"), -EPERM);
	assert_int_equal(fuse_remove("0/.claude", FUSE_RMDIR), 0);
}

static void the_hosts_link_on_the_way_to_a_protected_path_stays(void **state)
{
	(void)state;
	fuse_host("ln -s elsewhere share/.claude && touch share/mine");
	assert_int_equal(fuse_remove("0/.claude", FUSE_UNLINK), -EPERM);
	assert_int_equal(fuse_rename("0/mine", "0/.claude", 0), -EPERM);
}

static void a_hidden_file_cannot_be_seen_or_uncovered(void **state)
{
	(void)state;
	fuse_restart("--hide", "/app/key", NULL);
	fuse_host("mkdir share/app && touch share/app/key share/app/code");
	assert_int_equal(fuse_list("0/app"), 1);
	assert_int_equal(fuse_lookup("0/app/key"), -ENOENT);
	assert_int_equal(fuse_remove("0/app/key", FUSE_UNLINK), -ENOENT);
	assert_int_equal(fuse_rename("0/app/key", "0/seen", 0), -ENOENT);
	assert_int_equal(fuse_rename("0/app/code", "0/app/key", RENAME_EXCHANGE), -EPERM);
	assert_int_equal(fuse_create("0/app/key", O_RDWR, 0644), -EPERM);
	assert_int_equal(fuse_rename("0/app", "0/moved", 0), -EPERM);
}

static void an_old_node_does_not_reach_a_hidden_file(void **state)
{
	uint64_t node;

	(void)state;
	fuse_restart("--hide", "/app/key", NULL);
	fuse_host("mkdir share/other && touch share/other/key");
	node = fuse_node("0/other/key");
	fuse_host("rm share/other/key");
	assert_int_equal(fuse_rename("0/other", "0/app", 0), 0);
	fuse_host("touch share/app/key");
	assert_int_equal(fuse_open(node, O_RDONLY), -ESTALE);
	assert_int_equal(fuse_getattr(node), -ESTALE);
}

static void a_tree_too_deep_to_check_is_left_for_mv_to_copy(void **state)
{
	(void)state;
	fuse_host("mkdir -p share/deep/$(seq -s / 60)");
	assert_int_equal(fuse_rename("0/deep", "0/moved", 0), -EXDEV);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		FUSE_TEST(a_name_is_one_entry_of_a_directory),
		FUSE_TEST(links_round_trip_and_are_never_followed),
		FUSE_TEST(a_directory_that_the_host_moves_out_is_out_of_reach),
		FUSE_TEST(special_files_are_never_opened),
		FUSE_TEST(no_device_or_set_id_file_is_made),
		FUSE_TEST(a_read_only_share_refuses_every_change),
		FUSE_TEST(a_protected_file_cannot_be_changed_or_swapped),
		FUSE_TEST(a_protected_file_cannot_be_prepared_elsewhere),
		FUSE_TEST(the_hosts_link_on_the_way_to_a_protected_path_stays),
		FUSE_TEST(a_hidden_file_cannot_be_seen_or_uncovered),
		FUSE_TEST(an_old_node_does_not_reach_a_hidden_file),
		FUSE_TEST(a_tree_too_deep_to_check_is_left_for_mv_to_copy),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
