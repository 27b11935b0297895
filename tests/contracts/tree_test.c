/* Copying trees: faithfully from an honest sender, and only into the destination from any other. */
#include <glob.h>
#include <pthread.h>
#include <sys/socket.h>

#include "common/io.h"
#include "contracts/tree.h"
#include "tests/support/check.h"

static const struct timespec then[2] = {{1000, 1}, {1234567890, 987654321}};
static struct buf wire;
static int send_fd;
static struct error send_err;
static uint64_t skipped;

static void setup(void)
{
	assert_int_equal(mkdir("src", 0755) | mkdir("dest", 0755) | mkdir("outside", 0755), 0);
	file_put("outside/secret", "secret");
}

static void teardown(void)
{
	buf_free(&wire);
}

/* Sends the tree at a path or, with NULL, what is in `wire`. */
static void *send_side(void *path)
{
	AUTO_BUF struct buf in = {0};

	if (path)
		tree_send(&(struct tree_copy){.fd = send_fd, .in = &in}, path, &send_err);
	else
		io_send_all(send_fd, buf_data(&wire), buf_size(&wire));
	close_fd(&send_fd);
	return NULL;
}

static int copy(const char *source, const char *destination)
{
	AUTO_BUF struct buf in = {0};
	struct tree_copy receiver = {.in = &in, .owner = (uid_t)-1};
	pthread_t sender;

	socket_pair(SOCK_STREAM, &send_fd, &receiver.fd);
	assert_int_equal(pthread_create(&sender, NULL, send_side, (void *)source), 0);
	int result = tree_receive(&receiver, destination, source ? source : ".", &check_err);

	close_fd(&receiver.fd);
	pthread_join(sender, NULL);
	buf_free(&wire);
	skipped = receiver.skipped;
	return result;
}

static struct stat info_of(const char *path)
{
	struct stat info = {0};

	assert_int_equal(lstat(path, &info), 0);
	return info;
}

static void put_entry(uint16_t type, const char *name, const char *target)
{
	size_t begun = frame_begin(&wire, type);

	buf_put_string(&wire, name);
	buf_put_u32(&wire, 06777);
	buf_put_u64(&wire, 1);
	buf_put_u32(&wire, 0);
	buf_put_string(&wire, target);
	frame_end(&wire, begun);
	if (type == TREE_FILE) {
		frame_put(&wire, TREE_DATA, "evil", 4);
		frame_put(&wire, TREE_DATA, NULL, 0);
	}
}

/* Ends the stream, receives it into dest, and checks that nothing else has changed. */
static int receive_wire(void)
{
	const struct stat before[] = {info_of("."), info_of("outside"), info_of("outside/secret")};

	frame_put(&wire, TREE_LEAVE, NULL, 0);
	frame_put_u32(&wire, TREE_END, 0);
	int result = copy(NULL, "dest");
	const struct stat after[] = {info_of("."), info_of("outside"), info_of("outside/secret")};

	for (size_t i = 0; i < ARRAY_SIZE(before); i++) {
		assert_memory_equal(&before[i].st_ctim, &after[i].st_ctim, sizeof(struct timespec));
		assert_true(before[i].st_mode == after[i].st_mode &&
			    before[i].st_nlink == after[i].st_nlink);
	}
	assert_string_equal(file_text("outside/secret"), "secret");
	assert_int_equal(access("outside/a", F_OK) & access("a", F_OK), -1);
	return result;
}

TEST(a_tree_keeps_contents_modes_times_and_both_kinds_of_link)
{
	static uint8_t big[MIB + 1];
	static const char *const names[] = {"", "/sub", "/sub/big", "/empty\n\xff", "/link"};
	char from[64], to[64];

	random_fill(big, sizeof(big));
	assert_int_equal(mkdir("src/sub", 0710), 0);
	file_put_bytes("src/sub/big", big, sizeof(big));
	file_put("src/empty\n\xff", "");
	assert_int_equal(chmod("src/sub/big", 0451) | link("src/sub/big", "src/twin") |
				 symlink("../outside", "src/link") | mkfifo("src/pipe", 0600),
			 0);
	for (size_t i = 0; i < ARRAY_SIZE(names); i++) {
		snprintf(from, sizeof(from), "src%s", names[i]);
		assert_int_equal(utimensat(AT_FDCWD, from, then, AT_SYMLINK_NOFOLLOW), 0);
	}
	/* The second time, everything is there to be replaced. */
	assert_ok(copy("src", "dest"));
	assert_ok(copy("src/", "dest"));
	for (size_t i = 0; i < ARRAY_SIZE(names); i++) {
		snprintf(from, sizeof(from), "src%s", names[i]);
		snprintf(to, sizeof(to), "dest/src%s", names[i]);
		struct stat made = info_of(to);

		assert_int_equal(made.st_mode, info_of(from).st_mode);
		assert_memory_equal(&made.st_mtim, &then[1], sizeof(then[1]));
	}
	assert_memory_equal(file_text("dest/src/twin"), big, sizeof(big));
	assert_int_equal(info_of("dest/src/twin").st_ino, info_of("dest/src/sub/big").st_ino);
	assert_int_equal(readlink("dest/src/link", to, sizeof(to)), strlen("../outside"));
	assert_int_equal(skipped, 1);
}

TEST(the_destination_is_read_as_cp_reads_it)
{
	file_put("src/f", "text");
	assert_ok(copy("src/f", "dest"));
	assert_ok(copy("src/f", "dest/renamed"));
	assert_ok(copy("src", "fresh"));
	assert_ok(copy("src/.", "outside"));
	assert_int_equal(access("dest/f", F_OK) | access("dest/renamed", F_OK) |
				 access("fresh/f", F_OK) | access("outside/f", F_OK),
			 0);
	assert_fails(copy("src/f", "missing/"), "no such directory");
	assert_fails(copy("src/f", "missing/f"), "cannot copy to missing/f");
	assert_fails(copy("src/none", "dest"), "closed early");
	assert_contains(send_err.text, "src/none: cannot read it");
}

TEST(a_name_that_leaves_its_directory_is_refused)
{
	static const char *const names[] = {"..", ".", "", "../a", "../outside/secret"};

	for (size_t i = 0; i <= 2 * ARRAY_SIZE(names); i++) {
		put_entry(TREE_DIRECTORY, "", "");
		put_entry(i % 2 ? TREE_DIRECTORY : TREE_FILE,
			  i / 2 < ARRAY_SIZE(names) ? names[i / 2] : scratch_path("a"), "");
		assert_fails(receive_wire(), "would leave the destination");
	}
}

TEST(a_link_that_was_planted_is_replaced_or_refused_but_never_followed)
{
	put_entry(TREE_DIRECTORY, "", "");
	put_entry(TREE_SYMLINK, "file", "../outside/secret");
	put_entry(TREE_FILE, "file", "");
	put_entry(TREE_SYMLINK, "dir", "../outside");
	put_entry(TREE_DIRECTORY, "dir", "");
	put_entry(TREE_FILE, "a", "");
	assert_fails(receive_wire(), "cannot copy a directory over dir");
	assert_string_equal(file_text("dest/file"), "evil");
	put_entry(TREE_SYMLINK, "", "../outside");
	assert_fails(receive_wire(), "a link in place of the file");
}

TEST(a_hard_link_cannot_reach_outside)
{
	static const char *const targets[] = {"/../outside/secret", "../outside/secret",
					      "/dir/secret", "", "//"};

	for (size_t i = 0; i <= ARRAY_SIZE(targets); i++) {
		put_entry(TREE_DIRECTORY, "", "");
		put_entry(TREE_SYMLINK, "dir", "../outside");
		put_entry(TREE_HARD_LINK, "stolen",
			  i < ARRAY_SIZE(targets) ? targets[i] : scratch_path("outside/secret"));
		assert_fails(receive_wire(), "cannot create stolen");
	}
}

TEST(set_id_bits_are_dropped_and_the_users_own_directory_keeps_its_mode)
{
	mode_t before = info_of("dest").st_mode;

	put_entry(TREE_DIRECTORY, "../outside", "");
	put_entry(TREE_FILE, "a", "");
	assert_ok(receive_wire());
	assert_int_equal(info_of("dest/a").st_mode & 07777, 0777);
	assert_int_equal(info_of("dest").st_mode, before);
}

TEST(a_file_that_is_cut_off_leaves_the_old_one_and_no_debris)
{
	glob_t found;

	file_put("dest/a", "old");
	put_entry(TREE_DIRECTORY, "", "");
	put_entry(TREE_FILE, "a", "");
	wire.end -= FRAME_HEADER_BYTES;
	assert_fails(receive_wire(), "a file without its end");
	assert_string_equal(file_text("dest/a"), "old");
	assert_int_equal(glob("dest/.tinyvm*", 0, NULL, &found), GLOB_NOMATCH);
}

TEST(the_depth_is_capped)
{
	for (int i = 0; i <= TREE_MAX_DEPTH; i++)
		put_entry(TREE_DIRECTORY, "d", "");
	assert_fails(receive_wire(), "too deep");
}

TEST(no_run_of_entries_changes_anything_outside)
{
	static const uint16_t types[] = {TREE_FILE,    TREE_DIRECTORY, TREE_SYMLINK,
					 TREE_SYMLINK, TREE_HARD_LINK, TREE_LEAVE};
	static const char *const names[] = {"a", "b", "secret"};
	static const char *const targets[] = {"..", "../outside", "../outside/secret", "/a",
					      "/b", "/a/secret",  "/b/outside/secret"};
	char old[32];

	FOR_SEEDS (200) {
		snprintf(old, sizeof(old), "src/%u", random_below(UINT32_MAX));
		assert_int_equal(rename("dest", old), 0);
		assert_int_equal(mkdir("dest", 0755), 0);
		put_entry(TREE_DIRECTORY, "", "");
		for (int i = 0; i < 8; i++) {
			uint16_t type = types[random_below(ARRAY_SIZE(types))];
			const char *name = names[random_below(ARRAY_SIZE(names))];

			put_entry(type, name, targets[random_below(ARRAY_SIZE(targets))]);
		}
		receive_wire();
	}
}

int main(void)
{
	return check_run(setup, teardown);
}
