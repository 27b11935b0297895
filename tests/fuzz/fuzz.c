/* libFuzzer's entry points, the confinement of a fuzzer, and the helpers of fuzz.h. */
#include "tests/fuzz/fuzz.h"

#include <dirent.h>
#include <linux/seccomp.h>
#include <poll.h>
#include <signal.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include "common/confine.h"
#include "common/io.h"

#define COUNTED_FDS 128
#define MAX_FILE_BYTES (4 * MIB)

/* From sanitizer/common_interface_defs.h. A build for coverage has no sanitizer. */
__attribute__((weak)) void __sanitizer_symbolize_pc(void *pc, const char *format, char *out,
						    size_t size_bytes);

struct error fuzz_err;
struct buf fuzz_draft;
static int corpus_fd;

void fuzz_fail(const char *condition, const char *file, int line)
{
	fprintf(stderr, "%s:%d: broken: %s\n", file, line, condition);
	abort();
}

bool fuzz_is_printable(const char *text, size_t size_bytes)
{
	for (size_t at = 0, length; at < size_bytes; at += length) {
		const uint8_t *bytes = (const uint8_t *)text + at;

		length = text_utf8_length(text + at, size_bytes - at);
		if (!length || *bytes < ' ' || *bytes == 0x7f ||
		    (*bytes == 0xc2 && bytes[1] < 0xa0))
			return false;
	}
	return true;
}

int fuzz_may_fail(int result)
{
	REQUIRE(result >= 0 ||
		(fuzz_err.text[0] && fuzz_is_printable(fuzz_err.text, strlen(fuzz_err.text))));
	fuzz_err.text[0] = '\0';
	return result;
}

struct reader fuzz_piece(struct reader *input)
{
	size_t size_bytes = reader_u16(input);

	size_bytes = MIN(size_bytes, input->size_bytes);
	return (struct reader){size_bytes ? reader_bytes(input, size_bytes) : "", size_bytes,
			       false};
}

void fuzz_damage(struct reader *input, void *bytes, size_t size_bytes)
{
	for (unsigned count = reader_u8(input) % 8; count && size_bytes; count--) {
		size_t at = (size_bytes > 256 ? reader_u16(input) : reader_u8(input)) % size_bytes;

		((uint8_t *)bytes)[at] = reader_u8(input);
	}
}

void *fuzz_copy(struct reader bytes)
{
	return memcpy(malloc(bytes.size_bytes), bytes.data, bytes.size_bytes);
}

char *fuzz_text(struct reader bytes)
{
	return strndup((const char *)bytes.data, bytes.size_bytes);
}

void fuzz_draft_piece(uint8_t tag, const void *bytes, size_t size_bytes)
{
	buf_put_u8(&fuzz_draft, tag);
	buf_put_u16(&fuzz_draft, (uint16_t)size_bytes);
	buf_put(&fuzz_draft, bytes, size_bytes);
}

void fuzz_seed(void)
{
	static unsigned count;
	char name[32];

	snprintf(name, sizeof(name), "seed-%u", count++);
	AUTO_CLOSE int fd = openat(corpus_fd, name, O_WRONLY | O_CREAT | O_TRUNC, 0644);

	REQUIRE(io_write_all(fd, buf_data(&fuzz_draft), buf_size(&fuzz_draft)) == 0);
	buf_free(&fuzz_draft);
}

void fuzz_socket_pair(int type, int *one, int *other)
{
	int ends[2];

	REQUIRE(socketpair(AF_UNIX, type | SOCK_NONBLOCK, 0, ends) == 0);
	*one = ends[0];
	*other = ends[1];
}

void fuzz_send(int fd, struct reader bytes)
{
	send(fd, bytes.data, bytes.size_bytes, MSG_NOSIGNAL | MSG_DONTWAIT);
}

void fuzz_drain(int fd)
{
	static char ignored[64 * KIB];

	while (recv(fd, ignored, sizeof(ignored), MSG_DONTWAIT) > 0)
		;
}

int fuzz_file(const char *path, struct reader bytes)
{
	int fd = open(path, O_RDWR | O_CREAT | O_TRUNC, 0600);

	REQUIRE(io_pwrite_all(fd, bytes.data, bytes.size_bytes, 0) == 0);
	return fd;
}

/* NOLINTNEXTLINE(misc-no-recursion): an input's size bounds the depth. */
void fuzz_empty(int parent_fd, const char *name)
{
	fchmodat(parent_fd, name, 0700, 0);
	DIR *dir = fdopendir(openat(parent_fd, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW));

	REQUIRE(dir);
	for (struct dirent *entry; (entry = readdir(dir));) {
		bool is_dir = entry->d_type == DT_DIR;

		if (!strcmp(entry->d_name, ".") || !strcmp(entry->d_name, ".."))
			continue;
		if (is_dir)
			fuzz_empty(dirfd(dir), entry->d_name);
		REQUIRE(unlinkat(dirfd(dir), entry->d_name, is_dir ? AT_REMOVEDIR : 0) == 0);
	}
	closedir(dir);
}

uint64_t fuzz_stamp(const char *path)
{
	struct stat info;

	if (lstat(path, &info) < 0)
		return 0;
	return (uint64_t)info.st_ctim.tv_sec * NS_PER_S + (uint64_t)info.st_ctim.tv_nsec +
	       info.st_ino + info.st_mode + info.st_nlink + (uint64_t)info.st_size;
}

/* The sanitizers need many system calls, so this is the other layers alone. */
static void confine_to(const char *results)
{
	static struct sock_filter allow = BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW);
	const struct confine_path paths[] = {
		{".", .writable = true}, {results, .writable = true}, {.path = "/proc"}};
	char ignored[8];

	/* The symbolizer is a program, and none can be started afterwards. */
	if (__sanitizer_symbolize_pc)
		__sanitizer_symbolize_pc(__builtin_return_address(0), "%f", ignored,
					 sizeof(ignored));
	REQUIRE_OK(confine(
		&(struct confinement){"fuzzer", &(struct confine_filter){{1, &allow}, ""}, paths,
				      ARRAY_SIZE(paths),
				      &(struct confine_limit){RLIMIT_FSIZE, MAX_FILE_BYTES}, 1},
		&fuzz_err));
}

/* libFuzzer's own limit is in wall time, which says little on a busy machine. */
static void on_cpu_limit(int signal_number)
{
	(void)signal_number;
	raise(SIGUSR1);
}

int LLVMFuzzerInitialize(int *argc, char ***argv)
{
	const char *results = getenv("FUZZ_RESULTS");

	(void)argc;
	(void)argv;
	if (!results) {
		fputs("tests/fuzz/run.sh starts this program\n", stderr);
		exit(2);
	}
	AUTO_CLOSE int results_fd = open(results, O_PATH);

	corpus_fd = openat(results_fd, "corpus", O_PATH);
	signal(SIGXCPU, on_cpu_limit);
	signal(SIGXFSZ, SIG_IGN);
	signal(SIGPIPE, SIG_IGN);
	confine_to(results);
	fuzz_set_up();
	return 0;
}

static int closed_fd_count(void)
{
	struct pollfd fds[COUNTED_FDS];
	int count = 0;

	for (int fd = 0; fd < COUNTED_FDS; fd++)
		fds[fd] = (struct pollfd){.fd = fd};
	while (poll(fds, COUNTED_FDS, 0) < 0)
		;
	for (int fd = 0; fd < COUNTED_FDS; fd++)
		count += fds[fd].revents == POLLNVAL;
	return count;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size_bytes)
{
	int before = closed_fd_count();

	fuzz_run(&(struct reader){data, size_bytes, false});
	REQUIRE(closed_fd_count() == before);
	return 0;
}

void fuzz_ignore_interrupt(void *context, uint32_t line)
{
	(void)context;
	(void)line;
}
