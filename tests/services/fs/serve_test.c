/* The server's end of the socket, and its command line. */
#include <sys/socket.h>

#include "services/fs/options.h"
#include "services/fs/serve.h"
#include "tests/services/fs/client.h"

static struct error err;

/* Serves `stream` to its end, and returns how many bytes of replies it got, or -1. */
static ssize_t serve(const void *stream, size_t size_bytes, void *replies, size_t room_bytes)
{
	ssize_t result;
	int ends[2];

	assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM, 0, ends), 0);
	assert_int_equal(write(ends[0], stream, size_bytes), size_bytes);
	shutdown(ends[0], SHUT_WR);
	result = fs_serve(fuse.server, ends[1], &err);
	close(ends[1]);
	if (result == 0)
		result = read(ends[0], replies, room_bytes);
	close(ends[0]);
	return result;
}

static void frames_alone_decide_where_requests_end_and_which_are_answered(void **state)
{
	(void)state;
	struct {
		struct fs_frame frame;
		struct fuse_in_header header;
	} stream[] = {
		{{40, 16}, {.len = 9999, .opcode = FUSE_GETXATTR, .unique = 1}},
		{{40, 0}, {.opcode = FUSE_LOOKUP, .unique = 2}},
		{{40, 16}, {.opcode = FUSE_FORGET, .unique = 3}},
	};
	struct fuse_out_header replies[3] = {0};

	assert_int_equal(serve(stream, sizeof(stream), replies, sizeof(replies)), 32);
	assert_int_equal(replies[0].error, -ENOSYS);
	assert_int_equal(replies[1].unique, 3);
}

static void an_oversized_frame_is_an_error(void **state)
{
	struct fs_frame frame = {FS_MAX_MESSAGE_BYTES + 1, 0};

	(void)state;
	assert_int_equal(serve(&frame, sizeof(frame), NULL, 0), -1);
	assert_int_equal(err.code, EMSGSIZE);
}

static void expect_refusal(char *option, char *value, int fd, const char *cause)
{
	struct fs_server *server = fs_server_new(&err);

	assert_int_equal(fs_options_apply(server, (char *[]){option, value, NULL}, fd, &err), -1);
	assert_non_null(strstr(err.text, cause));
	fs_server_free(server);
}

static void bad_arguments_name_their_cause(void **state)
{
	AUTO_CLOSE int file = open("canary", O_PATH);

	(void)state;
	expect_refusal(NULL, NULL, -1, "nothing to share");
	expect_refusal("--hide", NULL, -1, "needs a value");
	expect_refusal("--hide", "a/../b", -1, "--hide: pattern 'a/../b'");
	expect_refusal("--other", "x", -1, "unknown option");
	expect_refusal("--share", "/canary", file, "not a directory");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		FUSE_TEST(frames_alone_decide_where_requests_end_and_which_are_answered),
		FUSE_TEST(an_oversized_frame_is_an_error),
		FUSE_TEST(bad_arguments_name_their_cause),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
