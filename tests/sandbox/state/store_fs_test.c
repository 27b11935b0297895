/* Homes on file systems that can do less. `make test-hosts` tries real ones. */
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/vfs.h>

#include "sandbox/state/store.h"
#include "tests/support/check.h"

static bool fills_holes;

/* These two take the C library's place, and play a file system that tinyvm does not know. */
int fstatfs(int fd, struct statfs *info)
{
	(void)fd;
	*info = (struct statfs){.f_type = 0x1234};
	return 0;
}

int ftruncate(int fd, off_t size_bytes)
{
	return fills_holes ? posix_fallocate(fd, 0, size_bytes)
			   : (int)syscall(SYS_ftruncate, fd, size_bytes);
}

TEST(a_home_that_writes_holes_out_is_refused_and_the_probe_leaves_nothing)
{
	const struct store store = {.home = "/somewhere"};
	AUTO_CLOSE int fd = mkdir("home", 0700) < 0 ? -1 : open("home", O_RDONLY | O_DIRECTORY);

	assert_ok(store_check_holes(&store, fd, &check_err));
	fills_holes = true;
	assert_fails(store_check_holes(&store, fd, &check_err), "/somewhere has no sparse files");
	assert_contains(check_err.text, "TINYVM_HOME");
	assert_int_equal(rmdir("home"), 0);
}

int main(void)
{
	return check_run(NULL, NULL);
}
