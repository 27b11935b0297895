/* The link's queue toward the guest, and its end. */
#include "tests/services/net/fake_guest.h"

#define FRAME_BYTES 30000
#define TEST_ETHER_TYPE 0x88b5

static struct link wire;

static void frames_wait_in_order_up_to_the_cap(void **state)
{
	static uint32_t payload[FRAME_BYTES / sizeof(uint32_t)];
	AUTO_CLOSE int guest = fake_guest_connect(&wire);
	struct frame frame;
	uint32_t count = 0;

	(void)state;
	for (payload[0] = 0; payload[0] < 1000; payload[0]++)
		link_send(&wire, TEST_ETHER_TYPE, &(struct iovec){payload, sizeof(payload)}, 1);
	assert_true(link_congested(&wire));
	assert_true(buf_size(&wire.queue) <= LINK_QUEUE_MAX_BYTES);
	for (; fake_guest_receive(guest, &frame); count++) {
		assert_memory_equal((uint8_t *)&frame + ETH_HLEN, &count, sizeof(count));
		link_flush(&wire);
	}
	assert_true(count >= LINK_QUEUE_MAX_BYTES / FRAME_BYTES);
	assert_int_equal(buf_size(&wire.queue), 0);
	buf_free(&wire.queue);
	close(wire.fd);
}

static void a_runt_is_empty_and_only_eof_closes_the_link(void **state)
{
	int guest = fake_guest_connect(&wire);
	size_t size_bytes = 1;

	(void)state;
	assert_int_equal(write(guest, "runt", 4), 4);
	assert_non_null(link_receive(&wire, &size_bytes));
	assert_int_equal(size_bytes, 0);
	assert_null(link_receive(&wire, &size_bytes));
	assert_false(wire.closed);
	close(guest);
	assert_null(link_receive(&wire, &size_bytes));
	assert_true(wire.closed);
	close(wire.fd);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(frames_wait_in_order_up_to_the_cap),
		cmocka_unit_test(a_runt_is_empty_and_only_eof_closes_the_link),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
