/* Frames, from a peer that may be slow or hostile. */
#include <sys/socket.h>

#include "common/frame.h"
#include "tests/support/check.h"

static struct buf wire, in;
static struct frame frame;

static void teardown(void)
{
	buf_free(&wire);
	buf_free(&in);
}

TEST(a_frame_is_size_type_version_and_payload_even_behind_consumed_bytes)
{
	buf_put(&wire, "old", 3);
	buf_consume(&wire, 2);
	frame_put(&wire, 0x0102, "hi", 2);
	assert_memory_equal(buf_data(&wire), "d\2\0\0\0\2\1\1\0hi", 11);
}

TEST(frames_arrive_whole_however_the_stream_is_cut)
{
	static uint8_t payload[300];

	FOR_SEEDS (20) {
		size_t count = 0;

		random_fill(payload, sizeof(payload));
		for (size_t size = 0; size < sizeof(payload); size++)
			frame_put(&wire, (uint16_t)size, payload, size);
		while (buf_size(&wire)) {
			size_t step = 1 + random_below(MIN(buf_size(&wire), 400));

			buf_put(&in, buf_data(&wire), step);
			buf_consume(&wire, step);
			for (; frame_next(&in, sizeof(payload) - 1, &frame, &check_err) == 1;
			     count++) {
				assert_true(frame.type == count &&
					    frame.payload.size_bytes == count);
				assert_memory_equal(frame.payload.data, payload, count);
			}
		}
		assert_int_equal(count, sizeof(payload));
	}
}

TEST(an_oversized_or_garbled_frame_is_refused_from_its_header_alone)
{
	buf_put(&in, "\xff\xff\xff\xff\1\0\1\0", FRAME_HEADER_BYTES);
	assert_fails(frame_next(&in, FRAME_MAX_BYTES, &frame, &check_err), "oversized");
	buf_put(&wire, "GET / HTTP", 10);
	assert_fails(frame_next(&wire, FRAME_MAX_BYTES, &frame, &check_err), "garbled");
}

TEST(half_a_frame_ends_at_the_deadline_or_with_the_connection)
{
	AUTO_CLOSE int fd = -1, peer_fd = -1;

	socket_pair(SOCK_STREAM, &fd, &peer_fd);
	assert_int_equal(write(peer_fd, "\4\0\0\0\1\0\1\0ab", 10), 10);
	assert_fails(frame_receive(fd, &in, 4, now_ns() + NS_PER_MS, &frame, &check_err),
		     "no answer");
	assert_int_equal(check_err.code, ETIMEDOUT);
	close_fd(&peer_fd);
	assert_fails(frame_receive(fd, &in, 4, 0, &frame, &check_err), "closed early");
}

int main(void)
{
	return check_run(NULL, teardown);
}
