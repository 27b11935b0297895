/* Runs a file's tests, and keeps their scratch directory and seed. */
#include "tests/support/check.h"

#include <ftw.h>
#include <limits.h>
#include <signal.h>
#include <sys/socket.h>

#include "common/io.h"

#define MAX_TESTS 64
#define HANG_SECONDS 120

struct error check_err;

static struct CMUnitTest tests[MAX_TESTS];
static size_t test_count;
static void (*own_setup)(void), (*own_teardown)(void);
static char scratch[PATH_MAX];
static unsigned seed;
static uint64_t random_state;

static void report_seed(void)
{
	if (seed)
		fprintf(stderr, "The seed was %u.\n", seed);
	seed = 0;
}

/* The sanitizers call these as they begin a report. */
void __asan_on_error(void)
{
	report_seed();
}

void __ubsan_on_report(void)
{
	report_seed();
}

bool check_seed_next(unsigned count)
{
	seed = seed < count ? seed + 1 : 0;
	random_state = seed;
	return seed;
}

/* SplitMix64, so that a seed means the same with every libc. */
static uint64_t random_next(void)
{
	uint64_t mixed = random_state += UINT64_C(0x9e3779b97f4a7c15);

	mixed = (mixed ^ mixed >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
	mixed = (mixed ^ mixed >> 27) * UINT64_C(0x94d049bb133111eb);
	return mixed ^ mixed >> 31;
}

uint32_t random_below(uint64_t limit)
{
	return limit ? (uint32_t)(random_next() % limit) : 0;
}

void random_fill(void *bytes, size_t size_bytes)
{
	for (size_t at = 0; at < size_bytes; at += sizeof(uint64_t)) {
		uint64_t word = random_next();

		memcpy((char *)bytes + at, &word, MIN(sizeof(word), size_bytes - at));
	}
}

const char *check_find(const char *text, const char *part)
{
	return !text ? "(null)" : strstr(text, part) ? part : text;
}

void file_put_bytes(const char *path, const void *bytes, size_t size_bytes)
{
	AUTO_CLOSE int fd = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0644);

	assert_true(fd >= 0);
	assert_int_equal(io_write_all(fd, bytes, size_bytes), 0);
}

void file_put(const char *path, const char *text)
{
	file_put_bytes(path, text, strlen(text));
}

const char *file_text(const char *path)
{
	static struct buf text;

	buf_free(&text);
	return io_read_file(AT_FDCWD, path, GIB, &text) < 0 ? strerror(errno)
							    : (char *)buf_data(&text);
}

const char *scratch_path(const char *name)
{
	static char path[2 * PATH_MAX];

	snprintf(path, sizeof(path), "%s/%s", scratch, name);
	return path;
}

void socket_pair(int type, int *one, int *other)
{
	int ends[2] = {-1, -1};

	assert_int_equal(socketpair(AF_UNIX, type | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, ends), 0);
	*one = ends[0];
	*other = ends[1];
}

static int enter(void **state)
{
	const char *parent = getenv("TMPDIR");

	(void)state;
	snprintf(scratch, sizeof(scratch), "%s/tinyvm-unit-XXXXXX",
		 parent && *parent ? parent : "/tmp");
	if (!mkdtemp(scratch) || chdir(scratch) < 0 || !getcwd(scratch, sizeof(scratch)))
		return -1;
	random_state = 0;
	alarm(HANG_SECONDS);
	if (own_setup)
		own_setup();
	return 0;
}

static int delete_entry(const char *path, const struct stat *info, int kind, struct FTW *place)
{
	(void)info;
	(void)kind;
	(void)place;
	return remove(path);
}

static int leave(void **state)
{
	(void)state;
	report_seed();
	if (own_teardown)
		own_teardown();
	return chdir("/") < 0 ? -1 : nftw(scratch, delete_entry, 16, FTW_DEPTH | FTW_PHYS);
}

void check_list(const char *name, CMUnitTestFunction test)
{
	if (test_count == MAX_TESTS)
		abort();
	tests[test_count++] = (struct CMUnitTest){name, test, enter, leave, NULL};
}

int check_run(void (*setup)(void), void (*teardown)(void))
{
	own_setup = setup;
	own_teardown = teardown;
	signal(SIGXFSZ, SIG_IGN);
	return _cmocka_run_group_tests(program_invocation_short_name, tests, test_count, NULL,
				       NULL);
}
