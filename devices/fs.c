/* virtio-fs. It reads the header of each message, and leaves the rest to the server. */
#include "devices/fs.h"

#include <linux/fuse.h>
#include <linux/virtio_fs.h>
#include <poll.h>
#include <string.h>
#include <sys/socket.h>

#include "common/fs_proto.h"
#include "common/io.h"

enum {
	HIGH_PRIORITY,
	REQUESTS
};

/* No request is taken while this much waits to be sent. */
#define MAX_BACKLOG_BYTES (256 * KIB)
/* Messages that get no reply wait for company, up to this much: `rm` sends one for each file. */
#define LAZY_BYTES (4 * KIB)
#define RECEIVE_BYTES (256 * KIB)
/* Most replies come within this time. Waiting for one saves waking both the loop and the vCPU. */
#define QUICK_REPLY_NS 200000
#define QUIESCE_TIMEOUT_NS (10 * NS_PER_S)

struct pending {
	uint64_t serial;     /* counts the requests from 1; 0 if this slot is free */
	struct virtq *queue; /* NULL once the guest has been told that the request failed */
	uint16_t head;
	bool is_for_table; /* the device's own request, with no queue */
	uint64_t unique;
	struct span reply;
	struct iovec parts[VIRTQ_MAX_PARTS];
};

struct fs_device {
	struct virtio virtio;
	struct virtio_fs_config config;
	int fd;
	uint32_t watched_events;
	bool broken, send_blocked;
	bool has_close; /* in `out`, and the host is not to wait for it */
	bool throttled; /* a queue may hold requests that there was no room for */
	struct buf out, in;
	struct buf *table; /* where the server's table goes, while a save waits for it */
	uint64_t last_serial;
	unsigned pending_count;
	struct pending pending[FS_DEVICE_MAX_PENDING];
};

/* The lowest, which keeps the later slots' memory untouched. There has to be one. */
static struct pending *free_slot(struct fs_device *fs)
{
	struct pending *slot = fs->pending;

	while (slot->serial)
		slot++;
	return slot;
}

static void await_reply(struct fs_device *fs, struct pending *pending)
{
	pending->serial = ++fs->last_serial;
	fs->pending_count++;
}

/* A guest may give several requests one id. The oldest then gets the reply. */
static struct pending *find_pending(struct fs_device *fs, uint64_t unique)
{
	struct pending *found = NULL;
	unsigned left = fs->pending_count;

	for (struct pending *slot = fs->pending; left; slot++) {
		left -= slot->serial != 0;
		if (slot->serial && slot->unique == unique &&
		    (!found || slot->serial < found->serial))
			found = slot;
	}
	return found;
}

static void answer(struct pending *pending, const void *reply, size_t size_bytes)
{
	if (pending->queue)
		virtq_push(pending->queue, pending->head,
			   span_write(&pending->reply, reply, size_bytes));
	pending->queue = NULL;
}

/* `error` is 0 or a negative errno value. */
static void answer_briefly(struct pending *pending, int error)
{
	struct fuse_out_header header = {sizeof(header), error, pending->unique};

	answer(pending, &header, sizeof(header));
}

static void fail_pending(struct fs_device *fs)
{
	for (size_t i = 0; i < FS_DEVICE_MAX_PENDING; i++) {
		if (fs->pending[i].queue)
			answer_briefly(&fs->pending[i], -EIO);
	}
}

/* It ends, if it has not yet, and the keeper then stops the sandbox and gives the cause. */
static void lose_server(struct fs_device *fs)
{
	shutdown(fs->fd, SHUT_RDWR);
	loop_unwatch(fs->virtio.device.host->loop, fs->fd);
	fail_pending(fs);
	for (size_t i = 0; i < FS_DEVICE_MAX_PENDING; i++)
		fs->pending[i].serial = 0;
	fs->pending_count = 0;
	fs->broken = true;
	buf_free(&fs->out);
	buf_free(&fs->in);
}

static void on_ready(void *context, uint32_t events);

/* The loop is not to be woken by a reply that a vCPU is waiting for. It always sees a hang-up. */
static void update_watch(struct fs_device *fs)
{
	uint32_t events = (fs->pending_count ? EPOLLIN : 0) | (fs->send_blocked ? EPOLLOUT : 0);

	if (!fs->broken && events != fs->watched_events &&
	    loop_watch(fs->virtio.device.host->loop, fs->fd, events, on_ready, fs) < 0)
		lose_server(fs);
	fs->watched_events = events;
}

static void transmit(struct fs_device *fs)
{
	int result = buf_send(&fs->out, fs->fd);

	fs->has_close = false;
	fs->send_blocked = buf_size(&fs->out) > 0;
	if (result < 0)
		lose_server(fs);
}

/* Passes on the whole replies that have arrived. False if the server has broken the protocol. */
static bool deliver(struct fs_device *fs)
{
	struct fuse_out_header header;

	while (buf_size(&fs->in) >= sizeof(header)) {
		memcpy(&header, buf_data(&fs->in), sizeof(header));
		struct pending *pending = find_pending(fs, header.unique);

		if (!pending || header.len < sizeof(header) ||
		    header.len > (pending->is_for_table ? sizeof(header) + FS_MAX_TABLE_BYTES
							: FS_MAX_MESSAGE_BYTES))
			return false;
		if (buf_size(&fs->in) < header.len)
			break;
		if (pending->is_for_table && fs->table)
			buf_put(fs->table, buf_data(&fs->in) + sizeof(header),
				header.len - sizeof(header));
		answer(pending, buf_data(&fs->in), header.len);
		buf_consume(&fs->in, header.len);
		pending->serial = 0;
		fs->pending_count--;
	}
	return true;
}

static void receive(struct fs_device *fs)
{
	uint8_t *room = buf_reserve(&fs->in, RECEIVE_BYTES);
	ssize_t size = room ? recv(fs->fd, room, RECEIVE_BYTES, MSG_DONTWAIT) : 0;

	if (size < 0 && (errno == EAGAIN || errno == EINTR))
		return;
	fs->in.end += (size_t)MAX(size, 0);
	if (size <= 0 || !deliver(fs))
		lose_server(fs);
}

static void submit(struct fs_device *fs, struct virtq *queue, struct virtq_chain *chain)
{
	struct pending *pending = free_slot(fs);
	struct fuse_in_header header = {0};
	struct fs_frame frame = {
		.request_bytes = (uint32_t)chain->from_guest.size_bytes,
		.reply_room_bytes = (uint32_t)MIN(chain->to_guest.size_bytes, FS_MAX_MESSAGE_BYTES),
	};
	size_t size = sizeof(frame) + frame.request_bytes;
	bool valid = span_read(&chain->from_guest, &header, sizeof(header)) == sizeof(header) &&
		     frame.request_bytes <= FS_MAX_MESSAGE_BYTES;
	uint8_t *room = valid && !fs->broken ? buf_reserve(&fs->out, size) : NULL;

	pending->queue = queue;
	pending->head = chain->head;
	pending->is_for_table = false;
	pending->unique = header.unique;
	pending->reply = chain->to_guest;
	pending->reply.parts = memcpy(pending->parts, chain->to_guest.parts,
				      chain->to_guest.count * sizeof(struct iovec));
	if (!room) {
		answer_briefly(pending, -EIO);
		return;
	}
	/* The guest ignores how a close went, so the server is spared the reply. */
	bool is_close = header.opcode == FUSE_RELEASE || header.opcode == FUSE_RELEASEDIR;

	if (is_close)
		frame.reply_room_bytes = 0;
	fs->has_close |= is_close;
	room = mempcpy(mempcpy(room, &frame, sizeof(frame)), &header, sizeof(header));
	span_read(&chain->from_guest, room, chain->from_guest.size_bytes);
	fs->out.end += size;
	if (frame.reply_room_bytes >= sizeof(struct fuse_out_header))
		await_reply(fs, pending);
	else if (is_close)
		answer_briefly(pending, 0);
	else
		answer(pending, "", 0);
}

static bool has_room(const struct fs_device *fs)
{
	return fs->pending_count < FS_DEVICE_MAX_PENDING && buf_size(&fs->out) < MAX_BACKLOG_BYTES;
}

/* Ends a turn: sends what has been taken, and shows the guest what is finished. */
static void settle(struct fs_device *fs)
{
	bool reopened;

	if (!fs->broken && (fs->send_blocked || fs->pending_count || fs->has_close ||
			    buf_size(&fs->out) >= LAZY_BYTES))
		transmit(fs);
	update_watch(fs);
	reopened = fs->throttled && has_room(fs);
	fs->throttled &= !reopened;
	for (unsigned i = HIGH_PRIORITY; i <= REQUESTS; i++) {
		virtq_publish(&fs->virtio.queues[i]);
		if (reopened)
			virtq_kick(&fs->virtio.queues[i]);
	}
}

static void await_quick_reply(struct fs_device *fs)
{
	struct pollfd server = {fs->fd, POLLIN, 0};

	transmit(fs);
	if (!fs->broken && !fs->send_blocked &&
	    ppoll(&server, 1, &(struct timespec){.tv_nsec = QUICK_REPLY_NS}, NULL) > 0)
		receive(fs);
}

static void fs_notify(struct virtio *virtio, uint32_t queue_index)
{
	struct fs_device *fs = (struct fs_device *)virtio;
	struct virtq *queue = &virtio->queues[queue_index];
	bool was_idle = !fs->pending_count;
	struct virtq_chain *chain;

	while (has_room(fs) && (chain = virtq_pop(queue)))
		submit(fs, queue, chain);
	fs->throttled |= !has_room(fs);
	if (was_idle && fs->pending_count == 1)
		await_quick_reply(fs);
	settle(fs);
}

static void on_ready(void *context, uint32_t events)
{
	struct fs_device *fs = context;

	if (events != EPOLLOUT && !fs->broken)
		receive(fs);
	settle(fs);
}

static bool guest_waits(const struct fs_device *fs)
{
	for (size_t i = 0; i < FS_DEVICE_MAX_PENDING; i++) {
		if (fs->pending[i].queue)
			return true;
	}
	return false;
}

/* A server stuck on the host's file system must not keep the VM from stopping. */
static void await_replies(struct fs_device *fs)
{
	uint64_t deadline_ns = now_ns() + QUIESCE_TIMEOUT_NS;

	while ((fs->table ? fs->pending_count : guest_waits(fs)) &&
	       io_wait(fs->fd, fs->send_blocked ? POLLIN | POLLOUT : POLLIN, deadline_ns) == 0)
		on_ready(fs, EPOLLIN);
}

static void fs_quiesce(struct virtio *virtio)
{
	struct fs_device *fs = (struct fs_device *)virtio;

	await_replies(fs);
	fail_pending(fs);
	settle(fs);
}

/* With no table from the server, the snapshot is still good: its open files are stale. */
static void fs_save(struct virtio *virtio, struct buf *state)
{
	struct fs_device *fs = (struct fs_device *)virtio;
	AUTO_BUF struct buf table = {0};

	if (!fs->broken && !fs->pending_count) {
		fs->pending[0] = (struct pending){.is_for_table = true};
		await_reply(fs, &fs->pending[0]);
		buf_put(&fs->out, &(struct fs_frame){0, FS_SAVE_TABLE}, sizeof(struct fs_frame));
		fs->table = &table;
		transmit(fs);
		await_replies(fs);
		update_watch(fs);
		fs->table = NULL;
	}
	if (!buf_size(&table))
		device_warn(&virtio->device, FS_PROGRAM
			    " did not answer; open shared files will be stale after a restore");
	buf_put_u32(state, (uint32_t)buf_size(&table));
	buf_put(state, buf_data(&table), buf_size(&table));
}

static void fs_restore(struct virtio *virtio, struct reader *state)
{
	struct fs_device *fs = (struct fs_device *)virtio;
	struct fs_frame frame = {reader_u32(state), FS_RESTORE_TABLE};
	const void *table = reader_bytes(state, frame.request_bytes);

	state->failed |= frame.request_bytes > FS_MAX_TABLE_BYTES;
	if (state->failed)
		return;
	buf_put(&fs->out, &frame, sizeof(frame));
	buf_put(&fs->out, table, frame.request_bytes);
	if (fs->out.failed)
		lose_server(fs);
	else
		transmit(fs);
	update_watch(fs);
}

static void fs_destroy(struct virtio *virtio)
{
	struct fs_device *fs = (struct fs_device *)virtio;

	loop_unwatch(virtio->device.host->loop, fs->fd);
	buf_free(&fs->out);
	buf_free(&fs->in);
}

static const struct virtio_ops fs_ops = {
	.name = "file system",
	.id = VIRTIO_ID_FS,
	.queue_count = 2,
	.queue_size = VIRTQ_MAX_SIZE,
	.notify = fs_notify,
	.is_notified_in_place = true,
	.quiesce = fs_quiesce,
	.save = fs_save,
	.restore = fs_restore,
	.destroy = fs_destroy,
};

struct virtio *fs_device_create(const struct device_host *host, int socket_fd, struct error *err)
{
	struct fs_device *fs = virtio_create(sizeof(*fs), &fs_ops, host, err);

	if (!fs)
		return NULL;
	fs->fd = socket_fd;
	fs->config = (struct virtio_fs_config){.tag = FS_TAG, .num_request_queues = 1};
	fs->virtio.config = &fs->config;
	fs->virtio.config_bytes = sizeof(fs->config);
	if (loop_watch(host->loop, fs->fd, 0, on_ready, fs) < 0) {
		error_format_errno(err, "cannot watch " FS_PROGRAM);
		fs->virtio.device.ops->destroy(&fs->virtio.device);
		return NULL;
	}
	return &fs->virtio;
}
