/* A new server takes over the ids that a restored guest holds. */
#include "services/fs/table.h"
#include "tests/services/fs/client.h"

static struct buf table;

static void save(void)
{
	buf_free(&table);
	fs_table_save(fuse.server, &table);
}

/* The option may be NULL. */
static void restore(const char *option, const char *pattern)
{
	fuse_restart(option, pattern, NULL);
	fs_table_restore(fuse.server,
			 (struct reader){.data = buf_data(&table), .size_bytes = buf_size(&table)});
}

static uint64_t open_path(const char *path, int flags)
{
	assert_int_equal(fuse_open(fuse_node(path), flags), 0);
	return fuse.reply.open.fh;
}

static void expect_text(uint64_t fh, const char *text)
{
	assert_int_equal(fuse_read(fh), 0);
	assert_string_equal(fuse.reply.bytes, text);
}

static void directories_and_open_files_keep_their_ids_through_a_chain_of_restores(void **state)
{
	uint64_t closed, outer, inner, listing, fh;

	(void)state;
	fuse_host("mkdir -p share/inner share/outer && touch share/closed");
	closed = fuse_node("0/closed");
	inner = fuse_node("0/inner");
	outer = fuse_node("0/outer");
	/* The child now comes before its parent in the table. */
	assert_int_equal(fuse_rename("0/inner", "0/outer/inner", 0), 0);
	assert_int_equal(fuse_create("0/outer/inner/object", O_RDWR, 0444), 0);
	fh = fuse.reply.created.fh;
	listing = open_path("0/outer/inner", O_DIRECTORY);
	for (int i = 0; i < 3; i++) {
		save();
		restore(NULL, NULL);
		assert_int_equal(fuse_write(fh, O_APPEND, "x"), 0);
		assert_int_equal(fuse_count_entries(inner, listing), 1);
		assert_int_equal(fuse_node("0/outer"), outer);
		assert_int_equal(fuse_getattr(closed), -ESTALE);
		assert_int_not_equal(fuse_node("0/closed"), closed);
	}
	expect_text(fh, "xxx");
	fuse_host("test $(stat -c %a share/outer/inner/object) = 444");
}

static void a_file_is_found_again_only_if_it_is_the_same_or_a_faithful_copy(void **state)
{
	uint64_t edited, copied, replaced, removed, replaced_node;

	(void)state;
	fuse_host(
		"cd share && for name in edited copied replaced removed; do echo old >$name; done");
	edited = open_path("0/edited", O_RDONLY);
	copied = open_path("0/copied", O_RDONLY);
	replaced = open_path("0/replaced", O_RDONLY);
	removed = open_path("0/removed", O_RDONLY);
	replaced_node = fuse_node("0/replaced");
	save();
	assert_null(memmem(buf_data(&table), buf_size(&table), "old\n", 4));
	fuse_host("cd share && echo new >>edited && cp -p copied a && mv a copied && "
		  "echo other >a && mv a replaced && rm removed");
	restore(NULL, NULL);
	expect_text(edited, "old\nnew\n");
	expect_text(copied, "old\n");
	assert_int_equal(fuse_read(replaced), -ESTALE);
	assert_int_equal(fuse_read(removed), -ESTALE);
	assert_int_not_equal(fuse_node("0/replaced"), replaced_node);
}

static void the_next_open_trusts_nothing_that_was_cached_before_the_snapshot(void **state)
{
	uint64_t node;

	(void)state;
	fuse_host("echo old >share/file");
	node = fuse_node("0/file");
	open_path("0/file", O_RDONLY);
	save();
	restore(NULL, NULL);
	assert_int_equal(fuse_open(node, O_RDONLY), -ESTALE);
	open_path("0/file", O_RDONLY);
	assert_false(fuse.reply.open.open_flags & FOPEN_KEEP_CACHE);
}

static void the_new_servers_rules_hold_for_what_was_open(void **state)
{
	uint64_t directory, fh;

	(void)state;
	fuse_host("mkdir share/keys && echo old >share/keys/id");
	directory = fuse_node("0/keys");
	fh = open_path("0/keys/id", O_RDWR);
	save();
	restore("--protect", "keys");
	assert_int_equal(fuse_write(fh, 0, "new"), -EPERM);
	expect_text(fh, "old\n");
	restore("--hide", "keys");
	assert_int_equal(fuse_read(fh), -ESTALE);
	assert_int_equal(fuse_getattr(directory), -ESTALE);
	assert_int_equal(fuse_call(FUSE_LOOKUP, directory, NULL, 0, "id", NULL), -ENOENT);
}

static void a_damaged_table_leads_nowhere_outside_the_share(void **state)
{
	static const uint8_t values[] = {0, 1, 2, '.', '/'};
	uint64_t fh;

	(void)state;
	fuse_host("mkdir share/.a && echo inside >share/.a/canary");
	fh = open_path("0/.a/canary", O_RDWR);
	save();
	for (size_t at = 0; at < buf_size(&table); at++) {
		uint8_t good = buf_data(&table)[at];

		for (size_t i = 0; i < ARRAY_SIZE(values); i++) {
			buf_data(&table)[at] = values[i];
			restore(NULL, NULL);
			if (fuse_read(fh) == 0)
				assert_string_equal(fuse.reply.bytes, "inside\n");
		}
		buf_data(&table)[at] = good;
	}
	while (table.end--) {
		restore(NULL, NULL);
		assert_int_equal(fuse_lookup("0/.a/canary"), 0);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		FUSE_TEST(directories_and_open_files_keep_their_ids_through_a_chain_of_restores),
		FUSE_TEST(a_file_is_found_again_only_if_it_is_the_same_or_a_faithful_copy),
		FUSE_TEST(the_next_open_trusts_nothing_that_was_cached_before_the_snapshot),
		FUSE_TEST(the_new_servers_rules_hold_for_what_was_open),
		FUSE_TEST(a_damaged_table_leads_nowhere_outside_the_share),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
