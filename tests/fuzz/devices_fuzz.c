/* Every device, with the transport and the queues under it. This file is the host's side of each.
 */
#include <linux/fuse.h>
#include <linux/virtio_blk.h>
#include <linux/virtio_vsock.h>
#include <poll.h>
#include <sys/socket.h>

#include "common/monitor_proto.h"
#include "devices/balloon.h"
#include "devices/blk.h"
#include "devices/fs.h"
#include "devices/net.h"
#include "devices/serial.h"
#include "devices/vsock.h"
#include "tests/fuzz/machine.h"

#define DISK_BYTES (256 * KIB + 3 * BLK_SECTOR_BYTES)
#define ADDED_BYTES (200 * KIB + 5 * BLK_SECTOR_BYTES)
#define PEER_COUNT 4
#define FIRST_CALLER_PORT (UINT32_C(1) << 30)

static const uint8_t filler[80 * KIB];
static int device_fd = -1, peers[PEER_COUNT] = {-1, -1, -1, -1};

/* Waiting would only slow the search: what is not there yet never comes. */
int __wrap_io_wait(int fd, short events, uint64_t deadline_ns)
{
	(void)deadline_ns;
	return poll(&(struct pollfd){fd, events, 0}, 1, 0) > 0 ? 0 : -1;
}

static struct device *made(struct virtio *virtio)
{
	REQUIRE(virtio);
	return &virtio->device;
}

/* With little room, so that a few requests fill it. */
static int connect_peer(int type, int *peer)
{
	int fd;

	close_fd(peer);
	fuzz_socket_pair(type, &fd, peer);
	setsockopt(fd, SOL_SOCKET, SO_SNDBUF, &(int){type == SOCK_STREAM ? 1 : 40000}, sizeof(int));
	return fd;
}

static void close_sockets(void)
{
	close_fd(&device_fd);
	for (size_t i = 0; i < PEER_COUNT; i++)
		close_fd(&peers[i]);
}

static void use_socket(struct reader *input, int *peer)
{
	uint8_t choice = reader_u8(input) % 8;

	if (choice < 2)
		fuzz_send(*peer, fuzz_piece(input));
	else if (choice < 4)
		fuzz_send(*peer,
			  (struct reader){filler, reader_u8(input) * sizeof(filler) / 256, false});
	else if (choice < 6)
		fuzz_drain(*peer);
	else if (choice == 6)
		shutdown(*peer, reader_u8(input) % 3);
	else
		close_fd(peer);
}

static void use_first_socket(struct reader *input)
{
	use_socket(input, &peers[0]);
}

/* The disk's engine does no I/O. It checks each operation, and ends them in the input's order. */
static struct {
	struct disk_config config;
	struct hostio_op *pending[HOSTIO_DEPTH];
	size_t pending_count;
	int stored_layer_fd, frozen_fd;
} engine;

static void check_and_hold(struct hostio *io, struct hostio_op *op)
{
	struct layer_layout layout = layer_layout_for(DISK_BYTES);
	uint64_t start = op->file == DISK_IMAGE_FILE ? 0 : layout.data_offset;
	uint64_t end = op->file == DISK_IMAGE_FILE ? DISK_BYTES - engine.config.added_bytes
		       : op->offset >= layout.bitmap_offset
			       ? layout.bitmap_offset + layout.bitmap_bytes
			       : start + DISK_BYTES;

	(void)io;
	REQUIRE(engine.pending_count < HOSTIO_DEPTH);
	REQUIRE(op->offset >= start && op->offset <= end &&
		op->data.size_bytes <= end - op->offset);
	REQUIRE(op->file != DISK_FROZEN_FILE ||
		(engine.config.has_frozen && op->kind == HOSTIO_READ));
	if (op->kind != HOSTIO_READ)
		REQUIRE(!engine.config.read_only &&
			(op->file == DISK_IMAGE_FILE) == (engine.config.layer_fd < 0));
	engine.pending[engine.pending_count++] = op;
}

static void complete(size_t index, ssize_t at_most)
{
	struct hostio_op *op = engine.pending[index];
	bool moves_bytes = op->kind == HOSTIO_READ || op->kind == HOSTIO_WRITE;
	size_t total = 0;

	engine.pending[index] = engine.pending[--engine.pending_count];
	for (size_t i = 0; moves_bytes && i < op->data.count; i++) {
		const volatile uint8_t *bytes = op->data.parts[i].iov_base;
		size_t size_bytes = op->data.parts[i].iov_len;

		REQUIRE(size_bytes);
		(void)(bytes[0] + bytes[size_bytes - 1]);
		total += size_bytes;
	}
	REQUIRE(!moves_bytes || total == op->data.size_bytes);
	op->result = MIN((ssize_t)total, at_most);
	op->done(op);
}

static void run_engine(struct hostio *io, bool drain)
{
	(void)io;
	while (drain && engine.pending_count)
		complete(0, SSIZE_MAX);
}

static void require_idle(struct hostio *io)
{
	(void)io;
	REQUIRE(!engine.pending_count);
}

static void complete_one(struct reader *input)
{
	static const ssize_t results[] = {SSIZE_MAX, 512,  700,	    1,		0,
					  -EINTR,    -EIO, -ENOSPC, -EOPNOTSUPP};
	size_t index = reader_u8(input);

	if (engine.pending_count)
		complete(index % engine.pending_count, FUZZ_PICK(input, results));
}

static struct device *create_blk(uint8_t variant)
{
	static struct hostio io = {check_and_hold, run_engine, require_idle};

	engine.config = (struct disk_config){.size_bytes = DISK_BYTES,
					     .added_bytes = (variant & 10) == 8 ? ADDED_BYTES : 0,
					     .layer_fd = variant & 2 ? -1 : engine.stored_layer_fd,
					     .read_only = variant % 4 == 3,
					     .throwaway = variant % 4 == 1,
					     .has_frozen = (variant & 6) == 4,
					     .frozen_fd = engine.frozen_fd};
	return made(blk_create(&machine, "vda", &engine.config, &io, &fuzz_err));
}

static void blk_header(struct reader *input, struct buf *out)
{
	struct virtio_blk_outhdr header = {.type = reader_u8(input) % 16};

	header.sector = reader_u16(input) % 1024;
	buf_put(out, &header, sizeof(header));
	if (header.type == VIRTIO_BLK_T_DISCARD)
		buf_put(out,
			&(struct virtio_blk_discard_write_zeroes){header.sector, reader_u8(input),
								  0},
			sizeof(struct virtio_blk_discard_write_zeroes));
}

static struct device *create_net(uint8_t variant)
{
	device_fd = connect_peer(SOCK_SEQPACKET, &peers[0]);
	return made(net_create(&machine, &(struct net_config){device_fd, .offloads = variant & 1},
			       &fuzz_err));
}

static struct device *create_fs(uint8_t variant)
{
	(void)variant;
	device_fd = connect_peer(SOCK_STREAM, &peers[0]);
	return made(fs_device_create(&machine, device_fd, &fuzz_err));
}

static void fs_header(struct reader *input, struct buf *out)
{
	buf_put(out, &(struct fuse_in_header){.opcode = reader_u8(input)},
		sizeof(struct fuse_in_header));
}

static struct device *create_serial(uint8_t variant)
{
	(void)variant;
	device_fd = connect_peer(SOCK_STREAM, &peers[0]);
	return serial_create(&machine, device_fd, &fuzz_err);
}

static struct {
	uint32_t host_port, guest_port;
} dials[64];
static size_t dial_count;

static void note_dial(void *context, uint32_t host_port, uint32_t guest_port)
{
	(void)context;
	REQUIRE(dial_count < ARRAY_SIZE(dials));
	dials[dial_count].host_port = host_port;
	dials[dial_count++].guest_port = guest_port;
}

static struct device *create_vsock(uint8_t variant)
{
	(void)variant;
	dial_count = 0;
	return made(vsock_create(&machine, MONITOR_GUEST_CID, note_dial, &fuzz_err));
}

static void vsock_header(struct reader *input, struct buf *out)
{
	static const uint32_t lengths[] = {0, 1, 512, 4096, 65536, 131072, 262144};
	uint8_t choice = reader_u8(input);
	struct virtio_vsock_hdr header = {
		.src_cid = MONITOR_GUEST_CID,
		.dst_cid = VSOCK_HOST_CID,
		.dst_port = FIRST_CALLER_PORT + (choice >> 3 & 3),
		.len = FUZZ_PICK(input, lengths),
		.type = VIRTIO_VSOCK_TYPE_STREAM,
		.op = choice % 8,
		.flags = choice >> 5 & 3,
		.buf_alloc = choice & 0x80 ? 100 : 100000,
	};

	buf_put(out, &header, sizeof(header));
}

static void act_on_vsock(struct reader *input)
{
	struct virtio *vsock = CONTAINER_OF(machine_device, struct virtio, device);
	uint8_t choice = reader_u8(input);
	int *peer = &peers[choice / 8 % PEER_COUNT];

	if (choice % 8 == 0) {
		vsock_connect(vsock, 0, connect_peer(SOCK_STREAM, peer));
	} else if (choice % 8 < 3 && dial_count) {
		dial_count--;
		vsock_answer_dial(vsock, dials[dial_count].host_port, dials[dial_count].guest_port,
				  choice % 8 == 1 ? connect_peer(SOCK_STREAM, peer) : -1);
	} else {
		use_socket(input, peer);
	}
}

static void require_ram(void *context, uint8_t *host, size_t size_bytes)
{
	const struct guest_region *region = machine.memory.regions;

	(void)context;
	region += (size_t)(host - region->host) >= region->size_bytes;
	REQUIRE(guest_range(&machine.memory, region->address + (size_t)(host - region->host),
			    size_bytes) == host);
}

static struct device *create_balloon(uint8_t variant)
{
	(void)variant;
	return made(balloon_create(&machine, require_ram, &fuzz_err));
}

static const struct subject subjects[] = {
	{create_blk, blk_header, complete_one, close_sockets, true},
	{create_net, NULL, use_first_socket, close_sockets, true},
	{create_fs, fs_header, use_first_socket, close_sockets, true},
	{create_vsock, vsock_header, act_on_vsock, close_sockets, true},
	{create_serial, NULL, use_first_socket, close_sockets, false},
	{create_balloon, NULL, use_first_socket, close_sockets, true},
};

void fuzz_run(struct reader *input)
{
	machine_run(&FUZZ_PICK(input, subjects), input);
}

/* Each is a subject, a variant, and steps by their numbers in machine.h. */
#define START "\0\0\0\0\0\0"
#define TURN "\4"
#define SEED(literal) (FUZZ_DRAFT(literal), fuzz_seed())

void fuzz_set_up(void)
{
	machine_set_up();
	engine.stored_layer_fd = open("layer", O_RDWR | O_CREAT, 0600);
	REQUIRE_OK(layer_format(engine.stored_layer_fd, DISK_BYTES, &fuzz_err));
	engine.frozen_fd = open("frozen", O_RDWR | O_CREAT, 0600);
	REQUIRE_OK(layer_format(engine.frozen_fd, DISK_BYTES, &fuzz_err));
	REQUIRE(pwrite(engine.frozen_fd, "\x35\xf0", 2,
		       (off_t)layer_layout_for(DISK_BYTES).bitmap_offset) == 2);
	/* Free pages. */
	SEED("\5\0" START "\2\x22\2\x09\0" TURN);
	/* A write and a read, over a frozen layer and an image that is smaller than the disk. */
	SEED("\0\x0c" START "\1\x14\1\1\0\0\2\1\0"
	     "\1\x60\0\0\0\0\x09\1\0" TURN "\x08");
	/* A write, a flush, a read and a discard. */
	SEED("\0\0" START "\1\x14\1\1\0\0\2\1\0"
	     "\1\x10\4\0\0\0\1\0" TURN "\x08"
	     "\1\x60\0\0\0\0\x09\1\0"
	     "\1\x10\x0b\0\0\x08\0\1\0" TURN "\3\0\0\3\0\1");
	/* A frame each way. */
	SEED("\1\0" START "\2\x90\0\x08\0"
	     "\3\2\4"
	     "\1\x05\2\0" TURN "\3\4" TURN);
	/* A request and its reply. */
	SEED("\2\0" START "\1\x11\1\0\2\0" TURN "\3\0\x10\0\x10\0\0\0\0\0\0\0uuuuuuuu" TURN);
	/* A connection from each side, with data both ways, then a restore. */
	SEED("\3\0" START "\2\x90\2\x10\0"
	     "\3\0" TURN "\1\1\2\0\0\0"
	     "\1\x05\5\4\0\x09\0" TURN "\3\3\2\4" TURN "\1\1\x09\0\0\0" TURN "\3\x09"
	     "\1\1\x4c\0\0\0" TURN "\x09\0\0"
	     "\2\x12\4\0" TURN);
	/* A byte each way. */
	SEED("\4\0"
	     "\5\1\3"
	     "\5\4\2"
	     "\5\0x"
	     "\3\0\1\0y" TURN "\6\2\6\5\6\0");
}
