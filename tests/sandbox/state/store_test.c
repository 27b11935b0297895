/* The state directory: locks, record files and shared base images. */
#include <pthread.h>
#include <stdatomic.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include "sandbox/images/base_copies.h"
#include "tests/support/check.h"

static struct store store;
static struct claim claim;
static struct record record;
static char path[PATH_MAX];

static void setup(void)
{
	setenv("TINYVM_HOME", "state/deep", 1);
	assert_ok(context_home(NULL, store.home, &check_err));
	snprintf(store.name, sizeof(store.name), "box");
	assert_ok(store_claim(&store, true, &claim, &check_err));
}

static void teardown(void)
{
	store_release(&claim);
	record_clear(&record);
}

static int write_settings(const char *value)
{
	record_clear(&record);
	record_add(&record, RECORD_TEXT, "key", value);
	return store_write_record(claim.dir_fd, STORE_SETTINGS, &record, &check_err);
}

static int read_settings(void)
{
	record_clear(&record);
	return store_read_record(&store, STORE_SETTINGS, &record, &check_err);
}

TEST(the_home_comes_from_the_first_usable_variable)
{
	assert_string_equal(store.home, scratch_path("state/deep"));
	unsetenv("TINYVM_HOME");
	setenv("XDG_STATE_HOME", "relative", 1);
	setenv("HOME", "/home/me", 1);
	assert_ok(context_home(NULL, store.home, &check_err));
	assert_string_equal(store.home, "/home/me/.local/state/tinyvm");
	unsetenv("HOME");
	assert_fails(context_home(NULL, store.home, &check_err), "set HOME or TINYVM_HOME");
}

TEST(a_sandbox_is_private_and_has_one_holder_at_a_time)
{
	struct claim second;
	struct stat info;

	assert_int_equal(fstat(claim.dir_fd, &info), 0);
	assert_int_equal(info.st_mode & 0777, 0700);
	assert_fails(store_claim(&store, false, &second, &check_err), "'box' is already running");
	assert_true(store_is_locked(&store));
	store_release(&claim);
	assert_false(store_is_locked(&store));
	assert_ok(store_claim(&store, false, &claim, &check_err));
	assert_ok(write_settings("value"));
	assert_ok(store_delete(&store, &claim, &check_err));
	assert_fails(store_claim(&store, false, &second, &check_err), "no sandbox named 'box'");
}

static atomic_int holders, overlaps, wins;

static void *claim_and_delete(void *context)
{
	struct claim own;
	struct error err;

	for (int i = 0; i < 200; i++) {
		if (store_claim(&store, true, &own, &err) < 0)
			continue;
		overlaps += ++holders > 1;
		wins++;
		sched_yield();
		holders--;
		store_delete(&store, &own, &err);
	}
	return context;
}

TEST(racing_claims_and_deletions_never_give_two_holders)
{
	pthread_t threads[4];

	store_release(&claim);
	for (size_t i = 0; i < ARRAY_SIZE(threads); i++)
		assert_int_equal(pthread_create(&threads[i], NULL, claim_and_delete, NULL), 0);
	for (size_t i = 0; i < ARRAY_SIZE(threads); i++)
		pthread_join(threads[i], NULL);
	assert_true(wins > 0);
	assert_int_equal(overlaps, 0);
}

TEST(a_record_file_has_the_documented_bytes_and_is_refused_when_cut_or_newer)
{
	char bytes[] = "TVMSTATE\1\0\0\0\7\0\0\0tkey\0v";

	assert_ok(write_settings("v"));
	assert_memory_equal(file_text(store_path(&store, STORE_SETTINGS, path)), bytes,
			    sizeof(bytes));
	for (size_t size = 0; size < sizeof(bytes); size++) {
		file_put_bytes(path, bytes, size);
		assert_fails(read_settings(), "is damaged");
	}
	bytes[8] = 2;
	file_put_bytes(path, bytes, sizeof(bytes));
	assert_fails(read_settings(), "use a newer tinyvm");
}

TEST(a_full_disk_leaves_the_old_record)
{
	struct rlimit before;

	assert_ok(write_settings("old"));
	getrlimit(RLIMIT_FSIZE, &before);
	setrlimit(RLIMIT_FSIZE, &(struct rlimit){20, before.rlim_max});
	int result = write_settings("new");

	setrlimit(RLIMIT_FSIZE, &before);
	assert_fails(result, "cannot store the sandbox's settings");
	assert_ok(read_settings());
	assert_string_equal(record_text(&record, "key"), "old");
}

TEST(sandboxes_share_a_base_that_outlives_the_image_and_goes_with_the_last_of_them)
{
	struct stat info;

	file_put("root.img", "contents");
	AUTO_CLOSE int image_fd = open("root.img", O_RDONLY), here_fd = open(".", O_RDONLY);

	assert_ok(base_link(&store, image_fd, claim.dir_fd, NULL, &check_err));
	assert_ok(base_link(&store, image_fd, here_fd, NULL, &check_err));
	file_put("root.img", "rebuilt");
	assert_string_equal(file_text(store_path(&store, STORE_BASE, path)), "contents");
	assert_true(stat(path, &info) == 0 && info.st_nlink == 3);
	assert_ok(store_delete(&store, &claim, &check_err));
	base_collect(&store, &record);
	assert_string_equal(record_text(&record, "removed"), "");
	unlink(STORE_BASE);
	base_collect(&store, &record);
	assert_contains(record_text(&record, "removed"), "bases/");
}

TEST(others_learn_what_a_sandbox_is_held_for)
{
	struct claim second;

	assert_int_equal(store_holder(&store), HELD_BY_KEEPER);
	store_change_holder(&claim, HELD_TO_PREPARE);
	assert_int_equal(store_holder(&store), HELD_TO_PREPARE);
	store_change_holder(&claim, HELD_BY_KEEPER);
	assert_int_equal(store_holder(&store), HELD_BY_KEEPER);
	store_release(&claim);
	assert_int_equal(store_holder(&store), HELD_BY_NOBODY);
	assert_ok(store_claim_as(&store, HELD_TO_EXPORT, &claim, &check_err));
	assert_fails(store_claim(&store, false, &second, &check_err), "is being exported");
	assert_fails(store_claim_as(&store, HELD_BRIEFLY, &second, &check_err),
		     "is being exported");
}

int main(void)
{
	return check_run(setup, teardown);
}
