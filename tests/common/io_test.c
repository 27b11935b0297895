/* Whole files, and messages that carry descriptors. */
#include <sys/socket.h>

#include "common/io.h"
#include "tests/support/check.h"

TEST(a_file_is_read_whole_up_to_its_limit)
{
	AUTO_BUF struct buf text = {0};

	file_put("five", "12345");
	assert_int_equal(io_read_file(AT_FDCWD, "five", 5, &text), 0);
	assert_string_equal((char *)buf_data(&text), "12345");
	assert_int_equal(io_read_file(AT_FDCWD, "five", 4, &text), -1);
	assert_int_equal(errno, EFBIG);
	assert_int_equal(io_read_file(AT_FDCWD, ".", 4, &text), -1);
	assert_int_equal(errno, EISDIR);
}

TEST(descriptors_beyond_the_receivers_room_are_closed)
{
	AUTO_CLOSE int one = -1, other = -1, sent = -1, witness = -1, received = -1;
	size_t count = 1;
	char byte;

	socket_pair(SOCK_SEQPACKET, &one, &other);
	socket_pair(SOCK_STREAM, &sent, &witness);
	assert_int_equal(io_send_message(one, "m", 1, (int[]){one, sent}, 2), 0);
	close_fd(&sent);
	assert_int_equal(io_receive_message(other, &byte, 1, &received, &count, 0), 1);
	assert_int_equal(count, 1);
	assert_int_equal(fcntl(received, F_GETFD), FD_CLOEXEC);
	assert_int_equal(read(witness, &byte, 1), 0);
}

TEST(sending_to_a_closed_socket_fails_without_a_signal)
{
	AUTO_CLOSE int one = -1, other = -1;

	socket_pair(SOCK_STREAM, &one, &other);
	close_fd(&other);
	assert_int_equal(io_send_all(one, "x", 1), -1);
	assert_int_equal(errno, EPIPE);
}

int main(void)
{
	return check_run(NULL, NULL);
}
