/*
 * File I/O on an io_uring that can do nothing else. The ring completes a cached read while it is
 * submitted, except on tmpfs, where it hands every transfer to a thread. Those never wait for a
 * disk, so they are made here instead.
 */
#include "devices/hostio.h"

#include <liburing.h>
#include <linux/falloc.h>
#include <linux/magic.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/syscall.h>

struct uring_io {
	struct hostio io;
	struct loop *loop;
	struct io_uring ring;
	size_t in_flight;		 /* in the ring */
	int tmpfs_fds[HOSTIO_MAX_FILES]; /* -1 for a file that is elsewhere */
	struct hostio_op *for_tmpfs[HOSTIO_DEPTH];
	size_t for_tmpfs_count;
	/* The kernel may refuse a submission for lack of memory. */
	struct loop_timer retry;
};

static void submit_to_ring(struct uring_io *uring, struct hostio_op *op)
{
	struct io_uring_sqe *sqe = io_uring_get_sqe(&uring->ring);
	int file = (int)op->file;

	switch (op->kind) {
	case HOSTIO_READ:
		io_uring_prep_readv(sqe, file, op->data.parts, (unsigned)op->data.count,
				    op->offset);
		break;
	case HOSTIO_WRITE:
		io_uring_prep_writev(sqe, file, op->data.parts, (unsigned)op->data.count,
				     op->offset);
		break;
	case HOSTIO_SYNC:
		io_uring_prep_fsync(sqe, file, IORING_FSYNC_DATASYNC);
		break;
	case HOSTIO_PUNCH:
		/* The offset and the length are signed in older versions of liburing. */
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wsign-conversion"
		io_uring_prep_fallocate(sqe, file, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
					op->offset, op->data.size_bytes);
#pragma GCC diagnostic pop
		break;
	}
	sqe->flags = IOSQE_FIXED_FILE;
	io_uring_sqe_set_data(sqe, op);
	uring->in_flight++;
}

static void uring_submit(struct hostio *io, struct hostio_op *op)
{
	struct uring_io *uring = CONTAINER_OF(io, struct uring_io, io);

	if (uring->tmpfs_fds[op->file] >= 0 &&
	    (op->kind == HOSTIO_READ || op->kind == HOSTIO_WRITE))
		uring->for_tmpfs[uring->for_tmpfs_count++] = op;
	else
		submit_to_ring(uring, op);
}

/* Returns whether the ring has work. */
static bool transfer_on_tmpfs(struct uring_io *uring)
{
	while (uring->for_tmpfs_count) {
		struct hostio_op *op = uring->for_tmpfs[--uring->for_tmpfs_count];
		ssize_t moved = (op->kind == HOSTIO_READ ? preadv : pwritev)(
			uring->tmpfs_fds[op->file], op->data.parts, (int)op->data.count,
			(off_t)op->offset);

		op->result = moved < 0 ? -errno : moved;
		op->done(op);
	}
	return uring->in_flight > 0;
}

static void uring_run(struct hostio *io, bool drain)
{
	struct uring_io *uring = CONTAINER_OF(io, struct uring_io, io);
	struct io_uring_cqe *cqe;

	while (transfer_on_tmpfs(uring)) {
		/* Cached reads complete inside this call, and are reaped without a wake-up. */
		if (drain || io_uring_sq_ready(&uring->ring))
			io_uring_submit_and_wait(&uring->ring, drain);
		if (!drain && !io_uring_cq_ready(&uring->ring)) {
			if (io_uring_sq_ready(&uring->ring))
				loop_timer_start(uring->loop, &uring->retry, NS_PER_MS);
			return;
		}
		while (io_uring_peek_cqe(&uring->ring, &cqe) == 0) {
			struct hostio_op *op = io_uring_cqe_get_data(cqe);

			op->result = cqe->res;
			io_uring_cqe_seen(&uring->ring, cqe);
			uring->in_flight--;
			op->done(op);
		}
	}
}

static void on_retry(void *context)
{
	uring_run(context, false);
}

static void on_completions(void *context, uint32_t events)
{
	(void)events;
	uring_run(context, false);
}

static void uring_destroy(struct hostio *io)
{
	struct uring_io *uring = CONTAINER_OF(io, struct uring_io, io);

	loop_timer_stop(uring->loop, &uring->retry);
	loop_unwatch(uring->loop, uring->ring.ring_fd);
	io_uring_queue_exit(&uring->ring);
	free(uring);
}

/* Seccomp does not see ring operations, so the ring gets its own allow-list. Returns -errno. */
static int restrict_and_enable(struct io_uring *ring, const int *files, size_t file_count)
{
	struct io_uring_restriction rules[] = {
		{.opcode = IORING_RESTRICTION_SQE_OP, .sqe_op = IORING_OP_READV},
		{.opcode = IORING_RESTRICTION_SQE_OP, .sqe_op = IORING_OP_WRITEV},
		{.opcode = IORING_RESTRICTION_SQE_OP, .sqe_op = IORING_OP_FSYNC},
		{.opcode = IORING_RESTRICTION_SQE_OP, .sqe_op = IORING_OP_FALLOCATE},
		{.opcode = IORING_RESTRICTION_SQE_FLAGS_REQUIRED, .sqe_flags = IOSQE_FIXED_FILE},
		/* Newer kernels allow every registration unless the list names at least one. */
		{.opcode = IORING_RESTRICTION_REGISTER_OP, .register_op = IORING_REGISTER_PROBE},
	};
	int fd = ring->ring_fd, result = io_uring_register_files(ring, files, (unsigned)file_count);

	if (result < 0)
		return result;
	/* Before 2.4, the shared liburing does not export the wrappers for these two. */
	if (syscall(SYS_io_uring_register, fd, IORING_REGISTER_RESTRICTIONS, rules,
		    ARRAY_SIZE(rules)) < 0 ||
	    syscall(SYS_io_uring_register, fd, IORING_REGISTER_ENABLE_RINGS, NULL, 0) < 0)
		return -errno;
	return 0;
}

/* A block device's node is on a tmpfs too. */
static bool is_on_tmpfs(int fd)
{
	struct statfs fs;
	struct stat info;

	return fstat(fd, &info) == 0 && S_ISREG(info.st_mode) && fstatfs(fd, &fs) == 0 &&
	       fs.f_type == TMPFS_MAGIC;
}

struct hostio *hostio_uring_create(struct loop *loop, const int *files, size_t file_count,
				   struct error *err)
{
	struct uring_io *uring = calloc(1, sizeof(*uring));
	int result =
		uring ? io_uring_queue_init(HOSTIO_DEPTH, &uring->ring, IORING_SETUP_R_DISABLED)
		      : -ENOMEM;

	if (!uring || result < 0) {
		free(uring);
		errno = -result;
		error_sys(err, "cannot create an io_uring");
		return NULL;
	}
	uring->io = (struct hostio){uring_submit, uring_run, uring_destroy};
	uring->loop = loop;
	for (size_t i = 0; i < file_count; i++)
		uring->tmpfs_fds[i] = is_on_tmpfs(files[i]) ? files[i] : -1;
	uring->retry = (struct loop_timer){.expired = on_retry, .context = &uring->io};
	result = restrict_and_enable(&uring->ring, files, file_count);
	if (result < 0)
		errno = -result;
	if (result < 0 ||
	    loop_watch(loop, uring->ring.ring_fd, EPOLLIN, on_completions, &uring->io) < 0) {
		error_sys(err, "cannot restrict an io_uring");
		uring_destroy(&uring->io);
		return NULL;
	}
	return &uring->io;
}
