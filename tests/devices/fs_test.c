/* The virtio-fs device, between a driver on a plain buffer and a socket that the test holds. */
#include <linux/fuse.h>
#include <sys/socket.h>

#include "common/fs_proto.h"
#include "devices/fs.h"
#include "tests/devices/driver.h"

#define QUEUE_SIZE 128
#define HEADER_BYTES sizeof(struct fuse_in_header)

enum {
	HIGH_PRIORITY,
	REQUESTS
};

static uint8_t *request, *reply;
static int device_fd, server_fd;
static uint8_t wire[2 * MIB];

static void setup(void)
{
	int ends[2];

	assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM, 0, ends), 0);
	device_fd = ends[0];
	server_fd = ends[1];
	driver_init();
	driver_start(fs_device_create(&driver.host, device_fd, &check_err), 0, QUEUE_SIZE);
	request = driver_alloc(2 * MIB);
	reply = driver_alloc(FS_MAX_MESSAGE_BYTES);
}

static void teardown(void)
{
	close_fd(&server_fd);
	driver_destroy();
	close_fd(&device_fd);
}

static const struct vring_used *used(unsigned queue)
{
	return driver.queues[queue].ring.used;
}

static void offer(unsigned queue, uint32_t request_bytes, uint32_t room_bytes)
{
	DRIVER_OFFER(queue, {request, request_bytes, false}, {reply, room_bytes, true});
	driver_run();
}

/* Takes into `wire` all that the device will send, and returns its size. */
static size_t drain(void)
{
	size_t size = 0;
	ssize_t got;

	for (driver_run();
	     (got = recv(server_fd, wire + size, sizeof(wire) - size, MSG_DONTWAIT)) > 0;
	     driver_run())
		size += (size_t)got;
	return size;
}

static struct fuse_in_header *request_header(void)
{
	return (struct fuse_in_header *)request;
}

/* To the request that is in the buffer. */
static void send_reply_header(uint32_t length)
{
	struct fuse_out_header header = {.len = length, .unique = request_header()->unique};

	assert_int_equal(write(server_fd, &header, sizeof(header)), sizeof(header));
}

static void expect_failed(unsigned count)
{
	struct fuse_out_header header;

	memcpy(&header, reply, sizeof(header));
	assert_int_equal(used(REQUESTS)->idx, count);
	assert_int_equal(header.error, -EIO);
}

TEST(the_largest_messages_cross_in_pieces_without_blocking)
{
	struct fs_frame frame = {FS_MAX_MESSAGE_BYTES, FS_MAX_MESSAGE_BYTES};

	for (size_t i = 0; i < FS_MAX_MESSAGE_BYTES; i++)
		request[i] = (uint8_t)(i % 251);
	offer(REQUESTS, frame.request_bytes, frame.reply_room_bytes);
	assert_int_equal(drain(), sizeof(frame) + frame.request_bytes);
	assert_memory_equal(wire, &frame, sizeof(frame));
	assert_memory_equal(wire + sizeof(frame), request, frame.request_bytes);

	send_reply_header(16 + MIB);
	for (size_t at = 0; at < MIB; at += 4 * KIB) {
		assert_int_equal(used(REQUESTS)->idx, 0);
		assert_int_equal(write(server_fd, request + at, 4 * KIB), 4 * KIB);
		driver_run();
	}
	assert_int_equal(used(REQUESTS)->ring[0].len, 16 + MIB);
	assert_memory_equal(reply + 16, request, MIB);
}

TEST(a_forget_finishes_at_once_and_travels_with_the_next_request)
{
	offer(HIGH_PRIORITY, HEADER_BYTES, 0);
	assert_int_equal(used(HIGH_PRIORITY)->idx, 1);
	assert_int_equal(drain(), 0);
	offer(REQUESTS, HEADER_BYTES, 16);
	assert_int_equal(drain(), 2 * (sizeof(struct fs_frame) + HEADER_BYTES));
}

TEST(a_close_is_answered_by_the_device_and_sent_at_once)
{
	struct fs_frame frame = {HEADER_BYTES, 0};
	struct fuse_out_header answer = {.len = 16, .unique = 7};

	*request_header() = (struct fuse_in_header){.opcode = FUSE_RELEASE, .unique = 7};
	offer(REQUESTS, HEADER_BYTES, 16);
	assert_int_equal(used(REQUESTS)->idx, 1);
	assert_memory_equal(reply, &answer, sizeof(answer));
	assert_int_equal(drain(), sizeof(frame) + HEADER_BYTES);
	assert_memory_equal(wire, &frame, sizeof(frame));
}

TEST(any_number_of_requests_overtake_one_that_waits)
{
	uint16_t count = FS_DEVICE_MAX_PENDING + 10;

	request_header()->unique = 1000;
	offer(REQUESTS, HEADER_BYTES, 16);
	for (uint16_t i = 0; i < count; i++) {
		request_header()->unique = i;
		offer(REQUESTS, HEADER_BYTES, 16);
		send_reply_header(16);
		drain();
		assert_int_equal(used(REQUESTS)->idx, i + 1);
		assert_int_not_equal(used(REQUESTS)->ring[i].id, 0);
	}
	request_header()->unique = 1000;
	send_reply_header(16);
	drain();
	assert_int_equal(used(REQUESTS)->idx, count + 1);
	assert_int_equal(used(REQUESTS)->ring[count].id, 0);
}

TEST(a_reply_to_no_request_ends_the_relay)
{
	offer(REQUESTS, HEADER_BYTES, 16);
	request_header()->unique = 1;
	send_reply_header(16);
	driver_run();
	expect_failed(1);
}

TEST(requests_past_the_cap_wait_in_the_guests_queue)
{
	size_t each = sizeof(struct fs_frame) + HEADER_BYTES;

	for (int i = 0; i < FS_DEVICE_MAX_PENDING + 5; i++)
		offer(REQUESTS, HEADER_BYTES, 16);
	assert_int_equal(drain(), FS_DEVICE_MAX_PENDING * each);
	send_reply_header(16);
	send_reply_header(16);
	assert_int_equal(drain(), 2 * each);
	assert_int_equal(used(REQUESTS)->ring[1].id, 2);
}

TEST(a_server_that_does_not_read_stops_the_queue)
{
	for (int i = 0; i < 20; i++)
		offer(HIGH_PRIORITY, MIB, 0);
	assert_true(used(HIGH_PRIORITY)->idx <= 4);
}

TEST(requests_of_a_bad_size_fail_without_reaching_the_server)
{
	offer(REQUESTS, HEADER_BYTES - 1, 16);
	offer(REQUESTS, FS_MAX_MESSAGE_BYTES + 1, 16);
	expect_failed(2);
	assert_int_equal(drain(), 0);
}

TEST(once_the_server_is_gone_every_request_fails)
{
	offer(REQUESTS, HEADER_BYTES, 16);
	close_fd(&server_fd);
	driver_run();
	expect_failed(1);
	offer(REQUESTS, HEADER_BYTES, 16);
	expect_failed(2);
}

TEST(a_malformed_reply_ends_the_relay)
{
	offer(REQUESTS, HEADER_BYTES, 16);
	send_reply_header(FS_MAX_MESSAGE_BYTES + 1);
	driver_run();
	expect_failed(1);
	drain();
	assert_int_equal(recv(server_fd, wire, 1, MSG_DONTWAIT), 0);
}

TEST(quiescing_finishes_what_the_server_has)
{
	offer(REQUESTS, HEADER_BYTES, 16);
	send_reply_header(16);
	driver.device->ops->quiesce(driver.device);
	assert_int_equal(used(REQUESTS)->idx, 1);
	drain();
	offer(REQUESTS, HEADER_BYTES, 16);
	assert_int_equal(drain(), 0);
	driver.device->ops->resume(driver.device);
	assert_int_not_equal(drain(), 0);
}

TEST(the_servers_table_goes_through_a_snapshot_to_the_next_server)
{
	struct fs_frame frames[] = {{0, FS_SAVE_TABLE}, {5, FS_RESTORE_TABLE}};
	int old_device_fd = device_fd, old_server_fd = server_fd;
	int ends[2];

	send_reply_header(16 + 5);
	assert_int_equal(write(server_fd, "table", 5), 5);
	assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM, 0, ends), 0);
	device_fd = ends[0];
	server_fd = ends[1];
	driver_migrate(&fs_device_create(&driver.host, device_fd, &check_err)->device);
	assert_int_equal(read(old_server_fd, wire, sizeof(wire)), sizeof(frames[0]));
	assert_memory_equal(wire, &frames[0], sizeof(frames[0]));
	assert_int_equal(drain(), sizeof(frames[1]) + 5);
	assert_memory_equal(wire, &frames[1], sizeof(frames[1]));
	assert_memory_equal(wire + sizeof(frames[1]), "table", 5);
	assert_int_equal(driver.warning_count, 0);
	close(old_device_fd);
	close(old_server_fd);
}

int main(void)
{
	return check_run(setup, teardown);
}
