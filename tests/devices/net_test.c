/* virtio-net, between a driver on a plain buffer and a socket that the test holds. */
#include <linux/virtio_net.h>
#include <sys/socket.h>

#include "devices/net.h"
#include "tests/devices/driver.h"

#define HEADER_BYTES sizeof(struct virtio_net_hdr_v1)
#define MERGEABLE VIRTIO_FEATURE(VIRTIO_NET_F_MRG_RXBUF)
#define QUEUE_SIZE 16
#define ROOM_BYTES 1000

enum {
	RX,
	TX
};

static int device_fd = -1, wire_fd = -1;
static uint8_t frame[70000], *rooms[QUEUE_SIZE], *outgoing;

static void teardown(void)
{
	driver_destroy();
	close_fd(&device_fd);
	close_fd(&wire_fd);
}

static void start(uint64_t features)
{
	teardown();
	driver_init();
	socket_pair(SOCK_SEQPACKET, &device_fd, &wire_fd);
	driver_start(net_create(&driver.host,
				&(struct net_config){device_fd, {2, 0, 0, 0, 0, 9}, 1500, false},
				&check_err),
		     features | DRIVER_EVENT_IDX | DRIVER_INDIRECT, QUEUE_SIZE);
	outgoing = driver_alloc(MIB);
	random_fill(frame, sizeof(frame));
}

static void setup(void)
{
	start(MERGEABLE);
}

/* In two pieces, cut inside the header. */
static void offer_rooms(unsigned count)
{
	while (count--) {
		uint8_t *room = driver_alloc(ROOM_BYTES);

		rooms[DRIVER_OFFER(RX, {room, 11, true}, {room + 11, ROOM_BYTES - 11, true})] =
			room;
	}
	driver_run();
}

static void arrive(size_t size_bytes)
{
	assert_int_equal(write(wire_fd, frame, size_bytes), size_bytes);
	driver_run();
}

static void expect_frame(size_t size_bytes)
{
	size_t count = ALIGN_UP(size_bytes, ROOM_BYTES) / ROOM_BYTES;
	struct virtio_net_hdr_v1 header;
	struct vring_used_elem used;

	for (size_t i = 0; i < count; i++) {
		size_t skip = i ? 0 : HEADER_BYTES;

		assert_true(driver_take(RX, &used));
		assert_int_equal(used.len, MIN(size_bytes - i * ROOM_BYTES, ROOM_BYTES));
		assert_memory_equal(rooms[used.id] + skip, frame + i * ROOM_BYTES + skip,
				    used.len - skip);
		if (!i)
			memcpy(&header, rooms[used.id], sizeof(header));
	}
	assert_true(count > 0);
	assert_int_equal(header.num_buffers, count);
	assert_int_equal(header.flags, 0);
}

static unsigned finished(unsigned queue)
{
	return driver.queues[queue].ring.used->idx;
}

TEST(a_frame_is_spread_over_as_many_buffers_as_it_needs)
{
	static const size_t sizes[] = {60, ROOM_BYTES, ROOM_BYTES + 1, QUEUE_SIZE * ROOM_BYTES};

	for (size_t i = 0; i < ARRAY_SIZE(sizes); i++) {
		offer_rooms(driver_free_descriptors(RX));
		arrive(sizes[i]);
		assert_true(driver_interrupted());
		expect_frame(sizes[i]);
	}
}

TEST(frames_wait_in_order_until_the_guest_has_room_for_all_of_one)
{
	arrive(2500);
	arrive(100);
	offer_rooms(2);
	assert_int_equal(finished(RX), 0);
	offer_rooms(1);
	expect_frame(2500);
	offer_rooms(1);
	expect_frame(100);
}

TEST(a_frame_that_can_never_fit_is_dropped_and_the_next_one_arrives)
{
	struct vring_used_elem used;

	for (int mergeable = 0; mergeable < 2; mergeable++) {
		start(mergeable ? MERGEABLE : 0);
		offer_rooms(QUEUE_SIZE);
		arrive(mergeable ? sizeof(frame) : ROOM_BYTES + 1);
		while (driver_take(RX, &used))
			assert_int_equal(used.len, 0);
		offer_rooms(1);
		arrive(100);
		expect_frame(100);
	}
}

TEST(receive_buffers_with_no_room_are_only_handed_back)
{
	for (int i = 0; i < QUEUE_SIZE; i++)
		DRIVER_OFFER(RX, {outgoing, 100, false});
	arrive(100);
	assert_int_equal(finished(RX), QUEUE_SIZE);
	assert_int_equal(outgoing[10], 0);
}

TEST(a_full_socket_holds_frames_back_and_loses_none)
{
	struct vring_used_elem used;
	const size_t size_bytes = 60000;

	for (uint8_t i = 0; i < QUEUE_SIZE; i++) {
		outgoing[i] = i;
		DRIVER_OFFER(TX, {outgoing + i, HEADER_BYTES, false},
			     {outgoing, size_bytes - HEADER_BYTES, false});
	}
	setsockopt(device_fd, SOL_SOCKET, SO_SNDBUF, &(int){100000}, sizeof(int));
	driver_run();
	assert_in_range(finished(TX), 1, QUEUE_SIZE - 1);
	for (int i = 0; i < QUEUE_SIZE; i++) {
		assert_int_equal(read(wire_fd, frame, sizeof(frame)), size_bytes);
		assert_int_equal(frame[0], i);
		assert_true(driver_take(TX, &used));
		driver_run();
	}
}

TEST(an_empty_or_oversized_frame_from_the_guest_is_dropped)
{
	DRIVER_OFFER(TX, {outgoing, HEADER_BYTES, false});
	DRIVER_OFFER(TX, {outgoing, sizeof(frame), false});
	driver_run();
	assert_int_equal(finished(TX), 2);
	assert_int_equal(read(wire_fd, frame, sizeof(frame)), -1);
}

TEST(a_closed_socket_is_a_cut_cable)
{
	offer_rooms(1);
	close_fd(&wire_fd);
	DRIVER_OFFER(TX, {outgoing, 100, false});
	driver_run();
	assert_int_equal(finished(TX), 1);
	assert_int_equal(finished(RX), 0);
}

TEST(a_frame_that_comes_during_a_pause_arrives_after_it)
{
	offer_rooms(1);
	driver.device->ops->quiesce(driver.device);
	arrive(100);
	assert_int_equal(finished(RX), 0);
	driver.device->ops->resume(driver.device);
	driver_run();
	expect_frame(100);
}

int main(void)
{
	return check_run(setup, teardown);
}
