/* virtio-vsock: a connection's life, its caps, and whole streams against a model of the guest. */
#include <sys/resource.h>
#include <sys/socket.h>

#include "common/monitor_proto.h"
#include "devices/vsock_stream.h"
#include "tests/devices/driver.h"

#define QUEUE_SIZE 16
#define HOST_PORT 7
#define GUEST_PORT 9
#define HEADER_BYTES sizeof(struct virtio_vsock_hdr)
#define ROOM_BYTES (4 * KIB)
#define PACKET_BYTES (64 * KIB)
#define OP(name) VIRTIO_VSOCK_OP_##name

enum {
	RX,
	TX,
	EVENT
};

static struct virtio *vsock;
static int host_fd = -1;
static unsigned dial_count;
static struct virtio_vsock_hdr guest; /* what each of its packets says */
static struct virtio_vsock_hdr heard; /* the last packet for it */
static uint8_t *rooms, *headers, *payload, heard_bytes[ROOM_BYTES], scratch[MIB];

static void count_dial(void *context, uint32_t host_port, uint32_t guest_port)
{
	(void)context;
	(void)host_port;
	(void)guest_port;
	dial_count++;
}

static void offer_room(size_t slot)
{
	assert_int_equal(
		DRIVER_OFFER(RX, {rooms + slot * 2 * ROOM_BYTES, HEADER_BYTES + ROOM_BYTES, true}),
		slot);
}

static void teardown(void)
{
	close_fd(&host_fd);
	driver_destroy();
}

static void setup(void)
{
	teardown();
	driver_init();
	vsock = vsock_create(&driver.host, MONITOR_GUEST_CID, count_dial, &check_err);
	driver_start(vsock, DRIVER_INDIRECT | DRIVER_EVENT_IDX, QUEUE_SIZE);
	rooms = driver_alloc(QUEUE_SIZE * 2 * ROOM_BYTES);
	headers = driver_alloc(KIB * HEADER_BYTES);
	payload = driver_alloc(2 * MIB);
	dial_count = 0;
	guest = (struct virtio_vsock_hdr){MONITOR_GUEST_CID,
					  VSOCK_HOST_CID,
					  GUEST_PORT,
					  HOST_PORT,
					  .type = VIRTIO_VSOCK_TYPE_STREAM,
					  .buf_alloc = VSOCK_WINDOW_BYTES};
	for (size_t i = 0; i < QUEUE_SIZE; i++)
		offer_room(i);
}

/* False if the device left the packet in the queue. */
static bool say_bytes(uint16_t op, uint32_t flags, uint8_t *bytes, size_t size_bytes)
{
	struct virtio_vsock_hdr header = guest;
	uint8_t *copy = headers + driver.queues[TX].ring.avail->idx % KIB * HEADER_BYTES;
	struct vring_used_elem used;

	header.op = op;
	header.flags = flags;
	header.len += (uint32_t)size_bytes;
	memcpy(copy, &header, HEADER_BYTES);
	DRIVER_OFFER(TX, {copy, HEADER_BYTES, false}, {bytes, size_bytes, false});
	driver_run();
	return driver_take(TX, &used);
}

static bool say(uint16_t op, uint32_t flags)
{
	return say_bytes(op, flags, payload, 0);
}

/* The next packet's operation, or 0. */
static uint16_t hear(void)
{
	struct vring_used_elem used;

	driver_run();
	if (!driver_take(RX, &used))
		return 0;
	memcpy(&heard, rooms + used.id * 2 * ROOM_BYTES, HEADER_BYTES);
	assert_int_equal(used.len, HEADER_BYTES + heard.len);
	memcpy(heard_bytes, rooms + used.id * 2 * ROOM_BYTES + HEADER_BYTES, heard.len);
	offer_room(used.id);
	return heard.op;
}

static uint16_t hear_past_credit(void)
{
	uint16_t op;

	while ((op = hear()) == OP(CREDIT_UPDATE))
		;
	return op;
}

static void open_with_window(uint32_t window_bytes)
{
	int fd;

	close_fd(&host_fd);
	while (hear())
		;
	say(OP(REQUEST), 0);
	socket_pair(SOCK_STREAM, &fd, &host_fd);
	setsockopt(fd, SOL_SOCKET, SO_SNDBUF, &(int){16 * KIB}, sizeof(int));
	vsock_answer_dial(vsock, guest.dst_port, guest.src_port, fd);
	assert_int_equal(hear(), OP(RESPONSE));
	assert_int_equal(heard.buf_alloc, window_bytes);
}

static void open_from_guest(void)
{
	open_with_window(VSOCK_WINDOW_BYTES);
}

static void call_guest(void)
{
	int fd;

	close_fd(&host_fd);
	socket_pair(SOCK_STREAM, &fd, &host_fd);
	vsock_connect(vsock, GUEST_PORT, fd);
}

static const char *host_line(void)
{
	ssize_t got = read(host_fd, scratch, 100);

	scratch[MAX(got, 0)] = '\0';
	return (char *)scratch;
}

/* Reads into `scratch` until the end of the stream, which must come. */
static size_t host_read_to_end(void)
{
	size_t size_bytes = 0;
	ssize_t got;

	for (driver_run(); (got = read(host_fd, scratch + size_bytes, MIB - size_bytes)) > 0;
	     driver_run())
		size_bytes += (size_t)got;
	assert_true(!got || errno == ECONNRESET);
	return size_bytes;
}

TEST(the_host_is_told_ok_once_the_guest_accepts)
{
	call_guest();
	assert_int_equal(write(host_fd, "early", 5), 5);
	assert_int_equal(hear(), OP(REQUEST));
	assert_int_equal(heard.dst_port, GUEST_PORT);
	assert_int_equal(hear(), 0);
	assert_string_equal(host_line(), "");
	guest.dst_port = heard.src_port;
	say(OP(RESPONSE), 0);
	assert_string_equal(host_line(), "OK 1073741824\n");
	assert_int_equal(hear(), OP(RW));
	assert_memory_equal(heard_bytes, "early", 5);
}

TEST(the_host_is_told_why_a_call_failed)
{
	call_guest();
	hear();
	guest.dst_port = heard.src_port;
	say(OP(RST), 0);
	assert_contains(host_line(), "ERR nothing in the guest listens");
	assert_int_equal(hear(), 0);
	driver_set(VIRTIO_MMIO_STATUS, 0);
	call_guest();
	assert_contains(host_line(), "ERR the guest has not started");
}

TEST(a_dial_that_the_host_refuses_is_reset)
{
	say(OP(REQUEST), 0);
	vsock_answer_dial(vsock, HOST_PORT, GUEST_PORT, -1);
	assert_int_equal(hear(), OP(RST));
	assert_int_equal(heard.dst_port, GUEST_PORT);
}

TEST(an_answer_to_a_dial_that_the_guest_gave_up_is_closed)
{
	int fd;

	say(OP(REQUEST), 0);
	say(OP(RST), 0);
	socket_pair(SOCK_STREAM, &fd, &host_fd);
	vsock_answer_dial(vsock, HOST_PORT, GUEST_PORT, fd);
	assert_int_equal(host_read_to_end(), 0);
	assert_int_equal(hear(), 0);
}

TEST(stray_packets_are_reset_and_forged_ones_ignored)
{
	say(OP(RW), 0);
	assert_int_equal(hear(), OP(RST));
	guest.type = VIRTIO_VSOCK_TYPE_SEQPACKET;
	say(OP(REQUEST), 0);
	assert_int_equal(hear(), OP(RST));
	guest.type = VIRTIO_VSOCK_TYPE_STREAM;
	say(OP(RST), 0);
	guest.src_cid++;
	say(OP(REQUEST), 0);
	assert_int_equal(hear(), 0);
	assert_int_equal(dial_count, 0);
}

TEST(a_length_larger_than_the_packet_resets_the_connection)
{
	open_from_guest();
	guest.len = UINT32_MAX - 10;
	say_bytes(OP(RW), 0, payload, 10);
	assert_int_equal(hear(), OP(RST));
	assert_int_equal(host_read_to_end(), 0);
}

TEST(a_guest_that_overruns_its_credit_is_reset)
{
	size_t sent = 0;

	open_from_guest();
	for (; hear_past_credit() != OP(RST); sent += PACKET_BYTES) {
		assert_true(sent <= VSOCK_WINDOW_BYTES + 2 * PACKET_BYTES);
		say_bytes(OP(RW), 0, payload, PACKET_BYTES);
	}
	assert_true(host_read_to_end() >= VSOCK_WINDOW_BYTES);
}

TEST(only_a_few_connections_at_a_time_get_a_wide_window_and_the_rest_keep_to_theirs)
{
	size_t sent = 0;

	for (guest.src_port = 0; guest.src_port < VSOCK_MAX_WIDE_CONNECTIONS; guest.src_port++)
		open_with_window(VSOCK_WINDOW_BYTES);
	open_with_window(VSOCK_NARROW_WINDOW_BYTES);
	while (hear_past_credit() != OP(RST) || heard.dst_port != guest.src_port) {
		assert_true(sent < VSOCK_WINDOW_BYTES / 2);
		say_bytes(OP(RW), 0, payload, ROOM_BYTES);
		sent += ROOM_BYTES;
	}
	assert_int_equal(host_read_to_end(), sent - ROOM_BYTES);

	guest.src_port = 0;
	say(OP(RST), 0);
	open_with_window(VSOCK_WINDOW_BYTES);
}

TEST(after_the_guest_stops_writing_the_host_gets_it_all_then_the_end_and_can_answer)
{
	open_from_guest();
	say_bytes(OP(RW), 0, payload, VSOCK_WINDOW_BYTES);
	say(OP(SHUTDOWN), VIRTIO_VSOCK_SHUTDOWN_SEND);
	assert_int_equal(host_read_to_end(), VSOCK_WINDOW_BYTES);
	assert_int_equal(write(host_fd, "answer", 6), 6);
	assert_int_equal(hear_past_credit(), OP(RW));
	close_fd(&host_fd);
	assert_int_equal(hear_past_credit(), OP(SHUTDOWN));
	assert_int_equal(heard.flags, VSOCK_SHUT_BOTH);
}

TEST(after_the_host_stops_writing_the_guest_gets_it_all_then_the_end_and_can_answer)
{
	open_from_guest();
	assert_int_equal(write(host_fd, "ask", 3), 3);
	shutdown(host_fd, SHUT_WR);
	assert_int_equal(hear(), OP(RW));
	assert_int_equal(hear(), OP(SHUTDOWN));
	assert_int_equal(heard.flags, VIRTIO_VSOCK_SHUTDOWN_SEND);
	say_bytes(OP(RW), 0, payload, VSOCK_WINDOW_BYTES);
	say(OP(SHUTDOWN), VSOCK_SHUT_BOTH);
	assert_int_equal(hear_past_credit(), OP(RST));
	assert_int_equal(host_read_to_end(), VSOCK_WINDOW_BYTES);
}

TEST(a_host_that_only_writes_learns_that_the_guest_no_longer_reads)
{
	static const uint32_t endings[][2] = {{OP(SHUTDOWN), VIRTIO_VSOCK_SHUTDOWN_RCV},
					      {OP(SHUTDOWN), VSOCK_SHUT_BOTH},
					      {OP(RST), 0}};

	for (size_t i = 0; i < ARRAY_SIZE(endings); i++) {
		setup();
		open_from_guest();
		say_bytes(OP(RW), 0, payload, VSOCK_WINDOW_BYTES);
		say((uint16_t)endings[i][0], endings[i][1]);
		assert_int_equal(send(host_fd, "x", 1, MSG_NOSIGNAL), -1);
		assert_int_equal(errno, EPIPE);
		say(OP(RST), 0);
		assert_int_equal(host_read_to_end(), VSOCK_WINDOW_BYTES);
	}
}

TEST(a_request_for_credit_is_answered)
{
	open_from_guest();
	say_bytes(OP(RW), 0, payload, 10);
	say(OP(CREDIT_REQUEST), 0);
	assert_int_equal(hear(), OP(CREDIT_UPDATE));
	assert_int_equal(heard.fwd_cnt, 10);
}

TEST(a_stalled_connection_holds_up_no_other)
{
	guest.buf_alloc = 1;
	open_from_guest();
	AUTO_CLOSE int stalled_fd = take_fd(&host_fd);

	assert_int_equal(write(stalled_fd, "ab", 2), 2);
	say_bytes(OP(RW), 0, payload, VSOCK_WINDOW_BYTES);
	while (hear())
		;
	guest.src_port++;
	open_from_guest();
	assert_int_equal(write(host_fd, "c", 1), 1);
	assert_int_equal(hear(), OP(RW));
	assert_int_equal(heard_bytes[0], 'c');
}

TEST(unanswered_dials_are_capped_and_the_rest_wait_in_the_queue)
{
	while (say(OP(REQUEST), 0))
		assert_true(++guest.src_port < 100);
	unsigned cap = dial_count;

	vsock_answer_dial(vsock, HOST_PORT, GUEST_PORT, -1);
	driver_run();
	assert_int_equal(dial_count, cap + 1);
}

TEST(resets_that_the_guest_does_not_collect_are_capped_and_none_is_lost)
{
	unsigned count = 1;

	while (say(OP(RW), 0))
		assert_true(++count < 200);
	while (count--)
		assert_int_equal(hear(), OP(RST));
	assert_int_equal(hear(), 0);
}

TEST(connections_are_capped_in_both_directions)
{
	struct rlimit files;

	getrlimit(RLIMIT_NOFILE, &files);
	files.rlim_cur = files.rlim_max;
	setrlimit(RLIMIT_NOFILE, &files);
	for (int i = 0; i <= VSOCK_MAX_CONNECTIONS; i++)
		call_guest();
	assert_contains(host_line(), "ERR the guest has too many");
	assert_true(say(OP(REQUEST), 0));
	assert_int_equal(dial_count, 0);
}

TEST(a_receive_buffer_too_small_for_a_packet_needs_a_reset)
{
	driver_start(vsock, DRIVER_INDIRECT, QUEUE_SIZE);
	DRIVER_OFFER(RX, {rooms, HEADER_BYTES - 1, true});
	say(OP(RW), 0);
	assert_true(driver_needs_reset());
}

TEST(a_device_reset_closes_every_connection)
{
	open_from_guest();
	say_bytes(OP(RW), 0, payload, VSOCK_WINDOW_BYTES);
	driver_set(VIRTIO_MMIO_STATUS, 0);
	host_read_to_end();
}

TEST(after_a_restore_the_guest_hears_of_it_first_and_no_port_is_reused)
{
	struct vring_used_elem used;

	call_guest();
	hear();
	uint32_t old_port = heard.src_port;

	vsock = vsock_create(&driver.host, MONITOR_GUEST_CID, count_dial, &check_err);
	driver_migrate(&vsock->device);
	call_guest();
	assert_int_equal(hear(), 0);
	DRIVER_OFFER(EVENT, {payload, sizeof(struct virtio_vsock_event), true});
	assert_int_equal(hear(), 0);
	assert_true(driver_take(EVENT, &used));
	DRIVER_OFFER(EVENT, {payload, sizeof(struct virtio_vsock_event), true});
	assert_int_equal(hear(), OP(REQUEST));
	assert_int_not_equal(heard.src_port, old_port);
}

TEST(after_a_restore_no_packet_comes_until_the_guest_has_offered_the_event_buffer_again)
{
	struct vring_used_elem used;

	for (int spare = 0; spare < 4; spare++)
		DRIVER_OFFER(EVENT, {payload, sizeof(struct virtio_vsock_event), true});
	vsock = vsock_create(&driver.host, MONITOR_GUEST_CID, count_dial, &check_err);
	driver_migrate(&vsock->device);
	call_guest();
	assert_int_equal(hear(), 0);
	assert_true(driver_take(EVENT, &used));
	assert_int_equal(hear(), 0);
	DRIVER_OFFER(EVENT, {payload, sizeof(struct virtio_vsock_event), true});
	assert_int_equal(hear(), OP(REQUEST));
}

TEST(a_restore_resets_a_connection_whose_answer_the_guest_may_not_have_read)
{
	for (int has_spoken = 0; has_spoken < 2; has_spoken++) {
		struct vring_used_elem used;

		setup();
		open_from_guest();
		if (has_spoken)
			say(OP(CREDIT_UPDATE), 0);
		DRIVER_OFFER(EVENT, {payload, sizeof(struct virtio_vsock_event), true});
		vsock = vsock_create(&driver.host, MONITOR_GUEST_CID, count_dial, &check_err);
		driver_migrate(&vsock->device);
		assert_int_equal(hear(), 0);
		assert_true(driver_take(EVENT, &used));
		DRIVER_OFFER(EVENT, {payload, sizeof(struct virtio_vsock_event), true});
		assert_int_equal(hear(), has_spoken ? 0 : OP(RST));
	}
}

/* Both directions carry the start of `payload`. */
static struct {
	size_t host_wrote, guest_heard, guest_sent, host_read;
	uint32_t host_consumed; /* as the guest last heard */
} flow;

/* False if nothing could move. `eager` makes each side do all that it can. */
static bool flow_step(unsigned choice, bool eager)
{
	size_t wanted = 1 + random_below(eager || random_below(2) ? PACKET_BYTES : 10);
	size_t window = MIN(guest.buf_alloc, VSOCK_WINDOW_BYTES);
	ssize_t moved = 0;

	if (choice == 0) {
		moved = write(host_fd, payload + flow.host_wrote,
			      MIN(wanted, MIB - flow.host_wrote));
		flow.host_wrote += (size_t)MAX(moved, 0);
	} else if (choice == 1 && (moved = read(host_fd, scratch, wanted)) > 0) {
		assert_int_equal(memcmp(scratch, payload + flow.host_read, (size_t)moved), 0);
		flow.host_read += (size_t)moved;
	} else if (choice == 2) {
		moved = (ssize_t)MIN(MIN(wanted, MIB - flow.guest_sent),
				     window - (flow.guest_sent - flow.host_consumed));
		assert_true(!moved ||
			    say_bytes(OP(RW), 0, payload + flow.guest_sent, (size_t)moved));
		flow.guest_sent += (size_t)moved;
	} else if (choice == 3 && (moved = hear())) {
		assert_true(heard.op == OP(RW) || heard.op == OP(CREDIT_UPDATE));
		assert_int_equal(memcmp(heard_bytes, payload + flow.guest_heard, heard.len), 0);
		flow.guest_heard += heard.len;
		flow.host_consumed = heard.fwd_cnt;
		assert_true(flow.guest_heard - guest.fwd_cnt <= guest.buf_alloc);
		assert_true(flow.host_consumed <= flow.guest_sent);
	} else if (choice == 4 &&
		   (moved = (ssize_t)MIN(wanted, flow.guest_heard - guest.fwd_cnt))) {
		guest.fwd_cnt += (uint32_t)moved;
		say(OP(CREDIT_UPDATE), 0);
	}
	return moved > 0;
}

TEST(streams_keep_to_their_credit_and_never_stall_through_pauses)
{
	FOR_SEEDS (12) {
		setup();
		guest.buf_alloc = 4096U << random_below(9);
		open_from_guest();
		random_fill(payload, MIB);
		memset(&flow, 0, sizeof(flow));
		while (flow.guest_heard < MIB || flow.host_read < MIB) {
			unsigned idle = random_below(5);
			bool moved = false;

			for (unsigned i = 0; i < 5; i++)
				moved |= flow_step(i, true);
			assert_true(moved);
			for (unsigned steps = random_below(100), choice; steps; steps--) {
				if ((choice = random_below(5)) != idle)
					flow_step(choice, false);
			}
			driver.device->ops->quiesce(driver.device);
			flow_step(random_below(2), false);
			driver_run();
			driver.device->ops->resume(driver.device);
			driver_run();
		}
	}
}

TEST(credit_is_right_while_the_counters_wrap)
{
	const uint32_t near_wrap = UINT32_MAX - 149;
	struct vsock_stream stream = {.readable = true,
				      .own_window = VSOCK_WINDOW_BYTES,
				      .guest_window = 100,
				      .guest_consumed = near_wrap,
				      .sent = near_wrap,
				      .forwarded = near_wrap,
				      .announced = near_wrap};
	struct virtio_vsock_hdr header;

	socket_pair(SOCK_STREAM, &stream.fd, &host_fd);
	assert_int_equal(write(host_fd, payload, KIB), KIB);
	for (uint32_t round = 0; round < 8; round++) {
		struct iovec in = {scratch, KIB}, out[] = {{payload, 25}, {payload, 1}};

		assert_true(
			vsock_stream_next_packet(&stream, &(struct span){&in, 1, KIB}, &header));
		assert_int_equal(header.len, round ? 60 : 100);
		assert_true(vsock_stream_write(&stream, &(struct span){&out[0], 1, 25}));
		assert_false(vsock_stream_has_packet(&stream));
		assert_true(vsock_stream_write(&stream, &(struct span){&out[1], 1, 1}));
		assert_true(vsock_stream_has_packet(&stream));
		stream.announced = stream.forwarded;
		stream.guest_consumed += 60;
	}
	assert_true(stream.sent < near_wrap && stream.forwarded < near_wrap);
	stream.guest_consumed = stream.sent + 1;
	assert_false(vsock_stream_has_packet(&stream));
	close_fd(&stream.fd);
}

TEST(packets_of_noise_break_nothing_but_their_own_connections)
{
	FOR_SEEDS (20) {
		setup();
		for (int i = 0; i < 200; i++) {
			int fd;

			guest.src_port = random_below(3);
			guest.buf_alloc = random_below(UINT64_C(1) << random_below(33));
			guest.fwd_cnt = random_below(UINT64_C(1) << random_below(33));
			say_bytes((uint16_t)random_below(9), random_below(5), payload,
				  random_below(2) * random_below(300 * KIB));
			for (; dial_count; dial_count--) {
				close_fd(&host_fd);
				socket_pair(SOCK_STREAM, &fd, &host_fd);
				assert_int_equal(write(host_fd, payload, 100), 100);
				vsock_answer_dial(vsock, HOST_PORT, guest.src_port, fd);
			}
			while (hear())
				;
		}
		close_fd(&host_fd);
		while (hear())
			;
		guest.src_port = GUEST_PORT;
		open_from_guest();
	}
}

int main(void)
{
	return check_run(setup, teardown);
}
