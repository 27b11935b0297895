/* The virtio-fs device, between a driver on a plain buffer and a socket that the test holds. */
#include <linux/fuse.h>
#include <setjmp.h>
#include <stdarg.h>
#include <string.h>
#include <sys/socket.h>

#include <cmocka.h>

#include "common/fs_proto.h"
#include "devices/fs.h"

#define QUEUE_SIZE 128
#define HEADER_BYTES sizeof(struct fuse_in_header)

enum {
	HIGH_PRIORITY,
	REQUESTS
};

static struct {
	struct {
		_Alignas(16) struct vring_desc desc[QUEUE_SIZE];
		uint16_t avail[QUEUE_SIZE + 4];
		uint16_t used_flags, used_index;
		struct vring_used_elem used[QUEUE_SIZE + 1];
	} rings[2];
	uint8_t request[2 * MIB], reply[FS_MAX_MESSAGE_BYTES];
} ram;
static struct loop loop;
static struct device *device;
static int device_fd, server_fd, warnings;
static uint8_t wire[2 * MIB];

static void count_warning(void *context, const char *text)
{
	(void)context;
	(void)text;
	warnings++;
}

static const struct device_host host = {
	.memory.regions = {{0, sizeof(ram), (uint8_t *)&ram}},
	.loop = &loop,
	.warn = count_warning,
};

static uint64_t address_of(const void *pointer)
{
	return (uint64_t)((const uint8_t *)pointer - (const uint8_t *)&ram);
}

static void set(uint64_t offset, uint64_t value)
{
	device->ops->write(device, offset, 4, value);
}

static void run(void)
{
	for (int i = 0; i < 4; i++)
		loop_run_once(&loop, 0);
}

static int setup(void **state)
{
	struct error err;
	int ends[2];

	(void)state;
	memset(&ram, 0, sizeof(ram));
	warnings = 0;
	assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM, 0, ends), 0);
	device_fd = ends[0];
	server_fd = ends[1];
	assert_int_equal(loop_init(&loop, &err), 0);
	device = &fs_device_create(&host, device_fd, &err)->device;
	set(VIRTIO_MMIO_DRIVER_FEATURES_SEL, 1);
	set(VIRTIO_MMIO_DRIVER_FEATURES, VIRTIO_FEATURE(VIRTIO_F_VERSION_1) >> 32);
	set(VIRTIO_MMIO_STATUS, VIRTIO_CONFIG_S_DRIVER | VIRTIO_CONFIG_S_FEATURES_OK);
	for (unsigned i = 0; i < 2; i++) {
		set(VIRTIO_MMIO_QUEUE_SEL, i);
		set(VIRTIO_MMIO_QUEUE_NUM, QUEUE_SIZE);
		set(VIRTIO_MMIO_QUEUE_DESC_LOW, address_of(ram.rings[i].desc));
		set(VIRTIO_MMIO_QUEUE_AVAIL_LOW, address_of(ram.rings[i].avail));
		set(VIRTIO_MMIO_QUEUE_USED_LOW, address_of(&ram.rings[i].used_flags));
		set(VIRTIO_MMIO_QUEUE_READY, 1);
	}
	set(VIRTIO_MMIO_STATUS, VIRTIO_CONFIG_S_DRIVER_OK);
	return 0;
}

static int teardown(void **state)
{
	(void)state;
	close_fd(&server_fd);
	device->ops->destroy(device);
	close_fd(&device_fd);
	loop_destroy(&loop);
	return 0;
}

#define DEVICE_TEST(test) cmocka_unit_test_setup_teardown(test, setup, teardown)

static void offer(unsigned queue, uint32_t request_bytes, uint32_t room_bytes)
{
	uint16_t *avail = ram.rings[queue].avail;
	uint16_t head = 2 * avail[1];

	ram.rings[queue].desc[head] = (struct vring_desc){address_of(ram.request), request_bytes,
							  VRING_DESC_F_NEXT, head + 1};
	ram.rings[queue].desc[head + 1] =
		(struct vring_desc){address_of(ram.reply), room_bytes, VRING_DESC_F_WRITE, 0};
	avail[2 + avail[1]] = head;
	avail[1]++;
	set(VIRTIO_MMIO_QUEUE_NOTIFY, queue);
	run();
}

/* Takes into `wire` all that the device will send, and returns its size. */
static size_t drain(void)
{
	size_t size = 0;
	ssize_t got;

	for (run(); (got = recv(server_fd, wire + size, sizeof(wire) - size, MSG_DONTWAIT)) > 0;
	     run())
		size += (size_t)got;
	return size;
}

static void send_reply_header(uint32_t length)
{
	struct fuse_out_header header = {.len = length};

	assert_int_equal(write(server_fd, &header, sizeof(header)), sizeof(header));
}

static void expect_failed(unsigned count)
{
	struct fuse_out_header header;

	memcpy(&header, ram.reply, sizeof(header));
	assert_int_equal(ram.rings[REQUESTS].used_index, count);
	assert_int_equal(header.error, -EIO);
}

static void the_largest_messages_cross_in_pieces_without_blocking(void **state)
{
	struct fs_frame frame = {FS_MAX_MESSAGE_BYTES, FS_MAX_MESSAGE_BYTES};

	(void)state;
	for (size_t i = 0; i < FS_MAX_MESSAGE_BYTES; i++)
		ram.request[i] = (uint8_t)(i % 251);
	offer(REQUESTS, frame.request_bytes, frame.reply_room_bytes);
	assert_int_equal(drain(), sizeof(frame) + frame.request_bytes);
	assert_memory_equal(wire, &frame, sizeof(frame));
	assert_memory_equal(wire + sizeof(frame), ram.request, frame.request_bytes);

	send_reply_header(16 + MIB);
	for (size_t at = 0; at < MIB; at += 4 * KIB) {
		assert_int_equal(ram.rings[REQUESTS].used_index, 0);
		assert_int_equal(write(server_fd, ram.request + at, 4 * KIB), 4 * KIB);
		run();
	}
	assert_int_equal(ram.rings[REQUESTS].used[0].len, 16 + MIB);
	assert_memory_equal(ram.reply + 16, ram.request, MIB);
}

static void a_forget_finishes_at_once_and_travels_with_the_next_request(void **state)
{
	(void)state;
	offer(HIGH_PRIORITY, HEADER_BYTES, 0);
	assert_int_equal(ram.rings[HIGH_PRIORITY].used_index, 1);
	assert_int_equal(drain(), 0);
	offer(REQUESTS, HEADER_BYTES, 16);
	assert_int_equal(drain(), 2 * (sizeof(struct fs_frame) + HEADER_BYTES));
}

static void requests_past_the_cap_wait_in_the_guests_queue(void **state)
{
	size_t each = sizeof(struct fs_frame) + HEADER_BYTES;

	(void)state;
	for (int i = 0; i < FS_DEVICE_MAX_PENDING + 5; i++)
		offer(REQUESTS, HEADER_BYTES, 16);
	assert_int_equal(drain(), FS_DEVICE_MAX_PENDING * each);
	send_reply_header(16);
	send_reply_header(16);
	assert_int_equal(drain(), 2 * each);
	assert_int_equal(ram.rings[REQUESTS].used[1].id, 2);
}

static void a_server_that_does_not_read_stops_the_queue(void **state)
{
	(void)state;
	for (int i = 0; i < 20; i++)
		offer(HIGH_PRIORITY, MIB, 0);
	assert_true(ram.rings[HIGH_PRIORITY].used_index <= 4);
}

static void requests_of_a_bad_size_fail_without_reaching_the_server(void **state)
{
	(void)state;
	offer(REQUESTS, HEADER_BYTES - 1, 16);
	offer(REQUESTS, FS_MAX_MESSAGE_BYTES + 1, 16);
	expect_failed(2);
	assert_int_equal(drain(), 0);
}

static void once_the_server_is_gone_every_request_fails(void **state)
{
	(void)state;
	offer(REQUESTS, HEADER_BYTES, 16);
	close_fd(&server_fd);
	run();
	expect_failed(1);
	offer(REQUESTS, HEADER_BYTES, 16);
	expect_failed(2);
	assert_int_equal(warnings, 1);
}

static void a_malformed_reply_ends_the_relay(void **state)
{
	(void)state;
	offer(REQUESTS, HEADER_BYTES, 16);
	send_reply_header(FS_MAX_MESSAGE_BYTES + 1);
	run();
	expect_failed(1);
}

static void quiescing_finishes_what_the_server_has(void **state)
{
	(void)state;
	offer(REQUESTS, HEADER_BYTES, 16);
	send_reply_header(16);
	device->ops->quiesce(device);
	assert_int_equal(ram.rings[REQUESTS].used_index, 1);
	drain();
	offer(REQUESTS, HEADER_BYTES, 16);
	assert_int_equal(drain(), 0);
	device->ops->resume(device);
	assert_int_not_equal(drain(), 0);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		DEVICE_TEST(the_largest_messages_cross_in_pieces_without_blocking),
		DEVICE_TEST(a_forget_finishes_at_once_and_travels_with_the_next_request),
		DEVICE_TEST(requests_past_the_cap_wait_in_the_guests_queue),
		DEVICE_TEST(a_server_that_does_not_read_stops_the_queue),
		DEVICE_TEST(requests_of_a_bad_size_fail_without_reaching_the_server),
		DEVICE_TEST(once_the_server_is_gone_every_request_fails),
		DEVICE_TEST(a_malformed_reply_ends_the_relay),
		DEVICE_TEST(quiescing_finishes_what_the_server_has),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
