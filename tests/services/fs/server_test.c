/* Files behave as the guest expects: ownership, coherence with the host, and the server's limits.
 */
#include <linux/capability.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#include "tests/services/fs/client.h"

static void data_written_reaches_the_host_at_once(void **state)
{
	uint64_t fh;

	(void)state;
	assert_int_equal(fuse_create("0/file", O_RDWR, 0444), 0);
	fh = fuse.reply.created.fh;
	assert_int_equal(fuse_write(fh, O_RDWR, "hello"), 0);
	fuse_host("test $(cat share/file) = hello");
	assert_int_equal(fuse_read(fh), 0);
	assert_string_equal(fuse.reply.bytes, "hello");
}

static void appending_keeps_what_the_host_appended(void **state)
{
	(void)state;
	assert_int_equal(fuse_create("0/log", O_WRONLY | O_APPEND, 0644), 0);
	fuse_host("printf host >>share/log");
	assert_int_equal(fuse_write(fuse.reply.created.fh, O_APPEND, "guest"), 0);
	fuse_host("test $(cat share/log) = hostguest");
}

static void an_open_file_outlives_its_name(void **state)
{
	uint64_t node, fh;

	(void)state;
	assert_int_equal(fuse_create("0/file", O_RDWR, 0644), 0);
	node = fuse.reply.entry.nodeid;
	fh = fuse.reply.created.fh;
	assert_int_equal(fuse_remove("0/file", FUSE_UNLINK), 0);
	assert_int_equal(fuse_write(fh, 0, "abc"), 0);
	assert_int_equal(fuse_getattr(node), 0);
	assert_int_equal(fuse.reply.attr.attr.size, 3);
	assert_int_equal(fuse_open(node, O_RDONLY), 0);
}

static void nodes_follow_renames(void **state)
{
	uint64_t a, b;

	(void)state;
	fuse_host("cd share && mkdir a && printf 1 >a/file && printf 22 >b");
	a = fuse_node("0/a/file");
	b = fuse_node("0/b");
	assert_int_equal(fuse_rename("0/a", "0/b", RENAME_EXCHANGE), 0);
	assert_int_equal(fuse_node("0/b/file"), a);
	assert_int_equal(fuse_rename("0/a", "0/b/file", 0), 0);
	assert_int_equal(fuse_node("0/b/file"), b);
	assert_int_equal(fuse_getattr(a), -ESTALE);
}

static void a_new_link_shows_in_the_old_names_count_at_once(void **state)
{
	uint64_t old;

	(void)state;
	assert_int_equal(fuse_make("0/old", S_IFREG | 0644), 0);
	old = fuse.reply.entry.nodeid;
	assert_int_equal(fuse_link("0/old", "0/new"), 0);
	assert_int_equal(fuse.reply.entry.nodeid, old);
	assert_int_equal(fuse.reply.entry.attr.nlink, 2);
	assert_int_equal(fuse.reply.entry.entry_valid, 0);
	assert_int_not_equal(fuse_node("0/new"), old);
}

static void every_caller_owns_every_file_and_chown_succeeds(void **state)
{
	struct fuse_setattr_in chown = {.valid = FATTR_UID | FATTR_GID, .uid = 77, .gid = 77};

	(void)state;
	assert_int_equal(fuse_make("0/file", S_IFREG | 0644), 0);
	assert_int_equal(fuse.reply.entry.attr.uid, 1000);
	assert_int_equal(fuse.reply.entry.attr_valid, 1);
	fuse.uid = 0;
	assert_int_equal(fuse_setattr(fuse_node("0/file"), chown), 0);
	assert_int_equal(fuse.reply.attr.attr.uid, 0);
	/* Otherwise the first user would find root's name in the cache. */
	assert_int_equal(fuse.reply.attr.attr_valid, 0);
	fuse_host("test -O share/file");
}

static void a_second_user_waits_until_git_would_see_it_as_owner(void **state)
{
	uint64_t head;

	(void)state;
	fuse_host("mkdir -p share/sub/.git && touch share/sub/.git/HEAD");
	head = fuse_node("0/sub/.git/HEAD");
	assert_int_equal(fuse_open(head, O_RDONLY), 0);
	assert_int_equal(fuse.server->hold_until_ns, 0);
	fuse.uid = 0;
	assert_int_equal(fuse_open(head, O_RDONLY), 0);
	assert_int_not_equal(fuse.server->hold_until_ns, 0);
}

static void guest_root_writes_where_the_mode_forbids(void **state)
{
	struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
	struct __user_cap_data_struct before[2], none[2];

	(void)state;
	fuse_host("mkdir share/dir && touch share/file && chmod 555 share/dir share/file");
	assert_int_equal(syscall(SYS_capget, &header, before), 0);
	memcpy(none, before, sizeof(none));
	none[0].effective = 0;
	assert_int_equal(syscall(SYS_capset, &header, none), 0);

	assert_int_equal(fuse_create("0/dir/new", O_WRONLY, 0644), -EACCES);
	fuse.uid = 0;
	assert_int_equal(fuse_create("0/dir/new", O_WRONLY, 0644), 0);
	assert_int_equal(fuse_open(fuse_node("0/file"), O_WRONLY), 0);
	assert_int_equal(syscall(SYS_capset, &header, before), 0);
	fuse_host("test $(stat -c %a share/dir)$(stat -c %a share/file) = 555555");
}

static void an_open_after_a_host_change_makes_the_guest_look_again_once(void **state)
{
	static const char *const changes[] = {"echo longer >>share/file", "echo >share/file",
					      "echo new >new && mv new share/file"};

	(void)state;
	fuse_host("echo first >share/file");
	for (size_t i = 0; i < ARRAY_SIZE(changes); i++) {
		uint64_t node;

		fuse_restart(NULL);
		node = fuse_node("0/file");
		fuse_host(changes[i]);
		assert_int_equal(fuse_open(node, O_RDONLY), -ESTALE);
		node = fuse_node("0/file");
		assert_int_equal(fuse.reply.entry.attr_valid, 0);
		fuse_host(changes[i]);
		assert_int_equal(fuse_open(node, O_RDONLY), 0);
		assert_false(fuse.reply.open.open_flags & FOPEN_KEEP_CACHE);
	}
}

static void a_file_replaced_while_open_gets_a_new_node(void **state)
{
	uint64_t node, fh;

	(void)state;
	fuse_host("echo old >share/file");
	node = fuse_node("0/file");
	assert_int_equal(fuse_open(node, O_RDONLY), 0);
	fh = fuse.reply.open.fh;
	fuse_host("echo new >new && mv new share/file");
	assert_int_equal(fuse_open(node, O_RDONLY), -ESTALE);
	assert_int_not_equal(fuse_node("0/file"), node);
	assert_int_equal(fuse_read(fh), 0);
	assert_string_equal(fuse.reply.bytes, "old\n");
}

static void an_unchanged_file_keeps_its_cached_pages(void **state)
{
	(void)state;
	fuse_host("echo data >share/file && sleep 3.1");
	assert_int_equal(fuse_open(fuse_node("0/file"), O_RDONLY), 0);
	assert_int_equal(fuse_open(fuse_node("0/file"), O_RDONLY), 0);
	assert_true(fuse.reply.open.open_flags & FOPEN_KEEP_CACHE);
	fuse_host("cp -p share/file times && echo DATA >share/file && touch -r times share/file");
	assert_int_equal(fuse_open(fuse_node("0/file"), O_RDONLY), 0);
	assert_false(fuse.reply.open.open_flags & FOPEN_KEEP_CACHE);
}

static void a_big_directory_needs_no_descriptors(void **state)
{
	struct rlimit before;

	(void)state;
	fuse_host("cd share && seq 5000 | xargs touch");
	getrlimit(RLIMIT_NOFILE, &before);
	setrlimit(RLIMIT_NOFILE, &(struct rlimit){16, before.rlim_max});
	assert_int_equal(fuse_list("0"), 5000);
	assert_int_equal(fuse.server->nodes.ids.count, 5000);
	setrlimit(RLIMIT_NOFILE, &before);
}

static void a_listing_can_be_rewound(void **state)
{
	uint64_t top = fuse_node("0"), fh;

	(void)state;
	assert_int_equal(fuse_open(top, O_DIRECTORY), 0);
	fh = fuse.reply.open.fh;
	assert_int_equal(fuse_count_entries(top, fh), 0);
	fuse_host("touch share/new");
	assert_int_equal(fuse_count_entries(top, fh), 1);
	assert_int_equal(fuse_count_entries(FUSE_ROOT_ID, 0), 2);
}

static void paths_may_pass_path_max_but_have_a_limit(void **state)
{
	struct fuse_mkdir_in in = {.mode = 0755};
	uint64_t node = fuse_node("0");
	char name[NAME_MAX + 1] = {0};
	int depth = 0;

	(void)state;
	memset(name, 'n', NAME_MAX);
	for (; fuse_call(FUSE_MKDIR, node, &in, sizeof(in), name, NULL) == 0; depth++)
		node = fuse.reply.entry.nodeid;
	assert_int_equal(depth, FS_MAX_PATH_BYTES / sizeof(name));
	assert_int_equal(fuse_call(FUSE_LOOKUP, node, NULL, 0, name, NULL), -ENAMETOOLONG);
}

static void full_tables_drop_closed_files_or_refuse_more(void **state)
{
	struct fuse_forget_in forget = {UINT64_MAX};
	uint64_t node, fh;

	(void)state;
	fuse.server->nodes.ids.limit = fuse.server->handles.limit = 1;
	fuse_host("touch share/a share/b");
	node = fuse_node("0/a");
	assert_int_equal(fuse_list("0"), 2);
	assert_int_equal(fuse_getattr(node), -ESTALE);
	node = fuse_node("0/a");
	assert_int_equal(fuse_open(node, O_RDONLY), 0);
	fh = fuse.reply.open.fh;
	assert_int_equal(fuse_open(node, O_RDONLY), -ENFILE);
	assert_int_equal(fuse_lookup("0/b"), -ENFILE);

	fuse_call(FUSE_FORGET, node, &forget, sizeof(forget), NULL, NULL);
	assert_int_equal(fuse_release(fh), 0);
	assert_int_equal(fuse_open(fuse_node("0/b"), O_RDONLY), 0);
	assert_int_equal(fuse_getattr(node), -ESTALE);
	assert_int_equal(fuse_read(fh), -ESTALE);
}

static void a_new_server_knows_the_shares_and_no_other_old_id(void **state)
{
	uint64_t top = fuse_node("0"), node, fh;

	(void)state;
	assert_int_equal(fuse_create("0/file", O_RDWR, 0644), 0);
	node = fuse.reply.entry.nodeid;
	fh = fuse.reply.created.fh;
	fuse_restart(NULL);
	assert_int_equal(fuse_call(FUSE_LOOKUP, top, NULL, 0, "file", NULL), 0);
	assert_int_equal(fuse_open(fuse.reply.entry.nodeid, O_RDWR), 0);
	assert_int_equal(fuse_getattr(node), -ESTALE);
	assert_int_equal(fuse_read(fh), -ESTALE);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		FUSE_TEST(data_written_reaches_the_host_at_once),
		FUSE_TEST(appending_keeps_what_the_host_appended),
		FUSE_TEST(an_open_file_outlives_its_name),
		FUSE_TEST(nodes_follow_renames),
		FUSE_TEST(a_new_link_shows_in_the_old_names_count_at_once),
		FUSE_TEST(every_caller_owns_every_file_and_chown_succeeds),
		FUSE_TEST(a_second_user_waits_until_git_would_see_it_as_owner),
		FUSE_TEST(guest_root_writes_where_the_mode_forbids),
		FUSE_TEST(an_open_after_a_host_change_makes_the_guest_look_again_once),
		FUSE_TEST(a_file_replaced_while_open_gets_a_new_node),
		FUSE_TEST(an_unchanged_file_keeps_its_cached_pages),
		FUSE_TEST(a_big_directory_needs_no_descriptors),
		FUSE_TEST(a_listing_can_be_rewound),
		FUSE_TEST(paths_may_pass_path_max_but_have_a_limit),
		FUSE_TEST(full_tables_drop_closed_files_or_refuse_more),
		FUSE_TEST(a_new_server_knows_the_shares_and_no_other_old_id),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
